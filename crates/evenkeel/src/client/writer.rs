//! What every write has in common: its conditions, its sending, and what its response teaches the caches and the run.

use super::{
    connection::check_manager,
    get,
    intent::Preconditions,
    journal::{Claim, Effect, Need, Subject},
    scope::Scope,
    trace::{Act, Difference},
};
use crate::{
    cache::{Cache, Record, live, store::Fact},
    model::{Call, Error, ErrorKind, Freshness, Key, Kind, Object, Result, panic::contain_async},
    wire::{request::Request, transport::Outcome},
};
use serde::Deserialize;
use std::sync::Arc;
use tokio::time::Instant;
use tracing::Instrument;

/// A status is never sent without a version, so it can meet one conflict after another.
const STATUS_RESENDS: usize = 5;

#[derive(Default)]
pub(super) struct WriteOptions {
    pub kind: Option<Kind>,
    pub dry_run: bool,
    pub locked: bool,
    pub force: bool,
    pub status: bool,
    pub manager: Option<String>,
    /// evenkeel's own writes, which its RBAC rules provide for, need no declaration.
    pub internal: bool,
}

/// One write to one key.
pub(super) struct Writer {
    pub scope: Scope,
    pub kind: Kind,
    pub key: Key,
    pub options: WriteOptions,
}

/// One request of a write.
pub(super) struct Attempt<'a> {
    pub request: Request,
    pub conditions: &'a Preconditions,
    /// The state that the write starts from, as far as it is known.
    pub basis: Option<&'a Arc<Record>>,
    /// A digest of what is asked for, conditions aside.
    pub intent: u64,
    /// Whether sending it twice does no more than sending it once.
    pub idempotent: bool,
}

/// Runs a write on a task of its own, so that the caches hear of its response even if the caller has gone.
pub(super) fn detach<T: Send + 'static>(
    scope: &Scope,
    write: impl Future<Output = Result<T>> + Send + 'static,
) -> Call<T> {
    let run = scope.run.clone();
    Call::new(async move {
        let token = run.as_ref().map(|run| run.begin_write()).transpose()?;
        let task = async move {
            let _token = token;
            let result = contain_async(write).await;
            if let (Some(run), Ok(Err(error))) = (run, &result)
                && error.is(ErrorKind::Conflict)
            {
                run.report(|report| report.conflict = Some(error.clone()));
            }
            result
        };
        let unknown = |cause| Error::new(ErrorKind::OutcomeUnknown, format!("a write was cut short: {cause}"));
        tokio::spawn(task.in_current_span()).await.map_err(|error| unknown(error.to_string()))?.map_err(unknown)?
    })
}

impl Writer {
    /// `key` may be bare.
    pub fn new<K: Object>(scope: Scope, key: Key, options: WriteOptions, need: Need) -> Result<Self> {
        let kind = Self::kind::<K>(&scope, &options, need)?;
        Ok(Self { key: kind.locate(key, scope.namespace())?, scope, kind, options })
    }

    pub fn kind<K: Object>(scope: &Scope, options: &WriteOptions, need: Need) -> Result<Kind> {
        options.manager.as_deref().map(check_manager).transpose()?;
        let need = if options.status { Need::Status } else { need };
        Ok(scope.target::<K>(options.kind.as_ref(), Some(need).filter(|_| !options.internal))?.kind.into_owned())
    }

    pub fn manager(&self) -> &str {
        self.options.manager.as_ref().unwrap_or(&self.scope.view.manager)
    }

    /// This view's cache, if it covers the key.
    pub fn cache(&self) -> Option<&Arc<Cache>> {
        self.scope.view.bound(&self.kind).map(|bound| &bound.cache).filter(|cache| cache.covers(self.key.namespace()))
    }

    /// A write returns the object, so it is a read too.
    pub fn subscribe(&self) {
        self.scope.ask(self.cache(), || Subject::Key(self.key.clone()));
    }

    /// What the cache shows, perhaps without its body. `None` also if there is no cache.
    pub async fn cached(&self) -> Result<Option<Arc<Record>>> {
        match self.cache().filter(|cache| cache.can_answer(self.key.namespace()).is_ok()) {
            Some(cache) => {
                get::read(&self.scope, (&self.kind, &self.key), &Freshness::Cached, !cache.spec.metadata_only).await
            }
            None => Ok(None),
        }
    }

    /// The whole object as the server has it now, whatever the cache's selectors.
    pub async fn live(&self) -> Result<Option<Arc<Record>>> {
        match self.cache() {
            Some(cache) => cache.fetch(&self.key, &Freshness::Latest, true).await,
            None => live::get(self.scope.transport(), (&self.kind, &self.key), &Freshness::Latest, false).await,
        }
    }

