//! How kinds differ in their life cycle. No schema says this.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::kind::{DEFINITIONS, Kind, NAMESPACES};
use crate::simulated::model::json::{Json, equal_but_for};
use crate::simulated::model::names;
use crate::simulated::ownership::without_entries;
use crate::simulated::schema::conform;

impl Kind {
    pub fn has_generation(&self) -> bool {
        self.custom.is_some()
            || matches!(
                self.group(),
                "batch" | "policy" | "admissionregistration.k8s.io" | "flowcontrol.apiserver.k8s.io"
            )
            || (self.group() == "apps" && self.plural() != "controllerrevisions")
            || matches!(
                self.plural(),
                "pods"
                    | "podtemplates"
                    | "replicationcontrollers"
                    | "customresourcedefinitions"
                    | "endpointslices"
                    | "ingresses"
                    | "ingressclasses"
                    | "networkpolicies"
                    | "priorityclasses"
                    | "deviceclasses"
                    | "resourceslices"
            )
    }

    /// Whether an update must name the version that it replaces.
    pub fn needs_version(&self) -> bool {
        self.custom.is_some()
            || matches!(
                self.group(),
                "coordination.k8s.io"
                    | "apiextensions.k8s.io"
                    | "policy"
                    | "admissionregistration.k8s.io"
                    | "node.k8s.io"
            )
    }

    pub fn is_created_by_update(&self) -> bool {
        self.custom.is_none()
            && (matches!(self.group(), "coordination.k8s.io" | "rbac.authorization.k8s.io" | "node.k8s.io")
                || matches!(self.storage(), "services" | "endpoints" | "events" | "limitranges"))
    }

    /// Whether a delete that is final answers with the object, and not with a `Status`.
    pub fn returns_deleted(&self) -> bool {
        self.group() == "storage.k8s.io"
            || self.group() == "resource.k8s.io"
            || matches!(
                self.storage(),
                "pods"
                    | "podtemplates"
                    | "services"
                    | "serviceaccounts"
                    | "namespaces"
                    | "persistentvolumes"
                    | "persistentvolumeclaims"
                    | "resourcequotas"
            )
    }

    pub fn orphans_by_default(&self) -> bool {
        self.is("jobs.batch") || self.is("replicationcontrollers")
    }

    /// Whether a real server makes this object for itself. This one does not, and must not say that there is none.
    pub fn comes_with(&self, namespace: &str, name: &str) -> bool {
        match self.resource.as_str() {
            "services" | "endpoints" | "endpointslices.discovery.k8s.io" => {
                (namespace, name) == ("default", "kubernetes")
            }
            "clusterroles.rbac.authorization.k8s.io" => matches!(name, "cluster-admin" | "admin" | "edit" | "view"),
            "priorityclasses.scheduling.k8s.io" => matches!(name, "system-cluster-critical" | "system-node-critical"),
            _ => false,
        }
    }

    pub fn allows_name(&self, name: &str) -> bool {
        match self.resource.as_str() {
            NAMESPACES | "services" | "statefulsets.apps" => names::is_dns_label(name),
            "events" | "poddisruptionbudgets.policy" | "ipaddresses.networking.k8s.io" => names::is_path_segment(name),
            _ if matches!(self.group(), "rbac.authorization.k8s.io" | "certificates.k8s.io") => {
                names::is_path_segment(name)
            }
            _ => names::is_dns_subdomain(name),
        }
    }

    /// The few defaults of built-in kinds that the server itself reads, or that are part of decoding.
    pub fn default(&self, object: &mut Value) {
        if self.custom.is_none() {
            conform::default_keys(&self.schema, object);
        }
        let mut default = |path: &[&str], value: &dyn Fn(&Value) -> Value| {
            if object.at(path).is_null() {
                let value = value(object);
                object.set(path, value);
            }
        };
        match self.resource.as_str() {
            "secrets" => {
                default(&["type"], &|_| "Opaque".into());
                for (key, text) in object.remove(&["stringData"]).entries() {
                    object.set(&["data", key], BASE64_STANDARD.encode(text.text()));
                }
            }
            NAMESPACES => {
                default(&["status", "phase"], &|_| "Active".into());
                object.set(&["metadata", "labels", "kubernetes.io/metadata.name"], object.meta("name").clone());
            }
            DEFINITIONS => {
                let kind = |crd: &Value| crd["spec"]["names"]["kind"].text().to_owned();
                default(&["spec", "names", "singular"], &|crd| kind(crd).to_lowercase().into());
                default(&["spec", "names", "listKind"], &|crd| (kind(crd) + "List").into());
                default(&["spec", "conversion", "strategy"], &|_| "None".into());
            }
            _ => {}
        }
    }

