//! Putting a file of objects into a cluster.

use http::StatusCode;
use serde_json::{Value, json};

use super::rest::segment;
use evenkeel::simulation::documents;

use super::Cluster;
use crate::error::{Context, Error, Result};

/// What a server adds to an object's metadata. Another would refuse it, or take it for a precondition.
const SERVERS_OWN: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"];
const DEFINITION: &str = "CustomResourceDefinition";

/// How a kind is served.
struct Served {
    /// Such as `/apis/apps/v1`.
    root: String,
    plural: String,
    namespaced: bool,
    has_status: bool,
}

impl Cluster {
    /// Applies each object in `yaml`, as an administrator, and returns once all are stored.
    ///
    /// The text may hold several documents, Lists, and JSON. Definitions and namespaces go first, and the rest in their
    /// order. An object that names no namespace goes to `default`. Loading an object again replaces what was loaded.
    ///
    /// What `kubectl get` has printed will do: UIDs, versions and `managedFields` are left out. Unlike kubectl, it
    /// also writes an object's `status`, since there is no kubelet to give a Pod one.
    ///
    /// # Errors
    ///
    /// Nothing is applied if the text holds no object, cannot be read, has over a million keys and values, or nests too
    /// deep: 64 levels are safe. Otherwise it stops at the first object that the server refuses, and names it.
    pub async fn load(&self, yaml: &str) -> Result<()> {
        let objects = documents::parse(yaml).or_cannot("load the YAML")?;
        if objects.is_empty() {
            return Err(Error::new("cannot load the YAML: it holds no object"));
        }
        self.load_objects(objects).await
    }

    /// Each object must have an `apiVersion`, a `kind` and a name.
    pub(super) async fn load_objects(&self, mut objects: Vec<Value>) -> Result<()> {
        objects.sort_by_key(|object| !is_foundation(object));
        for object in objects {
            self.load_object(object).await?;
        }
        Ok(())
    }

    async fn load_object(&self, mut object: Value) -> Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let (namespace, name) = (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        let action = format!("load the {kind} {name}");
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|field, _| field != "namespace" && !SERVERS_OWN.contains(&field.as_str()));
        }
        if let Some(fields) = is_foundation(&object).then(|| object.as_object_mut()).flatten() {
            // Its status is the server's own.
            fields.remove("status");
        }
        if kind == DEFINITION {
            return self.install_crd(serde_json::from_value(object).or_cannot(&action)?).await;
        }

        let served = self.discover(&action, &api_version, &kind).await?;
        let mut path = served.root;
        if served.namespaced {
            path += &format!("/namespaces/{}", segment(if namespace.is_empty() { "default" } else { &namespace }));
        }
        path += &format!("/{}/{}", served.plural, segment(&name));
        let status = object.as_object_mut().filter(|_| served.has_status).and_then(|fields| fields.remove("status"));
        self.apply(&action, &path, &object).await?.success(&action)?;
        if let Some(status) = status.filter(|status| !status.is_null() && *status != json!({})) {
            let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "status": status});
            self.apply(&action, &format!("{path}/status"), &object).await?.success(&action)?;
        }
        Ok(())
    }

    async fn discover(&self, action: &str, api_version: &str, kind: &str) -> Result<Served> {
        let root = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
            None => format!("/api/{}", segment(api_version)),
        };
        let answer = self.api().get(&root).await?;
        let list = if answer.status == StatusCode::NOT_FOUND { Value::Null } else { answer.success(action)? };
        let resources = list["resources"].as_array().map_or(&[][..], Vec::as_slice);
        let found = resources.iter().find_map(|resource| {
            let plural = resource["name"].as_str().filter(|name| resource["kind"] == kind && !name.contains('/'))?;
            let status = format!("{plural}/status");
            Some(Served {
                root: root.clone(),
                plural: plural.to_owned(),
                namespaced: resource["namespaced"] == true,
                has_status: resources.iter().any(|other| other["name"] == status),
            })
        });
        found.ok_or_else(|| {
            let remedy = "check the spelling, or install its CustomResourceDefinition first";
            Error::new(format!("cannot {action}: the cluster serves no {kind} in {api_version}; {remedy}"))
        })
    }
}

/// Whether other objects may need it to exist.
fn is_foundation(object: &Value) -> bool {
    object["kind"] == DEFINITION || (object["kind"] == "Namespace" && object["apiVersion"] == "v1")
}
