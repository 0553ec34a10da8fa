//! Replacing a child whose immutable fields are to change.

use super::{
    basis::Basis,
    delete::{Deleted, Propagation},
    host::{Host, Outgoing, Verb},
    intent::Intent,
    preconditions::Preconditions,
    writer::Writer,
};
use crate::{
    model::{Error, ErrorKind, Result, error::FieldFault},
    object::Record,
};
use std::sync::Arc;

/// How the server and most validation rules say it. A `FieldValueForbidden` may say it in any words.
const UNCHANGEABLE: [&str; 5] =
    ["immutable", "may not change", "may not be changed", "cannot change", "cannot be changed"];

pub fn says_immutable(text: &str) -> bool {
    UNCHANGEABLE.iter().any(|words| text.contains(words))
}

/// Whether the refusal may be of the change, and not of the object. Only a rehearsal can tell for sure.
pub(super) fn may_be_immutable(refusal: &Error) -> bool {
    let is_sign = |cause: &FieldFault| cause.reason == "FieldValueForbidden" || says_immutable(&cause.message);
    refusal.is(ErrorKind::Invalid) && refusal.causes().iter().any(is_sign)
}

impl<H: Host> Writer<'_, H> {
    /// Returns the new object, or the old one if that takes time to go.
    pub(super) async fn recreate(
        &self,
        intent: &Intent,
        old: Arc<Record>,
        propagation: Propagation,
    ) -> Result<Arc<Record>> {
        self.rehearse(intent).await?;
        let deleted = self.delete(Preconditions::of(&old), propagation).await?;
        match deleted {
            _ if self.options.dry_run => self.show_unchanged(old).await,
            Deleted::Gone => self.send_apply(intent, Basis::absence()).await,
            Deleted::Terminating => {
                let going = self.journal.and_then(|run| run.believed(&self.address()));
                going.ok_or_else(|| self.conflict("it has gone"))
            }
        }
    }

    /// The name is checked last, after validation and admission. So a refusal for the name alone proves the rest.
    async fn rehearse(&self, intent: &Intent) -> Result<()> {
        let request = Outgoing { verb: Verb::Rehearse, body: intent.object.clone(), repeatable: true };
        match self.host.send(&self.key, &request).await.result {
            Err(error) if error.is(ErrorKind::AlreadyExists) => Ok(()),
            Err(error) => Err(error.during(format_args!("{} {} is left as it is", self.kind, self.key))),
            Ok(_) => Err(self.conflict("it has gone")),
        }
    }
}
