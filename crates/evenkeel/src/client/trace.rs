//! What a run did, in words, for the debug page. It names objects and fields, and never holds a value.

use super::{journal::Subject, managed::other_manager};
use crate::{
    cache::Record,
    model::{Kind, json::differences},
};
use serde::Serialize;
use serde_json::Value;

const MOST_ACTS: usize = 50;
const MOST_FIELDS: usize = 12;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Trace {
    pub acts: Vec<Act>,
    pub acts_omitted: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "act", rename_all = "camelCase")]
pub(crate) enum Act {
    Get { object: String, found: bool },
    List { query: String, found: usize },
    Write { action: String, created: bool, fields: Vec<String>, error: Option<String> },
    Skip { object: String },
}

impl Trace {
    pub fn push(&mut self, act: impl FnOnce() -> Act) {
        if self.acts.len() < MOST_ACTS { self.acts.push(act()) } else { self.acts_omitted += 1 }
    }

    /// Adds what the response showed to the last write of this description.
    pub fn complete(&mut self, described: &str, difference: impl FnOnce() -> Option<Difference>) {
        let write = self.acts.iter_mut().rev().find_map(|act| match act {
            Act::Write { action, fields, .. } if action == described => Some(fields),
            _ => None,
        });
        if let Some(fields) = write.filter(|_| self.acts_omitted == 0) {
            *fields = difference().map(|difference| difference.fields()).unwrap_or_default();
        }
    }
}

/// An index's value is left out: it may have been computed from a Secret.
pub(crate) fn describe(subject: &Subject) -> String {
    let query = match subject {
        Subject::Key(key) => return key.to_string(),
        Subject::Query(query) => query,
    };
    let place = query.namespace.as_ref().map_or("everywhere".into(), |namespace| format!("in {namespace}"));
    let labels = (!query.labels.is_empty()).then(|| format!(" with {}", query.labels));
    let lookups = query.lookups.iter().map(|lookup| format!(" by {}", lookup.index.name));
    [place].into_iter().chain(labels).chain(lookups).collect()
}

/// Where two states of an object differ, the server's bookkeeping aside.
pub(crate) struct Difference {
    before: Value,
    #[cfg(feature = "servers")]
    after: Value,
    paths: Vec<Vec<String>>,
}

impl Difference {
    pub fn between(kind: &Kind, before: &Record, after: &Record) -> Self {
        const BOOKKEEPING: [&str; 3] = ["resourceVersion", "generation", "managedFields"];
        let [before, after]: [Value; 2] =
            [before, after].map(|state| state.decode_with_managed_fields(kind).unwrap_or_default());
        let mut paths = differences(&after, &before);
        paths.extend(differences(&before, &after));
        paths.retain(|path| match &path[..] {
            // List items of built-in kinds lack these.
            [first] => first != "apiVersion" && first != "kind",
            [first, second, ..] => first != "metadata" || !BOOKKEEPING.contains(&second.as_str()),
            [] => false,
        });
        paths.sort();
        // A new object's members are named one by one from its own side, and as a whole from the other.
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        Self {
            before,
            #[cfg(feature = "servers")]
            after,
            paths,
        }
    }

    pub fn fields(&self) -> Vec<String> {
        self.paths.iter().take(MOST_FIELDS).map(|path| path.join(".")).collect()
    }

    /// The manager other than `us` that had written the first of the fields before.
    pub fn rival(&self, us: &str) -> Option<&str> {
        other_manager(&self.before, us, self.paths.first().map_or(&[], Vec::as_slice))
    }

    /// The manager that made the change, as far as `managedFields` tell.
    #[cfg(feature = "servers")]
    pub fn author(&self) -> Option<&str> {
        super::managed::author(&self.before, &self.after, self.paths.first().map_or(&[], Vec::as_slice))
    }
}
