//! Files of objects, as people save them.

use evenkeel_test::{Cluster, simulate};
use serde_json::{Value, json};

use crate::support::{Wire, on_both};

on_both!(
    each_usual_form_of_a_file_gives_the_same_objects,
    scalars_mean_what_they_mean_to_kubectl,
    what_a_server_printed_loads_again_with_its_status,
    objects_may_come_before_their_definition_and_their_namespace,
);

const TWO_MAPS: &str = "apiVersion: v1
kind: ConfigMap
metadata:
  name: a
  namespace: HOME
data:
  text: |
    één
    two
---
apiVersion: v1
kind: ConfigMap
metadata: {name: b, namespace: HOME}
";

/// Loads `text` with a fresh namespace for `HOME`, and gives that namespace.
async fn load(cluster: &Cluster, text: &str) -> String {
    let namespace = cluster.namespace("load").await.unwrap();
    cluster.load(&text.replace("HOME", &namespace)).await.unwrap_or_else(|error| panic!("{error}\n{text}"));
    namespace
}

async fn get(cluster: &Cluster, path: &str) -> Value {
    let (status, object) = Wire::connect(cluster.config()).await.get(path).await.unwrap();
    assert_eq!(status, 200, "{object}");
    object
}

async fn each_usual_form_of_a_file_gives_the_same_objects(cluster: &Cluster) {
    let data = json!({"text": "één\ntwo\n"});
    let bare = [
        json!({"metadata": {"name": "a", "namespace": "HOME"}, "data": data}),
        json!({"metadata": {"name": "b", "namespace": "HOME"}}),
    ];
    let [a, b] = bare.clone().map(|mut map| {
        (map["apiVersion"], map["kind"]) = ("v1".into(), "ConfigMap".into());
        map
    });
    let list = |kind: &str, items: Value| json!({"apiVersion": "v1", "kind": kind, "items": items});
    let forms = [
        TWO_MAPS.to_owned(),
        format!("\u{feff}{}", TWO_MAPS.replace('\n', "\r\n")),
        TWO_MAPS.replace("---\n", "---\n\u{feff}"),
        format!("# Source: chart\n---\n\n---\n{}---\n# Nothing.\n", TWO_MAPS.replace("---", "...\n--- # b")),
        TWO_MAPS.replace("name: a", "name: a   # first").trim_end().to_owned(),
        format!("{a}\n---\n{b}"),
        format!("\u{feff}{a:#}\r\n{b:#}").replace("  ", "\t"),
        list("List", json!([a, list("List", json!([b])), list("List", Value::Null)])).to_string(),
        list("ConfigMapList", json!(bare)).to_string(),
        format!("apiVersion: v1\nkind: List\nitems:\n- &a {a}\n- {{<<: *a, data: null, metadata: {}}}", b["metadata"]),
    ];
    for form in forms {
        let namespace = load(cluster, &form).await;
        let maps = get(cluster, &format!("/api/v1/namespaces/{namespace}/configmaps")).await;
        let maps = maps["items"].as_array().unwrap().iter().map(|map| json!([map["metadata"]["name"], map["data"]]));
        assert_eq!(maps.collect::<Value>(), json!([["a", data], ["b", null]]), "{form}");
    }
}

async fn scalars_mean_what_they_mean_to_kubectl(cluster: &Cluster) {
    let text = "
apiVersion: v1
kind: PodTemplate
metadata:
  name: pod
  namespace: HOME
  annotations: {9000: a, day: 2024-01-02, quoted: '0440', time: 12:30, version: 1.2.3}
template:
  spec:
    hostNetwork: yes
    priority: 1_000
    containers: [{name: a, image: a}]
    volumes: [{name: a, secret: {secretName: a, defaultMode: 0440}}]
";
    let namespace = load(cluster, text).await;
    let stored = get(cluster, &format!("/api/v1/namespaces/{namespace}/podtemplates/pod")).await;
    let pod = &stored["template"]["spec"];
    let found = json!([pod["hostNetwork"], pod["priority"], pod["volumes"][0]["secret"]["defaultMode"]]);
    assert_eq!(found, json!([true, 1000, 0o440]));
    let strings = json!({"9000": "a", "day": "2024-01-02", "quoted": "0440", "time": "12:30", "version": "1.2.3"});
    assert_eq!(stored["metadata"]["annotations"], strings);
}

async fn what_a_server_printed_loads_again_with_its_status(cluster: &Cluster) {
    let pod = "
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: HOME, creationTimestamp: null}
spec: {containers: [{name: a, image: a}]}
status: {phase: Running}
";
    let first = load(cluster, pod).await;
    let printed = get(cluster, &format!("/api/v1/namespaces/{first}/pods")).await;
    let second = load(cluster, &printed.to_string().replace(&first, "HOME")).await;
    let copy = get(cluster, &format!("/api/v1/namespaces/{second}/pods/web")).await;
    assert_eq!((&copy["spec"], &copy["status"]["phase"]), (&printed["items"][0]["spec"], &json!("Running")));
}

async fn objects_may_come_before_their_definition_and_their_namespace(cluster: &Cluster) {
    let text = "
{apiVersion: load.example.org/v1, kind: GuestList, metadata: {name: party, namespace: HOME-too}, guests: 2}
---
{apiVersion: load.example.org/v1, kind: GuestList, metadata: {name: HOME}, guests: 3}
---
{apiVersion: v1, kind: Namespace, metadata: {name: HOME-too}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: guestlists.load.example.org}
spec:
  group: load.example.org
  scope: Namespaced
  names: {plural: guestlists, kind: GuestList}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, properties: {guests: {type: integer}}}}
";
    let home = load(cluster, text).await;
    for (place, guests) in [(format!("{home}-too/guestlists/party"), 2), (format!("default/guestlists/{home}"), 3)] {
        assert_eq!(get(cluster, &format!("/apis/load.example.org/v1/namespaces/{place}")).await["guests"], guests);
    }
}

#[test]
fn a_fault_is_named_with_its_place_and_without_the_text_around_it() {
    let good = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n---\n";
    let cases = [
        ("# Nothing.".to_owned(), "it holds no object"),
        (format!("{good}password: marked\n  b: ["), "line 4"),
        (format!("{good}replicas: 3"), "document 2 has no kind"),
        (format!("{good}- a"), "document 2 has no kind"),
        (
            format!("{good}{{apiVersion: v1, kind: List, items: [{{kind: Pod}}]}}"),
            "item 1 of document 2 has no apiVersion",
        ),
        (format!("{good}{{apiVersion: v1, kind: Pod, metadata: {{generateName: a}}}}"), "a Pod, has no name"),
        (good.replace("a}", "a, namespace: 2024}"), "has a namespace that is no string"),
        (good.replace("v1", "apps/v1"), "serves no ConfigMap in apps/v1"),
        (good.replace("v1", "example.org/v1"), "install its CustomResourceDefinition"),
        (good.replace("a}", "a, namespace: nowhere}"), "cannot load the ConfigMap a: namespaces \"nowhere\" not found"),
        (good.replace("}}", "}, dta: {}}"), "dta"),
    ];
    simulate(async |cluster| {
        for (text, cause) in &cases {
            let message = cluster.load(text).await.expect_err(text).to_string();
            assert!(message.contains(cause) && !message.contains("marked"), "{message}");
        }
        assert_eq!(get(cluster, "/api/v1/configmaps").await["items"], json!([]));
    });
}
