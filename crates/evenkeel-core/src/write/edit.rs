//! Sending the difference between two states of a Rust type.

use super::{basis::Basis, host::Host, patch::PatchBody, preconditions::Preconditions, writer::Writer};
use crate::{
    model::{
        Error, ErrorKind, Result,
        json::{has_null, holds_anywhere, json_patch, merge_patch},
        rebase::rebase,
    },
    object::Record,
};
use serde_json::Value;
use std::sync::Arc;

/// An object as it was read, and as it is to be. Members that are `None` are left out of both.
pub struct Edit {
    pub seen: Preconditions,
    pub before: Value,
    pub after: Value,
}

impl<H: Host> Writer<'_, H> {
    /// An edit that makes no difference sends nothing. It fails where the object may not stay as the run believes.
    pub async fn edit_nothing(&self) -> Result<()> {
        self.host.subscribe(&self.key);
        let Some(journal) = self.journal.filter(|_| !self.options.dry_run) else { return Ok(()) };
        if journal.gave_up_on(&self.address()) {
            return Err(self.conflict("an earlier write, which the run gave up on, may have changed it"));
        }
        if let Some(believed) = journal.believed(&self.address())
            && !self.may_rely_on(&believed).await?
        {
            return Err(self.conflict("it has changed"));
        }
        self.note_status_is_set();
        Ok(())
    }

    pub async fn edit(&self, edit: Edit) -> Result<Arc<Record>> {
        self.host.subscribe(&self.key);
        let Edit { seen, mut before, mut after } = edit;
        let (kind, key) = (self.kind, &self.key);
        if seen.version.is_none() {
            return Err(Error::misuse(format!(
                "`edit` needs {kind} {key} as it was read, with its version; for a new object, use `apply`"
            )));
        }
        self.drop_meaningless_nulls(&mut before).await;
        self.drop_meaningless_nulls(&mut after).await;
        let is_seen = |record: &Arc<Record>| seen.are_met_by(record);
        let mut record = self.host.cached(key).await?.record().cloned().filter(is_seen);
        let mut patch = PatchBody::Merge(merge_patch(&before, &after));

        // A patch replaces a list whole, so its items must come from the stored object and not from the type.
        let is_compound_list = |value: &Value| value.as_array().is_some_and(|items| items.iter().any(Value::is_object));
        let needs_stored = |operation: &Value| has_null(operation) || holds_anywhere(operation, &is_compound_list);
        if json_patch(&before, &after).iter().any(needs_stored) {
            if record.is_none() || self.has_metadata_cache() {
                record = self.host.live(key).await?.filter(is_seen);
            }
            let changed =
                || Error::new(ErrorKind::Conflict, format!("cannot edit {kind} {key}: it has changed; read it again"));
            let stored: Value = record.as_ref().ok_or_else(changed)?.decode(kind)?;
            let edited = rebase(&stored, &before, &after)
                .map_err(|unsure| Error::invalid(format!("cannot edit {kind} {key}: {unsure}")))?;
            // A merge patch takes a null for a removal, even inside a list.
            patch = match json_patch(&stored, &edited) {
                operations if operations.iter().any(has_null) => PatchBody::Json(operations),
                _ => PatchBody::Merge(merge_patch(&stored, &edited)),
            };
        }
        self.send_patch(&patch, &Basis { record, conditions: seen }).await
    }
}
