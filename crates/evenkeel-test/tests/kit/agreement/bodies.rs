//! Random objects. They draw on few names and values, so that writers collide.
//!
//! The defaults and validation of built-in kinds are not modelled, so those objects are valid and spell out each
//! default.

use fastrand::Rng;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ConfigMap,
    Secret,
    Lease,
    Pod,
    Deployment,
    /// A custom resource with two versions, a status and a scale.
    Widget,
    /// The same with one version, and no subresource.
    Gadget,
}

pub fn widgets() -> Value {
    serde_saphyr::from_str(include_str!("widgets.yaml")).unwrap()
}

pub fn gadgets() -> Value {
    let mut definition = widgets();
    definition["metadata"]["name"] = "gadgets.agreement.example.com".into();
    definition["spec"]["names"] = json!({ "kind": "Gadget", "plural": "gadgets" });
    definition["spec"]["versions"].as_array_mut().unwrap().pop();
    definition["spec"]["versions"][0].as_object_mut().unwrap().remove("subresources");
    definition
}

impl Kind {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::ConfigMap | Self::Secret | Self::Pod => "v1",
            Self::Lease => "coordination.k8s.io/v1",
            Self::Deployment => "apps/v1",
            Self::Widget | Self::Gadget => "agreement.example.com/v1",
        }
    }

    pub fn is_custom(self) -> bool {
        matches!(self, Self::Widget | Self::Gadget)
    }

    pub fn has_status(self) -> bool {
        matches!(self, Self::Pod | Self::Deployment | Self::Widget)
    }
}

pub struct Dice(pub Rng);

impl Dice {
    pub fn one_in(&mut self, count: u32) -> bool {
        self.0.u32(..count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    pub fn word(&mut self) -> &'static str {
        self.pick(&["x", "x", "y", "z"])
    }

    /// About half of `choices`, in any order.
    pub fn some<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut chosen: Vec<_> = choices.into_iter().filter(|_| self.0.bool()).collect();
        self.0.shuffle(&mut chosen);
        chosen
    }

    /// About half of the fields of `object`.
    fn part(&mut self, object: Value) -> Value {
        let Value::Object(fields) = object else { panic!("{object} has no fields") };
        self.some(fields).into_iter().collect()
    }

    fn map(&mut self, values: &[&str]) -> Value {
        self.some(["a", "b", "c"]).into_iter().map(|key| (key, self.pick(values))).collect()
    }

    fn words(&mut self) -> Value {
        self.map(&["x", "x", "y", ""])
    }

    /// A whole object.
    pub fn object(&mut self, kind: Kind, name: &str) -> Value {
        let mut object = self.changes(kind);
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = format!("{kind:?}").into();
        object["metadata"]["name"] = name.into();
        match kind {
            Kind::Pod => object["spec"] = self.pod(name),
            Kind::Deployment => {
                let fixed = json!({
                    "replicas": self.0.u8(..3), "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600,
                    "selector": { "matchLabels": { "app": "x" } }, "strategy": { "type": "Recreate" },
                    "template": { "metadata": { "labels": { "app": "x" } }, "spec": pod_defaults() },
                });
                json_patch::merge(&mut object["spec"], &fixed);
                object["spec"]["template"]["spec"]["containers"] = self.containers();
            }
            _ => {}
        }
        object
    }

    /// Some fields of an object, for a patch.
    pub fn changes(&mut self, kind: Kind) -> Value {
        let all = match kind {
            Kind::ConfigMap => json!({ "data": self.words() }),
            Kind::Secret => json!({ "data": self.map(&["eA==", "eQ=="]), "stringData": self.words() }),
            Kind::Lease => {
                let renewed = format!("2020-01-01T00:00:0{}.000001Z", self.0.u8(..2));
                let spec = json!({
                    "holderIdentity": self.pick(&["x", "y", ""]), "leaseTransitions": self.0.u8(..2),
                    "renewTime": renewed,
                });
                json!({ "spec": self.part(spec) })
            }
            Kind::Pod => json!({}),
            Kind::Deployment => {
                let template =
                    json!({ "metadata": { "annotations": self.words() }, "spec": { "containers": self.containers() } });
                let spec = json!({
                    "replicas": self.0.u8(..3), "paused": self.0.bool(), "minReadySeconds": self.0.u8(..2),
                    "template": template,
                });
                json!({ "spec": self.part(spec) })
            }
            Kind::Widget | Kind::Gadget => json!({ "spec": self.widget() }),
        };
        let mut changes = if self.one_in(3) { self.part(all) } else { all };
        changes["metadata"] = self.metadata();
        if (kind.has_status() || kind.is_custom()) && self.one_in(4) {
            changes["status"] = self.status(kind);
        }
        if self.one_in(40) {
            changes["unknown"] = 1.into();
        }
        changes
    }

