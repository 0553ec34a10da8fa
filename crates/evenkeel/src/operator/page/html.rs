//! Markup in which text stays text, and the parts that every page has.

use super::place::Place;
use crate::{env, model::upstream::jiff::Timestamp};
use evenkeel_core::scheduler::Ending;
use std::fmt::Display;

/// Markup. Everything else that [`html`] is given is escaped.
#[derive(Default)]
pub(super) struct Html(String);

/// As `format!`. `concat!` turns off the capture of names in the template, which would not be escaped.
macro_rules! html {
    ($template:literal $(, $part:expr)* $(,)?) => {
        Html::trusted(format!(concat!($template) $(, $crate::operator::page::html::Part::markup(&$part))*))
    };
}
pub(super) use html;

pub(super) trait Part {
    fn markup(&self) -> String;
}

impl Part for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: Display> Part for T {
    fn markup(&self) -> String {
        let text = self.to_string().replace('&', "&amp;");
        text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
    }
}

impl Html {
    pub fn trusted(markup: String) -> Self {
        Self(markup)
    }

    pub fn all(parts: impl IntoIterator<Item = Html>) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

pub(super) fn document(operator: &str, title: &str, place: &Place, body: Html) -> Html {
    let refresh = Html::all(place.live.then(|| html!(r#"<meta http-equiv="refresh" content="2">"#)));
    let (home, toggled) =
        (Place { live: place.live, ..Place::default() }, Place { live: !place.live, ..place.clone() });
    html!(
        r#"<!doctype html><html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">{}<title>{} · evenkeel</title>
<link rel="icon" href="data:,"><link rel="stylesheet" href="style.css"></head><body>
<header><a class="home" href="{}">{}</a><span class="faint">Why did it run?</span>
<nav><a class="{}" href="{}">{}</a><a href="{}">JSON</a></nav></header>
<main>{}</main></body></html>"#,
        refresh,
        title,
        home.url(false),
        operator,
        if place.live { "live" } else { "" },
        toggled.url(false),
        if place.live { "Live: stop" } else { "Follow live" },
        place.url(true),
        body
    )
}

/// `tone` is a class: `good`, `warn`, `bad` or `plain`.
pub(super) fn badge(tone: &str, text: impl Display) -> Html {
    html!(r#"<span class="badge {}">{}</span>"#, tone, text)
}

/// Its tone and its name.
pub(super) fn outcome(outcome: Ending) -> (&'static str, &'static str) {
    match outcome {
        Ending::Done => ("good", "done"),
        Ending::Requeued(_) => ("good", "asked to run again"),
        Ending::Overtaken => ("warn", "overtaken"),
        Ending::Failed { .. } => ("bad", "failed"),
        Ending::Terminal => ("bad", "failed for good"),
        Ending::Panicked => ("bad", "panicked"),
        Ending::TimedOut => ("bad", "timed out"),
    }
}

pub(super) fn duration(seconds: f64) -> String {
    match seconds {
        ..0.00995 => format!("{:.1} ms", seconds.max(0.0) * 1e3),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..9.95 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

pub(super) fn ago(time: Timestamp) -> Html {
    let age = duration(env::wall_clock().duration_since(time).as_secs_f64());
    html!(r#"<time datetime="{}" title="{}">{} ago</time>"#, format!("{time:.3}"), time, age)
}

/// With a comma between the thousands.
pub(super) fn count(number: impl Display) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}
