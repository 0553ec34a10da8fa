//! What a delete does to an object: grace periods, finalizers and propagation.

use std::time::Duration;

use serde_json::{Value, json};

use super::kind::{DEFINITIONS, Kind, NAMESPACES};
use super::rules::{add_to_list, next_generation, retain_in_list, set_condition};
use super::store::{Place, Store, revision_of};
use crate::simulated::model::json::Json;
use crate::simulated::model::time::{self, Time};

pub const FINALIZERS: [&str; 2] = ["metadata", "finalizers"];
pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";
/// Holds a CustomResourceDefinition until its objects are gone.
pub const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";
const POD_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Propagation {
    Orphan,
    Background,
    Foreground,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub propagation: Option<Propagation>,
    pub grace_seconds: Option<i64>,
}

/// A delete that is worked out, and not yet stored.
pub struct Deletion {
    /// The object as it will last be stored.
    pub object: Value,
    pub is_changed: bool,
    pub is_final: bool,
}

pub fn is_terminating(object: &Value) -> bool {
    !object.meta("deletionTimestamp").is_null()
}

/// Whether an update of `old` to `new` lets go of a terminating object.
pub fn is_released(kind: &Kind, old: &Value, new: &Value) -> bool {
    is_terminating(old) && grace_of(old) == 0 && new.at(&FINALIZERS).is_void() && !is_held_by_spec(kind, new)
}

fn is_held_by_spec(kind: &Kind, object: &Value) -> bool {
    kind.is(NAMESPACES) && !object["spec"]["finalizers"].is_void()
}

fn grace_of(object: &Value) -> i64 {
    object.meta("deletionGracePeriodSeconds").as_i64().unwrap_or(0)
}

impl Deletion {
    pub fn plan(kind: &Kind, stored: &Value, options: Options, now: Time) -> Self {
        let mut object = stored.clone();
        let is_final = delete(kind, &mut object, options, now);
        Self { is_changed: object != *stored, object, is_final }
    }

    /// Returns the revision of the last change, if there was one.
    pub fn commit(self, store: &mut Store, place: &Place) -> Option<u64> {
        let is_written = self.is_changed || (!self.is_final && store.untidy.contains(place));
        let changed = is_written.then(|| revision_of(&store.put(place, self.object)));
        self.is_final.then(|| store.remove(place)).or(changed)
    }
}

/// Marks `object` as need be, and returns whether it goes now.
fn delete(kind: &Kind, object: &mut Value, options: Options, now: Time) -> bool {
    if !is_terminating(object) && (kind.is(NAMESPACES) || kind.is(DEFINITIONS)) {
        start_emptying(kind, object, options, now);
        if kind.is(DEFINITIONS) {
            return false;
        }
    }
    if is_held_by_spec(kind, object) {
        return false;
    }
    let asked = options.grace_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let grace = match asked {
        _ if !kind.is("pods") => None,
        _ if !is_terminating(object) => Some(pod_grace(object, asked)),
        _ if grace_of(object) == 0 => None,
        Some(shorter) if shorter < grace_of(object) => Some(shorter),
        _ => return false,
    };
    let finalizers = finalizers_for(kind, object, options.propagation);
    if grace.is_none() && finalizers.is_null() {
        return true;
    }
    object.set(&FINALIZERS, finalizers);
    let seconds = |count: i64| Duration::from_secs(count.unsigned_abs());
    let deadline = match (time::parse(object.meta("deletionTimestamp").text()), grace) {
        (Some(old), Some(grace)) => old.saturating_sub(seconds(grace_of(object))).saturating_add(seconds(grace)),
        (Some(old), None) => old.min(now),
        (None, _) => {
            next_generation(object);
            now.saturating_add(seconds(grace.unwrap_or(0)))
        }
    };
    object.set_meta("deletionTimestamp", time::format(deadline));
    object.set_meta("deletionGracePeriodSeconds", grace.unwrap_or(0));
    grace_of(object) == 0 && object.at(&FINALIZERS).is_void()
}

/// A namespace and a definition wait for the objects in them.
fn start_emptying(kind: &Kind, object: &mut Value, options: Options, now: Time) {
    object.set_meta("deletionTimestamp", time::format(now));
    if kind.is(NAMESPACES) {
        object.set(&["status", "phase"], "Terminating");
        object.set(&FINALIZERS, finalizers_for(kind, object, options.propagation));
    } else {
        add_to_list(object, &FINALIZERS, CLEANUP);
        let condition = json!({
            "type": "Terminating", "status": "True", "reason": "InstanceDeletionPending",
            "lastTransitionTime": time::format(now),
        });
        set_condition(object, condition);
    }
}

/// Only a Pod that may be running has anything to wait for.
fn pod_grace(pod: &Value, asked: Option<i64>) -> i64 {
    if pod["spec"]["nodeName"].is_null() || matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed") {
        return 0;
    }
    let seconds = asked.or(pod["spec"]["terminationGracePeriodSeconds"].as_i64()).unwrap_or(POD_GRACE_SECONDS);
    if seconds < 0 { 1 } else { seconds }
}

/// The object's finalizers, with the one that asks the garbage collector for the propagation. Null if there are none.
fn finalizers_for(kind: &Kind, object: &Value, propagation: Option<Propagation>) -> Value {
    let finalizers = object.at(&FINALIZERS);
    let is_collectors = |name: &Value| name == ORPHAN || name == FOREGROUND;
    let present = finalizers.items().iter().find(|name| is_collectors(name)).map(Json::text);
    let wanted = match propagation {
        _ if kind.storage() == "events" => present,
        Some(Propagation::Orphan) => Some(ORPHAN),
        Some(Propagation::Foreground) => Some(FOREGROUND),
        Some(Propagation::Background) => None,
        None => present.or(kind.orphans_by_default().then_some(ORPHAN)),
    };
    let mut list = finalizers.clone();
    if wanted != present {
        retain_in_list(&mut list, &[], |name| !is_collectors(name));
        wanted.into_iter().for_each(|name| add_to_list(&mut list, &[], name));
    }
    list
}
