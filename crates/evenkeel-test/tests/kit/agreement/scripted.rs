//! What generated sequences do not reach: definitions, discovery, permissions, namespaces, evictions and other kinds.

use evenkeel_test::Cluster;
use serde_json::{Value, json};

use super::bodies::{self, Dice, Kind};
use super::request::{APPLY, MERGE, Request};
use super::twins::Twins;

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub async fn twins() -> Twins<'static> {
    Twins::new(Cluster::shared().await.unwrap(), 0, "a script".into()).await
}

pub fn named(name: &str) -> Value {
    json!({ "metadata": { "name": name } })
}

pub fn delete(path: impl Into<String>) -> Request {
    Request::new("DELETE", path, Value::Null)
}

/// The Widget, in a group that no other test has.
pub fn definition_in(group: &str) -> Value {
    let mut definition = bodies::widgets();
    definition["metadata"]["name"] = format!("widgets.{group}").into();
    definition["spec"]["group"] = group.into();
    // The real server refuses these once the versions differ in their schemas alone.
    for version in 0..2 {
        definition["spec"]["versions"][version]["selectableFields"].take();
    }
    definition
}

#[tokio::test]
async fn a_definition_is_served_changed_and_deleted() {
    let mut twins = twins().await;
    let (group, namespace) = ("life.example.com", twins.namespace.clone());
    let (widgets, path) =
        (format!("/apis/{group}/v1/namespaces/{namespace}/widgets"), format!("{DEFINITIONS}/widgets.{group}"));
    twins.expect(404, Request::get(&widgets)).await;
    let mut definition = definition_in(group);
    twins.install(&definition).await;
    let (real, simulated) = (twins.real(&Request::get(&path)).await.1, twins.simulated(&Request::get(&path)).1);
    twins.compare(&real["spec"], &simulated["spec"]);
    twins.compare(&real["status"], &simulated["status"]);
    twins.expect(200, Request::get(format!("/apis/{group}"))).await;
    twins.expect(404, Request::get(format!("/apis/{group}/v3/namespaces/{namespace}/widgets"))).await;

    let openapi = Request::get(format!("/openapi/v3/apis/{group}/v1"));
    twins.await_real(&openapi, |code, _| code == 200).await;
    let spec = |(_, document): (u16, Value)| {
        document["components"]["schemas"]["com.example.life.v1.Widget"]["properties"]["spec"].clone()
    };
    let (real, simulated) = (spec(twins.real(&openapi).await), spec(twins.simulated(&openapi)));
    assert!(real.is_object() && real == simulated, "{real}\n{simulated}");

    let metadata = json!({ "name": "a", "finalizers": ["example.com/a"] });
    let mut widget =
        json!({ "apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": metadata, "spec": { "note": "x" } });
    twins.expect(201, Request::post(&widgets, widget.clone())).await;

    // A new schema shows in what is read, under the old version.
    let fields =
        &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    json_patch::merge(fields, &json!({ "note": null, "added": { "type": "string", "default": "new" } }));
    twins.unchecked(&Request::patch(&path, MERGE, json!({ "spec": definition["spec"] }))).await;
    let get = Request::get(format!("{widgets}/a"));
    twins.await_real(&get, |_, widget| widget["spec"]["added"] == "new").await;
    assert_eq!(twins.expect(200, get.clone()).await["spec"], json!({ "added": "new", "colour": "red" }));

    twins.unchecked(&delete(&path)).await;
    twins.await_real(&get, |_, widget| widget["metadata"]["deletionTimestamp"].is_string()).await;
    widget["metadata"]["name"] = "b".into();
    twins.await_real(&Request::post(&widgets, widget.clone()).with("dryRun", "All"), |code, _| code != 201).await;
    twins.expect(403, Request::post(&widgets, widget)).await;
    twins
        .unchecked(&Request::patch(format!("{widgets}/a"), MERGE, json!({ "metadata": { "finalizers": null } })))
        .await;
    twins.await_real(&Request::get(&widgets), |code, _| code == 404).await;
    twins.expect(404, Request::get(&widgets)).await;
    twins.expect(404, Request::get(&path)).await;
}

