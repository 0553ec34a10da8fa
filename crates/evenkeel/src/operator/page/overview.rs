//! The first page: who leads, each controller, each cache and each other cluster.

use super::{
    html::{Html, ago, badge, count, document, duration, html, outcome},
    place::Place,
    runs::Summary,
    views::{CacheView, ClusterView, ControllerView, Overview, ReplicaView, Rows},
};

pub(super) fn render(overview: &Overview, place: &Place) -> Html {
    let standing = match (overview.election, overview.leading, &overview.leader) {
        (false, ..) => badge("plain", "no election"),
        (_, true, leader) => badge("good", format_args!("this process leads, as {}", leader.as_deref().unwrap_or("?"))),
        (_, false, Some(leader)) if !overview.replicas.is_empty() => {
            badge("good", format_args!("sharding: {leader} leads"))
        }
        (_, false, Some(leader)) => badge("warn", format_args!("standby: {leader} leads")),
        (_, false, None) => badge("warn", "standby: nobody leads"),
    };
    // Long lists of objects would hide the caches.
    let failing = overview.caches.iter().any(|cache| cache.error.is_some());
    let long = overview.controllers.iter().map(|view| view.objects).sum::<usize>() > 20;
    let caches = if failing { badge("bad", "a cache is failing") } else { html!("{}", "Caches") };
    let shortcut = Html::all((failing || long).then(|| html!(r##"<a href="#caches">{}</a>"##, caches)));
    let body = html!(
        r#"<div class="title"><h1>Controllers</h1>{}{}<form action="./" role="search">
<input type="search" name="search" value="{}" placeholder="Find namespace/name" aria-label="Find an object"></form></div>
{}<div class="title"><h1 id="caches">Caches</h1></div><section><table><thead><tr><th>Cache<th class="number">Objects
<th class="number">Memory<th class="number">Last contact<th>State</thead>{}</table></section>{}{}"#,
        standing,
        shortcut,
        place.search,
        Html::all(overview.controllers.iter().map(|view| controller(view, place))),
        Html::all(overview.caches.iter().map(cache)),
        Html::all((!overview.clusters.is_empty()).then(|| clusters(&overview.clusters))),
        Html::all((!overview.replicas.is_empty()).then(|| replicas(&overview.replicas))),
    );
    document(&overview.operator, &overview.operator, place, body)
}

fn controller(view: &ControllerView, place: &Place) -> Html {
    let heading = html!(r#"<h2>{} <span class="faint">reconciles {}</span></h2>"#, view.name, view.kind);
    if !view.at_work {
        return html!(
            r#"<section>{}<p class="faint">It waits for its caches, or for the Lease.</p></section>"#,
            heading
        );
    }
    let alarm = |rows: &Rows, tone| if rows.total > 0 { tone } else { "" };
    let figures = [
        ("Objects", count(view.objects), ""),
        ("Runs", count(view.runs), ""),
        ("Running", format!("{} of {}", view.running, view.workers), ""),
        ("Queued by a change", count(view.queued_live), ""),
        ("Queued as routine", count(view.queued_routine), ""),
        (
            "Oldest wait",
            if view.oldest_wait_seconds > 0.0 { duration(view.oldest_wait_seconds) } else { "–".into() },
            "",
        ),
        ("Failing", count(view.failing.total), alarm(&view.failing, "bad")),
        ("Slowed", count(view.slowed.total), alarm(&view.slowed, "warn")),
    ];
    let figures = figures.map(|(name, value, tone)| html!(r#"<div class="{}"><dt>{}<dd>{}</div>"#, tone, name, value));
    let found = format!("Matching “{}”", place.search);
    let groups = match place.search.is_empty() {
        true => vec![
            ("Failing", &view.failing),
            ("Slowed", &view.slowed),
            ("Slowest", &view.slowest),
            ("Last to run", &view.recent),
        ],
        false => vec![(found.as_str(), &view.recent)],
    };
    let table = match view.recent.total {
        0 if place.search.is_empty() => html!(r#"<p class="faint">No {} has run yet.</p>"#, view.kind),
        0 => html!(r#"<p class="faint">No {} that has run matches “{}”.</p>"#, view.kind, place.search),
        _ => html!("<table>{}</table>", Html::all(groups.iter().map(|(name, rows)| group(name, rows, view, place)))),
    };
    html!(r#"<section>{}<dl class="figures">{}</dl>{}</section>"#, heading, Html::all(figures), table)
}

fn group(name: &str, rows: &Rows, view: &ControllerView, place: &Place) -> Html {
    let row = |summary: &Summary| {
        let (tone, ending) = outcome(summary.outcome);
        html!(
            r#"<tr><td><a href="{}">{}</a><td>{}{}<td>{}<td class="number">{}<td class="number">{}<td class="number">{}"#,
            place.of_object(&view.name, &summary.object).url(false),
            summary.object,
            summary.cause,
            Html::all(summary.error.iter().map(|error| html!(r#"<div class="error brief">{}</div>"#, error))),
            badge(tone, ending),
            count(summary.runs),
            duration(summary.took_seconds),
            ago(summary.started),
        )
    };
    let share = (rows.total > rows.first.len()).then(|| format!("{} of {}", rows.first.len(), count(rows.total)));
    Html::all((rows.total > 0).then(|| {
        html!(
            r#"<tbody><tr><th><b>{}</b> {}<th>Woken by<th>Ended<th class="number">Runs<th class="number">Took
<th class="number">When{}</tbody>"#,
            name,
            share.unwrap_or_default(),
            Html::all(rows.first.iter().map(row))
        )
    }))
}

fn cache(view: &CacheView) -> Html {
    let state = match (&view.error, view.last_contact_seconds) {
        (Some(error), _) => html!(r#"{}<div class="error">{}</div>"#, badge("bad", "failing"), error),
        (None, None) => badge("warn", "loading"),
        (None, Some(_)) => badge("good", "watching"),
    };
    html!(
        r#"<tr><td><code>{}</code><td class="number">{}<td class="number">{}<td class="number">{}<td>{}"#,
        view.name,
        count(view.objects),
        memory(view.bytes),
        view.last_contact_seconds.map_or("never".into(), |silence| format!("{} ago", duration(silence))),
        state
    )
}

fn clusters(views: &[ClusterView]) -> Html {
    let row = |view: &ClusterView| {
        let state = match (&view.error, view.up) {
            (Some(error), _) => html!(r#"{}<div class="error">{}</div>"#, badge("bad", "down"), error),
            (None, false) => badge("warn", "connecting"),
            (None, true) => badge("good", "up"),
        };
        html!(
            r#"<tr><td><code>{}</code><td class="number">{}<td class="number">{}<td>{}"#,
            view.name,
            count(view.watches),
            memory(view.bytes),
            state
        )
    };
    html!(
        r#"<div class="title"><h1 id="clusters">Other clusters</h1></div><section><table><thead><tr><th>Cluster
<th class="number">Watches<th class="number">Memory<th>State</thead>{}</table></section>"#,
        Html::all(views.iter().map(row))
    )
}

fn replicas(views: &[ReplicaView]) -> Html {
    let row = |view: &ReplicaView| {
        let own = Html::all(view.is_this_process.then(|| badge("plain", "this process")));
        html!(r#"<tr><td><code>{}</code> {}<td class="number">{}"#, view.name, own, count(view.buckets))
    };
    html!(
        r#"<div class="title"><h1 id="replicas">Replicas</h1></div><section><table><thead><tr><th>Replica
<th class="number">Buckets</thead>{}</table></section>"#,
        Html::all(views.iter().map(row))
    )
}

fn memory(bytes: usize) -> String {
    match bytes as f64 / 1e3 {
        kilobytes @ ..1e3 => format!("{kilobytes:.1} kB"),
        kilobytes => format!("{:.1} MB", kilobytes / 1e3),
    }
}
