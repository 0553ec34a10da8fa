//! An apply that would change nothing is skipped, after a restart too, and one that would is never skipped.

use super::puppet::*;
use evenkeel::{
    Access, Object,
    k8s_openapi::api::{apps::v1::*, batch::v1::*, core::v1::*, networking::v1::*, policy::v1::*, rbac::v1::*},
};
use serde::Serialize;

/// Makes runs that own one child. Their primary is the rig's namespace, so the child may be cluster-scoped.
struct Owner<'a, K> {
    rig: &'a Rig,
    kind: Kind,
    client: Client,
    child: std::marker::PhantomData<K>,
}

impl<'a, K: Object + Serialize> Owner<'a, K> {
    async fn new(rig: &'a Rig, kind: Kind) -> Self {
        Self { rig, kind, client: rig.uncached().await, child: Default::default() }
    }

    async fn restart(&mut self) {
        self.client = self.rig.uncached().await;
    }

    fn key(&self) -> Key {
        if self.kind.is_namespaced() { self.rig.key(&self.rig.namespace) } else { Key::from(&self.rig.namespace) }
    }

    /// How many writes a run with this intent sends.
    async fn writes(&self, intent: &Value) -> usize {
        let (mut child, name) = (intent.clone(), &self.rig.namespace);
        child["metadata"]["name"] = json!(name);
        child["metadata"]["namespace"] = json!(self.key().namespace());
        child["metadata"]["labels"] = json!({"test": name});
        let reconcile = async |_: Arc<Namespace>, cx: Context<Namespace, (Value, Kind)>| {
            cx.own(serde_json::from_value::<K>(cx.state().0.clone())?).kind(&cx.state().1).await?;
            Ok(Action::done())
        };
        let controller = Controller::with_state("owner", (child, self.kind.clone()), reconcile)
            .cache(Watch::<Namespace>::new().fields(format!("metadata.name={name}")))
            .cache(Watch::<K>::new().kind(&self.kind).labels([("test", name.as_str())]))
            .uses(Access::<K>::own().kind(&self.kind));
        let run = controller.run_once(&self.client, name).await.unwrap();
        run.result().unwrap();
        run.writes()
    }

    async fn stored(&self, pointer: &str) -> Option<Value> {
        let stored = self.rig.other.get::<DynamicObject>(self.key()).kind(&self.kind).await.unwrap().unwrap();
        json!(*stored).pointer(pointer).cloned()
    }

    async fn other_patches(&self, patch: Patch) {
        self.rig.other.patch::<K>(self.key(), patch).kind(&self.kind).await.unwrap();
    }
}

fn edited(intent: &Value, operation: Value) -> Value {
    let mut intent = intent.clone();
    json_patch::patch(&mut intent, &[serde_json::from_value(operation).unwrap()]).unwrap();
    intent
}

/// `field` is one that may be changed to `other`, or dropped. `after_restart` is how many applies a restart costs.
async fn check<K: Object + Serialize>(kind: Kind, intent: Value, (field, other): (&str, Value), after_restart: usize) {
    let rig = Rig::shared().await;
    let mut owner = Owner::<K>::new(&rig, kind).await;
    assert_eq!([owner.writes(&intent).await, owner.writes(&intent).await], [1, 0]);
    let original = owner.stored(field).await;
    owner.restart().await;
    assert_eq!([owner.writes(&intent).await, owner.writes(&intent).await], [after_restart, 0], "after a restart");
    owner.other_patches(Patch::merge(json!({"metadata": {"annotations": {"theirs": "1"}}}))).await;
    assert_eq!(owner.writes(&intent).await, 0, "after a change to a field that is not ours");

    let replace = json!({"op": "replace", "path": field, "value": other});
    let (changed, dropped) =
        (edited(&intent, replace.clone()), edited(&intent, json!({"op": "remove", "path": field})));
    for restarts in [false, true] {
        for (what, wanted) in
            [("drift", &intent), ("a change", &changed), ("", &intent), ("a drop", &dropped), ("", &intent)]
        {
            if what == "drift" {
                owner.other_patches(Patch::json([&replace])).await;
            }
            let before = owner.stored(field).await;
            if restarts {
                owner.restart().await;
            }
            assert_eq!(
                [owner.writes(wanted).await, owner.writes(wanted).await],
                [1, 0],
                "{what}, restarts: {restarts}"
            );
            let after = owner.stored(field).await;
            assert!(after != before && (after == original) == (*wanted == intent), "{what}: {before:?} to {after:?}");
        }
    }
}

/// With quantities that the server respells, an empty value that it drops, and empty annotations.
fn pods(restart_policy: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}, "annotations": {}}, "spec": {
        "restartPolicy": restart_policy,
        "tolerations": [{"key": "k", "value": "a"}],
        "containers": [{
            "name": "web", "image": "nginx", "args": ["a", "b"], "ports": [{"containerPort": 80}],
            "env": [{"name": "EMPTY", "value": ""}],
            "resources": {"requests": {"cpu": "1000m", "memory": "1024Mi"}},
        }],
    }})
}

