//! What every write has in common: sending one request, and what its response proves and teaches.

use super::{
    host::{Host, Outgoing, Sent, Verb},
    preconditions::Preconditions,
};
use crate::{
    journal::{Claim, Effect, Journal, Sight},
    model::{Address, CacheSpec, ClusterId, Error, ErrorKind, Key, Kind, Result},
    object::{Record, malformed},
    reflector::{Lesson, Origin},
};
use serde::Deserialize;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct WriteOptions {
    /// Of a deletion.
    pub grace_seconds: Option<u64>,
    pub manager: String,
    pub dry_run: bool,
    pub locked: bool,
    pub force: bool,
    pub status: bool,
    /// Any but the status.
    pub other_subresource: Option<String>,
    /// It sets some fields of the status, beside those that the run has set before.
    pub is_partial: bool,
    /// The caller decodes more than the metadata of the result.
    pub wants_body: bool,
}

impl WriteOptions {
    pub fn subresource(&self) -> Option<&str> {
        self.other_subresource.as_deref().or(self.status.then_some("status"))
    }
}

/// One write to one key.
pub struct Writer<'a, H> {
    pub host: &'a H,
    pub cluster: ClusterId,
    pub kind: &'a Kind,
    pub key: Key,
    pub options: &'a WriteOptions,
    /// The writer's own cache, if it covers the key.
    pub cache: Option<&'a CacheSpec>,
    /// That of the run, if the write is one of a run's.
    pub journal: Option<&'a Journal>,
    /// Another process may take over while a request is on its way.
    pub is_under_election: bool,
}

/// One request of a write.
pub(super) struct Attempt<'a> {
    pub verb: Verb,
    /// With the conditions in it.
    pub body: serde_json::Value,
    pub conditions: &'a Preconditions,
    /// The state that the write starts from, as far as it is known.
    pub before: Option<&'a Arc<Record>>,
    /// Of what is asked for, conditions aside.
    pub digest: u64,
}

impl Attempt<'_> {
    /// A write that changes nothing returns whatever version is there, and that may be somebody else's.
    fn has_made(&self, record: &Record) -> bool {
        self.conditions.version.as_ref().is_some_and(|version| *version != record.version)
    }
}

