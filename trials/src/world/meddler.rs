//! The other writer. A request of its own that fails is of no concern.

use super::cluster::Cluster;
use crate::{
    model::{
        dice::Dice,
        objects::{FOREIGN_FINALIZER, Place, Resource},
        plan::{COLORS, Meddling, VALUES},
    },
    operator::Stage,
};
use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};

pub fn meddle(meddling: Meddling, cluster: &mut Cluster, stage: &Stage, random: &mut Rng) {
    use Meddling::*;
    let place = match meddling {
        ResizeUnit | LabelUnit | StripUnit | DeleteUnit => {
            Place { resource: Resource::Units, name: random.pick(&stage.plan.units).into() }
        }
        _ => draw_place(stage, random),
    };
    let present = stage.history.lock().present(&place).clone();
    let path = format!("{}/{}", place.resource.path(), place.name);
    let Some(present) = present else {
        if !matches!(meddling, DeleteUnit | StripUnit | Release) {
            cluster.ask(Method::POST, &place.resource.path(), &fresh(&place, random));
        }
        return;
    };
    let labels = |name: &str, value: Option<&str>| json!({"metadata": {"labels": {name: value}}});
    let patch = match meddling {
        DeleteUnit | Delete => return drop(cluster.ask(Method::DELETE, &path, &json!({}))),
        Create => return,
        ResizeUnit => json!({"spec": {"size": random.u16(..)}}),
        LabelUnit | Recolor => labels("color", Some(random.pick(&COLORS))),
        // Who takes the finalizer off a primary that is going has chosen to skip its cleanup.
        StripUnit | Release => json!({"metadata": {"finalizers": null}}),
        PrependSlot if place.resource == Resource::Racks => {
            let kept = present.slots.iter().take(2).cloned();
            json!({"slots": std::iter::once(format!("o{}", present.version)).chain(kept).collect::<Vec<_>>()})
        }
        SetValue | PrependSlot => json!({"data": {"value": random.pick(&VALUES)}}),
        Hide => labels("hidden", (!present.hidden).then_some("yes")),
        Hold => json!({"metadata": {"finalizers": [FOREIGN_FINALIZER]}}),
    };
    cluster.ask(Method::PATCH, &path, &patch);
}

/// Mostly one of the plan's, and sometimes one that exists under a generated name.
fn draw_place(stage: &Stage, random: &mut Rng) -> Place {
    let (planned, history) = (stage.plan.draw_place(random), stage.history.lock());
    let places = history.timelines().map(|(place, _)| place).filter(|place| place.resource == planned.resource);
    let existing: Vec<&Place> = places.filter(|place| history.present(place).is_some()).collect();
    if !existing.is_empty() && random.one_in(4) { random.pick(&existing).clone() } else { planned }
}

fn fresh(place: &Place, random: &mut Rng) -> Value {
    let mut object = place.resource.blank(&place.name);
    object["metadata"]["labels"] = json!({"color": random.pick(&COLORS)});
    match place.resource {
        Resource::Units => object["spec"] = json!({"size": 1}),
        _ => object["data"] = json!({"value": random.pick(&VALUES)}),
    }
    if place.resource == Resource::Racks {
        object["slots"] = json!(["m", "n"]);
    }
    object
}
