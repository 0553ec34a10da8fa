//! The versions that `managedFields` name.
//!
//! An apply converts the object to the version of each entry. So once a CRD has lost a version, every apply to an object
//! whose entries name it fails, whoever sends it.

use super::definition::Definition;
use serde_json::{Value, json};

/// The versions that objects should stop naming.
pub struct Retirement {
    /// Each as an `apiVersion`.
    storage: String,
    staying: Vec<String>,
}

impl Retirement {
    /// Of what `new` lacks.
    pub fn by(new: Definition<'_>) -> Self {
        Self::of_all_but(new, new.version_names())
    }

    /// Of what a migration takes out of `storedVersions`, and of what the program's own CRD lacks.
    pub fn by_migration(installed: Definition<'_>, ours: Definition<'_>) -> Self {
        let stored = installed.stored();
        let stays = |name: &&str| !stored.contains(name) && ours.version_names().any(|it| it == *name);
        Self::of_all_but(installed, installed.version_names().filter(stays))
    }

    fn of_all_but<'a>(crd: Definition<'_>, staying: impl Iterator<Item = &'a str>) -> Self {
        let api_version = |name: &str| format!("{}/{name}", crd.group());
        Self { storage: api_version(crd.storage().unwrap_or_default()), staying: staying.map(api_version).collect() }
    }

    fn retires(&self, entry: &Value) -> bool {
        let version = entry["apiVersion"].as_str();
        version.is_some_and(|version| version != self.storage && !self.staying.iter().any(|it| it == version))
    }

    pub fn is_named_by(&self, object: &Value) -> bool {
        entries(object).any(|entry| self.retires(entry))
    }

    /// A merge patch that moves those entries to the storage version. Their managers keep each field that has the same
    /// path there, where removing the entries would leave every field with no owner.
    pub fn patch_for(&self, object: &Value) -> Value {
        let mut entries: Vec<Value> = entries(object).cloned().collect();
        for entry in entries.iter_mut().filter(|entry| self.retires(entry)) {
            entry["apiVersion"] = self.storage.as_str().into();
        }
        if entries.is_empty() { json!({}) } else { json!({"metadata": {"managedFields": entries}}) }
    }
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}