impl<H: Host> Writer<'_, H> {
    pub(super) fn address(&self) -> Address {
        Address::new(self.cluster, self.kind, &self.key)
    }

    pub(super) fn sight(&self) -> Sight {
        self.journal.map(|run| run.sight(&self.address())).unwrap_or_default()
    }

    pub(super) fn has_metadata_cache(&self) -> bool {
        self.cache.is_some_and(|cache| cache.metadata_only)
    }

    /// Whether the run's code saw no object here, and would see this one if it looked again.
    pub(super) fn belies_seen_absence(&self, found: &Record) -> bool {
        matches!(self.sight(), Sight::Absence)
            && self.cache.is_none_or(|cache| found.is_selected_by(cache) == Some(true))
    }

    pub(super) fn conflict(&self, cause: &str) -> Error {
        Error::new(ErrorKind::Conflict, format!("{}: {cause}; read it again", self.cannot("write")))
    }

    /// The start of an error message.
    pub(super) fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {} {}", self.kind, self.key)
    }

    /// The only way out. If the outcome is in doubt, so is every cache.
    pub(super) async fn dispatch(&self, request: &Outgoing) -> (Sent, H::Marks) {
        let marks = self.host.marks(&self.key);
        let sent = self.host.send(&self.key, request).await;
        if sent.lost && sent.result.is_err() {
            self.teach(&marks, &Lesson::Unknown);
        }
        (sent, marks)
    }

    pub(super) fn teach(&self, marks: &H::Marks, lesson: &Lesson) {
        let passed = !self.options.dry_run && self.host.teach(&self.key, marks, lesson);
        if let Some(run) = self.journal.filter(|_| passed) {
            run.report(|report| report.saw_passed = true);
        }
    }

    /// Sends one request that returns the object, and takes in its response.
    pub(super) async fn send(&self, mut attempt: Attempt<'_>) -> Result<Arc<Record>> {
        let (verb, body) = (attempt.verb, attempt.body.take());
        // A second create of one name is refused, and a second apply does no more than the first.
        let idempotent = matches!(verb, Verb::Create | Verb::Apply);
        let request = Outgoing { verb, body, repeatable: idempotent || attempt.conditions.version.is_some() };
        let (Sent { result, lost }, marks) = self.dispatch(&request).await;
        let reply = match result {
            // The conflict may be with our own first attempt.
            Err(error) if lost && !(idempotent && error.is_stale()) => return Err(outcome_unknown(error)),
            result => result?,
        };
        if self.options.other_subresource.is_some() && !is_of_kind(&reply.body, self.kind) {
            return Err(self.says_nothing(malformed("it is of another kind"), &marks));
        }
        let record = self.read_response(reply.body, &marks)?;
        if self.options.dry_run {
            return Ok(record);
        }
        self.note_in_run(&attempt, &record, reply.created);
        // Metadata alone would differ from the response in everything else.
        if let Some(whole) = attempt.before.filter(|_| !self.has_metadata_cache()) {
            self.host.changed(&self.key, &request, whole, &record);
        }
        let origin = if reply.created || attempt.has_made(&record) { Origin::Change } else { Origin::Present };
        let lesson = match is_gone(self.kind, &record) {
            true => Lesson::Gone { uid: record.uid().into(), after: record.version.clone() },
            false => Lesson::Stored(record.clone(), origin),
        };
        self.teach(&marks, &lesson);
        self.settle_within_run().await;
        Ok(record)
    }

    /// Tells the run that the attempt has left the object in this state.
    pub(super) fn note_in_run(&self, attempt: &Attempt<'_>, record: &Arc<Record>, created: bool) {
        let Some(run) = self.journal else { return };
        let Attempt { conditions, before, digest, .. } = *attempt;
        let (from, proven) = (conditions.version.as_ref().filter(|_| !created), created || attempt.has_made(record));
        run.wrote(self.address(), self.kind, from, Some(record).filter(|_| !is_gone(self.kind, record)));
        run.report(|report| {
            // No write begins or ends a deletion, so a restore has given its version to another state.
            report.saw_passed |=
                before.is_some_and(|before| from == Some(&before.version) && before.terminating != record.terminating);
            if proven {
                report.claims.push(Claim { uid: record.uid().into(), from: from.cloned(), to: record.version.clone() });
            }
            if proven || before.is_some_and(|before| before.version != record.version) {
                let (kind, is_status, before) = (self.kind.clone(), self.options.status, before.cloned());
                report.effects.push(Effect { kind, is_status, digest, before, after: record.clone() });
            }
        });
    }

    /// A success whose body is not our object may come from a gateway.
    pub(super) fn read_response(&self, body: Vec<u8>, marks: &H::Marks) -> Result<Arc<Record>> {
        let record = Record::from_json(body, self.kind).and_then(|record| {
            let is_ours = self.key.name().is_empty() || record.key.name() == self.key.name();
            if is_ours { Ok(record) } else { Err(malformed("it is not the object")) }
        });
        record.map_err(|error| self.says_nothing(error, marks))
    }

    fn says_nothing(&self, fault: Error, marks: &H::Marks) -> Error {
        self.teach(marks, &Lesson::Unknown);
        outcome_unknown(fault.during(self.cannot("write")))
    }

    /// The step must come while the run can still claim it. If this fails the doubt stays, and the next read asks.
    pub(super) async fn settle_within_run(&self) {
        if self.journal.is_some() {
            self.host.settle(&self.key).await;
        }
    }

    pub(super) fn note_status_is_set(&self) {
        if let Some(run) = self.journal.filter(|run| self.options.status && run.primary == self.address()) {
            run.status_is_set(self.options.is_partial);
        }
    }

    /// Ends a write. After a conflict the cache is behind, and reading live lets the next try start from the truth.
    pub async fn finish(&self, result: Result<Arc<Record>>) -> Result<Arc<Record>> {
        match &result {
            _ if self.options.dry_run => {}
            Ok(record) => {
                self.note_status_is_set();
                if let Some(run) = self.journal.filter(|_| record.terminating) {
                    run.report(|report| report.seen_going.insert(record.uid().into()));
                }
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::AlreadyExists | ErrorKind::NotFound) =>
            {
                self.host.catch_up(&self.key).await;
            }
            Err(_) => {}
        }
        result
    }
}

pub(super) fn outcome_unknown(error: Error) -> Error {
    error
        .during("a response was lost, so read the object to see whether the write took effect")
        .with_kind(ErrorKind::OutcomeUnknown)
}

fn is_of_kind(body: &[u8], kind: &Kind) -> bool {
    serde_json::from_slice(body).is_ok_and(|object: serde_json::Value| object["kind"] == kind.name())
}

/// Whether this response is the object's last: nothing holds a terminating object any more.
pub(crate) fn is_gone(kind: &Kind, record: &Record) -> bool {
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
