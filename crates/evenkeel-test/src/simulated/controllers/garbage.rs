//! The garbage collector.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Actor;
use crate::simulated::model::json::Json;
use crate::simulated::state::deletion::{FINALIZERS, FOREGROUND, ORPHAN, Options, Propagation, is_terminating};
use crate::simulated::state::rules::retain_in_list;
use crate::simulated::state::store::{Change, Place};

const MANAGER: &str = "kube-controller-manager";
const OWNERS: [&str; 2] = ["metadata", "ownerReferences"];

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Present,
    /// It is being deleted in the foreground.
    Waiting,
    Gone,
    /// Its kind is not served, or cannot own this object.
    Unknowable,
}

fn is_held_by(object: &Value, finalizer: &str) -> bool {
    is_terminating(object) && object.at(&FINALIZERS).has(finalizer)
}

impl Actor<'_> {
    /// Looks at the object that changed, and at its owners and dependents if that can matter to them.
    pub(super) fn collect_garbage(&mut self, change: &Change) {
        let mut affected = BTreeSet::new();
        if let Some(old) = &change.old {
            affected.extend(old.at(&OWNERS).items().iter().filter_map(|owner| self.place_of_owner(old, owner)));
        }
        if let Some(object) = change.new.as_ref().or(change.old.as_ref())
            && (change.new.is_none() || is_held_by(object, FOREGROUND))
        {
            affected.extend(self.state.store.dependents(object.meta("uid").text()).cloned());
        }
        self.examine(&change.place);
        affected.iter().for_each(|place| self.examine(place));
    }

    fn examine(&mut self, place: &Place) {
        let Some(object) = self.state.store.get(place).filter(|_| place.resource != "events").cloned() else { return };
        let uid = object.meta("uid");
        if is_held_by(&object, ORPHAN) {
            for dependent in self.dependents(&object) {
                self.amend(&dependent, MANAGER, "", |new| retain_in_list(new, &OWNERS, |owner| owner["uid"] != *uid));
            }
            self.release(place, ORPHAN);
        } else if is_held_by(&object, FOREGROUND) {
            // Every dependent is asked to go before the owner does, even one that it will not wait for.
            for dependent in self.dependents(&object) {
                self.examine_owners(&dependent);
            }
            let blocks = |owner: &Value| owner["uid"] == *uid && owner["blockOwnerDeletion"] == true;
            let dependents = self.dependents(&object);
            let mut remaining = dependents.iter().filter_map(|dependent| self.state.store.get(dependent));
            if !remaining.any(|dependent| dependent.at(&OWNERS).items().iter().any(blocks)) {
                self.release(place, FOREGROUND);
            }
        } else {
            self.examine_owners(place);
        }
    }

    /// Deletes an object that has no owner left, or else drops its references to those that are going.
    fn examine_owners(&mut self, place: &Place) {
        let Some(object) = self.state.store.get(place).filter(|object| !is_terminating(object)).cloned() else {
            return;
        };
        let references = object.at(&OWNERS).items();
        let owners: Vec<_> = references.iter().map(|reference| self.owner(&object, reference)).collect();
        if owners.iter().all(|owner| *owner == Owner::Present) || owners.contains(&Owner::Unknowable) {
            return;
        }
        if owners.contains(&Owner::Present) {
            let kept = references.iter().zip(&owners).filter(|(_, owner)| **owner == Owner::Present);
            let kept: Vec<_> = kept.map(|(reference, _)| reference.clone()).collect();
            return self.amend(place, MANAGER, "", |new| new.set(&OWNERS, kept));
        }
        let dependents = self.dependents(&object);
        let passes_on = owners.contains(&Owner::Waiting) && !dependents.is_empty();
        let is_waiting = |place| self.state.store.get(place).is_some_and(|dependent| is_held_by(dependent, FOREGROUND));
        if passes_on && dependents.iter().any(is_waiting) {
            // This may be a circle, in which each would wait for the next.
            let mut unblocked = references.to_vec();
            let blocking = unblocked.iter_mut().filter(|reference| reference["blockOwnerDeletion"] == true);
            blocking.for_each(|reference| reference.set(&["blockOwnerDeletion"], false));
            self.amend(place, MANAGER, "", |new| new.set(&OWNERS, unblocked));
        }
        let propagation = match object.at(&FINALIZERS) {
            _ if passes_on => Propagation::Foreground,
            finalizers if finalizers.has(ORPHAN) => Propagation::Orphan,
            finalizers if finalizers.has(FOREGROUND) => Propagation::Foreground,
            _ => Propagation::Background,
        };
        self.delete(place, Options { propagation: Some(propagation), grace_seconds: None });
    }

    fn release(&mut self, place: &Place, finalizer: &str) {
        self.amend(place, MANAGER, "", |new| retain_in_list(new, &FINALIZERS, |name| name != finalizer));
    }

    fn dependents(&self, owner: &Value) -> Vec<Place> {
        let dependents = self.state.store.dependents(owner.meta("uid").text());
        dependents.filter(|place| place.resource != "events").cloned().collect()
    }

    fn owner(&self, dependent: &Value, reference: &Value) -> Owner {
        let Some(place) = self.place_of_owner(dependent, reference) else { return Owner::Unknowable };
        match self.state.store.get(&place).filter(|owner| *owner.meta("uid") == reference["uid"]) {
            Some(owner) if is_held_by(owner, FOREGROUND) => Owner::Waiting,
            Some(_) => Owner::Present,
            None => Owner::Gone,
        }
    }

    fn place_of_owner(&self, dependent: &Value, reference: &Value) -> Option<Place> {
        let kind = self.state.catalog.named(reference["apiVersion"].text(), reference["kind"].text())?;
        let namespace = dependent.meta("namespace").text();
        (!kind.namespaced || !namespace.is_empty()).then(|| kind.place(namespace, reference["name"].text()))
    }
}
