//! What the flags and the program's edits make of the objects.

use super::{
    container, find, has, pod,
    program::{DIALS, WIDGETS, manifests},
    the,
};
use evenkeel::{
    Client,
    k8s_openapi::api::{
        authorization::v1::SubjectAccessReview, networking::v1::NetworkPolicy, policy::v1::PodDisruptionBudget,
    },
    kube::Api,
};
use evenkeel_test::{Cluster, eventually};
use serde_json::{Value, json};

#[test]
fn a_plain_install_is_spread_has_a_budget_and_needs_no_other_operator() {
    let objects = manifests("").objects();
    let pods = &the(&objects, "Deployment", "shop")["spec"]["selector"];
    assert_eq!(pod(&objects)["topologySpreadConstraints"][0]["labelSelector"], *pods);
    let budget = &the(&objects, "PodDisruptionBudget", "shop")["spec"];
    assert_eq!((&budget["selector"], &budget["maxUnavailable"]), (pods, &json!(1)));
    let service = &the(&objects, "Service", "shop-metrics")["spec"];
    assert_eq!(service["selector"], pods["matchLabels"]);
    assert!(has(
        &container(&objects)["ports"],
        json!({"name": service["ports"][0]["targetPort"], "containerPort": 8080})
    ));
    for kind in ["ServiceMonitor", "NetworkPolicy", "Certificate", "Issuer"] {
        assert!(objects.iter().all(|object| object["kind"] != kind), "{kind}");
    }
    assert_eq!(objects.iter().filter(|object| object["kind"] == "ClusterRole").count(), 1);
    for address in ["0", "localhost:8080"] {
        let objects = manifests(&format!("--metrics-bind-address={address} --with-network-policy")).objects();
        assert_eq!(find(&objects, "Service", "shop-metrics"), None);
        let ingress = &the(&objects, "NetworkPolicy", "shop")["spec"]["ingress"];
        assert_eq!(*ingress, json!([{"ports": [{"protocol": "TCP", "port": 9443}]}]));
    }
}

#[test]
fn the_flags_come_after_the_programs_edits() {
    let edited = manifests("").edited("extend").objects();
    assert_eq!(the(&edited, "Deployment", "shop")["spec"]["replicas"], 4);
    assert_eq!(pod(&edited)["priorityClassName"], "on");

    let flags = "--image=shop:2 --deployment-replicas=5 --container-limits=memory=256Mi --container-requests=cpu=1 \
                 --container-env=TEXT_0=$(A),b=c";
    let objects = manifests(flags).edited("extend").objects();
    let container = container(&objects);
    assert_eq!(the(&objects, "Deployment", "shop")["spec"]["replicas"], 5);
    assert_eq!(
        (&container["image"], &pod(&objects)["containers"][0]["image"]),
        (&json!("shop:2"), &json!("sidecar:1"))
    );
    let resources = json!({"limits": {"cpu": "1", "memory": "256Mi"}, "requests": {"cpu": "1", "memory": "32Mi"}});
    assert_eq!(container["resources"], resources);
    let named: Vec<_> = container["env"].as_array().unwrap().iter().filter(|it| it["name"] == "TEXT_0").collect();
    assert_eq!(named, [&json!({"name": "TEXT_0", "value": "$$(A),b=c"})]);
}

#[test]
fn what_could_not_work_is_refused_with_the_remedy() {
    for (edit, fault) in [
        ("rename", "changed metadata.name"),
        ("relabel", "changed spec.template.metadata.labels.app.kubernetes.io/name"),
        ("empty", "removed the container \"operator\""),
        ("panic", "panicked: unlucky"),
    ] {
        manifests("").edited(edit).fails(1, fault);
    }
    manifests("--leader-elect=false").edited("extend").fails(1, "would all work at once");
    for (flags, fault) in [
        ("--leader-elect=false --deployment-replicas=2", "would all work at once"),
        ("--container-limits=memory=256MB", "RESOURCE=QUANTITY"),
        ("--container-requests=cpu=-1", "RESOURCE=QUANTITY"),
        ("--container-env=A", "NAME=VALUE"),
        ("--format=helm", "--output-dir"),
        ("--output-dir=chart", "--format"),
        ("--with-service-monitor --metrics-bind-address=0", "Prometheus can reach"),
        ("--metrics-secure --metrics-cert-path=/a --webhook-cert-path=/a/", "two directories"),
    ] {
        manifests(flags).fails(2, fault);
    }
    manifests("--with-cert-manager").named("bare").fails(2, "nothing to issue");
}

