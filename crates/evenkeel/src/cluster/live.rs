//! Reads of a feed that may need the server, whose answers the mirror then takes in.

use super::{
    feed::Feed,
    server::{self, Fetch, Listed},
};
use crate::{
    model::{CacheSpec, Error, ErrorKind, Freshness, Key, Kind, Result},
    wire::request::Shape,
};
use evenkeel_core::{
    object::Record,
    reflector::{Lesson, Origin},
    store::{Evidence, Mark, Query},
};
use std::sync::Arc;

/// The answer to a list from the server.
pub(crate) struct LiveList {
    pub records: Vec<Arc<Record>>,
    /// The feed has passed it and shows something else, so no step will come to correct it.
    pub is_passed: bool,
}

impl Feed {
    /// Whether it can answer for one key, or for all, at this freshness.
    pub fn is_fresh(&self, freshness: &Freshness, key: Option<&Key>) -> bool {
        match freshness {
            Freshness::AtLeast(version) => self.read(|mirror| mirror.has_reached(key, version)),
            other => *other == Freshness::Cached,
        }
    }

    /// The key's record at this freshness, with its body if `shape` asks for that.
    pub async fn get(&self, key: &Key, freshness: &Freshness, shape: Shape) -> Result<Option<Arc<Record>>> {
        if !self.is_fresh(freshness, Some(key)) {
            self.fetch(key, freshness, shape).await?;
        }
        self.settle(key).await?;
        if shape == Shape::Whole && self.spec.metadata_only { self.body(key).await } else { Ok(self.shown(key)) }
    }