fn workload(extra: Value) -> Value {
    let mut workload = json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "template": pods("Always")}});
    json_patch::merge(&mut workload["spec"], &extra);
    workload
}

fn claim() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}})
}

macro_rules! kinds {
    ($($test:ident: $kind:ty, $intent:expr, $field:literal => $other:tt, $after_restart:literal;)*) => {$(
        #[tokio::test]
        async fn $test() {
            check::<$kind>(Kind::of::<$kind>(), $intent, ($field, json!($other)), $after_restart).await;
        }
    )*};
}

kinds! {
    deployment: Deployment, workload(json!({})), "/spec/template/spec/containers/0/resources/requests/cpu" => "2", 0;
    // The server fills in defaults inside the atomic list of claims, which cannot be told from dropped fields.
    stateful_set_with_volume_claims: StatefulSet,
        workload(json!({"serviceName": "web", "minReadySeconds": 5,
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim()}]})),
        "/spec/minReadySeconds" => 6, 1;
    daemon_set: DaemonSet, workload(json!({})), "/spec/template/spec/tolerations/0/value" => "b", 0;
    job: Job, json!({"spec": {"activeDeadlineSeconds": 100, "template": pods("Never")}}),
        "/spec/activeDeadlineSeconds" => 200, 0;
    cron_job: CronJob, json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": pods("Never")}}}}),
        "/spec/jobTemplate/spec/template/spec/containers/0/args/1" => "c", 0;
    service: Service, json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}}),
        "/spec/ports/0/targetPort" => 9090, 0;
    // Here these are two different strings.
    config_map: ConfigMap, json!({"data": {"a": "1000m", "b": ""}}), "/data/a" => "1", 0;
    secret: Secret, json!({"data": {"a": "YQ=="}, "stringData": {"b": "b"}}), "/data/a" => "Yg==", 0;
    service_account: ServiceAccount, json!({"automountServiceAccountToken": false}),
        "/automountServiceAccountToken" => true, 0;
    role: Role, json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]}),
        "/rules/0/verbs/1" => "watch", 0;
    // Dropping the one subject leaves an empty list.
    cluster_role_binding: ClusterRoleBinding,
        json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "none"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "a"}]}),
        "/subjects/0" => {"kind": "ServiceAccount", "namespace": "default", "name": "b"}, 0;
    ingress: Ingress,
        json!({"spec": {"rules": [{"host": "a.example.com", "http": {"paths": [{"path": "/", "pathType": "Prefix",
            "backend": {"service": {"name": "web", "port": {"number": 80}}}}]}}]}}),
        "/spec/rules/0/host" => "b.example.com", 0;
    // The port's protocol is defaulted inside an atomic list.
    network_policy: NetworkPolicy, json!({"spec": {"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}}),
        "/spec/ingress/0/ports/0/port" => 81, 1;
    // Its spec cannot change while it is unbound.
    persistent_volume_claim: PersistentVolumeClaim,
        json!({"metadata": {"annotations": {"a": "1", "b": "1"}}, "spec": claim()}), "/metadata/annotations/a" => "2", 0;
    pod_disruption_budget: PodDisruptionBudget,
        json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}}), "/spec/minAvailable" => 2, 0;
}

#[tokio::test]
async fn custom_resource_with_defaults() {
    check::<DynamicObject>(Kind::of::<Widget>(), json!({"spec": {"size": 3}}), ("/spec/size", json!(4)), 0).await;
}

#[tokio::test]
async fn a_default_inside_an_atomic_value_costs_one_apply_after_a_restart_and_no_generation() {
    let rig = Rig::shared().await;
    let (mut owner, mut intent) = (Owner::<Deployment>::new(&rig, Kind::of::<Deployment>()).await, workload(json!({})));
    intent["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    assert_eq!([owner.writes(&intent).await, owner.writes(&intent).await], [1, 0]);
    owner.restart().await;
    assert_eq!([owner.writes(&intent).await, owner.writes(&intent).await], [1, 0]);
    assert_eq!(owner.stored("/metadata/generation").await, Some(json!(1)));
}

#[tokio::test]
async fn a_key_that_is_dropped_from_string_data_leaves_the_secret() {
    let rig = Rig::shared().await;
    let (owner, only_b) = (Owner::<Secret>::new(&rig, Kind::of::<Secret>()).await, json!({"stringData": {"b": "b"}}));
    owner.writes(&json!({"stringData": {"a": "a", "b": "b"}})).await;
    assert_eq!([owner.writes(&only_b).await, owner.writes(&only_b).await], [1, 0]);
    assert_eq!(owner.stored("/data").await, Some(json!({"b": "Yg=="})));
}
