//! A seeded generator of running Pods, as the API server stores them: with defaults, a status and `managedFields`.

use crate::managed_fields::fields;
use fastrand::Rng;
use serde_json::{Value, json};

const WORDS: &str = "account alert archive basket broker cache chat config crawler device email event export fraud geo \
    image import invoice job login metric photo price profile quota review route signup ticket upload wallet";

pub struct Generator {
    pub random: Rng,
    nodes: Vec<(String, String)>,
}

struct Workload {
    app: String,
    hash: String,
    uid: String,
    namespace: String,
    checksum: String,
    containers: Vec<(Value, String)>,
}

impl Generator {
    /// For a cluster of this many Pods.
    pub fn new(pods: usize) -> Self {
        let mut generator = Self { random: Rng::with_seed(1), nodes: Vec::new() };
        generator.nodes = (0..pods.div_ceil(40))
            .map(|_| (format!("worker-{}.zone.internal", generator.slug(8)), generator.address()))
            .collect();
        generator
    }

    /// New workloads, of `mean` replicas on average. A few are large, and most are small.
    pub fn pods(&mut self, count: usize, mean: usize) -> impl Iterator<Item = Value> {
        let mut total = 0.0;
        let mut weighed = Vec::new();
        for _ in 0..if mean > 1 { count / mean } else { 0 } {
            total += (1.0 - self.random.f64()).powf(-1.0 / 1.5);
            weighed.push((total, self.workload()));
        }
        (0..count).map(move |_| {
            let draw = self.random.f64() * total;
            match weighed.get(weighed.partition_point(|(sum, _)| *sum < draw)) {
                Some((_, workload)) => self.pod(workload),
                None => {
                    let workload = self.workload();
                    self.pod(&workload)
                }
            }
        })
    }

    /// As when a container restarts.
    pub fn disturb(&mut self, pod: &mut Value) {
        let (id, time, status) = (self.hex(64), self.time(), &mut pod["status"]);
        status["conditions"][2]["lastTransitionTime"] = json!(time);
        let container = &mut status["containerStatuses"][0];
        container["containerID"] = json!(format!("containerd://{id}"));
        container["restartCount"] = json!(container["restartCount"].as_u64().unwrap_or_default() + 1);
        container["state"]["running"]["startedAt"] = json!(time);
    }

    fn workload(&mut self) -> Workload {
        let app = format!("{}-{}", self.word(), self.word());
        let names = [app.as_str(), "sidecar"].into_iter().take(if self.random.f64() < 0.4 { 2 } else { 1 });
        Workload {
            containers: names.map(|name| (self.container(name), self.hex(64))).collect(),
            hash: self.slug(10),
            uid: self.uid(),
            namespace: format!("tenant-{}", self.random.u8(..40)),
            checksum: self.hex(64),
            app,
        }
    }

