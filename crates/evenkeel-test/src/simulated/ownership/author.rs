//! How a write changes who owns what.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Versions;
use super::compare::Difference;
use super::entry::{Entry, MANAGED_FIELDS, decode, encode, equal_but_for_entries, fold_oldest, without_entries};
use super::merge::{merge, prune};
use super::set::Set;
use crate::simulated::model::failure::{Cause, Failure};
use crate::simulated::model::json::Json;
use crate::simulated::model::webhook::Stop;
use crate::simulated::schema::Schema;

/// Owns all of an object that had no entries when it was first applied.
const PIONEER: &str = "before-first-apply";
const UNOWNED_METADATA: [&str; 8] =
    ["name", "namespace", "creationTimestamp", "selfLink", "uid", "generation", "managedFields", "resourceVersion"];

/// Who writes, when, and through what.
pub struct Author<'a> {
    pub schema: &'a Schema,
    pub versions: &'a dyn Versions,
    pub manager: &'a str,
    pub api_version: &'a str,
    pub subresource: &'a str,
    pub time: String,
    /// The fields that this subresource cannot change, and so cannot own.
    pub ignored: &'a [&'a [&'a str]],
}

impl Author<'_> {
    /// Writes the `managedFields` of `new`, which replaces `live` by any means but an apply.
    pub fn update(&self, live: &Value, new: &mut Value) -> Result<(), Stop> {
        let sent = new.remove(&MANAGED_FIELDS);
        let stored = || decode(live.at(&MANAGED_FIELDS)).unwrap_or_default();
        let mut entries = match sent.items() {
            _ if !self.subresource.is_empty() => stored(),

            [only] if only.is_void() => Vec::new(),
            _ => decode(&sent).filter(|entries| !entries.is_empty()).unwrap_or_else(stored),
        };
        // An object whose entries were cleared stays without them until it is applied.
        if !entries.is_empty() || live.meta("uid").is_null() {
            match self.note_update(&mut entries, self.entry(self.manager), live, new) {
                Ok(()) => new.set(&MANAGED_FIELDS, encode(entries)),
                // Only an apply fails for the sake of the entries. Any other write goes on without them.
                Err(Stop::Failed(_)) => {}
                Err(call) => return Err(call),
            }
        }
        Ok(())
    }

    /// `live` after an apply of `applied`. `blank` is an object of the kind with nothing set.
    pub fn apply(&self, live: &Value, blank: &Value, applied: Value, force: bool) -> Result<Value, Stop> {
        let mut entries = decode(live.at(&MANAGED_FIELDS)).unwrap_or_default();
        let mut new = without_entries(live);
        if entries.is_empty() {
            self.note_update(&mut entries, self.entry(PIONEER), blank, &new)?;
        }
        let mut own = Entry { applied: true, fields: Set::of(self.schema, &applied), ..self.entry(self.manager) };
        self.ignored.iter().for_each(|path| own.fields.remove_tree(path));
        let before = entries.iter().position(|entry| entry.is(&own)).map(|index| entries.remove(index));

        merge(self.schema, &mut new, applied);
        if let Some(before) = before.as_ref().filter(|before| gives_up_fields(before, &own)) {
            let mut owned = BTreeMap::<&str, Set>::new();
            for entry in entries.iter().chain([&own]) {
                owned.entry(&entry.api_version).or_default().add(&entry.fields);
            }
            let pruned = prune(self.versions, &new, before, owned)?;
            new = self.versions.convert(&pruned, self.api_version)?.into_owned();
        }
        if !entries.is_empty() {
            // A conversion must not see the entries.
            let converts = entries.iter().any(|entry| entry.api_version != self.api_version);
            let old = if converts { &without_entries(live) } else { live };
            let conflicts = self.take_away(&mut entries, &self.difference(old, &new), old, &new)?;
            if !force && !conflicts.is_empty() {
                return Err(refusal(&conflicts).into());
            }
        }
        if equal_but_for_entries(live, &new) {
            own.time = before.map(|before| before.time).unwrap_or_default();
        }
        drop_unowned(&mut own.fields);
        entries.push(own);
        new.set(&MANAGED_FIELDS, encode(entries));
        Ok(new)
    }

    fn entry(&self, manager: &str) -> Entry {
        Entry {
            manager: manager.into(),
            applied: false,
            api_version: self.api_version.into(),
            subresource: self.subresource.into(),
            time: self.time.clone(),
            fields: Set::default(),
        }
    }

    fn difference(&self, old: &Value, new: &Value) -> Difference {
        let mut difference = Difference::between(self.schema, Some(old), Some(new));
        for set in [&mut difference.changed, &mut difference.removed] {
            self.ignored.iter().for_each(|path| set.remove_tree(path));
            drop_unowned(set);
        }
        difference
    }

    fn note_update(&self, entries: &mut Vec<Entry>, mut own: Entry, old: &Value, new: &Value) -> Result<(), Stop> {
        let difference = self.difference(old, new);
        self.take_away(entries, &difference, old, new)?;
        if !difference.changed.is_empty() {
            own.fields = difference.changed;
            if let Some(index) = entries.iter().position(|entry| entry.is(&own)) {
                own.fields.add(&entries.remove(index).fields);
            }
            entries.push(own);
        }
        fold_oldest(entries);
        Ok(())
    }

    /// Takes from each entry the fields that a write changes or removes, and returns those that it changes.
    fn take_away(
        &self,
        entries: &mut Vec<Entry>,
        difference: &Difference,
        old: &Value,
        new: &Value,
    ) -> Result<Vec<Cause>, Stop> {
        let mut conflicts = Vec::new();
        for entry in entries.iter_mut() {
            let Some(schema) = self.versions.schema(&entry.api_version) else {
                entry.fields = Set::default();
                continue;
            };
            // The real server spares the ignored fields only in the version of the request.
            let difference = if entry.api_version == self.api_version {
                difference
            } else {
                let convert = |object| self.versions.convert(object, &entry.api_version);
                &Difference::between(schema, Some(&*convert(old)?), Some(&*convert(new)?))
            };
            conflicts.extend(entry.conflicts(&difference.changed));
            entry.fields.subtract(&difference.changed);
            entry.fields.subtract(&difference.removed);
        }
        entries.retain(|entry| !entry.fields.is_empty());
        Ok(conflicts)
    }
}

/// Most applies repeat the fields of the last, and pruning is the dearest part.
fn gives_up_fields(before: &Entry, now: &Entry) -> bool {
    before.api_version != now.api_version || !now.fields.includes(&before.fields)
}

fn refusal(conflicts: &[Cause]) -> Failure {
    let list: Vec<_> = conflicts.iter().map(|cause| format!("{}: {}", cause.message, cause.field)).collect();
    let plural = if conflicts.len() == 1 { "" } else { "s" };
    let message = format!("Apply failed with {} conflict{plural}: {}", conflicts.len(), list.join("\n"));
    Failure::new(409, "Conflict", message).caused_by(conflicts)
}

fn drop_unowned(fields: &mut Set) {
    fields.remove_fields(&["apiVersion", "kind"]);
    fields.change_child("f:metadata", |metadata| {
        metadata.member = false;
        metadata.remove_fields(&UNOWNED_METADATA);
    });
}