    /// The state that a write starts from: the newest known of the object that the caller saw.
    pub async fn basis(&self) -> Result<Option<Arc<Record>>> {
        let believed = self.scope.run.as_ref().and_then(|run| run.believed(&self.kind, &self.key));
        if self.options.locked && believed.is_some() {
            return Ok(believed);
        }
        let cached = self.cached().await?;
        Ok(match believed {
            Some(believed) if cached.as_ref().is_none_or(|cached| cached.uid() != believed.uid()) => Some(believed),
            _ => cached,
        })
    }

    /// The conditions of the first attempt, and of each that may follow a conflict.
    ///
    /// A run is first conditional on the version, since only that proves the next version its own.
    pub fn conditions(
        &self,
        stated: &Preconditions,
        basis: Option<&Arc<Record>>,
    ) -> Result<(Preconditions, Vec<Preconditions>)> {
        let known =
            basis.filter(|_| self.scope.run.is_some() || self.options.locked).map(|basis| Preconditions::of(basis));
        let known = known.unwrap_or_default();
        let first =
            Preconditions { uid: stated.uid.clone().or(known.uid), version: stated.version.clone().or(known.version) };
        if self.options.locked && first.version.is_none() {
            let (kind, key) = (&self.kind, &self.key);
            return Err(Error::misuse(format!(
                "`.locked()` needs a version of {kind} {key}; cache the kind, or get the object in this run"
            )));
        }
        let has_version = first.version.is_some() || (self.options.status && first.uid.is_some());
        let may_unlock = !self.options.locked && stated.version.is_none() && has_version;
        let resends = match may_unlock {
            true if self.options.status => STATUS_RESENDS,
            may_unlock => may_unlock.into(),
        };
        let later = vec![Preconditions { uid: first.uid.clone(), version: None }; resends];
        Ok((first, later))
    }

    /// Sends under `first`, and under each of `later` for as long as the answer is a conflict.
    pub async fn send_past_conflicts<Fut: Future<Output = Result<Arc<Record>>>>(
        &self,
        (first, later): (Preconditions, Vec<Preconditions>),
        send: impl Fn(Preconditions) -> Fut,
    ) -> Result<Arc<Record>> {
        let mut result = send(self.enforceable(&first).await?).await;
        for conditions in &later {
            if result.as_ref().is_err_and(|error| error.is(ErrorKind::Conflict)) {
                result = send(self.enforceable(conditions).await?).await;
            }
        }
        result
    }

    /// The status of a custom resource ignores a UID, and would take a write that was meant for a predecessor. So the
    /// UID is checked here, and the write is conditional on the version that had it.
    async fn enforceable(&self, conditions: &Preconditions) -> Result<Preconditions> {
        let (true, Some(uid), None) = (self.options.status, &conditions.uid, &conditions.version) else {
            return Ok(conditions.clone());
        };
        let refusal =
            |kind, cause| Error::new(kind, format!("cannot write the status of {} {}: {cause}", self.kind, self.key));
        match self.live().await? {
            Some(live) if live.uid() == uid => Ok(Preconditions::of(&live)),
            Some(_) => Err(refusal(ErrorKind::Conflict, "another object has taken its name")),
            None => Err(refusal(ErrorKind::NotFound, "it has been deleted")),
        }
    }

    pub fn request(&self, verb: &str) -> Request {
        let request = match self.options.status {
            true => Request::object(&format!("{verb} the status of"), &self.kind, &self.key).segment("status"),
            false => Request::object(verb, &self.kind, &self.key),
        };
        self.with_options(request)
    }

    pub fn with_options(&self, request: Request) -> Request {
        request.param("fieldManager", self.manager()).param_if(self.options.dry_run, "dryRun", "All")
    }

    /// Sends a request, unless this process has stopped leading.
    pub async fn call(&self, request: &Request, repeatable: bool) -> Outcome {
        if let Some(run) = self.scope.run.as_ref().filter(|_| !self.options.dry_run) {
            run.report(|report| report.sent.push(request.action().into()));
        }
        let permit = || self.scope.view.fence.as_ref().map_or(Ok(()), |fence| fence.check());
        let outcome = self.scope.transport().call(request, repeatable, permit).await;
        self.scope.trace(|| Act::Write {
            action: request.action().into(),
            created: outcome.result.as_ref().is_ok_and(|reply| reply.created),
            fields: Vec::new(),
            error: outcome.result.as_ref().err().map(Error::to_string),
        });
        if outcome.lost && outcome.result.is_err() && !self.options.dry_run {
            self.caches().iter().for_each(|cache| cache.doubt(&self.key, None));
        }
        outcome
    }

