//! `plan`, `crds --check`, `--install-crds` and `migrate`.

mod check;
mod install;
mod migrate;
mod plan;
mod program;

use crate::support::{Rig, Widget};
use evenkeel::{
    Error, Kind, Patch,
    kube::{CustomResourceExt, core::DynamicObject},
    prelude::*,
};
use evenkeel_test::{Match, eventually};
use serde_json::{Value, json};

fn typed<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

/// A version of the kind `Vault`, whose spec has these fields.
fn version(name: &str, storage: bool, fields: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": schema}})
}

fn text() -> Value {
    json!({"type": "string"})
}

/// Each test has a group of its own, named after its namespace.
impl Rig {
    fn vaults(&self, versions: &[Value]) -> Value {
        let (group, names) = (format!("{}.test", self.namespace), json!({"kind": "Vault", "plural": "vaults"}));
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("vaults.{group}")},
            "spec": {"group": group, "names": names, "scope": "Namespaced", "versions": versions},
        })
    }

    fn vault_kind(&self, version: &str) -> Kind {
        Kind::namespaced(&format!("{}.test/{version}", self.namespace), "Vault", "vaults")
    }

    async fn installed_crd(&self) -> Value {
        let kind = Kind::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
        let name = format!("vaults.{}.test", self.namespace);
        json!(*self.other.get::<DynamicObject>(&name).kind(&kind).await.unwrap().unwrap())
    }

    async fn write_vault(&self, name: &str, patch: Patch) -> Result<Arc<DynamicObject>, Error> {
        self.other.patch::<DynamicObject>(self.key(name), patch).kind(&self.vault_kind("v1")).await
    }

    /// The server may need a moment to take up a new schema.
    async fn put_vault(&self, name: &str, spec: Value) {
        eventually("the Vault to be taken", async || {
            self.write_vault(name, Patch::apply(json!({"spec": spec}))).await.ok()
        })
        .await;
    }
}
