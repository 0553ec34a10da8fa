//! What the cluster does by itself. Each controller reacts to the store's changes at once, and past admission.

mod definitions;
mod garbage;
mod namespaces;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::model::json::Json;
use super::model::time::{self, Time};
use super::state::State;
use super::state::deletion::{self, Deletion, Options};
use super::state::store::{Change, Place};

const EVENT_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub struct Controllers {
    /// Whether garbage is collected and namespaces are emptied.
    pub manager: bool,
    expiries: BTreeMap<Place, Time>,
    /// The same, by time.
    schedule: BTreeSet<(Time, Place)>,
}

/// The hands of a controller.
struct Actor<'a> {
    state: &'a mut State,
    now: Time,
}

impl Controllers {
    pub fn next_timer(&self) -> Option<Time> {
        self.schedule.first().map(|(due, _)| *due)
    }

    /// Works until there is nothing left to do.
    pub fn run(&mut self, state: &mut State, now: Time) {
        let mut actor = Actor { state, now };
        loop {
            if let Some(change) = actor.state.store.news.pop_front() {
                self.schedule_expiry(&change, now);
                actor.follow_definitions(&change);
                self.manage(&mut actor, &change);
            } else if let Some((_, event)) = self.schedule.first().filter(|(due, _)| *due <= now) {
                actor.state.store.remove(event);
            } else {
                return;
            }
        }
    }

    /// Looks at every object, as a controller manager does when it starts.
    pub fn catch_up(&mut self, state: &mut State, now: Time) {
        let places: Vec<_> = state.store.places("").collect();
        for place in places {
            let new = state.store.get(&place).cloned();
            self.manage(&mut Actor { state, now }, &Change { revision: 0, place, old: None, new });
        }
        self.run(state, now);
    }

    fn manage(&self, actor: &mut Actor, change: &Change) {
        if self.manager {
            actor.collect_garbage(change);
            actor.follow_namespaces(change);
        }
    }

    fn schedule_expiry(&mut self, change: &Change, now: Time) {
        if change.place.resource != "events" {
            return;
        }
        if let Some(due) = self.expiries.remove(&change.place) {
            self.schedule.remove(&(due, change.place.clone()));
        }
        if change.new.is_some() {
            let due = now.saturating_add(EVENT_LIFETIME);
            self.expiries.insert(change.place.clone(), due);
            self.schedule.insert((due, change.place.clone()));
        }
    }
}

impl Actor<'_> {
    fn delete(&mut self, place: &Place, options: Options) {
        let Some(stored) = self.state.store.get(place) else { return };
        let Some(kind) = self.state.catalog.stored_as(&place.resource, stored["apiVersion"].text()) else { return };
        Deletion::plan(&kind, stored, options, self.now).commit(&mut self.state.store, place);
    }

    /// Changes an object as `manager`, if it exists. That may be the end of one that is terminating.
    fn amend(&mut self, place: &Place, manager: &str, subresource: &str, change: impl FnOnce(&mut Value)) {
        let Some(old) = self.state.store.get(place).cloned() else { return };
        let Some(kind) = self.state.catalog.stored_as(&place.resource, old["apiVersion"].text()) else { return };
        let mut new = Value::clone(&old);
        change(&mut new);
        if new == *old {
            return;
        }
        if kind.author(manager, subresource, time::format(self.now)).update(&old, &mut new).is_err() {
            return;
        }
        if deletion::is_released(&kind, &old, &new) {
            self.state.store.remove(place);
        } else {
            self.state.store.put(place, new);
        }
    }
}
