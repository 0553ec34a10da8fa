//! The real store against a model server, with other writers, reordered responses, lagging reads, gaps and relists.

use super::{Fact, Step, Store};
use crate::{
    model::Key,
    object::Record,
    testing::{
        fixtures::{Server, at, number},
        seeds::for_each_seed,
    },
};
use std::{collections::BTreeMap, sync::Arc};

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Response {
    key: Key,
    /// `None` is a deletion that could not be put in the overlay.
    fact: Option<Fact>,
    /// Once this has arrived, readers must see the key as of this version or later.
    promises: u64,
}

struct World {
    random: fastrand::Rng,
    server: Server,
    store: Store,
    in_flight: Vec<Response>,
    /// For each key, the oldest version of the cluster that a reader may still be shown.
    floors: BTreeMap<Key, u64>,
    /// What a listener makes of the steps.
    mirror: BTreeMap<Key, Arc<Record>>,
}

fn identity(record: Option<&Arc<Record>>) -> Option<(&str, u64)> {
    record.map(|record| (record.uid(), number(&record.version)))
}

impl World {
    fn write(&mut self, key: &Key) -> u64 {
        let value = self.random.u8(..3).to_string();
        let name = if self.random.u8(..4) == 0 { "hidden" } else { "shown" };
        number(&self.server.write(key, &[(name, &value)]).version)
    }

    fn delete(&mut self, key: Key) {
        let cached = self.store.get(&key).filter(|cached| identity(Some(cached)) == identity(self.server.stored(&key)));
        let fact = cached.map(|cached| Fact::Deleted { uid: cached.uid().into(), after: cached.version.clone() });
        self.server.delete(&key);
        self.in_flight.push(Response { key, fact, promises: self.server.version() });
    }

    fn respond(&mut self, steps: &mut Vec<Step>) {
        let Response { key, fact, promises } = self.in_flight.swap_remove(self.random.usize(..self.in_flight.len()));
        match fact {
            Some(fact) => self.store.offer(&key, fact, steps),
            None => self.store.doubt(&key, None),
        }
        self.floors.entry(key).and_modify(|floor| *floor = promises.max(*floor));
    }

    fn advance(&mut self) {
        let (key, mut steps) = (Key::from(NAMES[self.random.usize(..NAMES.len())]), Vec::new());
        let lagging = self.server.version().saturating_sub(self.random.u64(..6)).max(1);
        match self.random.u8(..20) {
            0..3 => drop(self.write(&key)),
            3 => self.server.delete(&key),
            4 => self.server.write_elsewhere(),
            5..8 => {
                let version = self.write(&key);
                self.in_flight.push(Response {
                    fact: Some(self.server.fact_at(&key, version)),
                    key,
                    promises: version,
                });
            }
            8..10 => self.delete(key),
            10 => self.in_flight.push(Response { fact: Some(self.server.fact_at(&key, lagging)), key, promises: 0 }),
            11 => self.server.relist(lagging, &mut self.store, &mut steps),
            12..16 => drop(self.server.deliver(&mut self.store, &mut steps)),
            _ if self.in_flight.is_empty() => {}
            _ => self.respond(&mut steps),
        }
        self.check(steps);
    }

    /// Reads every key, as the client does: one that is in doubt is first listed by name.
    fn check(&mut self, mut steps: Vec<Step>) {
        for key in self.store.doubtful().cloned().collect::<Vec<_>>() {
            self.store.offer(&key, self.server.fact_at(&key, self.server.version()), &mut steps);
            self.store.resolve(&key, &self.store.mark());
        }
        for Step { key, before, after, .. } in steps {
            assert_eq!(identity(before.as_ref()), identity(self.mirror.get(&key)), "a step of {key} was left out");
            self.mirror.remove(&key);
            self.mirror.extend(after.map(|after| (key, after)));
        }
        for (key, floor) in &mut self.floors {
            let shown = identity(self.store.get(key));
            assert_eq!(shown, identity(self.mirror.get(key)), "{key} changed without a step");
            let was_so = |version: &u64| identity(self.server.selected_at(key, *version)) == shown;
            let since = (*floor..=self.server.version()).find(was_so);
            *floor = since.unwrap_or_else(|| panic!("{key} reads as {shown:?}, from before version {floor}"));
        }
        let mut listed: Vec<_> = self.store.records(None).map(|record| identity(Some(record))).collect();
        let mut mirrored: Vec<_> = self.mirror.values().map(|record| identity(Some(record))).collect();
        listed.sort_unstable();
        mirrored.sort_unstable();
        assert_eq!(listed, mirrored, "a list and the gets disagree");
    }

    fn come_to_rest(&mut self) {
        loop {
            let mut steps = Vec::new();
            let delivered = self.server.deliver(&mut self.store, &mut steps);
            let waiting = !self.in_flight.is_empty();
            if waiting && self.random.bool() {
                self.respond(&mut steps);
            }
            self.check(steps);
            if !delivered && !waiting {
                return;
            }
        }
    }
}

#[test]
fn reads_reflect_every_write_never_go_back_and_end_equal_to_the_cluster() {
    for_each_seed(1500, |random| {
        let (in_flight, mirror, store) = Default::default();
        let floors = NAMES.map(|name| (name.into(), 0)).into();
        let mut world = World { random, server: Server::default(), store, in_flight, floors, mirror };
        world.store.bookmark(at(1), &mut Vec::new());
        (0..120).for_each(|_| world.advance());
        world.come_to_rest();
        for key in world.floors.keys() {
            let stored = world.server.selected_at(key, world.server.version());
            assert_eq!(identity(world.store.get(key)), identity(stored), "{key} differs from the cluster");
        }
        assert_eq!(world.store.overlay_len(), 0, "the overlay has kept something");
    });
}