    /// The whole of an object whose metadata is cached. Readers who ask together share one request.
    pub async fn body(&self, key: &Key) -> Result<Option<Arc<Record>>> {
        loop {
            let Some(shown) = self.shown(key) else { return Ok(None) };
            if let Some(body) = shown.remembered::<Record>() {
                return Ok(Some(body));
            }
            let turn = {
                let mut fetching = self.fetching.lock();
                fetching.retain(|_, turn| Arc::strong_count(turn) > 1);
                fetching.entry((key.clone(), shown.version.clone())).or_default().clone()
            };
            let _turn = turn.lock().await;
            // Whoever had the turn before may have brought this version's body, or a later one's.
            let Some(now) = self.shown(key) else { return Ok(None) };
            if let Some(body) = now.remembered::<Record>() {
                return Ok(Some(body));
            }
            match (self.fetch(key, &Freshness::Latest, Shape::Whole).await?, self.shown(key)) {
                (_, None) => return Ok(None),
                (Some(body), _) => return Ok(Some(body)),
                // It went, and a successor came.
                (None, Some(next)) if !next.same_version(&now) => {}
                (None, Some(_)) => {
                    let message = format!(
                        "the server says that {} {key} is both absent and listed; check any proxy in between",
                        self.spec.kind
                    );
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
            }
        }
    }

    /// Gets the object from the server, whatever the selectors, and takes the answer in.
    pub async fn fetch(&self, key: &Key, freshness: &Freshness, shape: Shape) -> Result<Option<Arc<Record>>> {
        let (kind, mark) = (&self.spec.kind, self.mark());
        let shape = if self.spec.metadata_only { shape } else { Shape::Whole };
        let found = match (Fetch { freshness, shape, ..Fetch::latest(kind, key) }).from(&self.transport).await {
            Err(error) => return self.unless_gone(error).await.map(|()| None),
            Ok(found) => found,
        };
        match &found {
            Some(record) => {
                self.update_key(key, |mirror| mirror.take_in(&mark, kind, record, Origin::of_read(freshness)));
                if shape == Shape::Whole {
                    self.remember_body(kind, record);
                }
                self.settle(key).await?;
            }
            // A 404 has no version, so it cannot be ordered against the events that are still to come.
            None => self.refresh(key, freshness).await?,
        }
        Ok(found)
    }

    /// Gives the error back, unless it is a 404 and the kind is proven not to exist.
    async fn unless_gone(&self, error: Error) -> Result<()> {
        if !error.is(ErrorKind::UnknownKind) || self.read(|mirror| mirror.store.is_distrusted()) {
            return Err(error);
        }
        // The watch outlives its CRD by some seconds. A relist tells whether that is what happened.
        if !self.read(|mirror| mirror.is_gone()) {
            let wanted = self.update(|mirror| mirror.health.request_relist());
            self.wait_until(self.transport.timeout, |mirror| mirror.health.has_tried_relist(wanted)).await;
        }
        if self.read(|mirror| mirror.is_gone()) { Ok(()) } else { Err(error) }
    }

    /// Lists from the server, under the feed's selectors and the query's, and takes in what is news.
    pub async fn list_live(&self, query: &Query, spec: &CacheSpec, freshness: &Freshness) -> Result<LiveList> {
        let mark = self.mark();
        let Listed { mut records, version } = match server::list(&self.transport, spec, freshness).await {
            Err(error) => {
                return self.unless_gone(error).await.map(|()| LiveList { records: Vec::new(), is_passed: false });
            }
            Ok(listed) => listed,
        };
        // Whoever is shown an object must hear when it changes, even if the watch never brings this state of it.
        for batch in records.chunks(256) {
            self.update(|mirror| batch.iter().for_each(|it| mirror.take_listed(&mark, it, Origin::of_read(freshness))));
        }
        records.retain(|record| query.matches(record));
        let selected = self.select(query).await;
        let is_passed = self.read(|mirror| mirror.has_passed(&records, &selected, &version));
        self.update(|mirror| mirror.doubt_unlisted(&records, &selected, &version));
        Ok(LiveList { records, is_passed })
    }

    /// Takes in the answer to a write that was made at the API version of `kind`. See `Mirror::learn`.
    pub fn learn(&self, mark: &Mark, kind: &Kind, key: &Key, lesson: &Lesson) -> bool {
        let passed = self.update_key(key, |mirror| mirror.learn(mark, kind, key, lesson));
        if let Lesson::Stored(record, _) = lesson {
            self.remember_body(kind, record);
        }
        passed
    }

    fn remember_body(&self, kind: &Kind, whole: &Arc<Record>) {
        if self.spec.metadata_only
            && kind.same_endpoint(&self.spec.kind)
            && let Some(shown) = self.shown(&whole.key).filter(|shown| shown.same_version(whole))
        {
            self.budget.remember(shown.memo(), whole.clone(), whole.wire_len());
        }
    }

    /// Asks the server about a key if it is in doubt.
    pub async fn settle(&self, key: &Key) -> Result<()> {
        if self.read(|mirror| mirror.store.is_doubtful(key)) {
            self.refresh(key, &Freshness::Latest).await
        } else {
            Ok(())
        }
    }

    /// The cached records that match, in no order.
    pub async fn list(&self, query: &Query) -> Result<Vec<Arc<Record>>> {
        let namespace = query.namespace.as_deref();
        let is_within = |key: &&Key| namespace.is_none() || key.namespace() == namespace;
        let doubtful: Vec<Key> = self.read(|mirror| mirror.store.doubtful().filter(is_within).cloned().collect());
        for key in &doubtful {
            self.settle(key).await?;
        }
        Ok(self.select(query).await)
    }

    async fn refresh(&self, key: &Key, freshness: &Freshness) -> Result<()> {
        let (mark, is_consistent) = (self.mark(), *freshness == Freshness::Latest);
        let Listed { records, version } = match server::list_name(&self.transport, &self.spec, key, freshness).await {
            Err(error) => return self.unless_gone(error).await,
            Ok(listed) => listed,
        };
        if is_consistent {
            self.update(|mirror| mirror.suspect_restore(&mark, Evidence::Listed(&version)));
        }
        if !self.wait_until(self.transport.timeout, |mirror| !mirror.health.awaits_restore()).await {
            let error = self.read(|mirror| mirror.health.not_synced(&self.spec));
            return Err(error.during("the cluster went back in time, as after a restore"));
        }
        self.update(|mirror| {
            mirror.take_listed_name(&mark, key, records.first(), version);
            if is_consistent {
                mirror.store.resolve(key, &mark);
            }
        });
        Ok(())
    }
}
