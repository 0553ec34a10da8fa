//! What a draft comes to at the end of its run.

use super::{
    draft::{Act, Draft, Entry, Subject},
    fields::{self, FieldChange},
    restarts::restarts_pods,
    secrets::SecretValues,
};
use crate::{
    model::json::without_nulls,
    object::{Record, decode::is_built_in},
};
use serde_json::{Value, json};
use std::sync::Arc;

/// What the server keeps for itself, and what the heading of a change says already.
const UNSHOWN_METADATA: [&str; 7] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];

pub struct ObjectChange {
    pub subject: Subject,
    pub act: Act,
    /// None for a deletion.
    pub fields: Vec<FieldChange>,
    pub restarts_pods: bool,
    /// The server could not try it.
    pub is_unchecked: bool,
}

/// What one run would do. It holds no value of a Secret.
pub struct Outcome {
    pub changes: Vec<ObjectChange>,
    pub unforeseen: Vec<String>,
    pub failure: Option<String>,
}

impl Outcome {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.unforeseen.is_empty() && self.failure.is_none()
    }
}

impl Draft {
    pub fn close(&self, failure: Option<&str>) -> Outcome {
        let contents = self.take();
        let changes = contents.entries.into_iter().filter_map(change).collect();
        let mut outcome = Outcome { changes, unforeseen: contents.unforeseen, failure: failure.map(Into::into) };
        if !outcome.is_empty() {
            let secrets = SecretValues::of(contents.secrets.values());
            for ObjectChange { subject, fields, .. } in &mut outcome.changes {
                fields.iter_mut().for_each(|field| secrets.hide_in(field, &subject.kind));
            }
            outcome.unforeseen.iter_mut().chain(&mut outcome.failure).for_each(|text| *text = secrets.redact(text));
        }
        outcome
    }
}

fn change(entry: Entry) -> Option<ObjectChange> {
    let (shown, kind) = (entry.shown(), &entry.subject.kind);
    let act = match (&entry.before, &shown) {
        (None, None) => return None,
        (None, Some(_)) => Act::Create,
        (Some(_), None) => Act::Delete,
        (Some(_), Some(_)) if entry.is_new() => Act::Replace,
        (Some(before), Some(after)) if after.terminating && !before.terminating => Act::Delete,
        (Some(_), Some(_)) => Act::Change,
    };
    let content = |record: &Option<Arc<Record>>| {
        let mut object = record.as_ref().and_then(|record| record.decode::<Value>(kind).ok()).unwrap_or(json!({}));
        if let Some(members) = object.as_object_mut() {
            // A new object's status is the server's blank.
            let is_blank =
                |name: &str| name == "status" && act != Act::Change && is_built_in(kind) && !kind.is_core("pods");
            members.retain(|name, _| name != "apiVersion" && name != "kind" && !is_blank(name));
        }
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|name, _| !UNSHOWN_METADATA.contains(&name.as_str()));
            if metadata.is_empty() {
                object.as_object_mut().map(|members| members.remove("metadata"));
            }
        }
        if is_built_in(kind) { without_nulls(object) } else { object }
    };
    let (before, after) = (content(&entry.before), content(&shown));
    let fields = if act == Act::Delete { Vec::new() } else { fields::between(&before, &after) };
    let was_going = entry.before.as_ref().is_some_and(|before| before.terminating);
    let restarts_pods = !was_going && restarts_pods(kind, act, entry.orphans, &before, &after);
    let Entry { subject, is_unchecked, .. } = entry;
    (act != Act::Change || !fields.is_empty()).then_some(ObjectChange {
        subject,
        act,
        fields,
        restarts_pods,
        is_unchecked,
    })
}