    fn container(&mut self, name: &str) -> Value {
        let port = self.random.u16(3000..10_000);
        let [live, ready] = ["/live", "/ready"].map(|path| {
            json!({"httpGet": {"path": path, "port": port, "scheme": "HTTP"}, "timeoutSeconds": 1,
                "periodSeconds": 5 * self.random.u8(1..7), "successThreshold": 1, "failureThreshold": 3})
        });
        let mut env: Vec<Value> = (0..self.random.u8(2..15)).map(|_| self.variable()).collect();
        env.push(
            json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}}}),
        );
        let args: Vec<_> =
            (0..self.random.u8(..6)).map(|_| format!("--{}-{}={}", self.word(), self.word(), self.slug(6))).collect();
        let version = self.version();
        json!({
            "name": name,
            "image": format!("images.example/{}/{name}:{version}", self.word()),
            "args": args,
            "env": env,
            "ports": [{"name": format!("tcp-{port}"), "containerPort": port, "protocol": "TCP"}],
            "resources": {"limits": {"memory": "4Gi"}, "requests": {
                "cpu": format!("{}m", 50 * self.random.u32(1..20)), "memory": format!("{}Mi", 64 * self.random.u32(1..16))}},
            "livenessProbe": live,
            "readinessProbe": ready,
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
            "imagePullPolicy": "IfNotPresent",
        })
    }

    pub fn variable(&mut self) -> Value {
        let value = match self.random.u8(..4) {
            0 => self.slug(12),
            1 => format!("https://{}.svc:{}", self.word(), self.random.u16(80..10_000)),
            2 => self.random.u16(..10_000).to_string(),
            _ => "false".into(),
        };
        json!({"name": format!("{}_{}_{}", self.word(), self.word(), self.slug(3)).to_uppercase(), "value": value})
    }

    fn pod(&mut self, workload: &Workload) -> Value {
        let Workload { app, hash, namespace, .. } = workload;
        let (node, host) = self.node();
        let (volume, time, ip) = (format!("kube-api-access-{}", self.slug(5)), self.time(), self.address());
        let mounts =
            json!([{"name": volume, "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]);
        let mut containers: Vec<Value> = workload.containers.iter().map(|(container, _)| container.clone()).collect();
        containers.iter_mut().for_each(|container| container["volumeMounts"] = mounts.clone());
        let tolerations = ["not-ready", "unreachable"].map(|taint| {
            json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
        });
        let mut pod = json!({
            "metadata": {
                "generateName": format!("{app}-{hash}-"),
                "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/instance": namespace, "pod-template-hash": hash},
                "annotations": {"checksum/settings": workload.checksum, "metrics.example/scrape": "true"},
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"),
                    "uid": workload.uid, "controller": true, "blockOwnerDeletion": true}],
            },
            "spec": {
                "containers": containers,
                "volumes": [{"name": volume, "projected": {"defaultMode": 420, "sources": [
                    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
                    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
                    {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]}},
                ]}}],
                "nodeName": node, "serviceAccountName": app, "serviceAccount": app, "tolerations": tolerations,
                "restartPolicy": "Always", "terminationGracePeriodSeconds": 30, "dnsPolicy": "ClusterFirst", "priority": 0,
                "schedulerName": "default-scheduler", "enableServiceLinks": true, "preemptionPolicy": "PreemptLowerPriority",
            },
        });
        let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
            .map(|name| json!({"type": name, "status": "True", "lastProbeTime": null, "lastTransitionTime": time}));
        let running = workload.containers.iter().map(|(container, digest)| {
            let repository = container["image"].as_str().and_then(|image| image.split(':').next()).unwrap_or_default();
            json!({"name": container["name"], "image": container["image"], "imageID": format!("{repository}@sha256:{digest}"),
                "containerID": format!("containerd://{}", self.hex(64)), "ready": true, "started": true, "restartCount": 0,
                "state": {"running": {"startedAt": time}}})
        });
        let status = json!({"phase": "Running", "hostIP": host, "hostIPs": [{"ip": host}], "podIP": ip, "podIPs": [{"ip": ip}],
            "startTime": time, "qosClass": "Burstable", "conditions": conditions, "containerStatuses": running.collect::<Vec<_>>()});
        let entry = |manager, subresource, object: &Value| {
            json!({"manager": manager, "operation": "Update", "apiVersion": "v1", "time": time, "fieldsType": "FieldsV1",
                "fieldsV1": fields("", object), "subresource": subresource})
        };
        let managers =
            [entry("kube-controller-manager", "", &pod), entry("kubelet", "status", &json!({"status": status}))];
        let name = format!("{app}-{hash}-{}", self.slug(5));
        let metadata = &mut pod["metadata"];
        (metadata["name"], metadata["namespace"], metadata["uid"]) = (json!(name), json!(namespace), json!(self.uid()));
        (metadata["creationTimestamp"], metadata["managedFields"]) = (json!(time), json!(managers));
        (pod["apiVersion"], pod["kind"], pod["status"]) = (json!("v1"), json!("Pod"), status);
        pod
    }

    /// A Node's name and address.
    pub fn node(&mut self) -> (String, String) {
        self.nodes[self.random.usize(..self.nodes.len())].clone()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    pub fn version(&mut self) -> String {
        format!("{}.{}.{}", self.random.u8(1..10), self.random.u8(..41), self.random.u8(..10))
    }

    pub fn word(&mut self) -> &'static str {
        self.random.choice(WORDS.split_whitespace().collect::<Vec<_>>()).unwrap_or_default()
    }

    pub fn slug(&mut self, length: usize) -> String {
        (0..length).map(|_| self.random.digit(36)).collect()
    }

    pub fn hex(&mut self, length: usize) -> String {
        (0..length).map(|_| self.random.digit(16)).collect()
    }

    pub fn uid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|length| self.hex(length)).join("-")
    }

    pub fn time(&mut self) -> String {
        let [month, day, hour, minute, second] = [1..13, 1..29, 0..24, 0..60, 0..60].map(|range| self.random.u8(range));
        format!("2026-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
    }

    pub fn address(&mut self) -> String {
        format!("10.{}.{}.{}", self.random.u8(..), self.random.u8(..), self.random.u8(1..255))
    }
}