#[tokio::test]
async fn discovery_names_the_same_resources() {
    let mut twins = twins().await;
    twins.install(&definition_in("discovery.example.com")).await;
    for path in ["/api/v1", "/apis/apps/v1", "/apis/policy/v1", "/apis/discovery.example.com/v2"] {
        let (real, simulated) = (twins.real(&Request::get(path)).await.1, twins.simulated(&Request::get(path)).1);
        let describe = |list: &Value| -> Vec<Value> {
            let resources = list["resources"].as_array().unwrap().iter();
            resources
                .map(|it| json!([it["name"], it["singularName"], it["kind"], it["namespaced"], it["group"]]))
                .collect()
        };
        let (real, simulated) = (describe(&real), describe(&simulated));
        assert!(simulated.iter().all(|resource| real.contains(resource)), "{simulated:?}");
        assert!(real.iter().all(|resource| resource[1] == "" || simulated.contains(resource)), "{real:?}");
    }
    for path in ["/apis/apps", "/apis/autoscaling", "/apis/missing.example.com", "/apis/missing.example.com/v1"] {
        twins.send(Request::get(path)).await;
    }
}

#[tokio::test]
async fn bad_requests_are_refused_alike() {
    let mut twins = twins().await;
    let maps = format!("/api/v1/namespaces/{}/configmaps", twins.namespace);
    let map = format!("{maps}/a");
    let applied = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a" } });
    let apply = |changes| {
        let mut body = applied.clone();
        json_patch::merge(&mut body, &changes);
        Request::patch(&map, APPLY, body).with("fieldManager", "one")
    };
    twins.expect(201, Request::post(&maps, named("a"))).await;
    for request in [
        Request::post("/api/v1/namespaces/missing/configmaps", named("a")),
        Request::post("/api/v1/configmaps", named("a")),
        Request::post(&map, named("a")),
        Request::post(&maps, json!({})),
        Request::post(&maps, json!([])),
        Request::post(&maps, named("Not_A_Name")),
        Request::post(&maps, json!({ "metadata": { "name": "b", "namespace": "other" } })),
        Request::post(&maps, json!({ "metadata": { "name": "b", "resourceVersion": "1" } })),
        Request::post(&maps, json!({ "metadata": { "name": "b", "finalizers": ["bare"] } })),
        Request::post(&maps, json!({ "metadata": { "name": "b", "annotations": { "a": "x".repeat(1 << 18) } } })),
        Request::post(&maps, json!({ "metadata": { "name": "b" }, "binaryData": { "a": "!" } })),
        Request::post(&maps, json!({ "kind": "Secret", "metadata": { "name": "b" } })),
        Request::post(&maps, named("b")).with("dryRun", "Some"),
        Request::new("PUT", &map, named("b")),
        Request::patch(&map, MERGE, named("b")),
        Request::patch(&map, MERGE, json!({})).with("force", true),
        Request::patch(&map, "text/plain", json!({})),
        Request::patch(&map, APPLY, applied.clone()),
        apply(json!({ "kind": null })),
        apply(named("b")),
        apply(json!({ "metadata": { "managedFields": [{}] } })),
        apply(json!({ "metadata": { "resourceVersion": "999999999" } })),
        delete(&map).with("propagationPolicy", "Sideways"),
        delete("/api/v1/namespaces/default"),
        Request::get("/api/v1/missing"),
        Request::get("/api/v1/configmaps/a"),
        Request::get(format!("{map}/missing")),
        Request::get(&maps).with("labelSelector", "a in x"),
        Request::get(&maps).with("fieldSelector", "data.a=x"),
        Request::get(&maps).with("limit", 1).with("continue", "x"),
        Request::get(&maps).with("resourceVersionMatch", "Exact"),
        Request::get(&map).with("resourceVersion", 999_999_999),
        Request { token: "unknown".into(), ..Request::get(&map) },
    ] {
        assert!(twins.send(request.clone()).await.0 >= 400, "{request}");
    }
}

#[tokio::test]
async fn the_past_can_be_listed_and_watched() {
    let mut twins = twins().await;
    let maps = format!("/api/v1/namespaces/{}/configmaps", twins.namespace);
    let first = twins.expect(201, Request::post(&maps, named("a"))).await;
    let version = first["metadata"]["resourceVersion"].as_str().unwrap();
    twins.expect(201, Request::post(&maps, named("b"))).await;
    twins.expect(200, delete(format!("{maps}/a"))).await;
    let past = Request::get(&maps).with("resourceVersion", version);
    for request in [past.clone().with("limit", 5), past.clone().with("resourceVersionMatch", "Exact")] {
        assert_eq!(twins.expect(200, request).await["items"][0]["metadata"]["name"], "a");
    }
    let mut watches = twins.watch(past).await;
    assert_eq!(twins.drain(&mut watches).await.len(), 2);
}

