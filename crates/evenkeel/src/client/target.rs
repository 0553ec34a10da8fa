//! One object that is about to be written, and the host that carries the core writer's messages for it.

use super::{permission::Permission, run::RunState, scope::Scope, state::check_manager};
use crate::{
    cluster::{feed::Feed, server::Fetch},
    env::{self, Act},
    model::{Error, ErrorKind, FeedId, Freshness, Key, Kind, Object, Result, Shape, key::check_segment},
    wire::{request::Request, transport::Repeat},
};
use evenkeel_core::{
    journal::{Aspect, Subject},
    object::Record,
    reflector::{Lesson, Route},
    store::Mark,
    write::{Cached, Host, Notes, Outgoing, Sent, Verb, WriteOptions, Writer},
};
use serde_json::Value;
use std::sync::Arc;

/// What the builders of writes collect.
#[derive(Default)]
pub(crate) struct Choices {
    pub kind: Option<Kind>,
    pub manager: Option<String>,
    /// Without the manager.
    pub options: WriteOptions,
}

pub(crate) struct Target {
    pub scope: Scope,
    pub kind: Kind,
    pub key: Key,
    pub options: WriteOptions,
    /// In place of what is safe for each request.
    pub repeat: Option<Repeat>,
}

impl Target {
    /// For evenkeel's own writes, which need no declaration. `key` is complete.
    pub fn new(scope: Scope, kind: Kind, key: Key) -> Self {
        let options = WriteOptions { manager: scope.client.manager.clone(), ..WriteOptions::default() };
        Self { scope, kind, key, options, repeat: None }
    }

    pub fn of_primary(run: &Arc<RunState>) -> Self {
        Self::new(Scope::of_run(run), run.mandate.kind.clone(), run.key().clone())
    }

    /// For a write of the user's. `key` may be bare.
    pub fn checked<K: Object>(scope: Scope, key: Key, choices: Choices, needed: Permission) -> Result<Self> {
        let Choices { kind, manager, options } = choices;
        manager.as_deref().map(check_manager).transpose()?;
        let needed = match (&options.other_subresource, needed) {
            (None, _) if options.status => Permission::Status,
            (None, needed) => needed,
            (Some(name), needed) => {
                check_segment("subresource", name)?;
                Permission::subresource(name, needed.verb())
            }
        };
        let kind = scope.resolve::<K>(kind.as_ref(), &needed)?.kind.into_owned();
        let key = scope.locate(&kind, key, &needed)?;
        let scope = scope.with_running_cache(&kind, key.namespace());
        let manager = manager.unwrap_or_else(|| scope.client.manager.clone());
        let options = WriteOptions { manager, wants_body: !K::metadata_api(), ..options };
        Ok(Self { scope, kind, key, options, repeat: None })
    }

    pub fn writer(&self) -> Writer<'_, Self> {
        let Self { scope, kind, key, options, .. } = self;
        Writer {
            host: self,
            cluster: scope.client.connection.id,
            kind,
            key: key.clone(),
            options,
            cache: scope.client.cache_for(kind, key).and_then(|used| used.cache.feed(key)).map(|feed| &feed.spec),
            journal: scope.run.as_ref().map(|run| &run.journal),
            is_under_election: scope.client.fence.is_some(),
        }
    }

    pub fn decode_result<K: Object>(&self, stored: &Arc<Record>) -> Result<Arc<K>> {
        self.scope.decode(&self.kind, stored).map_err(|error| error.during("the write succeeded"))
    }

    /// The writer's own feed of the object, if that can answer for it.
    fn feed(&self) -> Option<&Feed> {
        let used = self.scope.client.cache_for(&self.kind, &self.key)?;
        let feed = used.cache.feed(&self.key)?;
        (self.scope.route(used, feed, &Freshness::Latest).ok()? == Route::Through).then_some(feed)
    }

    /// The writer's own feeds of the object, at any API version.
    fn own_feeds(&self) -> impl Iterator<Item = &Feed> {
        let caches = self.scope.client.caches.iter().filter(|used| used.cache.kind().same_resource(&self.kind));
        caches.filter_map(|used| used.cache.feed(&self.key))
    }
}

impl Host for Target {
    type Marks = Vec<(FeedId, Mark)>;

    fn subscribe(&self, key: &Key) {
        if let Some(used) = self.scope.client.cache_for(&self.kind, key).filter(|used| used.cache.feed(key).is_some()) {
            self.scope.subscribe(&used.cache, || (Subject::Key(key.clone()), Aspect::Whole));
        }
    }

    async fn cached(&self, key: &Key) -> Result<Cached> {
        let has_loaded = |feed: &Feed, optional| feed.read(|mirror| mirror.has_loaded(optional));
        let used = self.scope.client.cache_for(&self.kind, key);
        let Some(used) = used.filter(|it| it.cache.feed(key).is_some_and(|feed| has_loaded(feed, it.watch.optional)))
        else {
            return Ok(Cached::Unknown);
        };
        let shape = Shape::of_object(used.cache.spec.metadata_only);
        Ok(self.scope.read(&self.kind, key, &Freshness::Cached, shape).await?.map_or(Cached::Absent, Cached::Present))
    }