#[test]
fn an_operator_cannot_overwrite_a_cluster_role_of_kubernetes() {
    for name in ["view", "edit", "admin", "cluster-admin"] {
        manifests("").named(name).fails(1, &format!("would overwrite Kubernetes' own ClusterRole {name};"));
    }
}

#[test]
fn descriptions_go_and_properties_of_that_name_stay() {
    let objects = manifests("--no-crd-descriptions").objects();
    let schema =
        &the(&objects, "CustomResourceDefinition", WIDGETS)["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let expected = json!({
        "type": "object",
        "default": {"description": "kept"},
        "properties": {
            "description": {"type": "string"},
            "items": {"type": "array", "items": {"type": "string"}},
            "properties": {"type": "object", "additionalProperties": {"type": "string"}},
        },
    });
    assert_eq!(schema["properties"]["spec"]["properties"]["description"], expected);
    let is_described = |objects| the(objects, "CustomResourceDefinition", DIALS).to_string().contains("description");
    let whole = manifests("").objects();
    assert!(is_described(&whole) && !is_described(&objects));
}

#[test]
fn each_mounted_certificate_is_issued_for_the_name_that_its_caller_checks() {
    let objects = manifests("--with-cert-manager --metrics-secure --with-service-monitor").objects();
    let (pod, container) = (pod(&objects), container(&objects));
    let endpoint = &the(&objects, "ServiceMonitor", "shop")["spec"]["endpoints"][0];
    for (at, server, host) in
        [(0, "webhook", &json!("shop-webhook.shop-system.svc")), (1, "metrics", &endpoint["tlsConfig"]["serverName"])]
    {
        let certificate = &the(&objects, "Certificate", &format!("shop-{server}"))["spec"];
        let (volume, mount) = (&pod["volumes"][at], &container["volumeMounts"][at]);
        assert_eq!((&volume["secret"]["secretName"], &volume["name"]), (&certificate["secretName"], &mount["name"]));
        assert!(has(&container["args"], format!("--{server}-cert-path={}", mount["mountPath"].as_str().unwrap())));
        assert!(has(&certificate["dnsNames"], host.clone()), "{certificate}");
        let issuer = the(&objects, "Issuer", certificate["issuerRef"]["name"].as_str().unwrap());
        assert_eq!(issuer["spec"]["ca"]["secretName"], the(&objects, "Certificate", "shop-ca")["spec"]["secretName"]);
    }
    assert_eq!(endpoint["tlsConfig"]["ca"], json!({"secret": {"name": "shop-metrics-tls", "key": "ca.crt"}}));
    let annotations = &the(&objects, "ValidatingWebhookConfiguration", "shop")["metadata"]["annotations"];
    assert_eq!(annotations["cert-manager.io/inject-ca-from"], "shop-system/shop-webhook");
}

#[test]
fn the_service_monitor_finds_the_metrics_alone_and_sends_its_token_only_over_tls() {
    let objects = manifests("--with-service-monitor").objects();
    let monitor = &the(&objects, "ServiceMonitor", "shop")["spec"];
    let is_selected = |name| the(&objects, "Service", name)["metadata"]["labels"] == monitor["selector"]["matchLabels"];
    assert!(is_selected("shop-metrics") && !is_selected("shop-webhook"));
    assert_eq!(monitor["endpoints"], json!([{"port": "metrics", "path": "/metrics", "scheme": "http"}]));

    let objects = manifests("--with-service-monitor --metrics-secure").objects();
    let endpoint = &the(&objects, "ServiceMonitor", "shop")["spec"]["endpoints"][0];
    assert_eq!((&endpoint["scheme"], &endpoint["tlsConfig"]), (&json!("https"), &json!({"insecureSkipVerify": true})));
    assert_eq!(endpoint["bearerTokenFile"], "/var/run/secrets/kubernetes.io/serviceaccount/token");
}

