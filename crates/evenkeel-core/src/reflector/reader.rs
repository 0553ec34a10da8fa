//! Reads of a mirror that may need the server, whose answers the mirror then takes in.

use super::{
    mirror::{Lesson, Origin},
    route::Route,
    source::{Listed, Source},
};
use crate::{
    model::{CacheSpec, Error, ErrorKind, Freshness, Key, Kind, Result, Shape},
    object::Record,
    store::{Evidence, Mark, Query},
};
use std::sync::Arc;

/// Decides what a read asks of the server. Like a write it is a sequence, and waits for nothing but its [`Source`].
pub struct Reader<'a, S>(pub &'a S);

/// The answer to a list from the server.
pub struct LiveList {
    pub records: Vec<Arc<Record>>,
    /// The mirror has passed it and shows something else, so no step will come to correct it.
    pub is_passed: bool,
}

impl<S: Source> Reader<'_, S> {
    /// Whether it can answer for one key, or for all, at this freshness.
    pub fn is_fresh(&self, freshness: &Freshness, key: Option<&Key>) -> bool {
        match freshness {
            Freshness::AtLeast(version) => self.0.read(|mirror| mirror.has_reached(key, version)),
            other => *other == Freshness::Cached,
        }
    }

    /// The key's record at this freshness, with its body if `shape` asks for that.
    pub async fn get(&self, key: &Key, freshness: &Freshness, shape: Shape) -> Result<Option<Arc<Record>>> {
        // Most reads need no request, so the room for one is boxed.
        if !self.is_fresh(freshness, Some(key)) {
            Box::pin(self.fetch(key, freshness, shape)).await?;
        }
        self.settle(key).await?;
        if shape == Shape::Whole && self.0.spec().metadata_only {
            Box::pin(self.body(key)).await
        } else {
            Ok(self.shown(key))
        }
    }

    /// The whole of an object whose metadata is cached. Readers who ask together share one request.
    pub async fn body(&self, key: &Key) -> Result<Option<Arc<Record>>> {
        loop {
            let Some(shown) = self.shown(key) else { return Ok(None) };
            if let Some(body) = shown.memo().read::<Record>() {
                return Ok(Some(body));
            }
            let _turn = self.0.turn_to_fetch(&shown).await;
            // Whoever had the turn before may have brought this version's body, or a later one's.
            let Some(now) = self.shown(key) else { return Ok(None) };
            if let Some(body) = now.memo().read::<Record>() {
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
                        self.0.spec().kind
                    );
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
            }
        }
    }

    /// Gets the object from the server, whatever the selectors, and takes the answer in.
    pub async fn fetch(&self, key: &Key, freshness: &Freshness, shape: Shape) -> Result<Option<Arc<Record>>> {
        let (kind, mark) = (&self.0.spec().kind, self.mark());
        let shape = if self.0.spec().metadata_only { shape } else { Shape::Whole };
        let found = match self.0.get_live(key, freshness, shape).await {
            Err(error) => return self.unless_gone(error).await.map(|()| None),
            Ok(found) => found,
        };
        match &found {
            Some(record) => {
                self.0.change(Some(key), |mirror| mirror.take_in(&mark, kind, record, Origin::of_read(freshness)));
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
        if !error.is(ErrorKind::UnknownKind) || self.0.read(|mirror| mirror.store.is_distrusted()) {
            return Err(error);
        }
        // The watch outlives its CRD by some seconds. A relist tells whether that is what happened.
        if !self.0.read(|mirror| mirror.is_gone()) {
            let wanted = self.0.change(None, |mirror| mirror.health.request_relist());
            self.0.wait_for(|mirror| mirror.health.has_tried_relist(wanted)).await;
        }
        if self.0.read(|mirror| mirror.is_gone()) { Ok(()) } else { Err(error) }
    }

    /// Lists from the server, under the mirror's selectors and the query's, and takes in what is news.
    pub async fn list_live(&self, query: &Query, spec: &CacheSpec, freshness: &Freshness) -> Result<LiveList> {
        let mark = self.mark();
        let Listed { mut records, version } = match self.0.list_live(spec, freshness).await {
            Err(error) => {
                return self.unless_gone(error).await.map(|()| LiveList { records: Vec::new(), is_passed: false });
            }
            Ok(listed) => listed,
        };
        // Whoever is shown an object must hear when it changes, even if the watch never brings this state of it.
        for batch in records.chunks(256) {
            self.0.change(None, |mirror| {
                batch.iter().for_each(|it| mirror.take_listed(&mark, it, Origin::of_read(freshness)))
            });
        }
        records.retain(|record| query.matches(record));
        let selected = self.0.select(query).await;
        let is_passed = self.0.read(|mirror| mirror.has_passed(&records, &selected, &version));
        self.0.change(None, |mirror| mirror.doubt_unlisted(&records, &selected, &version));
        Ok(LiveList { records, is_passed })
    }

    /// Takes in a list that was made without the mirror's selectors, so that no later read goes back behind it.
    pub async fn take_in_wider_list(&self, mark: &Mark, query: &Query, listed: &Listed) {
        let spec = self.0.spec();
        for batch in listed.records.chunks(256) {
            self.0.change(None, |mirror| {
                for record in batch.iter().filter(|it| spec.covers(it.key.namespace()) && spec.fields.admit(&it.key)) {
                    // What it neither shows nor would show is no news.
                    if record.is_admitted_by(spec) || mirror.store.get(&record.key).is_some() {
                        mirror.take_in(mark, &spec.kind, record, Origin::Past);
                    }
                }
            });
        }
        let selected = self.0.select(query).await;
        self.0.change(None, |mirror| mirror.doubt_unlisted(&listed.records, &selected, &listed.version));
    }

    /// Lists from the server before the mirror has loaded.
    pub async fn list_ahead(
        &self,
        route: Route,
        query: &Query,
        spec: &CacheSpec,
        freshness: &Freshness,
    ) -> Result<Vec<Arc<Record>>> {
        let mark = self.mark();
        let listed = self.0.list_live(spec, freshness).await?;
        self.0.change(None, |mirror| {
            if route == Route::AheadAndInto {
                listed.records.iter().for_each(|record| mirror.take_listed(&mark, record, Origin::Past));
            }
            mirror.shown_early(Query { lookups: Vec::new(), ..query.clone() }, &listed.version, &listed.records);
        });
        Ok(listed.matching(query))
    }

    /// Takes in the answer to a write that was made at the API version of `kind`. See `Mirror::learn`.
    pub fn learn(&self, mark: &Mark, kind: &Kind, key: &Key, lesson: &Lesson) -> bool {
        let passed = self.0.change(Some(key), |mirror| mirror.learn(mark, kind, key, lesson));
        if let Lesson::Stored(record, _) = lesson {
            self.remember_body(kind, record);
        }
        passed
    }

    fn remember_body(&self, kind: &Kind, whole: &Arc<Record>) {
        if self.0.spec().metadata_only
            && kind.same_endpoint(&self.0.spec().kind)
            && let Some(shown) = self.shown(&whole.key).filter(|shown| shown.same_version(whole))
        {
            self.0.keep_body(&shown, whole);
        }
    }

    /// Asks the server about a key if it is in doubt.
    pub async fn settle(&self, key: &Key) -> Result<()> {
        if self.0.read(|mirror| mirror.store.is_doubtful(key)) {
            Box::pin(self.refresh(key, &Freshness::Latest)).await
        } else {
            Ok(())
        }
    }

    /// The cached records that match, sorted by key.
    pub async fn list(&self, query: &Query) -> Result<Vec<Arc<Record>>> {
        let namespace = query.namespace.as_deref();
        let is_within = |key: &&Key| namespace.is_none() || key.namespace() == namespace;
        let doubtful: Vec<Key> = self.0.read(|mirror| mirror.store.doubtful().filter(is_within).cloned().collect());
        for key in &doubtful {
            self.settle(key).await?;
        }
        Ok(self.0.select(query).await)
    }

    async fn refresh(&self, key: &Key, freshness: &Freshness) -> Result<()> {
        let (mark, is_consistent) = (self.mark(), *freshness == Freshness::Latest);
        let Listed { records, version } = match self.0.list_name(key, freshness).await {
            Err(error) => return self.unless_gone(error).await,
            Ok(listed) => listed,
        };
        if is_consistent {
            self.0.change(None, |mirror| mirror.suspect_restore(&mark, Evidence::Listed(&version)));
        }
        if !self.0.wait_for(|mirror| !mirror.health.awaits_restore()).await {
            let error = self.0.read(|mirror| mirror.health.not_synced(self.0.spec()));
            return Err(error.during("the cluster went back in time, as after a restore"));
        }
        self.0.change(None, |mirror| {
            mirror.take_listed_name(&mark, key, records.first(), version);
            if is_consistent {
                mirror.store.resolve(key, &mark);
            }
        });
        Ok(())
    }

    fn shown(&self, key: &Key) -> Option<Arc<Record>> {
        self.0.read(|mirror| mirror.store.get(key).cloned())
    }

    fn mark(&self) -> Mark {
        self.0.read(|mirror| mirror.store.mark())
    }
}
