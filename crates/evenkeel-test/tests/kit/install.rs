//! What kubectl installs, the kit installs, and with the same meaning.

use evenkeel_test::Cluster;
use k8s_openapi::{
    api::core::v1::PodTemplate, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Api;
use serde_json::{Value, json};

fn crd(group: &str, schema: Value) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("things.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": "things", "kind": "Thing"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

async fn stored_schema(cluster: &Cluster, group: &str) -> Value {
    let crds = Api::<CustomResourceDefinition>::all(cluster.client().unwrap());
    json!(crds.get(&format!("things.{group}")).await.unwrap().spec.versions[0].schema)["openAPIV3Schema"].take()
}

fn account(namespace: &str) -> String {
    format!("apiVersion: v1\nkind: ServiceAccount\nmetadata: {{name: operator, namespace: {namespace}}}\n")
}

#[tokio::test]
async fn a_crd_with_an_optional_enum_installs() {
    let cluster = Cluster::shared().await.unwrap();
    let namespace = cluster.namespace("install").await.unwrap();
    let colour = json!({"type": "string", "nullable": true, "enum": ["Red", "Green", null]});
    let schema = json!({"type": "object", "properties": {"colour": colour}});
    let manifests = format!("{}---\n{}\n", account(&namespace), crd("enum.example.org", schema.clone()));
    cluster.install(&manifests).await.unwrap();
    assert_eq!(stored_schema(cluster, "enum.example.org").await, schema);
}

#[tokio::test]
async fn a_crds_text_arrives_whole() {
    let cluster = Cluster::shared().await.unwrap();
    for description in ["a\u{85}b", "\u{7f}\u{9f}\u{ffff}", "a \u{2028} é 🦀"] {
        let schema = json!({"type": "object", "description": description});
        cluster.install_crd(serde_json::from_value(crd("text.example.org", schema.clone())).unwrap()).await.unwrap();
        assert_eq!(stored_schema(cluster, "text.example.org").await, schema);
    }
}

#[tokio::test]
async fn lists_empty_documents_and_octal_numbers_are_read_as_kubectl_reads_them() {
    let cluster = Cluster::shared().await.unwrap();
    let namespace = cluster.namespace("install").await.unwrap();
    let manifests = format!(
        "---
# Nothing but a comment.
---
apiVersion: v1
kind: List
items:
- {{apiVersion: v1, kind: ServiceAccount, metadata: {{name: operator, namespace: {namespace}}}}}
---
apiVersion: v1
kind: PodTemplate
metadata: {{name: pod, namespace: {namespace}}}
template:
  spec:
    containers: [{{name: a, image: a}}]
    volumes: [{{name: a, secret: {{secretName: a, defaultMode: 0440}}}}]
"
    );
    cluster.install(&manifests).await.unwrap();
    let stored = Api::<PodTemplate>::namespaced(cluster.client().unwrap(), &namespace).get("pod").await.unwrap();
    assert_eq!(json!(stored.template)["spec"]["volumes"][0]["secret"]["defaultMode"], 0o440);
}
