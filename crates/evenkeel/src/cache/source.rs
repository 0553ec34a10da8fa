//! The loop that lists and watches one namespace, or all, and heals whatever breaks.

#[cfg(test)]
mod backoff_tests;
mod intake;

use super::{Cache, Step, feeder::Feeder, shared::Shard, table::Table};
use crate::{
    model::{
        Error, ErrorKind, Freshness, Result, Version,
        backoff::Backoff,
        metrics::{Counter, series},
        panic::contain_async,
    },
    wire::{
        events::{EventType, Events},
        items,
        request::{Request, Shape},
        transport::Transport,
    },
};
use intake::Intake;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

pub(crate) const BACKOFF: Backoff = Backoff { first: Duration::from_millis(800), most: Duration::from_secs(30) };
/// A relist compares contents, and so catches a restore that no version gave away.
const RELIST_PERIOD: Duration = Duration::from_secs(3600);
/// On a kind that nobody writes, the position never passes the absences that live reads leave in the overlay.
const LARGEST_OVERLAY: usize = 10_000;
/// A fault that lasts is logged again this often.
const REMINDER: Duration = Duration::from_secs(60);
const END_OF_STREAMED_LIST: &[u8] = b"k8s.io/initial-events-end";

/// Starts a task for each of the cache's watches. They end with `stop`.
pub(crate) fn start(
    feeder: &Feeder,
    cache: &Arc<Cache>,
    first_list: &Freshness,
    optional: bool,
    stop: &CancellationToken,
) {
    let namespaces: Vec<_> = cache.state.lock().shards.iter().map(|shard| shard.namespace.clone()).collect();
    for (shard, namespace) in namespaces.into_iter().enumerate() {
        let source = Source {
            intake: Intake::new(&cache.spec),
            wanted: cache.relists_wanted.subscribe(),
            relists: series(&cache.transport.metrics.relists, &[("cache", &cache.spec.to_string())]),
            cache: cache.clone(),
            transport: feeder.transport.clone(),
            shard,
            namespace,
            optional,
            freshness: first_list.clone(),
            next: Next::List,
            streaming: Streaming::Unneeded,
            serving: 0,
            relist_at: Instant::now(),
            failures: 0,
            just_listed: false,
            logged: None,
        };
        feeder.runtime.spawn(stop.clone().run_until_cancelled_owned(source.run()));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    List,
    /// The connection broke. A watch never reports that the cluster went back, so ask before resuming.
    CheckForRestore,
    Watch,
}

/// Pages cost the server and us less time, so a list is streamed only once pages have proved too slow for the
/// history that the server keeps. A streamed list has no token to expire, and no gap before its watch.
#[derive(Clone, Copy, PartialEq)]
enum Streaming {
    Unneeded,
    Needed,
    Refused,
}

/// What was known when a request was made.
struct Before {
    high_water: u128,
    doubts_raised: u64,
}

struct Source {
    cache: Arc<Cache>,
    transport: Arc<Transport>,
    shard: usize,
    namespace: Option<String>,
    optional: bool,
    intake: Intake,
    /// Of the next list.
    freshness: Freshness,
    next: Next,
    streaming: Streaming,
    wanted: watch::Receiver<u64>,
    /// The request for a relist that the present list will meet.
    serving: u64,
    relist_at: Instant,
    relists: Counter,
    /// In a row, with no real progress between them.
    failures: u32,
    /// Nothing has happened since the last list: neither progress nor a fault other than expiry.
    just_listed: bool,
    logged: Option<(ErrorKind, Instant)>,
}

impl Source {
    async fn run(mut self) {
        let mut random = fastrand::Rng::new();
        loop {
            let before = self.before();
            let result = contain_async(self.advance()).await.unwrap_or_else(|panic| {
                self.next = Next::List;
                Err(Error::new(ErrorKind::TaskFailed, format!("the watch panicked: {panic}; please report this")))
            });
            let Err(error) = result else { continue };
            if self.intake.take_fallback() {
                tracing::info!(cache = %self.cache.spec, "reading JSON from now on: {error}");
                continue;
            }
            // History runs out now and then, and after each restart. That is no reason to wait.
            if error.is(ErrorKind::Expired) && !self.just_listed {
                self.next = Next::List;
                continue;
            }
            let delay = BACKOFF.delay(self.failures, &mut random);
            let asked = error.retry_after().unwrap_or_default();
            self.fail(error, &before);
            sleep(asked).await;
            // Somebody who wants a relist cuts our own delay short, but not the server's.
            let _ = tokio::time::timeout(delay.saturating_sub(asked), self.wanted.changed()).await;
        }
    }

    async fn advance(&mut self) -> Result<()> {
        let crowded = self.update(|shard, _| shard.store.overlay_len() > LARGEST_OVERLAY && self.failures == 0);
        self.cache.state.lock().drop_idle_indexes();
        if *self.wanted.borrow_and_update() > self.serving {
            (self.next, self.freshness) = (Next::List, Freshness::Latest);
        }
        if Instant::now() >= self.relist_at || (crowded && !self.just_listed) {
            self.next = Next::List;
        }
        match self.next {
            Next::List => {
                self.serving = *self.wanted.borrow();
                if self.streaming == Streaming::Needed { self.stream_list().await } else { self.list().await }
            }
            Next::CheckForRestore => {
                self.next = if self.went_back(&self.before()).await? { Next::List } else { Next::Watch };
                Ok(())
            }
            Next::Watch => self.watch(None).await,
        }
    }

    fn request(&self, verb: &str, shape: fn(bool) -> Shape) -> Request {
        let spec = &self.cache.spec;
        Request::collection(verb, &spec.kind, self.namespace.as_deref())
            .accepting(self.intake.wants_protobuf(), shape(spec.metadata_only))
    }

    fn before(&self) -> Before {
        self.update(|shard, _| Before {
            high_water: shard.store.high_water(),
            doubts_raised: shard.store.doubts_raised(),
        })
    }

    /// Whether a consistent list is older than what was known before it was asked for.
    async fn went_back(&self, before: &Before) -> Result<bool> {
        // No other selector: the server would search all its objects for one that matches.
        let request = self.request("list", |_| Shape::MetadataList);
        let request = request.selecting(&Default::default(), &self.cache.spec.fields.name_alone());
        let version = items::latest_version(&self.transport, request).await?;
        Ok(version.number().is_some_and(|number| number < before.high_water))
    }

    async fn list(&mut self) -> Result<()> {
        let (before, mut listed) = (self.before(), Table::default());
        let request = self.request("list", Shape::of_list).selecting(&self.cache.spec.labels, &self.cache.spec.fields);
        let (cache, intake) = (&self.cache, &mut self.intake);
        let take = |item: &[u8], encoding| intake.listed(item, encoding, cache).map(|record| listed.insert(record));
        let version = items::list(&self.transport, &request, &self.freshness, take).await;
        self.just_listed = true;
        self.commit(listed, version?, &before).await
    }

    async fn stream_list(&mut self) -> Result<()> {
        (self.freshness, self.just_listed) = (Freshness::Latest, true);
        let result = self.watch(Some(self.before())).await;
        match result {
            _ if self.next != Next::List || *self.wanted.borrow() > self.serving => result,
            // A server without streaming lists refuses at once or in the stream, or never marks the end.
            Err(error) if !matches!(error.code(), Some(400 | 422 | 500)) && !error.is(ErrorKind::Timeout) => Err(error),
            _ => {
                self.streaming = Streaming::Refused;
                Ok(())
            }
        }
    }

    async fn commit(&mut self, listed: Table, version: Version, before: &Before) -> Result<()> {
        let consistent = self.freshness == Freshness::Latest;
        let older = consistent && version.number().is_some_and(|number| number < before.high_water);
        if older && !self.went_back(before).await? {
            let message =
                format!("a list of `{}` was older than the cache; check any proxy in between", self.cache.spec);
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        if older {
            tracing::warn!(cache = %self.cache.spec, "the cluster went back in time, as after a restore; following it");
        }
        let now = Instant::now();
        let listed = self.cache.load(self.shard, listed, &version);
        self.update(|shard, steps| {
            self.relists.inc_by((listed.is_some() && shard.store.position().is_some()).into());
            match listed {
                Some(listed) if older => {
                    shard.health.reset = Some(now);
                    shard.store.reset(listed, version, steps);
                }
                Some(listed) => shard.store.relist(listed, version, steps),
                None => {}
            }
            if consistent {
                shard.store.resolve(None, before.doubts_raised);
                shard.health.relisted = self.serving;
            }
            (shard.health.heard, shard.health.moved) = (Some(now), Some(Instant::now()));
        });
        self.cache.health_changed.send_replace(());
        self.relist_at = now + RELIST_PERIOD.mul_f64(0.9 + fastrand::f64() / 5.0);
        (self.next, self.freshness) = (Next::Watch, Freshness::Latest);
        Ok(())
    }

    /// Watches from the position, or, given `listing`, from a streamed list. Ends well when the server's timeout does.
    async fn watch(&mut self, listing: Option<Before>) -> Result<()> {
        let (spec, timeout) = (&self.cache.spec, self.transport.timeout);
        let request = self.request("watch", Shape::of_object).selecting(&spec.labels, &spec.fields);
        let request = request.param("watch", true).param("allowWatchBookmarks", true);
        // A quiet kind sends nothing, not even bookmarks. So the server is told to end the watch before we would
        // take it for dead, and only a dead connection stays silent for longer.
        let seconds = timeout.min(Duration::from_secs(3600)).mul_f64(0.7 + fastrand::f64() / 5.0).as_secs();
        let request = match (&listing, self.update(|shard, _| shard.store.position().cloned())) {
            (None, Some(position)) => request.param("resourceVersion", position).param("timeoutSeconds", seconds),
            _ => request
                .param("sendInitialEvents", true)
                .param("resourceVersionMatch", "NotOlderThan")
                .param("timeoutSeconds", 600),
        };
        let (streamed, mut wanted) = (listing.is_some(), self.wanted.clone());
        if !streamed {
            self.next = Next::CheckForRestore;
        }
        let started = Instant::now();
        let result = tokio::select! {
            result = self.follow(&request, listing) => result,
            _ = wanted.changed() => return Ok(()),
        };
        match result {
            // A streamed list outlasts our patience with a quiet kind, by design.
            Err(error) if streamed && self.next != Next::List && error.is(ErrorKind::Timeout) => Ok(()),
            Err(error) => Err(error),
            Ok(()) if self.next == Next::List => Ok(()),
            Ok(()) if started.elapsed() < Duration::from_millis(500) && self.failures > 0 => {
                Err(Error::new(ErrorKind::Unavailable, "the server ended it at once").during(request))
            }
            Ok(()) => {
                let lasted = started.elapsed() >= Duration::from_secs(seconds);
                // An early end may be a server that is shutting down, and the next one may have been restored.
                self.next = if lasted { Next::Watch } else { Next::CheckForRestore };
                if started.elapsed() < Duration::from_millis(500) {
                    self.failures = 1
                } else {
                    self.progress()
                }
                Ok(())
            }
        }
    }

    async fn follow(&mut self, request: &Request, listing: Option<Before>) -> Result<()> {
        let mut stream = self.transport.open(request).await?;
        let (opened, encoding) = (Instant::now(), stream.encoding);
        let mut listing = listing.map(|before| (before, Table::default()));
        if listing.is_none() {
            self.recover();
        }
        let mut events = Events::new(encoding);
        let read = async {
            while let Some(chunk) = stream.chunk().await? {
                events.push(&chunk)?;
                while let Some((event, object)) = events.next()? {
                    match (&mut listing, event) {
                        (None, _) => self.apply(event, object, encoding)?,
                        (Some((_, listed)), EventType::Put) => {
                            listed.insert(self.intake.listed(object, encoding, &self.cache)?)
                        }
                        (Some(_), _) if memchr::memmem::find(object, END_OF_STREAMED_LIST).is_none() => {}
                        (Some((before, listed)), _) => {
                            let version = self.intake.head(object, encoding)?.version;
                            self.commit(std::mem::take(listed), version, before).await?;
                            (listing, self.next) = (None, Next::CheckForRestore);
                            self.recover();
                        }
                    }
                }
                tokio::task::coop::consume_budget().await;
            }
            Ok(())
        };
        let result: Result<()> = read.await;
        if listing.is_none() && opened.elapsed() > Duration::from_secs(10) {
            self.progress();
        }
        result.map_err(|error| error.during(request))
    }

    fn apply(&mut self, event: EventType, object: &[u8], encoding: crate::wire::Encoding) -> Result<()> {
        let record = (event == EventType::Put).then(|| self.intake.watched(object, encoding)).transpose()?;
        let head = record.is_none().then(|| self.intake.head(object, encoding)).transpose()?;
        self.update(|shard, steps| {
            match (record, head) {
                (Some(record), _) => shard.store.put(record, steps),
                (_, Some(head)) if event == EventType::Deleted => shard.store.remove(&head.key, head.version, steps),
                (_, head) => head.into_iter().for_each(|head| shard.store.bookmark(head.version, steps)),
            }
            shard.health.moved = Some(Instant::now());
            shard.health.heard = shard.health.moved;
        });
        self.progress();
        Ok(())
    }

    fn progress(&mut self) {
        (self.failures, self.just_listed) = (0, false);
    }

    /// A watch is open.
    fn recover(&mut self) {
        let changed = self.update(|Shard { health, .. }, _| {
            health.heard = Some(Instant::now());
            health.error.take().is_some() | !std::mem::replace(&mut health.established, true)
        });
        if changed {
            self.cache.health_changed.send_replace(());
        }
        if self.logged.take().is_some() {
            tracing::info!(cache = %self.cache.spec, "the watch works again");
        }
    }

    fn fail(&mut self, error: Error, before: &Before) {
        let (kind, first) = (error.kind(), self.failures == 0);
        self.failures += 1;
        self.just_listed &= kind == ErrorKind::Expired;
        if kind == ErrorKind::Expired && self.streaming == Streaming::Unneeded {
            self.streaming = Streaming::Needed;
        }
        if matches!(kind, ErrorKind::Expired | ErrorKind::UnknownKind) {
            self.next = Next::List;
        }
        // These are routine once: a list outlasts the history, and the server warms its own cache of a new CRD.
        let warming = error.code() == Some(429) && error.retry_after() <= Some(Duration::from_secs(1));
        if first && (kind == ErrorKind::Expired || warming) {
            tracing::debug!(cache = %self.cache.spec, "{error}");
            return;
        }
        self.update(|shard, steps| {
            // The kind's objects went with its CRD. What was learned after the request may be from the next CRD.
            if kind == ErrorKind::UnknownKind {
                let version = Version::numbered(before.high_water.max(shard.store.reached()));
                shard.store.relist(Table::default(), version, steps);
                shard.store.resolve(None, before.doubts_raised);
            }
            (shard.health.error, shard.health.relist_failed) = (Some(error.clone()), self.serving);
        });
        self.cache.health_changed.send_replace(());
        let expected = self.optional && kind == ErrorKind::UnknownKind;
        if self.logged.is_none_or(|(logged, at)| logged != kind || (!expected && at.elapsed() > REMINDER)) {
            self.logged = Some((kind, Instant::now()));
            match expected {
                true => tracing::info!(cache = %self.cache.spec, "this optional kind is not served; waiting for it"),
                false => tracing::warn!("{error}; retrying"),
            }
        }
    }

    fn update<R>(&self, change: impl FnOnce(&mut Shard, &mut Vec<Step>) -> R) -> R {
        self.cache.update_shard(self.shard, change)
    }
}