    /// Sets what the client has no say in, on a new object.
    pub fn prepare_new(&self, object: &mut Value) {
        if self.has_generation() {
            object.set_meta("generation", 1);
        }
        // A Node is the one kind that is registered with its status.
        if self.has("status") && !self.is("nodes") {
            object.copy_from(&self.blank, &["status"]);
        }
        match self.resource.as_str() {
            "pods" => {
                let containers = ["containers", "initContainers"].iter().flat_map(|list| object["spec"][list].items());
                let asks_nothing = containers.chain([&object["spec"]]).all(|part| part["resources"].is_void());
                object.set(&["status", "qosClass"], asks_nothing.then_some("BestEffort"));
                object.set(&["status", "phase"], "Pending");
            }
            "persistentvolumeclaims" | "persistentvolumes" => object.set(&["status", "phase"], "Pending"),
            NAMESPACES => add_to_list(object, &["spec", "finalizers"], "kubernetes"),
            DEFINITIONS => note_stored_version(object),
            _ => {}
        }
        self.default(object);
    }

    /// Undoes in `new` what a write to `subresource` may not change, and counts the generation.
    pub fn prepare_change(&self, subresource: &str, old: &Value, new: &mut Value) {
        new.copy_from(old, &["metadata", "generation"]);
        if self.is("pods") && new["status"]["qosClass"].is_null() {
            new.copy_from(old, &["status", "qosClass"]);
        }
        match subresource {
            "status" if self.custom.is_some() || self.is(DEFINITIONS) => {
                let mut sent = std::mem::replace(new, without_entries(old));
                new.remove(&["status"]);
                // An apply can leave a null, which must reach validation.
                if let (Some(fields), Some(status)) = (new.as_object_mut(), sent.get_mut("status")) {
                    fields.insert("status".into(), status.take());
                }
                new.set_meta("managedFields", sent.remove(&["metadata", "managedFields"]));
            }
            "status" => self.ignored(subresource).iter().for_each(|path| new.copy_from(old, path)),
            "finalize" => new.copy_from(old, &["status"]),
            _ => {
                if self.has("status") {
                    new.copy_from(old, &["status"]);
                }
                match self.resource.as_str() {
                    NAMESPACES => new.copy_from(old, &["spec"]),
                    DEFINITIONS => note_stored_version(new),
                    _ => {}
                }
                // A Deployment copies its annotations to its ReplicaSets, so they count as its spec.
                let annotated = self.is("deployments.apps") && old.meta("annotations") != new.meta("annotations");
                if self.has_generation() && (annotated || !equal_but_for(old, new, &["metadata"])) {
                    next_generation(new);
                }
            }
        }
    }
}

/// Does nothing to an object that has no generation.
pub fn next_generation(object: &mut Value) {
    if let Some(generation) = object.meta("generation").as_i64().filter(|generation| *generation > 0) {
        object.set_meta("generation", generation.saturating_add(1));
    }
}

pub fn add_to_list(object: &mut Value, path: &[&str], item: &str) {
    if !object.at(path).has(item) {
        object.set(path, [object.at(path).items(), &[json!(item)]].concat());
    }
}

/// A list that is left empty goes too.
pub fn retain_in_list(object: &mut Value, path: &[&str], keep: impl Fn(&Value) -> bool) {
    let kept: Vec<Value> = object.at(path).items().iter().filter(|item| keep(item)).cloned().collect();
    object.set(path, Some(kept).filter(|kept| !kept.is_empty()));
}

/// Puts `condition` in the place of the one of its type, or last.
pub fn set_condition(object: &mut Value, condition: Value) {
    let mut conditions = object["status"]["conditions"].items().to_vec();
    match conditions.iter_mut().find(|old| old["type"] == condition["type"]) {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
    object.set(&["status", "conditions"], conditions);
}

fn note_stored_version(definition: &mut Value) {
    let storage = definition["spec"]["versions"].items().iter().find(|version| version["storage"] == true);
    if let Some(name) = storage.map(|version| version["name"].text().to_owned()) {
        add_to_list(definition, &["status", "storedVersions"], &name);
    }
}
