//! Reads that may need the server, and the way its answers enter the overlay.

use super::{Cache, Query, Record, shared::Shard, store::Fact};
use crate::{
    model::{ErrorKind, Freshness, Key, Kind, Result, Selector, Version, fields::Fields},
    wire::{
        items, malformed,
        request::{Request, Shape},
        transport::{Retries, Transport},
    },
};
use serde_json::Value;
use std::sync::Arc;
use tokio::time::{Instant, timeout};

/// Gets one object from the server, past every cache.
pub(crate) async fn get(
    transport: &Transport,
    (kind, key): (&Kind, &Key),
    freshness: &Freshness,
    metadata_only: bool,
) -> Result<Option<Arc<Record>>> {
    // A create may have no name, and without one the URL is that of the whole collection.
    key.check()?;
    let request =
        Request::object("get", kind, key).get_freshness(freshness).accepting(false, Shape::of_object(metadata_only));
    match transport.read(&request).await {
        Ok(body) => match Record::from_json(body, kind) {
            Ok(record) if record.key.name().is_empty() => Err(malformed("it is not an object").during(request)),
            record => record.map(Some).map_err(|error| error.during(request)),
        },
        Err(error) if error.is(ErrorKind::NotFound) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Lists from the server, past every cache. A list that fails half way starts again.
pub(crate) async fn list(
    transport: &Transport,
    (kind, namespace): (&Kind, Option<&str>),
    (labels, fields): (&Selector, &Fields),
    freshness: &Freshness,
    metadata_only: bool,
) -> Result<(Vec<Arc<Record>>, Version)> {
    let request = Request::collection("list", kind, namespace).selecting(labels, fields);
    let request = request.accepting(false, Shape::of_list(metadata_only));
    let mut retries = Retries::new(transport.timeout);
    loop {
        let mut records = Vec::new();
        let collect = |item: &[u8], _| Record::from_json(item.to_vec(), kind).map(|record| records.push(record));
        match items::list(transport, &request, freshness, collect).await {
            Ok(version) => return Ok((records, version)),
            Err(error) if retries.wait(&error).await => {}
            Err(error) => return Err(error),
        }
    }
}

impl Cache {
    /// The key's record at this freshness, with its body if that is wanted.
    pub async fn get(&self, key: &Key, freshness: &Freshness, wants_body: bool) -> Result<Option<Arc<Record>>> {
        let fetches_body = wants_body && self.spec.metadata_only;
        if !self.is_fresh(freshness, key.namespace(), Some(key)) {
            self.fetch(key, freshness, wants_body).await?;
        }
        self.settle(key).await?;
        if fetches_body { self.body(key).await } else { Ok(self.shown(key)) }
    }

    /// The cached records that match, sorted by key.
    pub async fn list(&self, query: &Query) -> Result<Vec<Arc<Record>>> {
        let namespace = query.namespace.as_deref();
        let doubtful: Vec<Key> = {
            let state = self.state.lock();
            let keys = state.shards_of(namespace).iter().flat_map(|shard| shard.store.doubtful());
            keys.filter(|key| namespace.is_none() || key.namespace() == namespace).cloned().collect()
        };
        for key in &doubtful {
            self.settle(key).await?;
        }
        Ok(self.select(query).await)
    }

    /// Whether the cache can answer for one key, or for all, at this freshness.
    pub fn is_fresh(&self, freshness: &Freshness, namespace: Option<&str>, key: Option<&Key>) -> bool {
        let Freshness::AtLeast(version) = freshness else { return *freshness == Freshness::Cached };
        let state = self.state.lock();
        let known = state
            .shards_of(namespace)
            .iter()
            .map(|shard| key.map_or(shard.store.reached(), |key| shard.store.known_at(key)));
        version.number().is_some_and(|wanted| known.min() >= Some(wanted))
    }

    /// The whole of an object whose metadata is cached.
    pub async fn body(&self, key: &Key) -> Result<Option<Arc<Record>>> {
        let remembered = |record: &Record| record.memo().get::<Record>();
        loop {
            let Some(shown) = self.shown(key) else { return Ok(None) };
            if let Some(body) = remembered(&shown) {
                return Ok(Some(body));
            }
            let _turn = shown.memo().fetching.lock().await;
            // Whoever had the turn before may have brought this version's body, or a later one's.
            let Some(now) = self.shown(key) else { return Ok(None) };
            if let Some(body) = remembered(&now) {
                return Ok(Some(body));
            }
            match (self.fetch(key, &Freshness::Latest, true).await?, self.shown(key)) {
                (_, None) => return Ok(None),
                (Some(body), _) => return Ok(Some(body)),
                // It went, and a successor came.
                (None, Some(next)) if !next.same_version(&now) => {}
                // Only a restore makes the server forget a version. A relist has been asked for.
                (None, Some(_)) => return Ok(None),
            }
        }
    }

    /// Gets the object from the server, whatever the selectors, and takes the answer in.
    pub async fn fetch(&self, key: &Key, freshness: &Freshness, wants_body: bool) -> Result<Option<Arc<Record>>> {
        let (sent, metadata_only) = (Instant::now(), self.spec.metadata_only && !wants_body);
        let found = match get(&self.transport, (self.kind(), key), freshness, metadata_only).await {
            Err(error) if error.is(ErrorKind::UnknownKind) => {
                // The watch outlives its CRD by some seconds. A relist tells whether that is what happened.
                if !self.is_unserved(key) {
                    let _ = self.resync(true, self.transport.timeout).await;
                }
                return if self.is_unserved(key) { Ok(None) } else { Err(error) };
            }
            found => found?,
        };
        match &found {
            Some(record) => {
                self.take_in(self.kind(), record, !metadata_only, *freshness == Freshness::Latest, sent);
                self.settle(key).await?;
            }
            // A 404 has no version, so it cannot be ordered against the events that are still to come.
            None => self.refresh(key, freshness).await?,
        }
        Ok(found)
    }

    fn is_unserved(&self, key: &Key) -> bool {
        let state = self.state.lock();
        let mut errors = state.shards_of(key.namespace()).iter().filter_map(|shard| shard.health.error.as_ref());
        errors.any(|error| error.is(ErrorKind::UnknownKind))
    }

    /// Asks the server about a key if it is in doubt.
    pub async fn settle(&self, key: &Key) -> Result<()> {
        let doubtful = self.state.lock().shards_of(key.namespace()).iter().any(|shard| shard.store.is_doubtful(key));
        if doubtful { self.refresh(key, &Freshness::Latest).await } else { Ok(()) }
    }

    /// Lists one name under the cache's selectors, which gives a presence or an absence with a version.
    async fn refresh(&self, key: &Key, freshness: &Freshness) -> Result<()> {
        let sent = Instant::now();
        let before = self.update(key.namespace(), |shard, _| (shard.store.doubts_raised(), shard.store.high_water()));
        let Some((raised, high_water)) = before else { return Ok(()) };
        let (place, fields) = ((self.kind(), key.namespace()), self.spec.fields.clone().and_name(key.name()));
        let (records, version) =
            list(&self.transport, place, (&self.spec.labels, &fields), freshness, self.spec.metadata_only).await?;
        let consistent = *freshness == Freshness::Latest;
        if consistent && version.number().is_some_and(|number| number < high_water) {
            self.suspect_restore(key);
        }
        self.follow_restore(key).await?;
        let fact = match records.into_iter().find(|record| record.key == *key) {
            Some(record) if self.spec.metadata_only => Fact::Present(record.metadata_alone(self.kind())?),
            Some(record) => Fact::Present(record),
            None => Fact::Absent(version),
        };
        self.offer(key, fact, sent);
        if consistent {
            self.update(key.namespace(), |shard, _| shard.store.resolve(Some(key), raised));
        }
        Ok(())
    }

    /// Takes in an object that the server returned, at the API version of `kind`, to a write made at `sent`.
    ///
    /// Says whether the cache had already passed it, and shows something else.
    pub fn learn(&self, kind: &Kind, record: &Arc<Record>, is_whole: bool, sent: Instant) -> bool {
        self.take_in(kind, record, is_whole, true, sent)
    }

    fn take_in(&self, kind: &Kind, record: &Arc<Record>, is_whole: bool, consistent: bool, sent: Instant) -> bool {
        let key = &record.key;
        let selected = if !record.matches(&self.spec.labels) {
            Some(false)
        } else if !kind.same_endpoint(self.kind()) {
            None
        } else if self.spec.fields.is_empty() {
            Some(true)
        } else {
            record.decode::<Value>(kind).ok().and_then(|object| self.spec.fields.matches(&object))
        };
        if consistent && selected == Some(true) && self.contradicts(record, sent) {
            self.suspect_restore(key);
            self.doubt(key, None);
        }
        let kept = || if self.spec.metadata_only { record.metadata_alone(kind).ok() } else { Some(record.clone()) };
        let fact = selected.and_then(|selected| {
            if selected { kept().map(Fact::Present) } else { Some(Fact::Absent(record.version.clone())) }
        });
        let shown = match fact {
            Some(fact) => self.offer(key, fact, sent),
            None => {
                self.doubt(key, Some(&record.version));
                self.shown(key)
            }
        };
        match shown {
            Some(shown) if shown.same_version(record) => {
                if self.spec.metadata_only && is_whole && kind.same_endpoint(self.kind()) {
                    self.decoder.remember(&shown, record.clone(), record.wire_len());
                }
                false
            }
            Some(shown) => shown.version.number() > record.version.number(),
            None => selected == Some(true),
        }
    }

    /// Returns what the cache then shows.
    pub fn offer(&self, key: &Key, fact: Fact, sent: Instant) -> Option<Arc<Record>> {
        self.update(key.namespace(), |shard, steps| {
            if shard.health.reset.is_some_and(|reset| sent < reset) {
                shard.store.doubt(key, None);
            } else {
                shard.store.offer(key, fact, steps);
            }
            shard.store.get(key).cloned()
        })?
    }

    /// Has the next read of the key ask the server, unless the watch has got to `version` by then.
    pub fn doubt(&self, key: &Key, version: Option<&Version>) {
        self.update(key.namespace(), |shard, _| shard.store.doubt(key, version));
        // A doubt makes no step until somebody reads, and a waiter reads only when it is woken.
        self.state.lock().wake_if_doubtful(key);
    }

    /// A write that changed something got `version`. If the watch had been there before the write was even sent, the
    /// cluster has gone back in time. Says whether it has.
    pub fn detect_restore(&self, key: &Key, version: &Version, sent: Instant) -> bool {
        let restored =
            self.state.lock().shards_of(key.namespace()).iter().any(|shard| had_reached(shard, version, sent));
        if restored {
            self.suspect_restore(key);
        }
        restored
    }

    /// Whether the watch had passed the present state of an object before it was asked for, and yet does not hold it.
    fn contradicts(&self, record: &Record, sent: Instant) -> bool {
        self.state.lock().shards_of(record.key.namespace()).iter().any(|shard| {
            had_reached(shard, &record.version, sent)
                && shard.store.watched(&record.key).is_none_or(|watched| !watched.same_version(record))
        })
    }

    /// Asks for the relist that follows a restore, unless one is under way.
    fn suspect_restore(&self, key: &Key) {
        self.update(key.namespace(), |Shard { health, .. }, _| {
            if health.relisted >= health.trusted_from {
                health.trusted_from = self.request_relist();
            }
        });
    }

    /// Waits for that relist. Until then the store would refuse every answer as old.
    async fn follow_restore(&self, key: &Key) -> Result<()> {
        let obstacle = || {
            self.update(key.namespace(), |Shard { health, .. }, _| {
                (health.relisted < health.trusted_from).then(|| health.not_synced(&self.spec))
            })?
        };
        let mut changes = self.health_changed.subscribe();
        let _ = timeout(self.transport.timeout, changes.wait_for(|()| obstacle().is_none())).await;
        obstacle().map_or(Ok(()), |error| Err(error.during("the cluster went back in time, as after a restore")))
    }
}

fn had_reached(shard: &Shard, version: &Version, sent: Instant) -> bool {
    shard.health.moved.is_some_and(|moved| moved < sent)
        && version.number().is_some_and(|at| at <= shard.store.reached())
}
