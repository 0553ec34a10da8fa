//! Server-side apply, and skipping it when it would change nothing.

use super::{
    basis::{Basis, Reliance},
    host::{Host, Verb},
    intent::Intent,
    managed::Owned,
    notes::Applied,
    patch::PatchBody,
    rebuild::Additions,
    repair,
    writer::{Attempt, Writer},
};
use crate::{
    model::{
        Error, ErrorKind, Result, digest,
        json::{digest_ignoring_order, holds_anywhere, is_empty_collection, without_nulls},
    },
    object::{Record, decode::is_built_in},
};
use serde_json::Value;
use std::sync::Arc;

/// The server names the faults of one stage at a time, so one repair may bring the next to light.
const REPAIRS: usize = 2;

impl<H: Host> Writer<'_, H> {
    pub async fn apply(&self, mut intent: Intent) -> Result<Arc<Record>> {
        self.host.subscribe(&self.key);
        self.check_nulls(&mut intent).await;
        let intent = &intent;
        let basis = self.first_basis(&intent.stated, &Reliance::NOTHING).await?;
        if let Some(record) = basis.record.as_ref().filter(|record| basis.conditions.are_met_by(record))
            && let Some(unchanged) = self.skip(intent, record).await?
        {
            return Ok(unchanged);
        }
        let send = |basis| async move { self.send_apply(intent, basis).await };
        self.send_past_conflicts(basis, &intent.stated, &Reliance::NOTHING, send).await
    }

    /// Applies, and gets past what the server refuses though the wish is plain.
    pub(super) async fn send_apply(&self, intent: &Intent, mut basis: Basis) -> Result<Arc<Record>> {
        let (mut object, mut repairs) = (intent.object.clone(), 0);
        let (mut may_drop_nulls, restores) = (intent.has_unchecked_nulls, self.host.restores());
        let mut record = loop {
            let refusal = match self.send_object(&object, &basis).await {
                Err(error) if error.is(ErrorKind::Invalid) => error,
                result => break result?,
            };
            if std::mem::take(&mut may_drop_nulls) {
                object = without_nulls(object);
                continue;
            }
            repairs += 1;
            if repairs > REPAIRS || self.options.dry_run {
                return Err(refusal);
            }
            basis = self.clear_the_way(&object, &basis, refusal).await?;
        };
        // Where a null is allowed, the server stores one for a map that has lost its last entry.
        if !self.options.dry_run
            && !is_built_in(self.kind)
            && holds_anywhere(&object, &is_empty_collection)
            && record.decode(self.kind).is_ok_and(|stored| repair::has_null_for_empty(&object, &stored))
        {
            record = self.send_object(&object, &Basis::of(record)).await?;
        }
        if self.may_skip() {
            let stored = self.stored(&record).unwrap_or_default();
            self.remember(intent, &record, &stored, restores, self.owned(&stored).map(digest));
        }
        Ok(record)
    }

    pub(super) async fn send_object(&self, object: &Value, basis: &Basis) -> Result<Arc<Record>> {
        let Basis { record, conditions } = basis;
        let (body, digest) = (conditions.put_in(object.clone()), digest_ignoring_order(object));
        self.send(Attempt { verb: Verb::Apply, body, conditions, before: record.as_ref(), digest }).await
    }

    /// Patches the object so that the apply can pass, or gives the refusal back.
    async fn clear_the_way(&self, object: &Value, basis: &Basis, refusal: Error) -> Result<Basis> {
        let obstacles = repair::Obstacles::of(&refusal, self.options);
        if obstacles.is_empty() {
            return Err(refusal);
        }
        let Ok(Some(live)) = self.host.live(&self.key).await else { return Err(refusal) };
        if !basis.conditions.are_met_by(&live) {
            return Err(self.conflict("it has changed"));
        }
        let stored = live.decode_with_managed_fields(self.kind).unwrap_or_default();
        let operations = obstacles.removal(object, &stored);
        if operations.is_empty() {
            return Err(refusal);
        }
        match self.send_patch(&PatchBody::Json(operations), &Basis::of(live)).await {
            Ok(cleared) => Ok(Basis::of(cleared)),
            Err(error) if error.is(ErrorKind::Invalid) => Err(refusal),
            Err(error) => Err(error),
        }
    }

    /// Only a run may skip: if its cache was behind, it will be woken, and a plain client would not be.
    fn may_skip(&self) -> bool {
        self.journal.is_some()
            && !self.options.dry_run
            && self.cache.is_some()
            && self.options.other_subresource.is_none()
    }

    /// The object as it is, if applying would certainly change nothing.
    pub(super) async fn skip(&self, intent: &Intent, basis: &Arc<Record>) -> Result<Option<Arc<Record>>> {
        if !self.may_skip() {
            return Ok(None);
        }
        let restores = self.host.restores();
        let is_basis = |record: &Arc<Record>| record.same_version(basis);
        let Some(mut current) = self.host.cached(&self.key).await?.record().cloned().filter(is_basis) else {
            return Ok(None);
        };
        let (wanted, last) = (digest(&intent.object), self.last_apply());
        if last.as_ref().is_some_and(|last| last.intent != wanted) {
            return Ok(None);
        }
        let untouched = last.as_ref().is_some_and(|last| last.version == current.version && last.restores == restores);
        if self.has_metadata_cache() && (self.options.wants_body || !untouched) {
            let additions = last.as_ref().filter(|_| untouched).and_then(|last| last.additions.as_ref());
            let body = match additions.and_then(|it| it.rebuild(&intent.object, &current, self.kind)) {
                Some(rebuilt) => Some(rebuilt),
                None => self.host.body(&self.key).await?,
            };
            let Some(body) = body.filter(is_basis) else { return Ok(None) };
            current = body;
        }
        if !untouched {
            let Some(stored) = self.stored(&current) else { return Ok(None) };
            let Some(owned) = self.owned(&stored) else { return Ok(None) };
            let now = Some(digest(&owned));
            // The server's answer to this very intent is the better guide: it has the defaults and the spellings.
            let holds = match last {
                Some(last) => last.owned == now,
                None => owned.satisfies(&intent.object, intent.quantities.as_deref()),
            };
            if !holds {
                return Ok(None);
            }
            self.remember(intent, &current, &stored, restores, now);
        }
        if !self.may_rely_on(&current).await? {
            return Ok(None);
        }
        if let Some(run) = self.journal {
            run.wrote(self.address(), self.kind, Some(&current.version), Some(&current));
        }
        self.count_skip();
        Ok(Some(current))
    }

    pub(super) fn count_skip(&self) {
        if let Some(run) = self.journal {
            run.report(|report| report.skipped += 1);
        }
        self.host.skipped(&self.key);
    }

    /// Doing nothing on the cache's word needs a later run that could mend it. Without one, the server must agree.
    pub(super) async fn may_rely_on(&self, cached: &Record) -> Result<bool> {
        if !self.journal.is_some_and(|run| run.may_be_last()) {
            return Ok(true);
        }
        Ok(self.host.live(&self.key).await?.is_some_and(|live| live.same_version(cached)))
    }

    /// Before Kubernetes 1.34, a built-in object in JSON has nulls that the same object in protobuf lacks.
    pub(super) fn stored(&self, record: &Record) -> Option<Value> {
        let stored = record.decode_with_managed_fields(self.kind).ok()?;
        Some(if is_built_in(self.kind) { without_nulls(stored) } else { stored })
    }

    pub(super) fn owned<'v>(&self, stored: &'v Value) -> Option<Owned<'v>> {
        Owned::by(stored, &self.options.manager, self.options.status, self.kind.api_version())
    }

    pub(super) fn slot(&self) -> u64 {
        digest((&self.options.manager, self.options.status))
    }

    pub(super) fn last_apply(&self) -> Option<Applied> {
        self.host.notes(&self.key, |notes| notes.get(self.slot()).cloned()).flatten()
    }

    pub(super) fn remember(&self, intent: &Intent, record: &Record, stored: &Value, restores: u64, owned: Option<u64>) {
        let may_rebuild = self.has_metadata_cache() && self.options.wants_body;
        let additions = may_rebuild.then(|| Additions::between(&intent.object, stored)).flatten();
        let (intent, version) = (digest(&intent.object), record.version.clone());
        let applied = Applied { intent, version, restores, owned, additions, in_parts: false };
        self.host.notes(&self.key, |notes| notes.set(self.slot(), applied));
    }
}
