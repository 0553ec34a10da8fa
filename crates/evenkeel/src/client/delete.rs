use super::{
    intent::Preconditions,
    journal::Need,
    opaque_debug,
    scope::Scope,
    writer::{WriteOptions, Writer, detach, is_gone, outcome_unknown},
};
use crate::{
    cache::{Record, shared::Peek, store::Fact},
    model::{Call, Error, ErrorKind, Key, Kind, Object, Result},
    wire::{
        request::{JSON, Request},
        transport::Outcome,
    },
};
use http::Method;
use serde::Deserialize;
use serde_json::{Map, json};
use std::marker::PhantomData;
use tokio::time::Instant;

/// What a deletion came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deleted {
    /// The object is gone, or already was.
    Gone,
    /// Finalizers or a grace period still hold it.
    Terminating,
}

/// What becomes of a deleted object's children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Propagation {
    /// The object goes at once, and its children later. The default, for every kind.
    Background,
    /// The object stays until its children have gone.
    Foreground,
    /// The children stay.
    Orphan,
}

/// A deletion. Await it.
#[must_use = "nothing happens until this is awaited"]
pub struct Delete<K> {
    scope: Scope,
    key: Key,
    options: WriteOptions,
    stated: Preconditions,
    propagation: Propagation,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Delete<K> {
    pub(crate) fn new(scope: Scope, key: Key) -> Self {
        let (options, stated) = Default::default();
        Self { scope, key, options, stated, propagation: Propagation::Background, object: PhantomData }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.options.kind = Some(kind.clone());
        self
    }

    /// Has the server check the deletion and delete nothing.
    pub fn dry_run(mut self) -> Self {
        self.options.dry_run = true;
        self
    }

    /// Fails with [`Conflict`](ErrorKind::Conflict) if the object of this name has another UID.
    pub fn uid(mut self, uid: impl Into<String>) -> Self {
        self.stated.uid = Some(uid.into());
        self
    }

    /// What becomes of its children.
    pub fn propagation(mut self, propagation: Propagation) -> Self {
        self.propagation = propagation;
        self
    }

    /// Only this very version: at another, the object may be somebody else's.
    pub(super) fn only(mut self, record: &Record) -> Self {
        self.stated = Preconditions::of(record);
        self
    }

    async fn run(self) -> Result<Deleted> {
        let deleting = Deleting {
            writer: Writer::new::<K>(self.scope, self.key, self.options, Need::Write)?,
            propagation: self.propagation,
        };
        let Writer { scope, kind, key, .. } = &deleting.writer;
        if self.stated.uid.as_deref() == Some("") {
            return Err(Error::invalid(format!(
                "cannot delete {kind} {key}: the UID is empty; leave out `.uid(..)` to mean any"
            )));
        }
        let seen = scope.run.as_ref().and_then(|run| run.last_seen(kind, key)).map(|seen| seen.uid().to_owned());
        let mut own = Preconditions { uid: self.stated.uid.clone().or(seen), version: self.stated.version };

        // On condition of the cached version, the cache can tell without a further request what the deletion hides.
        if let Some(Peek::Known(Some(cached))) = deleting.writer.cache().map(|cache| cache.peek(key))
            && own.version.is_none()
            && own.uid.as_ref().is_none_or(|uid| uid == cached.uid())
        {
            match deleting.send(&Preconditions::of(&cached)).await {
                (Err(error), lost) if error.is(ErrorKind::Conflict) => {
                    own.uid = own.uid.or(lost.then(|| cached.uid().into()))
                }
                (result, _) => return result,
            }
        }
        match deleting.send(&own).await.0 {
            Err(error) if error.is(ErrorKind::Conflict) && own.uid.is_some() => {
                deleting.ask_what_is_left().await;
                // What the caller saw is gone, and its successor is none of their business.
                if self.stated.uid.is_none() { Ok(Deleted::Gone) } else { Err(error) }
            }
            result => result,
        }
    }
}

struct Deleting {
    writer: Writer,
    propagation: Propagation,
}

/// The server answers with either the object or a `Status`, by kind.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    api_version: String,
    kind: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    uid: String,
}

impl Deleting {
    /// Also says whether a response was lost.
    async fn send(&self, conditions: &Preconditions) -> (Result<Deleted>, bool) {
        let Writer { scope, kind, key, options } = &self.writer;
        let body = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "propagationPolicy": format!("{:?}", self.propagation),
            "preconditions": conditions.fields().map(|(name, text)| (name.into(), text.into())).collect::<Map<_, _>>(),
            "dryRun": options.dry_run.then_some(["All"]),
        });
        let (request, sent) = (Request::object("delete", kind, key).send(Method::DELETE, JSON, &body), Instant::now());
        // Without a UID, a repeat could take a successor.
        let Outcome { result, lost } = self.writer.call(&request, conditions.uid.is_some()).await;
        let result = match result {
            Ok(reply) => self.take_in(reply.body, conditions, sent).await,
            Err(error) if error.is(ErrorKind::NotFound) => {
                self.ask_what_is_left().await;
                Ok(Deleted::Gone)
            }
            Err(error) if lost && !error.is(ErrorKind::Conflict) => Err(outcome_unknown(error)),
            Err(error) => Err(error),
        };
        if matches!(result, Ok(Deleted::Gone)) && !options.dry_run {
            scope.saw(kind, key, None);
        }
        (result, lost)
    }

    async fn take_in(&self, body: Vec<u8>, conditions: &Preconditions, sent: Instant) -> Result<Deleted> {
        let Writer { scope, kind, key, options } = &self.writer;
        let status = serde_json::from_slice::<Status>(&body)
            .ok()
            .filter(|status| status.api_version == "v1" && status.kind == "Status");
        let record = status.is_none().then(|| Record::from_json(body, kind)).transpose().map_err(outcome_unknown)?;
        let gone = record.as_ref().is_none_or(|record| !record.terminating || is_gone(kind, record));
        if !options.dry_run {
            let uid = record
                .as_ref()
                .map(|record| record.uid().into())
                .or(conditions.uid.clone())
                .or(status.map(|status| status.details.uid));
            if let Some(run) = &scope.run {
                run.report(|report| report.deleted.extend(uid.clone()));
            }
            match (&record, uid, &conditions.version) {
                (Some(record), ..) => {
                    scope.saw(kind, key, Some(record));
                    self.writer.teach(record, gone, false, sent).await;
                }
                (None, Some(uid), Some(version)) => {
                    for cache in self.writer.caches() {
                        cache.offer(key, Fact::Deleted { uid: uid.clone(), after: version.clone() }, sent);
                    }
                }
                _ => self.ask_what_is_left().await,
            }
        }
        Ok(if gone { Deleted::Gone } else { Deleted::Terminating })
    }

    /// Nothing says where in the order of versions the deletion fell, so each cache lists that name. If that fails, the
    /// doubt stays and the next read asks.
    async fn ask_what_is_left(&self) {
        let caches = if self.writer.options.dry_run { Vec::new() } else { self.writer.caches() };
        caches.iter().for_each(|cache| cache.doubt(&self.writer.key, None));
        for cache in caches {
            let _ = cache.settle(&self.writer.key).await;
        }
    }
}

impl<K: Object> IntoFuture for Delete<K> {
    type Output = Result<Deleted, Error>;
    type IntoFuture = Call<Deleted>;

    fn into_future(self) -> Self::IntoFuture {
        detach(&self.scope.clone(), self.run())
    }
}

opaque_debug!(Delete);