#[tokio::test]
async fn many_updaters_are_folded_into_one() {
    let mut twins = twins().await;
    let maps = format!("/api/v1/namespaces/{}/configmaps", twins.namespace);
    let mut map =
        twins.expect(201, Request::post(&maps, json!({ "metadata": { "name": "a" }, "data": { "a": "" } }))).await;
    for manager in (10..23).map(|number| format!("m{number}")) {
        let patch = Request::patch(format!("{maps}/a"), MERGE, json!({ "data": { &manager: "x" } }));
        map = twins.expect(200, patch.with("fieldManager", manager)).await;
    }
    assert!(map.to_string().contains("ancient-changes"));
}

#[tokio::test]
async fn an_event_is_one_object_in_two_apis() {
    let mut twins = twins().await;
    let events = format!("v1/namespaces/{}/events", twins.namespace);
    let regarding = json!({ "kind": "Pod", "namespace": twins.namespace, "name": "a" });
    let event = json!({ "metadata": { "name": "a" }, "involvedObject": regarding, "message": "x", "count": 1 });
    let summary = |(_, event): (u16, Value)| json!([event["regarding"], event["note"], event["deprecatedCount"]]);
    twins.unchecked(&Request::post(format!("/api/{events}"), event)).await;
    let get = Request::get(format!("/apis/events.k8s.io/{events}/a"));
    assert_eq!(summary(twins.real(&get).await), json!([regarding, "x", 1]));
    assert_eq!(summary(twins.simulated(&get)), json!([regarding, "x", 1]));
}

/// No schema says how these behave, so the simulated server has lists of them.
#[tokio::test]
async fn other_kinds_have_the_same_generations_and_replies() {
    let mut twins = twins().await;
    let pod = |restart| {
        json!({
            "metadata": { "labels": { "a": "x" } },
            "spec": { "restartPolicy": restart, "containers": [{ "name": "a", "image": "x" }] },
        })
    };
    let workload = json!({ "spec": { "selector": { "matchLabels": { "a": "x" } }, "template": pod("Always") } });
    let job = json!({ "spec": { "template": pod("Never") } });
    let claim =
        json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1" } } } });
    let backend = json!({ "service": { "name": "a", "port": { "number": 80 } } });
    for (path, mut object) in [
        ("api/v1/~/services", json!({ "spec": { "ports": [{ "port": 80 }] } })),
        ("api/v1/~/serviceaccounts", json!({})),
        ("api/v1/~/endpoints", json!({})),
        ("api/v1/~/limitranges", json!({})),
        ("api/v1/~/podtemplates", json!({ "template": pod("Always") })),
        ("api/v1/~/persistentvolumeclaims", claim),
        ("api/v1/~/resourcequotas", json!({})),
        ("api/v1/nodes", json!({})),
        ("apis/apps/v1/~/statefulsets", workload.clone()),
        ("apis/apps/v1/~/daemonsets", workload.clone()),
        ("apis/apps/v1/~/replicasets", workload),
        ("apis/apps/v1/~/controllerrevisions", json!({ "data": {} })),
        ("apis/batch/v1/~/jobs", job.clone()),
        ("apis/batch/v1/~/cronjobs", json!({ "spec": { "schedule": "@daily", "jobTemplate": job } })),
        ("apis/policy/v1/~/poddisruptionbudgets", json!({})),
        ("apis/networking.k8s.io/v1/~/networkpolicies", json!({})),
        ("apis/networking.k8s.io/v1/~/ingresses", json!({ "spec": { "defaultBackend": backend } })),
        ("apis/discovery.k8s.io/v1/~/endpointslices", json!({ "addressType": "IPv4" })),
        ("apis/rbac.authorization.k8s.io/v1/~/roles", json!({})),
        ("apis/storage.k8s.io/v1/storageclasses", json!({ "provisioner": "x" })),
        ("apis/scheduling.k8s.io/v1/priorityclasses", json!({})),
        ("apis/node.k8s.io/v1/runtimeclasses", json!({ "handler": "x" })),
        ("apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", json!({})),
    ] {
        let collection = format!("/{}", path.replace('~', &format!("namespaces/{}", twins.namespace)));
        let path = format!("{collection}/{}", twins.namespace);
        object["metadata"]["name"] = twins.namespace.as_str().into();
        let (put, post) = (Request::new("PUT", &path, object.clone()), Request::post(&collection, object));
        for request in [put.clone().with("dryRun", "All"), post, put, delete(&path)] {
            let summary = |(code, body): (u16, Value)| json!([code, body["kind"], body["metadata"]["generation"]]);
            let (real, simulated) = (summary(twins.real(&request).await), summary(twins.simulated(&request)));
            // These two are refused for want of the defaults that they were given.
            let needs_defaults = request.method == "PUT" && (path.contains("/jobs/") || path.contains("volumeclaims"));
            assert!(real == simulated || needs_defaults, "{request}\nreal {real}, simulated {simulated}");
        }
    }
}

