//! The life of a CustomResourceDefinition: it is established and served, and in the end its objects go before it.

use serde_json::{Value, json};

use super::Actor;
use crate::simulated::model::json::Json;
use crate::simulated::model::time;
use crate::simulated::state::deletion::{CLEANUP, FINALIZERS, Options, is_terminating};
use crate::simulated::state::kind::{DEFINITIONS, Kind};
use crate::simulated::state::rules::{retain_in_list, set_condition};
use crate::simulated::state::store::{Change, Place};

const MANAGER: &str = "kube-apiserver";

impl Actor<'_> {
    pub(super) fn follow_definitions(&mut self, change: &Change) {
        if change.place.resource != DEFINITIONS {
            if change.new.is_none() {
                self.release_if_empty(&change.place.resource);
            }
            return;
        }
        // A definition is named as its resource is.
        let resource = &change.place.key;
        let Some(definition) = self.state.store.get(&change.place).cloned() else {
            self.state.catalog.custom.remove(resource);
            return;
        };
        if is_terminating(&definition) {
            for place in self.state.store.places_of(resource, "").collect::<Vec<_>>() {
                self.delete(&place, Options::default());
            }
            return self.release_if_empty(resource);
        }
        let served = self.state.catalog.custom.get(resource).and_then(|kinds| kinds.first()?.definition());
        if served.is_none_or(|served| served.spec != definition["spec"]) {
            self.state.catalog.custom.insert(resource.clone(), Kind::defined_by(&definition["spec"], change.revision));
        }
        let now = time::format(self.now);
        self.amend(&change.place, MANAGER, "status", |new| establish(new, &now));
    }

    fn release_if_empty(&mut self, resource: &str) {
        let (store, place) = (&self.state.store, Place::new(DEFINITIONS, "", resource));
        if store.get(&place).is_some_and(|definition| is_terminating(definition))
            && store.list(resource, "").next().is_none()
        {
            self.amend(&place, MANAGER, "", |new| retain_in_list(new, &FINALIZERS, |name| name != CLEANUP));
        }
    }
}

fn establish(definition: &mut Value, now: &str) {
    definition.set(&["status", "acceptedNames"], definition["spec"]["names"].clone());
    for (name, reason, message) in [
        ("NamesAccepted", "NoConflicts", "no conflicts found"),
        ("Established", "InitialNamesAccepted", "the initial names have been accepted"),
    ] {
        if !definition["status"]["conditions"].items().iter().any(|condition| condition["type"] == name) {
            let condition = json!({
                "type": name, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now,
            });
            set_condition(definition, condition);
        }
    }
}
