//! One version of one resource.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::store::Place;
use crate::simulated::model::json::Json;
use crate::simulated::ownership::Author;
use crate::simulated::schema::builtin::{Row, TABLE};
use crate::simulated::schema::{Path, Schema, conform, custom};

pub const NAMESPACES: &str = "namespaces";
pub const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

pub struct Kind {
    pub api_version: String,
    pub name: String,
    /// The plural and its group, such as `deployments.apps`.
    pub resource: String,
    pub namespaced: bool,
    /// False for a review, and for a custom resource's version that is not served.
    pub stored: bool,
    pub schema: Arc<Schema>,
    pub subresources: Vec<String>,
    /// An object with nothing set.
    pub blank: Value,
    pub custom: Option<Custom>,
}

pub struct Custom {
    pub definition: Arc<Definition>,
    /// This version's entry in the definition's `spec.versions`.
    pub version: Value,
}

/// What the versions of a custom resource share.
pub struct Definition {
    /// The revision since which the definition has had this `spec`.
    pub since: u64,
    pub spec: Value,
    /// The API version in which objects are written.
    pub storage: String,
    pub schemas: BTreeMap<String, Arc<Schema>>,
}

impl Kind {
    pub fn builtin(row: &Row) -> Self {
        let group = row.api_version.split_once('/').map(|(group, _)| group);
        let mut kind = Self {
            api_version: row.api_version.into(),
            name: row.kind.into(),
            resource: group.map_or_else(|| row.plural.into(), |group| format!("{}.{group}", row.plural)),
            namespaced: row.namespaced,
            stored: row.stored,
            schema: row.schema.clone(),
            subresources: row.subresources.iter().map(|name| (*name).into()).collect(),
            blank: Value::Null,
            custom: None,
        };
        let mut blank = json!({ "apiVersion": row.api_version, "kind": row.kind });
        if kind.conform(&mut blank, &mut Vec::new()).is_ok() {
            kind.blank = blank;
        }
        kind
    }

    /// Each version that the CustomResourceDefinition with this `spec` declares.
    pub fn defined_by(spec: &Value, since: u64) -> Vec<Arc<Self>> {
        let (group, versions) = (spec["group"].text(), spec["versions"].items());
        let api_version = |version: &Value| format!("{group}/{}", version["name"].text());
        let schemas: Vec<_> =
            versions.iter().map(|version| Arc::new(custom::resource(&version["schema"]["openAPIV3Schema"]))).collect();
        let definition = Arc::new(Definition {
            since,
            spec: spec.clone(),
            storage: versions.iter().find(|version| version["storage"] == true).map(api_version).unwrap_or_default(),
            schemas: versions.iter().map(api_version).zip(schemas.iter().cloned()).collect(),
        });
        let kind = |(version, schema): (&Value, Arc<Schema>)| Self {
            api_version: api_version(version),
            name: spec["names"]["kind"].text().into(),
            resource: format!("{}.{group}", spec["names"]["plural"].text()),
            namespaced: spec["scope"] == "Namespaced",
            stored: version["served"] == true,
            schema,
            subresources: version["subresources"].entries().map(|(name, _)| name.clone()).collect(),
            blank: json!({ "apiVersion": api_version(version), "kind": spec["names"]["kind"] }),
            custom: Some(Custom { definition: definition.clone(), version: version.clone() }),
        };
        versions.iter().zip(schemas).map(kind).map(Arc::new).collect()
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn version(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_version, |(_, version)| version)
    }

    pub fn plural(&self) -> &str {
        self.resource.split_once('.').map_or(&self.resource, |(plural, _)| plural)
    }

    pub fn is(&self, resource: &str) -> bool {
        self.resource == resource
    }

    pub fn has(&self, subresource: &str) -> bool {
        self.subresources.iter().any(|name| name == subresource)
    }

    pub fn definition(&self) -> Option<&Definition> {
        self.custom.as_ref().map(|custom| &*custom.definition)
    }

    /// Zero for a built-in kind.
    pub fn since(&self) -> u64 {
        self.definition().map_or(0, |definition| definition.since)
    }

    /// The resource under which objects are kept. The two APIs of Events share theirs.
    pub fn storage(&self) -> &str {
        if self.is("events.events.k8s.io") { "events" } else { &self.resource }
    }

    pub fn place(&self, namespace: &str, name: &str) -> Place {
        Place::new(self.storage(), if self.namespaced { namespace } else { "" }, name)
    }

    pub fn place_of(&self, object: &Value) -> Place {
        self.place(object.meta("namespace").text(), object.meta("name").text())
    }

    /// Does to `object` what decoding does, and notes the fields that it drops as unknown.
    pub fn conform(&self, object: &mut Value, unknown: &mut Vec<String>) -> Result<(), String> {
        if self.custom.is_none() {
            return conform::through_struct(&self.schema, object, Path::Root, unknown);
        }
        let metadata = object.remove(&["metadata"]);
        conform::prune(&self.schema, object, Path::Root, unknown);
        object.set(&["metadata"], metadata);
        self.conform_applied(object, unknown)
    }

    /// The result of an apply is not decoded, so a custom resource keeps its nulls, and then fails validation.
    pub fn conform_applied(&self, object: &mut Value, unknown: &mut Vec<String>) -> Result<(), String> {
        if self.custom.is_none() {
            return self.conform(object, unknown);
        }
        let mut metadata = object.remove(&["metadata"]);
        conform::through_struct(&TABLE.object_meta(), &mut metadata, Path::Field(&Path::Root, "metadata"), unknown)?;
        conform::whole_numbers(object);
        conform::default(&self.schema, object);
        object.set(&["metadata"], metadata);
        Ok(())
    }

    /// An author for whom every version is alike.
    pub fn author<'a>(&'a self, manager: &'a str, subresource: &'a str, time: String) -> Author<'a> {
        let (schema, ignored) = (&*self.schema, self.ignored(subresource));
        Author { schema, versions: schema, manager, api_version: &self.api_version, subresource, time, ignored }
    }

    /// The fields that a write to `subresource` cannot change.
    pub fn ignored(&self, subresource: &str) -> &'static [&'static [&'static str]] {
        match (subresource, self.resource.as_str()) {
            ("status", DEFINITIONS) => &[&["metadata"], &["spec"]],
            ("status", "deployments.apps") => &[&["spec"], &["metadata", "labels"]],
            ("status", "pods") => &[&["spec"], &["metadata", "deletionTimestamp"], &["metadata", "ownerReferences"]],
            ("status", _) => &[&["spec"]],
            _ if self.has("status") => &[&["status"]],
            _ => &[],
        }
    }
}
