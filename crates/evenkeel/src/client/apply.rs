//! Server-side apply, and skipping it when it would change nothing.

use super::{
    intent::{Intent, Preconditions},
    managed::Owned,
    trace::Act,
    writer::{Attempt, Writer},
};
use crate::{
    cache::Record,
    model::{
        HashMap, Result, Version, digest,
        json::{unordered_digest, without_nulls},
    },
    wire::request::APPLY_PATCH,
};
use http::Method;
use serde_json::Value;
use std::sync::Arc;

/// The last apply of each manager and subresource. Digests only, so it is small and holds no Secret's value.
#[derive(Default)]
struct Applies(HashMap<u64, Applied>);

#[derive(Clone)]
struct Applied {
    intent: u64,
    /// A version at which the object was as that apply left it.
    version: Version,
    /// Our fields and their values, as the server left them. `None` if `managedFields` did not say.
    owned: Option<u64>,
}

impl Writer {
    pub async fn apply(&self, intent: &Intent, wants_body: bool) -> Result<Arc<Record>> {
        let basis = self.basis().await?;
        let (first, later) = self.conditions(&intent.stated, basis.as_ref())?;
        let meets = |basis: &&Arc<Record>| {
            first.version.as_ref() == Some(&basis.version) && first.uid.as_deref() == Some(basis.uid())
        };
        if let Some(basis) = basis.as_ref().filter(meets)
            && let Some(unchanged) = self.skip(intent, basis, wants_body).await?
        {
            return Ok(unchanged);
        }
        let basis = basis.as_ref();
        let send = |conditions| async move { self.send_apply(intent, &conditions, basis).await };
        self.send_past_conflicts((first, later), send).await
    }

    pub async fn send_apply(
        &self,
        intent: &Intent,
        conditions: &Preconditions,
        basis: Option<&Arc<Record>>,
    ) -> Result<Arc<Record>> {
        let request = self.request("apply").param_if(self.options.force, "force", true);
        let request = request.send(Method::PATCH, APPLY_PATCH, &conditions.put_in(intent.object.clone()));
        let attempt =
            Attempt { request, conditions, basis, intent: unordered_digest(&intent.object), idempotent: true };
        let record = self.send(attempt).await?;
        if self.may_skip() {
            let stored = self.stored(&record);
            let owned = stored.as_ref().and_then(|stored| self.owned(stored)).map(digest);
            self.remember(Applied { intent: digest(&intent.object), version: record.version.clone(), owned });
        }
        Ok(record)
    }

    /// Only a run may skip: if its cache was behind, it will be woken, and a plain client would not be.
    fn may_skip(&self) -> bool {
        self.scope.run.is_some() && !self.options.dry_run && self.cache().is_some()
    }

    /// The object as it is, if applying would certainly change nothing.
    pub async fn skip(&self, intent: &Intent, basis: &Arc<Record>, wants_body: bool) -> Result<Option<Arc<Record>>> {
        let Some(cache) = self.cache().filter(|_| self.may_skip()) else { return Ok(None) };
        let Some(mut current) = self.cached().await?.filter(|cached| cached.same_version(basis)) else {
            return Ok(None);
        };
        let wanted = digest(&intent.object);
        let last = cache.note(&self.key, |applies: &mut Applies| applies.0.get(&self.slot()).cloned()).flatten();
        if last.as_ref().is_some_and(|last| last.intent != wanted) {
            return Ok(None);
        }
        let untouched = last.as_ref().is_some_and(|last| last.version == current.version);
        if cache.spec.metadata_only && (wants_body || !untouched) {
            let Some(body) = cache.body(&self.key).await?.filter(|body| body.same_version(basis)) else {
                return Ok(None);
            };
            current = body;
        }
        if !untouched {
            let Some(stored) = self.stored(&current) else { return Ok(None) };
            let Some(owned) = self.owned(&stored) else { return Ok(None) };
            let now = Some(digest(&owned));
            // The server's answer to this very intent is the better guide: it has the defaults and the spellings.
            if !last
                .map_or_else(|| owned.satisfies(&intent.object, intent.quantities.as_ref()), |last| last.owned == now)
            {
                return Ok(None);
            }
            self.remember(Applied { intent: wanted, version: current.version.clone(), owned: now });
        }
        if let Some(run) = &self.scope.run {
            run.saw(&self.kind, &self.key, Some(&current));
            run.report(|report| report.skipped += 1);
        }
        let part = if self.options.status { "the status of " } else { "" };
        self.scope.trace(|| Act::Skip { object: format!("{part}{} {}", self.kind, self.key) });
        Ok(Some(current))
    }

    /// Before Kubernetes 1.34, a response in JSON has nulls that the same object in protobuf lacks.
    fn stored(&self, record: &Record) -> Option<Value> {
        record.decode_with_managed_fields(&self.kind).ok().map(without_nulls)
    }

    fn owned<'a>(&self, stored: &'a Value) -> Option<Owned<'a>> {
        Owned::by(stored, self.manager(), self.options.status, self.kind.api_version())
    }

    fn slot(&self) -> u64 {
        digest((self.manager(), self.options.status))
    }

    fn remember(&self, applied: Applied) {
        if let Some(cache) = self.cache() {
            cache.note(&self.key, |applies: &mut Applies| applies.0.insert(self.slot(), applied));
        }
    }
}
