//! Records for tests.

use super::Record;
use crate::model::Kind;
use serde_json::{Value, json};
use std::sync::Arc;

pub(crate) fn kind() -> Kind {
    Kind::namespaced("test.evenkeel.dev/v1", "Widget", "widgets")
}

/// An object without a namespace, so that its name is its key.
pub(crate) struct Sample(Value);

impl Sample {
    pub fn new(name: &str, uid: u64, version: u64) -> Self {
        Self(json!({"metadata": {"name": name, "uid": uid.to_string(), "resourceVersion": version.to_string()}}))
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn content(mut self, content: &str) -> Self {
        self.0["spec"] = content.into();
        self
    }

    pub fn record(self) -> Arc<Record> {
        Record::from_json(self.0.to_string().into_bytes(), &kind()).unwrap()
    }
}