/// Asks the API server's authorizer.
async fn may(cluster: &Cluster, user: &str, mut spec: Value) -> bool {
    spec["user"] = user.into();
    let review: SubjectAccessReview = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
    let answer = Api::all(cluster.client().unwrap()).create(&Default::default(), &review).await;
    answer.unwrap().status.unwrap().allowed
}

fn action(verb: &str, group: &str, resource: &str) -> Value {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    json!({"resourceAttributes": {"verb": verb, "group": group, "resource": resource, "subresource": subresource}})
}

#[tokio::test]
async fn the_server_takes_the_optional_objects_and_each_role_allows_what_it_says() {
    let cluster = Cluster::start().await.unwrap();
    let call = manifests("--with-user-roles --with-network-policy --metrics-secure");
    let mut yaml = call.succeeds();
    for (user, role) in [
        ("reader", format!("shop-{WIDGETS}-view")),
        ("writer", format!("shop-{WIDGETS}-edit")),
        ("prometheus", "shop-metrics-reader".into()),
    ] {
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": user},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": user}],
        });
        yaml += &format!("---\n{binding}\n");
    }
    cluster.install(&yaml).await.unwrap();

    let operator = "system:serviceaccount:shop-system:shop";
    let widgets = |verb, resource| action(verb, "test.evenkeel.dev", resource);
    let scrape = json!({"nonResourceAttributes": {"verb": "get", "path": "/metrics"}});
    for (user, spec) in [
        ("reader", widgets("watch", "widgets")),
        ("writer", widgets("list", "widgets")),
        ("writer", widgets("delete", "widgets")),
        ("prometheus", scrape.clone()),
        (operator, action("create", "authentication.k8s.io", "tokenreviews")),
        (operator, action("create", "authorization.k8s.io", "subjectaccessreviews")),
    ] {
        eventually(&format!("{user} to be allowed {spec}"), async || {
            may(&cluster, user, spec.clone()).await.then_some(())
        })
        .await;
    }
    for (user, spec) in
        [("reader", widgets("patch", "widgets")), ("writer", widgets("patch", "widgets/status")), (operator, scrape)]
    {
        assert!(!may(&cluster, user, spec.clone()).await, "{user} is allowed {spec}");
    }
    assert!(!manifests("").succeeds().contains("tokenreviews"));

    let objects = call.objects();
    let labels = |name: String| the(&objects, "ClusterRole", &name)["metadata"]["labels"].to_string();
    assert!(labels(format!("shop-{WIDGETS}-view")).contains("rbac.authorization.k8s.io/aggregate-to-view"));
    assert!(labels(format!("shop-{WIDGETS}-edit")).contains("rbac.authorization.k8s.io/aggregate-to-edit"));
    assert!(!labels(format!("shop-{DIALS}-edit")).contains("aggregate"));

    let client = Client::builder("test").config(cluster.config()).connect().await.unwrap();
    let key = evenkeel::Key::new("shop-system", "shop");
    assert!(client.get::<PodDisruptionBudget>(&key).await.unwrap().is_some());
    let policy = json!(client.get::<NetworkPolicy>(&key).await.unwrap().unwrap().spec);
    let ingress = json!([
        {"ports": [{"protocol": "TCP", "port": 8080}], "from": [{"namespaceSelector": {"matchLabels": {"metrics": "enabled"}}}]},
        {"ports": [{"protocol": "TCP", "port": 9443}]},
    ]);
    assert_eq!((&policy["ingress"], &policy["policyTypes"]), (&ingress, &json!(["Ingress"])));
}
