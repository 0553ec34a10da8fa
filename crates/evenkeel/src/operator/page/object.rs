//! One object's page: what it waits on, and its recent runs.

use super::{
    graph,
    html::{Html, ago, badge, count, document, duration, html, outcome},
    place::Place,
    runs::{PastAct, PastRun},
    views::ObjectView,
};

pub(super) fn render(operator: &str, view: &ObjectView, place: &Place) -> Html {
    let on_replica = view.replica.as_ref().map(|replica| format!("replica: {replica}"));
    let timer = view.timer.as_ref().map_or("No timer is set.".into(), |timer| {
        format!("If nothing changes, it runs in {}: {}.", duration(timer.in_seconds), timer.cause)
    });
    let omitted = (view.waits_omitted > 0).then(|| format!("{} more are not drawn.", count(view.waits_omitted)));
    let body = html!(
        r#"<div class="title"><h1><span class="faint">{}</span> {}</h1>{}{}<span class="faint">in the controller {}</span></div>
<div class="columns"><section><h2>Runs <span class="faint">the last {} of {}</span></h2><ol class="timeline">{}</ol></section>
<section><h2>Waits on</h2>{}<p class="faint">A change to any of these wakes it. {} {}</p></section></div>"#,
        view.kind,
        view.object,
        Html::all([view.state.into()].into_iter().chain(on_replica).map(|text: String| badge("plain", text))),
        Html::all(view.slowed.then(|| badge("warn", "slowed: its runs keep writing"))),
        view.controller,
        view.runs.len(),
        count(view.total_runs),
        Html::all(view.runs.iter().map(|past| run(past))),
        graph::render(view),
        omitted.unwrap_or_default(),
        timer,
    );
    document(operator, &view.object, place, body)
}

pub(super) fn unknown(operator: &str, place: &Place) -> Html {
    let body = html!(
        r#"<div class="title"><h1>{}</h1></div><section><p>The controller “{}” has no such object. It may have been deleted,
or another replica may be the one that serves it. <a href="./">See all objects.</a></p></section>"#,
        place.object,
        place.controller
    );
    document(operator, "Not found", place, body)
}

fn run(run: &PastRun) -> Html {
    let (tone, ending) = outcome(run.outcome);
    let author = run.changed_by.iter().map(|manager| html!("by <b>{}</b> ", manager));
    let omitted = run.acts_omitted;
    html!(
        r#"<li class="{}"><div class="head"><b>{}</b>{}<span class="faint">{} · waited {} · took {}</span></div>
<div class="change">{}{}</div><ul class="acts">{}{}</ul>{}</li>"#,
        tone,
        run.cause,
        badge(tone, ending),
        ago(run.started),
        duration(run.waited_seconds),
        duration(run.took_seconds),
        Html::all(author),
        fields(&run.changed_fields),
        Html::all(run.acts.iter().map(act)),
        Html::all((omitted > 0).then(|| html!(r#"<li><i></i><span class="faint">and {} more</span>"#, count(omitted)))),
        Html::all(run.error.iter().map(|error| html!(r#"<div class="error">{}</div>"#, error))),
    )
}

fn act(act: &PastAct) -> Html {
    let remark = |text: &str| html!(r#"<span class="faint">{}</span>"#, text);
    let (class, verb, subject, detail) = match act {
        PastAct::Get { object, found, unsubscribed } => {
            let absent = (!found).then(|| badge("warn", "absent"));
            let deaf = unsubscribed.then(|| remark("not subscribed: a change to it does not wake this object"));
            ("read", "read", object, Html::all(absent.into_iter().chain(deaf)))
        }
        PastAct::List { query, found } => ("read", "listed", query, remark(&format!("{} found", count(found)))),
        PastAct::Skip { object } => ("skip", "skipped", object, remark("nothing would change")),
        PastAct::Write { action, error: Some(error), .. } => {
            ("refused", "failed", action, html!(r#"<div class="error">{}</div>"#, error))
        }
        PastAct::Write { action, created: true, .. } => ("write", "sent", action, badge("good", "created")),
        PastAct::Write { action, fields: changed, .. } => ("write", "sent", action, fields(changed)),
    };
    html!(r#"<li><i class="{}">{}</i><div>{} {}</div>"#, class, verb, subject, detail)
}

fn fields(paths: &[String]) -> Html {
    Html::all(paths.iter().map(|path| html!("<code>{}</code> ", path)))
}
