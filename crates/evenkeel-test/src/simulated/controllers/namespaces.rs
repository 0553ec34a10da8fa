//! Empties a terminating namespace, and then lets it go.

use super::Actor;
use crate::simulated::state::deletion::{Options, Propagation, is_terminating};
use crate::simulated::state::kind::NAMESPACES;
use crate::simulated::state::rules::retain_in_list;
use crate::simulated::state::store::{Change, Place};

impl Actor<'_> {
    pub(super) fn follow_namespaces(&mut self, change: &Change) {
        let is_namespace = change.place.resource == NAMESPACES;
        let name = match change.place.key.split_once('/') {
            Some((namespace, _)) if change.new.is_none() => namespace,
            None if is_namespace => &change.place.key,
            _ => return,
        };
        let namespace = Place::new(NAMESPACES, "", name);
        if !self.state.store.get(&namespace).is_some_and(|namespace| is_terminating(namespace)) {
            return;
        }
        if is_namespace {
            for place in self.state.store.places(name).collect::<Vec<_>>() {
                self.delete(&place, Options { propagation: Some(Propagation::Background), grace_seconds: None });
            }
        }
        if self.state.store.places(name).next().is_none() {
            self.amend(&namespace, "kube-controller-manager", "", |new| {
                retain_in_list(new, &["spec", "finalizers"], |finalizer| finalizer != "kubernetes");
            });
        }
    }
}
