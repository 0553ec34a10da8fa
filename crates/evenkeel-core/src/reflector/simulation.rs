//! The real mirror and reader against a model server, with other writers, reordered responses, lagging reads, gaps and
//! relists.

use super::{Lesson, Listed, Mirror, Origin, Reader, Source};
use crate::{
    model::{CacheSpec, Freshness, Key, Labels, Result, Shape},
    object::Record,
    store::{Mark, Query, Step},
    testing::{
        fixtures::{Server, at, kind, number},
        seeds::for_each_seed,
    },
};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Response {
    key: Key,
    mark: Mark,
    lesson: Lesson,
    /// Once this has arrived, readers must see the key as of this version or later.
    promises: u64,
}

struct World {
    random: fastrand::Rng,
    server: Server,
    spec: CacheSpec,
    mirror: Mutex<Mirror>,
    /// The version at which the server answers a read that may lag.
    lagging: u64,
    in_flight: Vec<Response>,
    /// For each key, the oldest version of the cluster that a reader may still be shown.
    floors: BTreeMap<Key, u64>,
    /// What a listener makes of the steps.
    heard: BTreeMap<Key, Arc<Record>>,
}

impl Source for World {
    fn spec(&self) -> &CacheSpec {
        &self.spec
    }

    fn read<R>(&self, read: impl FnOnce(&Mirror) -> R) -> R {
        read(&self.mirror.lock())
    }

    fn change<R>(&self, _: Option<&Key>, change: impl FnOnce(&mut Mirror) -> R) -> R {
        change(&mut self.mirror.lock())
    }

    async fn wait_for(&self, holds: impl Fn(&Mirror) -> bool + Send + Sync) -> bool {
        self.read(holds)
    }

    async fn select(&self, query: &Query) -> Vec<Arc<Record>> {
        self.mirror.lock().store.select(query)
    }

    async fn get_live(&self, key: &Key, freshness: &Freshness, _: Shape) -> Result<Option<Arc<Record>>> {
        Ok(self.server.stored_at(key, self.answers_at(freshness)).cloned())
    }

    async fn list_live(&self, _: &CacheSpec, freshness: &Freshness) -> Result<Listed> {
        Ok(self.listed(self.floors.keys(), freshness))
    }

    async fn list_name(&self, key: &Key, freshness: &Freshness) -> Result<Listed> {
        Ok(self.listed([key].into_iter(), freshness))
    }

    async fn turn_to_fetch(&self, _: &Record) -> impl Send {}

    fn keep_body(&self, _: &Arc<Record>, _: &Arc<Record>) {}
}

fn identity(record: Option<&Arc<Record>>) -> Option<(&str, u64)> {
    record.map(|record| (record.uid(), number(&record.version)))
}

fn at_once<T>(read: impl Future<Output = Result<T>>) -> T {
    match pin!(read).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result.unwrap(),
        Poll::Pending => panic!("the model server never keeps a reader waiting"),
    }
}

impl World {
    fn new(random: fastrand::Rng) -> Self {
        let labels = Labels::from("!hidden").into_selector().unwrap();
        let spec = CacheSpec { labels, ..CacheSpec::everything(kind()) };
        let mut mirror = Mirror::new(spec.clone());
        mirror.store.bookmark(at(1), &mut Vec::new());
        let (server, in_flight, heard) = Default::default();
        let floors = NAMES.map(|name| (name.into(), 0)).into();
        Self { random, server, spec, mirror: Mutex::new(mirror), lagging: 1, in_flight, floors, heard }
    }

    fn answers_at(&self, freshness: &Freshness) -> u64 {
        if *freshness == Freshness::Latest { self.server.version() } else { self.lagging }
    }