#[tokio::test]
async fn an_eviction_respects_the_budget() {
    let mut twins = twins().await;
    let pods = format!("/api/v1/namespaces/{}/pods", twins.namespace);
    let budgets = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", twins.namespace);
    let evict = |name| {
        Request::post(
            format!("{pods}/{name}/eviction"),
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } }),
        )
    };
    for name in ["b", "c"] {
        let spec = Dice(fastrand::Rng::with_seed(0)).object(Kind::Pod, name)["spec"].take();
        twins.expect(201, Request::post(&pods, json!({ "metadata": { "name": name }, "spec": spec }))).await;
        let ready = json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
        twins.expect(200, Request::patch(format!("{pods}/{name}/status"), MERGE, ready)).await;
    }
    twins.expect(404, evict("a")).await;
    twins
        .expect(201, Request::post(&budgets, json!({ "metadata": { "name": "a" }, "spec": { "selector": {} } })))
        .await;
    let allow_one = json!({ "status": { "observedGeneration": 1, "disruptionsAllowed": 1 } });
    twins.expect(200, Request::patch(format!("{budgets}/a/status"), MERGE, allow_one)).await;
    twins.expect(201, evict("b")).await;
    twins.expect(429, evict("c")).await;
    assert_eq!(
        twins.expect(200, Request::get(format!("{pods}/b"))).await["metadata"]["deletionGracePeriodSeconds"],
        30
    );
}

#[tokio::test]
async fn permissions_are_enforced_alike() {
    let mut twins = twins().await;
    let namespace = twins.namespace.clone();
    let (core, rbac) = (
        format!("/api/v1/namespaces/{namespace}"),
        format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"),
    );
    twins.expect(201, Request::post(format!("{core}/serviceaccounts"), named("a"))).await;
    let issue = Request::post(format!("{core}/serviceaccounts/a/token"), json!({}));
    let token = |(_, answer): (u16, Value)| json!({ "token": answer["status"]["token"] });
    let (real, simulated) = (token(twins.real(&issue).await), token(twins.simulated(&issue)));
    twins.compare(&real, &simulated);
    let signed = |request| Request { token: simulated["token"].as_str().unwrap().into(), ..request };

    let rules = json!([
        { "apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "delete"], "resourceNames": ["a"] },
        { "apiGroups": [""], "resources": ["configmaps", "*/status"], "verbs": ["patch"] },
        { "apiGroups": ["*"], "resources": ["secrets", "roles", "rolebindings"], "verbs": ["create"] },
        { "apiGroups": [""], "resources": ["configmaps/finalizers"], "verbs": ["update"], "resourceNames": ["a"] },
    ]);
    let role =
        |name, rules| Request::post(format!("{rbac}/roles"), json!({ "metadata": { "name": name }, "rules": rules }));
    let binding = |name, role| {
        let reference = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role });
        let subjects = json!([{ "kind": "ServiceAccount", "name": "a" }]);
        Request::post(
            format!("{rbac}/rolebindings"),
            json!({ "metadata": { "name": name }, "roleRef": reference, "subjects": subjects }),
        )
    };
    let everything = json!([{ "apiGroups": [""], "resources": ["*"], "verbs": ["*"] }]);
    let maps = format!("{core}/configmaps");
    for request in [
        role("a", rules.clone()),
        role("all", everything.clone()),
        binding("a", "a"),
        Request::post(&maps, named("a")),
        Request::post(&maps, named("b")),
    ] {
        twins.expect(201, request).await;
    }
    twins.await_real(&signed(Request::get(format!("{maps}/a"))), |code, _| code == 200).await;

    let owned = |name, owner, blocks| {
        let owner = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": owner, "blockOwnerDeletion": blocks,
        });
        json!({ "metadata": { "name": name, "ownerReferences": [owner] } })
    };
    let applied = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "c" } });
    for (code, request) in [
        (403, Request::get(format!("{maps}/b"))),
        (403, Request::get(&maps)),
        (200, Request::get(&maps).with("fieldSelector", "metadata.name=a")),
        (403, Request::get("/api/v1/namespaces/default/configmaps/a")),
        (403, Request::get("/apis/missing.example.com/v1/things")),
        (403, Request::patch(format!("{maps}/c"), APPLY, applied).with("fieldManager", "one")),
        (404, Request::patch(format!("{core}/pods/a/status"), MERGE, json!({}))),
        (403, Request::patch(format!("{core}/pods/a"), MERGE, json!({}))),
        (200, Request::patch(format!("{maps}/a"), MERGE, owned("a", "b", false))),
        (403, Request::patch(format!("{maps}/b"), MERGE, owned("b", "a", false))),
        (201, Request::post(format!("{core}/secrets"), owned("a", "a", true))),
        (403, Request::post(format!("{core}/secrets"), owned("b", "b", true))),
        (201, role("held", rules)),
        (403, role("more", everything)),
        (201, binding("held", "held")),
        (403, binding("more", "all")),
    ] {
        twins.expect(code, signed(request)).await;
    }
}

