//! A seeded generator of Pods as varied as a real cluster's.
//!
//! There are sixty shapes, each like the Pod template of one chart. A workload is one shape, installed in one
//! namespace with a few values of its own, and has few Pods.

mod container;
mod status;
mod template;

use crate::{managed_fields::fields, pods::Generator};
use serde_json::{Value, json};
use template::{Owner, Shape};

const SHAPES: usize = 60;
const NAMESPACES: usize = 400;
/// The most Pods of a workload that is not a single Pod.
const LARGEST: usize = 12;

pub fn pods(count: usize) -> impl Iterator<Item = Value> {
    let mut generator = Generator::new(count);
    let shapes: Vec<_> = (0..SHAPES).map(|number| Shape::new(&mut generator, number)).collect();
    let namespaces: Vec<_> = (0..NAMESPACES).map(|_| format!("{}-{}", generator.word(), generator.slug(5))).collect();
    let workloads = (0..).flat_map(move |number| {
        let namespace = &namespaces[generator.random.usize(..NAMESPACES)];
        workload(&mut generator, &shapes[number % SHAPES], namespace)
    });
    workloads.take(count)
}

fn workload(generator: &mut Generator, shape: &Shape, namespace: &str) -> Vec<Value> {
    let (mut template, revision) = (shape.template.clone(), generator.slug(10));
    let release = format!("{}-{}", shape.app, generator.slug(4));
    let owner = match shape.owner {
        Owner::ReplicaSet => format!("{release}-{revision}"),
        Owner::Job => format!("{release}-{}", generator.random.u32(29_000_000..30_000_000)),
        _ => release.clone(),
    };
    let (metadata, uid) = (&mut template["metadata"], generator.uid());
    let labels = &mut metadata["labels"];
    labels["app.kubernetes.io/instance"] = json!(release);
    match shape.owner {
        Owner::ReplicaSet => labels["pod-template-hash"] = json!(revision),
        Owner::StatefulSet | Owner::DaemonSet => labels["controller-revision-hash"] = json!(revision),
        Owner::Job => {
            labels["batch.kubernetes.io/controller-uid"] = json!(uid);
            labels["batch.kubernetes.io/job-name"] = json!(owner);
        }
        Owner::Operator | Owner::Nobody => {}
    }
    if let Some(checksum) = metadata.pointer_mut("/annotations/checksum~1config") {
        *checksum = json!(generator.hex(64));
    }
    if let Some((api_version, kind)) = shape.owner.kind() {
        metadata["generateName"] = json!(format!("{owner}-"));
        metadata["ownerReferences"] = json!([{"apiVersion": api_version, "kind": kind, "name": owner, "uid": uid,
            "controller": true, "blockOwnerDeletion": true}]);
    }
    if let Some(value) = template.pointer_mut("/spec/containers/0/env/0/value") {
        *value = json!(format!("{release}.{namespace}.svc"));
    }
    let replicas = if shape.owner == Owner::Nobody { 1 } else { generator.random.usize(1..=LARGEST) };
    let pods = (0..replicas).map(|ordinal| {
        let mut pod = template.clone();
        let metadata = &mut pod["metadata"];
        let name = match shape.owner {
            Owner::StatefulSet => format!("{owner}-{ordinal}"),
            _ => format!("{owner}-{}", generator.slug(5)),
        };
        if shape.owner == Owner::StatefulSet {
            metadata["labels"]["statefulset.kubernetes.io/pod-name"] = json!(name);
            metadata["labels"]["apps.kubernetes.io/pod-index"] = json!(ordinal.to_string());
        }
        admit(generator, shape, pod, namespace, &name)
    });
    pods.collect()
}

/// What the API server, the scheduler, the network and the kubelet add to a Pod.
fn admit(generator: &mut Generator, shape: &Shape, mut pod: Value, namespace: &str, name: &str) -> Value {
    let (created, (node, host)) = (generator.time(), generator.node());
    let spec = &mut pod["spec"];
    match shape.owner {
        Owner::StatefulSet => {
            spec["hostname"] = json!(name);
            let claim = json!({"claimName": format!("data-{name}")});
            push(&mut spec["volumes"], json!({"name": "data", "persistentVolumeClaim": claim}));
        }
        Owner::DaemonSet => {
            let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
            spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!({"nodeSelectorTerms": terms});
        }
        _ => {}
    }
    let entry = |manager: &str, subresource: &str, time: &str, written: &Value| {
        json!({"manager": manager, "operation": "Update", "apiVersion": "v1", "time": time, "fieldsType": "FieldsV1",
            "fieldsV1": fields("", written), "subresource": subresource})
    };
    let mut managers = vec![entry(shape.owner.manager(), "", &created, &pod)];
    mount_token(generator, &mut pod["spec"]);

    let status = status::status(generator, shape, &pod["spec"], &host, &created);
    let scheduled = status.get("hostIP").is_some();
    if scheduled {
        pod["spec"]["nodeName"] = json!(node);
    }
    if let Some(ip) = status["podIP"].as_str().filter(|_| shape.annotated_by_network) {
        let sandbox = generator.hex(64);
        for (key, value) in [("sandbox", sandbox), ("podIP", format!("{ip}/32")), ("podIPs", format!("{ip}/32"))] {
            pod["metadata"]["annotations"][format!("network.example/{key}")] = json!(value);
        }
        let keys = json!({"network.example/sandbox": "", "network.example/podIP": "", "network.example/podIPs": ""});
        managers.push(entry("network-agent", "status", &created, &json!({"metadata": {"annotations": keys}})));
    }
    let reporter = if scheduled { "kubelet" } else { "kube-scheduler" };
    managers.push(entry(reporter, "status", &generator.time(), &json!({"status": status})));

    let metadata = &mut pod["metadata"];
    (metadata["name"], metadata["namespace"], metadata["uid"]) =
        (json!(name), json!(namespace), json!(generator.uid()));
    (metadata["creationTimestamp"], metadata["managedFields"]) = (json!(created), json!(managers));
    (pod["apiVersion"], pod["kind"], pod["status"]) = (json!("v1"), json!("Pod"), status);
    pod
}

fn mount_token(generator: &mut Generator, spec: &mut Value) {
    if spec["automountServiceAccountToken"] == false {
        return;
    }
    let name = format!("kube-api-access-{}", generator.slug(5));
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]}},
    ]);
    push(&mut spec["volumes"], json!({"name": name, "projected": {"defaultMode": 420, "sources": sources}}));
    let mount = json!({"name": name, "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            push(&mut container["volumeMounts"], mount.clone());
        }
    }
}

/// Adds to a list, which may be missing.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