    async fn body(&self, key: &Key) -> Result<Option<Arc<Record>>> {
        self.scope.read(&self.kind, key, &Freshness::Cached, Shape::Whole).await
    }

    async fn live(&self, key: &Key) -> Result<Option<Arc<Record>>> {
        let stored = async {
            match self.feed() {
                Some(feed) => feed.reader().fetch(key, &Freshness::Latest, Shape::Whole).await,
                None => {
                    let fetch = Fetch::latest(&self.kind, key);
                    Fetch { repeat: self.repeat.unwrap_or(fetch.repeat), ..fetch }.from(self.scope.transport()).await
                }
            }
        };
        Box::pin(self.scope.as_planned(&self.kind, key, stored)).await
    }

    async fn catch_up(&self, key: &Key) {
        if let Some(feed) = self.feed() {
            let _ = feed.reader().fetch(key, &Freshness::Latest, Shape::Metadata).await;
        }
    }

    async fn schema(&self) -> Option<Arc<Value>> {
        self.scope.client.connection.schemas.of(self.scope.transport(), &self.kind).await
    }

    fn marks(&self, key: &Key) -> Self::Marks {
        let feeds = self.scope.client.connection.feeds_of(&self.kind, key.namespace());
        feeds.iter().map(|feed| (feed.id, feed.mark())).collect()
    }

    async fn send(&self, key: &Key, write: &Outgoing) -> Sent {
        if let Some(draft) = self.scope.draft() {
            return Sent {
                result: Box::pin(self.scope.try_write(draft, (&self.kind, key), write, &self.options)).await,
                lost: false,
            };
        }
        let (scope, request) = (&self.scope, Request::write(&self.kind, key, write, &self.options));
        if let Some(run) = scope.run.as_ref().filter(|_| !self.options.dry_run && write.verb != Verb::Rehearse) {
            run.journal.report(|report| report.sent.push(request.action().into()));
        }
        let safe = if write.repeatable { Repeat::EvenIfItMayHaveLanded } else { Repeat::IfItHadNoEffect };
        let call = scope.transport().call(&request, self.repeat.unwrap_or(safe), scope.client.fence.as_deref());
        // Without a fence, nothing else keeps a cancelled run from repeating its write beside a successor.
        let stopped = async {
            match scope.run.as_ref().filter(|_| scope.client.fence.is_none()) {
                Some(run) => run.mandate.stopped.cancelled().await,
                None => std::future::pending().await,
            }
        };
        let sent = tokio::select! {
            biased;
            () = stopped => {
                let error = Error::new(ErrorKind::RunEnded, "its controller has stopped").during(&request);
                Sent { result: Err(error), lost: true }
            }
            sent = call => sent,
        };
        let created = sent.result.as_ref().is_ok_and(|reply| reply.created);
        scope.emit(Act::Sent { action: request.action(), created, error: sent.result.as_ref().err() });
        sent
    }

    fn teach(&self, key: &Key, marks: &Self::Marks, lesson: &Lesson) -> bool {
        if self.scope.draft().is_some() {
            return false;
        }
        let mut passed = false;
        for feed in self.scope.client.connection.feeds_of(&self.kind, key.namespace()) {
            // A feed that has started since the request knew nothing before it.
            let mark = marks.iter().find(|(id, _)| *id == feed.id).map(|(_, mark)| *mark).unwrap_or_default();
            passed |=
                feed.reader().learn(&mark, &self.kind, key, lesson) && self.own_feeds().any(|own| own.id == feed.id);
        }
        passed
    }

    async fn settle(&self, key: &Key) {
        for feed in self.own_feeds() {
            let _ = feed.reader().settle(key).await;
        }
    }

    fn notes<R>(&self, key: &Key, visit: impl FnOnce(&mut Notes) -> R) -> Option<R> {
        // Other runs share them, and have planned nothing of this.
        let used = self.scope.client.cache_for(&self.kind, key).filter(|_| self.scope.draft().is_none())?;
        used.cache.feed(key)?.notes(key, visit)
    }

    fn restores(&self) -> u64 {
        self.feed().map_or(0, |feed| feed.read(|mirror| mirror.store.restores()))
    }

    fn skipped(&self, key: &Key) {
        self.scope.emit(Act::Skipped { kind: &self.kind, key, status: self.options.status });
    }

    fn changed(&self, key: &Key, write: &Outgoing, before: &Record, after: &Record) {
        let action = &Request::write_action(&self.kind, key, write.verb, &self.options);
        self.scope.emit(Act::Changed { action, kind: &self.kind, before, after });
    }

    fn random(&self) -> fastrand::Rng {
        env::random()
    }
}
