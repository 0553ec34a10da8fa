//! Setting the primary's status, in one call or in several.
//!
//! An apply removes what its manager leaves out. So each call sends what the run's earlier calls set, too. And while a
//! later call may be coming, it keeps what the last run set, which would otherwise go and return in every run.

use super::{host::Host, intent::Intent, typed::QuantityPaths, writer::Writer};
use crate::{
    journal::{Journal, StatusSoFar},
    model::{ErrorKind, Result},
    object::Record,
};
use serde_json::{Map, Value};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum StatusCall {
    /// All of the status, in place of whatever the run has set so far.
    Whole,
    /// Some fields, beside those.
    Part,
    /// The run is over, so what it has not set is to go. The intent has no fields of its own.
    Last,
}

/// How far two sets of fields are merged.
#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Any,
    /// Deeper down they may be alternatives, which the server refuses together.
    Top,
}

impl<H: Host> Writer<'_, H> {
    pub async fn set_status(&self, intent: Intent, call: StatusCall) -> Result<Arc<Record>> {
        let Some(run) = self.journal.filter(|_| !self.options.dry_run) else { return self.apply(intent).await };
        let (own, so_far) = (&intent.object["status"], run.status_so_far(&self.options.manager));
        let kept = self.fields_to_keep(run, call).await?;
        let combine = |depth| {
            let fields = match call {
                StatusCall::Whole => own.clone(),
                StatusCall::Part => merge(&so_far.fields, own, depth),
                StatusCall::Last => so_far.fields.clone(),
            };
            let sent = merge(&kept, &fields, depth);
            let calls = so_far.calls + u32::from(call != StatusCall::Last);
            (StatusSoFar { carries_over: sent != fields, fields, calls }, sent)
        };
        let with_status = |status: &Value| {
            let mut intent = intent.clone();
            intent.object["status"] = status.clone();
            intent
        };
        let (mut status, sent) = combine(Depth::Any);
        let mut result = self.apply(with_status(&sent)).await;
        if result.as_ref().is_err_and(|error| error.is(ErrorKind::Invalid))
            && let (shallow, other) = combine(Depth::Top)
            && other != sent
        {
            (status, result) = (shallow, self.apply(with_status(&other)).await);
        }
        if result.is_ok() {
            let in_parts = status.carries_over || (status.calls > 1 && call != StatusCall::Whole);
            self.host.notes(&self.key, |notes| notes.get(self.slot()).map(|applied| applied.in_parts = in_parts));
            run.note_status_so_far(&self.options.manager, status);
        }
        result
    }

    /// Removes what the run has carried over from an earlier one, and has not set itself.
    pub async fn finish_status(&self) -> Result<Arc<Record>> {
        let intent = Intent::of_status(Map::new().into(), QuantityPaths::none(), self.kind, &self.key)?;
        self.set_status(intent, StatusCall::Last).await
    }

    /// What this manager has set before, if a later call of this run may set it again. After a restart, nothing tells.
    async fn fields_to_keep(&self, run: &Journal, call: StatusCall) -> Result<Value> {
        let expects_more = match (call, self.last_apply()) {
            (StatusCall::Last, _) => false,
            (_, Some(last)) => last.in_parts,
            (_, None) => call == StatusCall::Part,
        };
        if !expects_more {
            return Ok(Value::Null);
        }
        let primary = match self.has_metadata_cache() {
            true => self.host.body(&self.key).await?,
            false => run.believed(&run.primary),
        };
        let stored = primary.and_then(|primary| self.stored(&primary));
        let owned = stored.as_ref().and_then(|stored| self.owned(stored)?.to_value());
        Ok(owned.map_or(Value::Null, |mut owned| owned["status"].take()))
    }
}

/// `later` wins. Conditions are merged by type, and any other list is replaced.
fn merge(earlier: &Value, later: &Value, depth: Depth) -> Value {
    let (Value::Object(earlier), Value::Object(later)) = (earlier, later) else { return later.clone() };
    let mut merged = earlier.clone();
    for (name, new) in later {
        let value = match (earlier.get(name), new) {
            (Some(Value::Array(old)), Value::Array(new)) if name == "conditions" => merge_conditions(old, new),
            (Some(old), _) if depth == Depth::Any => merge(old, new, depth),
            _ => new.clone(),
        };
        merged.insert(name.clone(), value);
    }
    Value::Object(merged)
}

fn merge_conditions(earlier: &[Value], later: &[Value]) -> Value {
    let of_its_type =
        |among: &[Value], condition: &Value| among.iter().find(|it| it["type"] == condition["type"]).cloned();
    if !earlier.iter().chain(later).all(|condition| condition["type"].is_string()) {
        return later.into();
    }
    let updated = earlier.iter().map(|old| of_its_type(later, old).unwrap_or_else(|| old.clone()));
    updated.chain(later.iter().filter(|new| of_its_type(earlier, new).is_none()).cloned()).collect()
}