    fn listed<'a>(&self, keys: impl Iterator<Item = &'a Key>, freshness: &Freshness) -> Listed {
        let version = self.answers_at(freshness);
        Listed {
            records: keys.filter_map(|key| self.server.selected_at(key, version).cloned()).collect(),
            version: at(version),
        }
    }

    fn write(&mut self, key: &Key) -> Arc<Record> {
        let value = self.random.u8(..3).to_string();
        let name = if self.random.u8(..4) == 0 { "hidden" } else { "shown" };
        self.server.write(key, &[(name, &value)])
    }

    fn send(&mut self, key: Key, lesson: Lesson, promises: u64) {
        let lesson = if self.random.u8(..5) == 0 { Lesson::Unknown } else { lesson };
        self.in_flight.push(Response { key, mark: self.mirror.get_mut().store.mark(), lesson, promises });
    }

    fn delete(&mut self, key: Key) {
        let cached = self.mirror.get_mut().store.get(&key);
        let lesson = match cached.filter(|cached| identity(Some(cached)) == identity(self.server.stored(&key))) {
            Some(cached) => Lesson::Gone { uid: cached.uid().into(), after: cached.version.clone() },
            None => Lesson::Unknown,
        };
        self.server.delete(&key);
        self.send(key, lesson, self.server.version());
    }

    fn promise(&mut self, key: Key, version: u64) {
        self.floors.entry(key).and_modify(|floor| *floor = version.max(*floor));
    }

    fn respond(&mut self) {
        let response = self.in_flight.swap_remove(self.random.usize(..self.in_flight.len()));
        Reader(&*self).learn(&response.mark, &kind(), &response.key, &response.lesson);
        self.promise(response.key, response.promises);
    }

    fn deliver(&mut self) -> bool {
        let Mirror { store, steps, .. } = self.mirror.get_mut();
        self.server.deliver(store, steps)
    }

    fn advance(&mut self) {
        let key = Key::from(NAMES[self.random.usize(..NAMES.len())]);
        self.lagging = self.server.version().saturating_sub(self.random.u64(..6)).max(1);
        let freshness = if self.random.bool() { Freshness::Latest } else { Freshness::Any };
        match self.random.u8(..22) {
            0..3 => drop(self.write(&key)),
            3 => self.server.delete(&key),
            4 => self.server.write_elsewhere(),
            5..8 => {
                let stored = self.write(&key);
                self.send(key, Lesson::Stored(stored.clone(), Origin::Present), number(&stored.version));
            }
            8..10 => self.delete(key),
            10..12 => {
                at_once(Reader(&*self).get(&key, &freshness, Shape::Whole));
                self.promise(key, self.answers_at(&freshness));
            }
            12 => drop(at_once(Reader(&*self).list_live(&Query::default(), &self.spec, &freshness))),
            13 => {
                let Mirror { store, steps, .. } = self.mirror.get_mut();
                self.server.relist(self.lagging, store, steps);
            }
            14..18 => drop(self.deliver()),
            _ if self.in_flight.is_empty() => {}
            _ => self.respond(),
        }
        self.check();
    }

    /// Reads every key, by gets or by a list.
    fn read_all(&mut self) -> BTreeMap<Key, Arc<Record>> {
        let (by_list, reader) = (self.random.bool(), Reader(&*self));
        let records = match by_list {
            true => at_once(reader.list(&Query::default())),
            false => self
                .floors
                .keys()
                .filter_map(|key| at_once(reader.get(key, &Freshness::Cached, Shape::Whole)))
                .collect(),
        };
        records.into_iter().map(|record| (record.key.clone(), record)).collect()
    }

    fn check(&mut self) {
        let read = self.read_all();
        for Step { key, before, after, .. } in std::mem::take(&mut self.mirror.get_mut().steps) {
            assert_eq!(identity(before.as_ref()), identity(self.heard.get(&key)), "a step of {key} was left out");
            self.heard.remove(&key);
            self.heard.extend(after.map(|after| (key, after)));
        }
        for (key, floor) in &mut self.floors {
            let shown = identity(read.get(key));
            assert_eq!(shown, identity(self.heard.get(key)), "{key} changed without a step");
            let was_so = |version: &u64| identity(self.server.selected_at(key, *version)) == shown;
            let since = (*floor..=self.server.version()).find(was_so);
            *floor = since.unwrap_or_else(|| panic!("{key} reads as {shown:?}, from before version {floor}"));
        }
    }

    fn come_to_rest(&mut self) {
        loop {
            let (delivered, waiting) = (self.deliver(), !self.in_flight.is_empty());
            if waiting && self.random.bool() {
                self.respond();
            }
            self.check();
            if !delivered && !waiting {
                return;
            }
        }
    }
}

#[test]
fn reads_reflect_every_write_never_go_back_and_end_equal_to_the_cluster() {
    for_each_seed(1500, |random| {
        let mut world = World::new(random);
        (0..120).for_each(|_| world.advance());
        world.come_to_rest();
        let store = &world.mirror.get_mut().store;
        for key in world.floors.keys() {
            let stored = world.server.selected_at(key, world.server.version());
            assert_eq!(identity(store.get(key)), identity(stored), "{key} differs from the cluster");
        }
        assert_eq!(store.overlay_len(), 0, "the overlay has kept something");
    });
}
