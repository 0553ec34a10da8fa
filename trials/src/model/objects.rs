//! The kinds of a day, and what the promises need to know of an object.

use evenkeel::Kind;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fmt, sync::Arc};

pub const NAMESPACE: &str = "default";
pub const FINALIZER: &str = "trials.evenkeel.dev/unit";
/// Only another writer takes this one off.
pub const FOREIGN_FINALIZER: &str = "trials.evenkeel.dev/foreign";
const GROUP: &str = "trials.evenkeel.dev";

/// The primary.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "trials.evenkeel.dev",
    version = "v1",
    kind = "Unit",
    namespaced,
    status = "Fields",
    schema = "disabled"
)]
pub struct UnitSpec {
    size: u32,
}

pub type Fields = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Units,
    /// A custom resource with a map and a list.
    Racks,
    ConfigMaps,
    Leases,
}

impl Resource {
    pub const ALL: [Self; 4] = [Self::Units, Self::Racks, Self::ConfigMaps, Self::Leases];

    pub fn kind(self) -> Kind {
        match self {
            Self::Units => Kind::of::<Unit>(),
            Self::Racks => Kind::namespaced("trials.evenkeel.dev/v1", "Rack", "racks"),
            Self::ConfigMaps => Kind::namespaced("v1", "ConfigMap", "configmaps"),
            Self::Leases => Kind::namespaced("coordination.k8s.io/v1", "Lease", "leases"),
        }
    }

    pub fn path(self) -> String {
        let kind = self.kind();
        let root = if kind.group().is_empty() { "api" } else { "apis" };
        format!("/{root}/{}/namespaces/{NAMESPACE}/{}", kind.api_version(), kind.plural())
    }

    /// An object with nothing but its name.
    pub fn blank(self, name: &str) -> Value {
        let kind = self.kind();
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"namespace": NAMESPACE, "name": name}})
    }
}

pub fn definitions() -> [Value; 2] {
    let fields = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
    let slots = json!({"type": "array", "items": {"type": "string"}});
    let define = |resource: Resource, properties: Value, subresources: Value| {
        let kind = resource.kind();
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": properties}});
        json!({
            "metadata": {"name": format!("{}.{GROUP}", kind.plural())},
            "spec": {
                "group": GROUP,
                "scope": "Namespaced",
                "names": {"kind": kind.name(), "plural": kind.plural()},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": subresources}],
            },
        })
    };
    [
        define(Resource::Units, json!({"spec": spec, "status": fields}), json!({"status": {}})),
        define(Resource::Racks, json!({"data": fields, "slots": slots}), json!({})),
    ]
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub resource: Resource,
    pub name: String,
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}/{}", self.resource, self.name)
    }
}

/// An object, or its absence.
pub type Found = Option<Arc<State>>;

/// One version of one object.
#[derive(Default, PartialEq)]
pub struct State {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub generation: i64,
    pub terminating: bool,
    pub finalizers: Vec<String>,
    pub controller: Option<String>,
    pub color: Option<String>,
    /// It is outside the selector of a selective cache.
    pub hidden: bool,
    /// One of a few values, so that applies can be skipped. Of a Lease, its holder.
    pub value: Option<String>,
    /// Names the one call that wrote it.
    pub stamp: Option<String>,
    pub slots: Vec<String>,
    pub status: Fields,
}

impl State {
    pub fn of(object: &Value) -> Arc<Self> {
        let text = |value: &Value| value.as_str().map(String::from);
        let texts = |list: &Value| items(list).filter_map(text).collect();
        let metadata = &object["metadata"];
        let controller = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true);
        Arc::new(Self {
            name: text(&metadata["name"]).unwrap_or_default(),
            uid: text(&metadata["uid"]).unwrap_or_default(),
            version: text(&metadata["resourceVersion"]).unwrap_or_default(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            terminating: metadata["deletionTimestamp"].is_string(),
            finalizers: texts(&metadata["finalizers"]),
            controller: controller.and_then(|owner| text(&owner["uid"])),
            color: text(&metadata["labels"]["color"]),
            hidden: metadata["labels"]["hidden"].is_string(),
            value: text(&object["data"]["value"]).or(text(&object["spec"]["holderIdentity"])),
            stamp: text(&object["data"]["stamp"]),
            slots: texts(&object["slots"]),
            status: Fields::deserialize(&object["status"]).unwrap_or_default(),
        })
    }

    /// All that a view or a key shows.
    pub fn glimpse(name: &str, value: Option<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), value, ..Self::default() })
    }

    pub fn is_held_by(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|name| name == finalizer)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// On one line, without what is empty.
impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{:.4}@{}", self.name, self.uid, self.version)?;
        for (name, text) in [("value", &self.value), ("stamp", &self.stamp), ("color", &self.color)] {
            text.iter().try_for_each(|text| write!(f, " {name}={text}"))?;
        }
        self.controller.iter().try_for_each(|uid| write!(f, " of #{uid:.4}"))?;
        self.slots.iter().try_for_each(|slot| write!(f, " [{slot}]"))?;
        self.status.iter().try_for_each(|(name, text)| write!(f, " {name}:{text}"))?;
        self.finalizers.iter().try_for_each(|name| write!(f, " +{}", name.rsplit('/').next().unwrap_or(name)))?;
        let flags = [("hidden", self.hidden), ("terminating", self.terminating)];
        flags.iter().filter(|(_, is_set)| *is_set).try_for_each(|(name, _)| write!(f, " {name}"))
    }
}