    /// Sends one request, and takes in its response.
    pub async fn send(&self, attempt: Attempt<'_>) -> Result<Arc<Record>> {
        let Attempt { request, conditions, basis, intent, idempotent } = attempt;
        let sent = Instant::now();
        let Outcome { result, lost } = self.call(&request, idempotent || conditions.version.is_some()).await;
        let reply = match result {
            // The conflict may be with our own first attempt.
            Err(error) if lost && !(idempotent && error.is(ErrorKind::Conflict)) => return Err(outcome_unknown(error)),
            result => result?,
        };
        let record =
            Record::from_json(reply.body, &self.kind).map_err(|error| outcome_unknown(error.during(&request)))?;
        if self.options.dry_run {
            return Ok(record);
        }
        // A write that changes nothing returns whatever version is there, and that may be somebody else's.
        let proven = reply.created || conditions.version.as_ref().is_some_and(|version| *version != record.version);
        let gone = is_gone(&self.kind, &record);
        if let Some(run) = &self.scope.run {
            run.saw(&self.kind, &self.key, Some(&record).filter(|_| !gone));
            // Metadata alone would differ from the response in everything else.
            let whole = basis.filter(|_| self.cache().is_none_or(|cache| !cache.spec.metadata_only));
            let difference = || Some(Difference::between(&self.kind, whole?, &record));
            run.trace(|trace| trace.complete(request.action(), difference));
            run.report(|report| {
                if proven {
                    let from = conditions.version.clone().filter(|_| !reply.created);
                    report.claims.push(Claim { uid: record.uid().into(), from, to: record.version.clone() });
                }
                if proven || basis.is_some_and(|basis| basis.version != record.version) {
                    let (kind, is_status, before) = (self.kind.clone(), self.options.status, basis.cloned());
                    report.effects.push(Effect { kind, is_status, intent, before, after: record.clone() });
                }
            });
        }
        self.teach(&record, gone, proven, sent).await;
        Ok(record)
    }

    pub fn caches(&self) -> Vec<Arc<Cache>> {
        self.scope.view.connection.caches_of(&self.kind, self.key.namespace())
    }

    /// Feeds a response to every cache of its resource.
    pub async fn teach(&self, record: &Arc<Record>, gone: bool, changed: bool, sent: Instant) {
        let mut ours = Vec::new();
        for cache in self.caches() {
            let mut passed = false;
            if changed && cache.detect_restore(&self.key, &record.version, sent) {
                cache.doubt(&self.key, None);
            } else if gone {
                cache.offer(&self.key, Fact::Deleted { uid: record.uid().into(), after: record.version.clone() }, sent);
            } else {
                passed = cache.learn(&self.kind, record, true, sent);
            }
            if let Some(run) = &self.scope.run
                && self.scope.view.caches.iter().any(|bound| bound.cache.id == cache.id)
            {
                run.report(|report| report.stale |= passed);
                ours.push(cache);
            }
        }
        // The step must come while the run can still claim it. If this fails the doubt stays, and the next read asks.
        for cache in ours {
            let _ = cache.settle(&self.key).await;
        }
    }

    /// After a conflict the cache is behind. Reading live lets the next try start from the truth.
    pub async fn catch_up_after<T>(&self, result: Result<T>) -> Result<T> {
        let stale = |error: &Error| {
            matches!(error.kind(), ErrorKind::Conflict | ErrorKind::AlreadyExists | ErrorKind::NotFound)
        };
        if let Some(cache) = self.cache().filter(|_| !self.options.dry_run && result.as_ref().is_err_and(stale)) {
            let _ = cache.fetch(&self.key, &Freshness::Latest, false).await;
        }
        result
    }
}

pub(super) fn outcome_unknown(error: Error) -> Error {
    error
        .during("a response was lost, so read the object to see whether the write took effect")
        .with_kind(ErrorKind::OutcomeUnknown)
}

/// Whether this response is the object's last: nothing holds a terminating object any more.
pub(super) fn is_gone(kind: &Kind, record: &Record) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Holds {
        finalizers: Option<Vec<String>>,
        deletion_grace_period_seconds: Option<i64>,
    }
    #[derive(Deserialize)]
    struct Object {
        metadata: Holds,
    }
    #[derive(Deserialize)]
    struct Namespace {
        spec: Holds,
    }
    let is_free = |holds: Holds| {
        holds.finalizers.unwrap_or_default().is_empty() && holds.deletion_grace_period_seconds.unwrap_or(0) == 0
    };
    record.terminating
        && record.decode(kind).is_ok_and(|object: Object| is_free(object.metadata))
        && (!kind.is_core("namespaces")
            || record.decode(kind).is_ok_and(|namespace: Namespace| is_free(namespace.spec)))
}