#[tokio::test]
async fn a_wrong_type_in_the_part_that_a_write_ignores_clears_the_entries() {
    let (mut twins, group) = (twins().await, "types.example.com");
    twins.install(&definition_in(group)).await;
    let widgets = format!("/apis/{group}/v1/namespaces/{}/widgets", twins.namespace);
    for (name, subresource, patch) in [
        ("a", "/status", json!({ "spec": { "replicas": "x" }, "status": { "replicas": 1 } })),
        ("b", "", json!({ "spec": { "replicas": 1 }, "status": { "conditions": [{ "type": "A", "reason": 1 }] } })),
    ] {
        let widget =
            json!({ "apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": { "name": name }, "spec": {} });
        let created = twins.expect(201, Request::post(&widgets, widget)).await;
        let patched = twins.expect(200, Request::patch(format!("{widgets}/{name}{subresource}"), MERGE, patch)).await;
        assert!(created["metadata"]["managedFields"].is_array() && patched["metadata"]["managedFields"].is_null());
    }
}

#[tokio::test]
async fn a_dry_delete_that_drops_the_last_finalizer_gives_empty_metadata() {
    let (mut twins, group) = (twins().await, "blank.example.com");
    twins.install(&definition_in(group)).await;
    let widgets = format!("/apis/{group}/v1/namespaces/{}/widgets", twins.namespace);
    let widget = json!({ "apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": { "name": "a" } });
    twins.expect(201, Request::post(&widgets, widget)).await;
    let remove = |options| Request::new("DELETE", format!("{widgets}/a"), options);
    twins.expect(200, remove(json!({ "propagationPolicy": "Foreground" }))).await;
    let dry = remove(json!({ "propagationPolicy": "Background", "dryRun": ["All"] }));
    assert_eq!(twins.expect(200, dry.metadata_only("")).await["metadata"], json!({}));
}

#[tokio::test]
async fn sealed_data_the_type_of_a_secret_and_a_selector_cannot_be_changed() {
    let mut twins = twins().await;
    let namespace = twins.namespace.clone();
    let change = |path: &str, patch| Request::patch(format!("{path}/a"), MERGE, patch);
    for plural in ["configmaps", "secrets"] {
        let path = format!("/api/v1/namespaces/{namespace}/{plural}");
        twins.expect(201, Request::post(&path, named("a"))).await;
        if plural == "secrets" {
            twins.expect(422, change(&path, json!({ "type": "example.com/other" }))).await;
        }
        twins.expect(200, change(&path, json!({ "data": { "a": "eA==" }, "immutable": true }))).await;
        twins.expect(422, change(&path, json!({ "data": { "a": "eQ==" } }))).await;
        twins.expect(422, change(&path, json!({ "immutable": false }))).await;
        twins.expect(200, change(&path, json!({ "metadata": { "labels": { "a": "b" } } }))).await;
    }

    let labels = |app| json!({ "app": app });
    let spec = |app| {
        let pod = json!({ "containers": [{ "name": "a", "image": "a" }] });
        let template = json!({ "metadata": { "labels": labels(app) }, "spec": pod });
        json!({ "metadata": { "name": "a" }, "spec": { "selector": { "matchLabels": labels(app) }, "template": template } })
    };
    for plural in ["deployments", "replicasets", "daemonsets", "statefulsets"] {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{plural}");
        twins.unchecked(&Request::post(&path, spec("x"))).await;
        twins.expect(422, change(&path, spec("y"))).await;
    }
}
