//! Deletions, and making sure of what they came to.

use super::{
    host::{Host, Outgoing, Sent, Verb},
    preconditions::Preconditions,
    writer::{Writer, is_gone, outcome_unknown},
};
use crate::{
    journal::{Claim, Sight},
    model::{Error, ErrorKind, Result},
    object::Record,
    reflector::{Lesson, Origin},
};
use serde::Deserialize;
use serde_json::{Map, json};
use std::sync::Arc;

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

/// The server answers with either the object or a `Status`, by kind.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    api_version: String,
    kind: String,
    status: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    uid: String,
}

/// What one request came to.
struct Tried {
    result: Result<Deleted>,
    lost: bool,
}

impl<H: Host> Writer<'_, H> {
    pub async fn delete(&self, stated: Preconditions, propagation: Propagation) -> Result<Deleted> {
        if stated.uid.as_deref() == Some("") {
            let (kind, key) = (self.kind, &self.key);
            let message = format!("cannot delete {kind} {key}: the UID is empty; leave out `.uid(..)` to mean any");
            return Err(Error::invalid(message));
        }
        let met = self.journal.and_then(|run| run.last_met(&self.address()));
        let mut conditions = stated.or(Preconditions { uid: met.map(|met| met.uid().into()), version: None });
        let saw_absence = conditions.uid.is_none() && matches!(self.sight(), Sight::Absence);

        // On condition of the cached version, the cache can tell without a further request what the deletion hides.
        if conditions.version.is_none()
            && !saw_absence
            && let Some(cached) = self.host.cached(&self.key).await?.record().filter(|it| conditions.are_met_by(it))
        {
            match self.send_delete(&Preconditions::of(cached), propagation).await {
                Tried { result: Err(error), lost } if error.is_stale() => {
                    conditions.uid = conditions.uid.or(lost.then(|| cached.uid().into()));
                }
                Tried { result, .. } => return result,
            }
        }
        // Without a UID, a late request could take what a successor has made since.
        if conditions.uid.is_none() && (saw_absence || (self.journal.is_some() && self.is_under_election)) {
            match self.host.live(&self.key).await {
                Ok(None) => return Ok(Deleted::Gone),
                Ok(Some(live)) if self.belies_seen_absence(&live) => return Err(self.conflict("it has appeared")),
                Ok(Some(live)) => conditions.uid = Some(live.uid().into()),
                Err(error) if error.is(ErrorKind::Forbidden) => {}
                Err(error) => return Err(error),
            }
        }
        let conflict = match self.send_delete(&conditions, propagation).await.result {
            Err(error) if error.is_stale() && conditions.uid.is_some() => error,
            result => return result,
        };
        self.ask_what_is_left(&self.host.marks(&self.key)).await;
        if stated.uid.is_some() {
            return Err(conflict);
        }
        // What the caller saw may be gone, and its successor is none of their business. But anybody can answer 409.
        match self.host.live(&self.key).await {
            Ok(live) if live.as_ref().is_none_or(|live| !conditions.are_met_by(live)) => Ok(Deleted::Gone),
            _ => Err(conflict),
        }
    }

    async fn send_delete(&self, conditions: &Preconditions, propagation: Propagation) -> Tried {
        let mut body = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "propagationPolicy": format!("{propagation:?}"),
            "preconditions": conditions.fields().collect::<Map<_, _>>(),
        });
        if let Some(seconds) = self.options.grace_seconds {
            body["gracePeriodSeconds"] = seconds.into();
        }
        // Without a UID, a repeat could take a successor.
        let request = Outgoing { verb: Verb::Delete, body, repeatable: conditions.uid.is_some() };
        let (Sent { result, lost }, marks) = self.dispatch(&request).await;
        let result = match result {
            Ok(reply) => self.take_in_deletion(reply.body, conditions, &marks).await,
            Err(error) if error.is(ErrorKind::NotFound) => {
                self.note_in_journal(conditions, None);
                self.ask_what_is_left(&marks).await;
                Ok(Deleted::Gone)
            }
            Err(error) if lost && !error.is_stale() => Err(outcome_unknown(error)),
            Err(error) => Err(error),
        };
        Tried { result, lost }
    }

    async fn take_in_deletion(&self, body: Vec<u8>, conditions: &Preconditions, marks: &H::Marks) -> Result<Deleted> {
        let is_success =
            |status: &Status| (&*status.api_version, &*status.kind, &*status.status) == ("v1", "Status", "Success");
        let status = serde_json::from_slice::<Status>(&body).ok().filter(is_success);
        let record = status.is_none().then(|| self.read_response(body, marks)).transpose()?;
        let left = record.as_ref().filter(|record| record.terminating && !is_gone(self.kind, record));
        let uid = record.as_ref().map(|record| record.uid().to_owned());
        let uid = uid.or(conditions.uid.clone()).or(status.map(|status| status.details.uid));
        self.note_in_journal(conditions, left);
        if let Some(run) = self.journal.filter(|_| !self.options.dry_run) {
            run.report(|report| {
                // A run is not woken when what it has made itself begins to go.
                let is_its_own =
                    |left: &&Arc<Record>| report.claims.iter().any(|it| it.from.is_none() && it.uid == left.uid());
                if let Some(left) = left.filter(is_its_own).filter(|_| conditions.version.is_some()) {
                    let (from, to) = (conditions.version.clone(), left.version.clone());
                    report.claims.push(Claim { uid: left.uid().into(), from, to });
                }
                report.deleted.extend(uid.clone());
            });
        }
        let version = record.as_ref().map(|record| &record.version).or(conditions.version.as_ref());
        match (left, uid, version) {
            (Some(left), ..) => self.teach(marks, &Lesson::Stored(left.clone(), Origin::Present)),
            (None, Some(uid), Some(version)) => self.teach(marks, &Lesson::Gone { uid, after: version.clone() }),
            _ => self.ask_what_is_left(marks).await,
        }
        self.settle_within_run().await;
        Ok(if left.is_some() { Deleted::Terminating } else { Deleted::Gone })
    }

    fn note_in_journal(&self, conditions: &Preconditions, left: Option<&Arc<Record>>) {
        if let Some(run) = self.journal.filter(|_| !self.options.dry_run) {
            run.wrote(self.address(), self.kind, conditions.version.as_ref(), left);
        }
    }

    /// Nothing says where in the order of versions the deletion fell, so each cache lists that name: the writer's own
    /// now, and any other before its next read.
    async fn ask_what_is_left(&self, marks: &H::Marks) {
        self.teach(marks, &Lesson::Unknown);
        self.host.settle(&self.key).await;
    }
}
