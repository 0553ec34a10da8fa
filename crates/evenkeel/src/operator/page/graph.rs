//! What an object waits on, as a tree that hangs from it.

use super::{
    html::{Html, html},
    views::{ObjectView, Relation},
};

const WIDTH: usize = 380;
const ROW: usize = 58;
const NODE: usize = 46;
const INDENT: usize = 84;
const LONGEST_LABEL: usize = 36;
const LONGEST_HEADING: usize = 44;

pub(super) fn render(view: &ObjectView) -> Html {
    let branches = view.waits_on.iter().zip(1..).map(|(wait, row)| {
        let (class, edge, remark) = match wait.relation {
            Relation::Absent => ("absent", "awaits", " · absent"),
            Relation::Read => ("read", "reads", ""),
            Relation::Listed => ("read", "lists", ""),
            Relation::Owned => ("owned", "owns", ""),
        };
        let place = wait.place.as_ref().map(|place| format!(" {place}")).unwrap_or_default();
        let middle = row * ROW + NODE / 2;
        html!(
            r#"<path class="edge" d="M18 {}V{}q0 10 10 10H{}"/><text class="verb" x="32" y="{}">{}</text>{}"#,
            NODE,
            middle - 10,
            INDENT,
            middle - 6,
            edge,
            node(class, (INDENT, row * ROW), &format!("{}{remark}{place}", wait.kind), &wait.subject)
        )
    });
    html!(
        r#"<svg viewBox="-1 -1 {} {}" role="img" aria-label="What it waits on">{}{}</svg>"#,
        WIDTH + 2,
        view.waits_on.len() * ROW + NODE + 2,
        Html::all(branches),
        node("primary", (0, 0), &view.kind, &view.object)
    )
}

fn node(class: &str, (x, y): (usize, usize), kind: &str, name: &str) -> Html {
    // Names differ most at their ends.
    let excess = name.chars().count().saturating_sub(LONGEST_LABEL);
    let label: String = (excess > 0).then_some('…').into_iter().chain(name.chars().skip(excess)).collect();
    let is_long = kind.chars().count() > LONGEST_HEADING;
    let heading: String = kind.chars().take(LONGEST_HEADING).chain(is_long.then_some('…')).collect();
    html!(
        r#"<g class="node {}" transform="translate({} {})"><title>{}: {}</title><rect width="{}" height="{}" rx="8"/>
<text class="kind" x="12" y="18">{}</text><text x="12" y="36">{}</text></g>"#,
        class,
        x,
        y,
        kind,
        name,
        WIDTH - x,
        NODE,
        heading,
        label
    )
}
