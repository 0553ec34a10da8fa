//! The subresources that do not answer with their object. What they have done to it is read back from the server.

use super::{
    basis::{Basis, Reliance},
    host::{Cached, Host, Outgoing, Sent, Verb},
    notes::Scaled,
    preconditions::{Preconditions, ensure_metadata},
    writer::{Attempt, Writer, outcome_unknown},
};
use crate::{
    model::{Error, ErrorKind, Result, digest},
    object::{Record, decode::is_built_in, malformed},
    reflector::Lesson,
};
use serde_json::{Value, json};
use std::sync::Arc;

/// The cause by which the server tells a disruption budget's refusal from its own overload.
pub const BUDGET_CAUSE: &str = "DisruptionBudget";

/// What an eviction came to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Eviction {
    /// The Pod is terminating, or has gone by it.
    Accepted,
    /// That Pod had gone already. Another may have its name.
    Gone,
    /// A PodDisruptionBudget or a webhook allows no disruption now, or the Pod waits to go with its namespace. The Pod is
    /// untouched.
    #[non_exhaustive]
    Blocked {
        /// The server's words, which name the budget.
        reason: String,
    },
}

impl<H: Host> Writer<'_, H> {
    pub async fn evict(&self, uid: String) -> Result<Eviction> {
        self.host.subscribe(&self.key);
        // The server charges a successor's budget before it looks at the UID.
        let cached = self.host.cached(&self.key).await?;
        let may_have_gone = !matches!(cached, Cached::Unknown) && cached.record().is_none_or(|it| it.uid() != uid);
        if may_have_gone && self.has_gone(&uid).await {
            return Ok(Eviction::Gone);
        }
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.key.name()},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        // The UID keeps a repeat from taking a successor, and a terminating Pod is charged to no budget.
        let (Sent { result, lost }, marks) =
            self.dispatch(&Outgoing { verb: Verb::Create, body, repeatable: true }).await;
        let eviction = match result {
            Ok(reply) if is_success(&reply.body) => Ok(Eviction::Accepted),
            Ok(_) => Err(outcome_unknown(malformed("it is no status").during(self.cannot("evict")))),
            Err(error) if error.is(ErrorKind::NotFound) => Ok(Eviction::Gone),
            // Anybody can answer 409, so it takes a look to know that the name has passed to another Pod.
            Err(error) if error.is_stale() => self.has_gone(&uid).await.then_some(Eviction::Gone).ok_or(error),
            Err(error) if lost => return Err(outcome_unknown(error)),
            // So says the server of a namespace that has gone.
            Err(error) if error.is(ErrorKind::UnknownKind) && self.has_gone(&uid).await => Ok(Eviction::Gone),
            Err(error) if cause_of(&error, "NamespaceTerminating").is_some() => {
                match self.host.live(&self.key).await? {
                    Some(pod) if pod.uid() == uid && !pod.terminating => {
                        return Ok(Eviction::Blocked { reason: error.to_string() });
                    }
                    Some(pod) if pod.uid() == uid => Ok(Eviction::Accepted),
                    _ => Ok(Eviction::Gone),
                }
            }
            // A webhook may play the part of a budget, as KubeVirt's does while it moves a machine.
            Err(error) if error.code() == Some(429) && error.is_denial() => {
                return Ok(Eviction::Blocked { reason: error.to_string() });
            }
            Err(error) => {
                return cause_of(&error, BUDGET_CAUSE).map(|reason| Eviction::Blocked { reason }).ok_or(error);
            }
        };
        let shown = self.read_back(&marks).await;
        if let (Some(run), Ok(_), false) = (self.journal, &eviction, self.options.dry_run) {
            if !matches!(shown, Cached::Unknown) {
                run.wrote(self.address(), self.kind, None, shown.record().filter(|shown| shown.uid() == uid));
            }
            run.report(|report| report.deleted.push(uid));
        }
        eviction
    }

    async fn has_gone(&self, uid: &str) -> bool {
        self.host.live(&self.key).await.is_ok_and(|live| live.is_none_or(|live| live.uid() != uid))
    }

    pub async fn scale(&self, replicas: i32) -> Result<()> {
        self.host.subscribe(&self.key);
        let unstated = Preconditions::default();
        let basis = self.first_basis(&unstated, &Reliance::NOTHING).await?;
        if self.has_replicas(&basis, replicas).await? {
            self.count_skip();
            return Ok(());
        }
        let send = |basis| self.send_scale(replicas, basis);
        self.finish(self.send_past_conflicts(basis, &unstated, &Reliance::NOTHING, send).await).await.map(drop)
    }

    async fn has_replicas(&self, basis: &Basis, replicas: i32) -> Result<bool> {
        if self.journal.is_none() || self.options.dry_run {
            return Ok(false);
        }
        let cached = self.host.cached(&self.key).await?;
        let Some(cached) = cached.record().filter(|cached| basis.conditions.are_met_by(cached)) else {
            return Ok(false);
        };
        let has_them = if is_built_in(self.kind) {
            cached.decode(self.kind).is_ok_and(|object: Value| object["spec"]["replicas"] == replicas)
        } else {
            // A custom resource may keep its count anywhere, so only the answer to an earlier request tells.
            let present = Scaled { replicas, version: cached.version.clone(), restores: self.host.restores() };
            self.host.notes(&self.key, |notes| notes.scaled.as_deref() == Some(&present)) == Some(true)
        };
        Ok(has_them && self.may_rely_on(cached).await?)
    }

    /// Returns the `Scale`, which has its object's UID and version.
    async fn send_scale(&self, replicas: i32, basis: Basis) -> Result<Arc<Record>> {
        let Basis { record: before, conditions } = &basis;
        let (body, restores) = (conditions.put_in(json!({"spec": {"replicas": replicas}})), self.host.restores());
        let (Sent { result, lost }, marks) =
            self.dispatch(&Outgoing { verb: Verb::MergePatch, body, repeatable: true }).await;
        let reply = result.map_err(|error| if lost && !error.is_stale() { outcome_unknown(error) } else { error })?;
        let scale = self.read_response(reply.body, &marks)?;
        if conditions.version.as_ref() != Some(&scale.version)
            && let Some(scaled) = self.read_back(&marks).await.record().filter(|shown| shown.same_version(&scale))
        {
            let (verb, body, before) = (Verb::MergePatch, Value::Null, before.as_ref());
            self.note_in_run(&Attempt { verb, body, conditions, before, digest: digest(replicas) }, scaled, false);
        }
        if !self.options.dry_run && !is_built_in(self.kind) {
            let scaled = Scaled { replicas, version: scale.version.clone(), restores };
            self.host.notes(&self.key, |notes| notes.scaled = Some(Box::new(scaled)));
        }
        Ok(scale)
    }

    /// Sends any body to a subresource, and gives the answer as it is.
    pub async fn post(&self, mut body: Value) -> Result<Vec<u8>> {
        if let Some(metadata) = ensure_metadata(&mut body) {
            metadata.entry("name").or_insert_with(|| self.key.name().into());
        }
        let changes_nothing = self.kind.is_core("serviceaccounts") && self.options.subresource() == Some("token");
        let (Sent { result, lost }, marks) =
            self.dispatch(&Outgoing { verb: Verb::Create, body, repeatable: changes_nothing }).await;
        let reply = result.map_err(|error| if lost && !changes_nothing { outcome_unknown(error) } else { error })?;
        if !changes_nothing {
            self.read_back(&marks).await;
        }
        Ok(reply.body)
    }

    /// Puts the object in doubt, so that no read shows it as it was. If the server cannot be asked now, the next read does.
    async fn read_back(&self, marks: &H::Marks) -> Cached {
        if self.options.dry_run {
            return Cached::Unknown;
        }
        self.teach(marks, &Lesson::Unknown);
        self.host.cached(&self.key).await.unwrap_or(Cached::Unknown)
    }
}

fn cause_of(error: &Error, reason: &str) -> Option<String> {
    error.causes().iter().find(|cause| cause.reason == reason).map(|cause| cause.message.clone())
}

/// A gateway's page may come with any status code.
fn is_success(body: &[u8]) -> bool {
    serde_json::from_slice(body).is_ok_and(|status: Value| status["kind"] == "Status" && status["status"] == "Success")
}