    fn metadata(&mut self) -> Value {
        let owner = |(name, controller)| {
            json!({
                "apiVersion": "v1", "kind": "Node", "name": name, "uid": name, "controller": controller,
            })
        };
        let owners = [("p", true), ("q", self.one_in(10)), ("r", false)].map(owner);
        let all = json!({
            "labels": self.words(), "annotations": self.words(), "ownerReferences": self.some(owners),
            "finalizers": self.some(["example.com/a", "example.com/b"]),
        });
        let mut metadata = self.part(all);
        if self.one_in(50) {
            metadata["labels"] = self.pick(&[json!({ "a": "not valid" }), json!({ "a": 1 })]);
        }
        metadata
    }

    pub fn status(&mut self, kind: Kind) -> Value {
        let condition = |name| json!({ "type": name, "status": self.pick(&["True", "False"]), "reason": self.word() });
        let conditions = ["A", "B", "C"].map(condition);
        let mut status = json!({ "conditions": self.some(conditions) });
        if kind == Kind::Pod {
            status["phase"] = self.pick(&["Pending", "Running", "Running", "Succeeded"]).into();
            return status;
        }
        status["replicas"] = self.0.u8(..3).into();
        self.part(status)
    }

    fn widget(&mut self) -> Value {
        let port = |number| {
            let rest = json!({ "protocol": self.pick(&["TCP", "UDP"]), "name": self.word() });
            let mut port = self.part(rest);
            port["port"] = json!(number);
            port
        };
        let ports = [1, 2, 3].map(port);
        let free = json!({
            "a": self.pick(&[json!(1), json!([1]), json!({ "b": 1 }), json!({ "c": {} })]), "d": self.words(),
        });
        let nested = json!({ "a": self.word(), "b": self.0.u8(6..8) });
        let all = json!({
            "replicas": self.0.u8(..3), "colour": self.pick(&["red", "green"]),
            "size": self.pick(&[json!(1), json!("1")]),
            "note": self.pick(&[json!("x"), json!(""), Value::Null]), "args": self.some(["x", "y"]),
            "tags": self.some(["x", "y", "z"]), "limits": self.words(), "selector": self.words(),
            "free": self.part(free), "nested": self.part(nested), "ports": self.some(ports),
        });
        let mut spec = self.part(all);
        if self.one_in(10) {
            let (field, value) = self.pick(&[
                ("replicas", json!(-1)),
                ("replicas", json!("x")),
                ("colour", json!("pink")),
                ("colour", Value::Null),
                ("note", json!("too long")),
                ("limits", Value::Null),
                ("tags", json!(["x", "x"])),
                ("ports", json!([{ "name": "x" }])),
                ("unknown", json!(1)),
            ]);
            spec[field] = value;
        }
        spec
    }

    pub fn containers(&mut self) -> Value {
        let mut names = self.some(["side", "car"]);
        names.insert(self.0.usize(..=names.len()), "main");
        names.into_iter().map(|name| self.container(name)).collect()
    }

    fn container(&mut self, name: &str) -> Value {
        let variables = ["A", "B", "C"].map(|name| json!({ "name": name, "value": self.pick(&["x", "x", "y", ""]) }));
        let ports = [80, 81].map(|port| json!({ "containerPort": port, "protocol": "TCP" }));
        let all = json!({ "env": self.some(variables), "ports": self.some(ports), "args": self.some(["x", "y"]) });
        let mut container = self.part(all);
        // A container that an applier leaves to others must keep an image, so they share it.
        let image = if name == "main" { self.word() } else { "x" };
        json_patch::merge(&mut container, &container_defaults(name, image));
        container
    }

    /// Little but the image can change. All but the Pod `a` are on a node.
    fn pod(&mut self, name: &str) -> Value {
        let mut spec = pod_defaults();
        let rest = json!({
            "containers": [container_defaults("main", self.word())], "nodeName": (name != "a").then_some("node"),
            "tolerations": [{ "operator": "Exists" }], "enableServiceLinks": true,
            "priority": 0, "preemptionPolicy": "PreemptLowerPriority",
        });
        json_patch::merge(&mut spec, &rest);
        spec
    }
}

fn pod_defaults() -> Value {
    json!({
        "dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler",
        "securityContext": {}, "terminationGracePeriodSeconds": 30,
    })
}

fn container_defaults(name: &str, image: &str) -> Value {
    json!({
        "name": name, "image": image, "imagePullPolicy": "Always",
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    })
}
