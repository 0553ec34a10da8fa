//! The operator as its own ServiceAccount. It sees the whole cluster, so each test has its own.

use evenkeel::{
    Client, Handle, Key, Kind, Object, Options, Patch,
    kube::{ResourceExt, core::DynamicObject},
};
use evenkeel_test::{Cluster, Match, Proxy, Scene, Sweep, eventually, scrape};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Event, Namespace, Secret, ServiceAccount},
    rbac::v1::ClusterRole,
};
use resource_set::ResourceSet;
use serde_json::{Value, json};

const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: red}}\n";
const ROBOT: &str = "---\napiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: robot\n";
const LOGIN: &str = "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: hunter2}}";
/// A CRD with one object of its kind, a Namespace for them, and a role with a right that the operator lacks.
const ADD_ON: &str = "
{apiVersion: example.com/v1, kind: Gadget, metadata: {name: gadget}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: add-on, labels: {tenant: 'yes'}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: add-on},
  rules: [{nonResourceURLs: [/metrics], verbs: [get]}]}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.example.com},
  spec: {group: example.com, scope: Namespaced, names: {kind: Gadget, plural: gadgets},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
";

struct Rig {
    cluster: Cluster,
    proxy: Proxy,
    user: Client,
    operator: Handle,
}

impl Rig {
    /// Makes the set `base`, of the ConfigMap `public` and the Secret `private`, and the namespace `north` for it.
    async fn new() -> Self {
        let cluster = Cluster::start().await.unwrap();
        let account = cluster.install_operator(env!("CARGO_BIN_EXE_resource-set")).await.unwrap();
        let proxy = Proxy::start(account.config()).await.unwrap();
        let user = Client::builder("user").config(cluster.config()).connect().await.unwrap();
        let operator = resource_set::operator().start(Options::default().config(proxy.config())).await.unwrap();
        let rig = Self { cluster, proxy, user, operator };
        rig.label("north", "yes").await;
        let sources = [("ConfigMap", "public"), ("Secret", "private")]
            .map(|(kind, name)| json!({"kind": kind, "namespace": "default", "name": name}));
        let spec = json!({"namespaceSelector": {"matchLabels": {"tenant": "yes"}}, "sources": sources});
        rig.apply::<ResourceSet>("base", json!({"spec": spec})).await;
        rig
    }

    async fn apply<K: Object>(&self, key: impl Into<Key>, object: Value) {
        self.user.patch::<K>(key, Patch::apply(object)).await.unwrap();
    }

    async fn label(&self, namespace: &str, tenant: &str) {
        self.apply::<Namespace>(namespace, json!({"metadata": {"labels": {"tenant": tenant}}})).await;
    }

    async fn public(&self, manifests: &str) {
        self.apply::<ConfigMap>(Key::new("default", "public"), json!({"data": {"all.yaml": manifests}})).await;
    }

    async fn private(&self, manifests: &str) {
        self.apply::<Secret>(Key::new("default", "private"), json!({"stringData": {"all.yaml": manifests}})).await;
    }

    async fn says(&self, reason: &str, text: &str) -> String {
        eventually(&format!("{reason}: {text}"), async || {
            let set = self.user.get::<ResourceSet>("base").await.unwrap()?;
            let applied = set.status.as_ref()?.conditions.first()?;
            (applied.reason == reason && applied.message.contains(text)).then(|| applied.message.clone())
        })
        .await
    }

    /// Waits until exactly these namespaces have the object.
    async fn is_in<K: Object>(&self, name: &str, namespaces: &[&str]) {
        eventually(&format!("{name} to be in {namespaces:?}"), async || {
            let all = self.user.list::<K>().await.unwrap();
            let places: Vec<_> =
                all.iter().filter(|it| it.name_any() == name).filter_map(|it| it.namespace()).collect();
            (places == namespaces).then_some(())
        })
        .await;
    }

    /// How many runs there have been, once none is under way.
    async fn runs(&self) -> f64 {
        let sum = |name| scrape::sum(self.operator.metrics().lines(), name).unwrap_or_default();
        let idle = async || (sum("controller_runtime_active_workers") == 0.0).then_some(());
        eventually("the run to end", idle).await;
        sum("controller_runtime_reconcile_total")
    }
}

#[tokio::test]
async fn it_wakes_for_its_sources_and_namespaces_and_prunes_what_is_no_longer_wanted() {
    let rig = Rig::new().await;
    rig.says("SourceMissing", "ConfigMap default/public").await;
    rig.public(&format!("{SETTINGS}{ROBOT}")).await;
    rig.says("SourceMissing", "Secret default/private").await;
    rig.private(LOGIN).await;
    rig.says("Applied", "3 in each").await;
    rig.is_in::<Secret>("login", &["north"]).await;

    let before = rig.runs().await;
    for beat in 0..50 {
        rig.apply::<ConfigMap>(Key::new("default", "leader"), json!({"data": {"beat": beat.to_string()}})).await;
    }
    // The same watch brings this after all of those.
    rig.public(&format!("{SETTINGS}{ROBOT}{}", ROBOT.replace("robot", "helper"))).await;
    rig.says("Applied", "4 in each").await;
    assert_eq!(rig.runs().await, before + 1.0);

    rig.label("south", "yes").await;
    rig.is_in::<ServiceAccount>("robot", &["north", "south"]).await;
    rig.public(SETTINGS).await;
    rig.is_in::<ServiceAccount>("robot", &[]).await;
    rig.label("north", "no").await;
    rig.is_in::<ConfigMap>("settings", &["south"]).await;
    rig.is_in::<Secret>("login", &["south"]).await;
    rig.runs().await;
    let set = rig.user.get::<ResourceSet>("base").await.unwrap().unwrap();
    assert_eq!(set.status.as_ref().unwrap().namespaces, ["south"]);

    let whole_secrets = [Match::list("secrets"), Match::watch("secrets")].map(|all| all.metadata_only(false));
    assert_eq!(whole_secrets.map(|requests| rig.proxy.count(requests)), [0, 0]);
    assert_eq!(rig.proxy.count(Match::get("secrets").name("private")), 1);
}

#[tokio::test]
async fn a_bad_manifest_is_reported_without_being_quoted_and_deletes_nothing() {
    let rig = Rig::new().await;
    rig.public(SETTINGS).await;
    rig.private(LOGIN).await;
    rig.says("Applied", "2 in each").await;
    for (manifest, reason, text) in [
        ("password: [hunter2", "Malformed", "all.yaml of Secret default/private is not a list"),
        ("{apiVersion: v1, kind: hunter2, metadata: {name: a}}", "Refused", "in this cluster: UnknownKind"),
        ("{apiVersion: v1, kind: Secret, metadata: {}}", "Malformed", "has no name"),
        (SETTINGS, "Malformed", "names the same object as document 1"),
        (&LOGIN.replace("name: login", "name: login, labels: {a: hunter2!}"), "Refused", "was refused in north"),
    ] {
        rig.private(manifest).await;
        assert!(!rig.says(reason, text).await.contains("hunter2"));
    }
    let select = async |terms: Value| {
        let spec = json!({"spec": {"namespaceSelector": {"matchExpressions": terms}}});
        rig.user.patch::<ResourceSet>("base", Patch::merge(spec)).await.unwrap();
    };
    select(json!([{"key": "tenant", "operator": "in", "values": ["yes"]}])).await;
    rig.says("Malformed", "label selector").await;
    select(Value::Null).await;
    assert_eq!(rig.proxy.count(Match::delete("secrets")) + rig.proxy.count(Match::delete("configmaps")), 0);
    // As an editor on Windows saves it.
    rig.private(&format!("\u{feff}{LOGIN}\n{ROBOT}---\n").replace('\n', "\r\n")).await;
    rig.says("Applied", "3 in each").await;
}

async fn has_the_add_on(user: &Client) -> [bool; 2] {
    let gadget = user.get::<DynamicObject>(Key::new("add-on", "gadget"));
    let gadget = gadget.kind(&Kind::namespaced("example.com/v1", "Gadget", "gadgets")).await;
    [gadget.is_ok_and(|it| it.is_some()), user.get::<ClusterRole>("add-on").await.unwrap().is_some()]
}

#[tokio::test]
async fn manifests_of_any_kind_move_between_clusters_and_go_with_their_set() {
    let (rig, far) = (Rig::new().await, Cluster::start().await.unwrap());
    let (far_proxy, there) = (far.proxy(), Client::builder("user").config(far.config()).connect().await.unwrap());
    let until_it_has = async |user: &Client, wanted: bool| {
        eventually("the add-on", async || (has_the_add_on(user).await == [wanted; 2]).then_some(())).await;
    };
    rig.public(ADD_ON).await;
    rig.private(LOGIN).await;
    rig.says("Applied", "5 in each").await;
    until_it_has(&rig.user, true).await;

    let kubeconfig = std::fs::read_to_string(far_proxy.kubeconfig()).unwrap();
    rig.apply::<Secret>(Key::new("default", "far"), json!({"stringData": {"value": kubeconfig}})).await;
    let target = async |names: &[&str]| {
        let clusters = Vec::from_iter(names.iter().map(|name| json!({"namespace": "default", "name": name})));
        rig.user.patch::<ResourceSet>("base", Patch::merge(json!({"spec": {"clusters": clusters}}))).await.unwrap();
    };
    target(&["missing", "far"]).await;
    rig.says("Unreachable", "the Secret default/missing does not exist").await;
    until_it_has(&there, true).await;
    until_it_has(&rig.user, false).await;
    rig.is_in::<Secret>("login", &[]).await;
    assert!(there.get::<Secret>(Key::new("add-on", "login")).await.unwrap().is_some());
    target(&["far"]).await;
    rig.says("Applied", "5 in each").await;

    rig.user.delete::<ResourceSet>("base").await.unwrap();
    eventually("the set to go", async || rig.user.get::<ResourceSet>("base").await.unwrap().is_none().then_some(()))
        .await;
    until_it_has(&there, false).await;
    assert!(there.get::<Secret>(Key::new("add-on", "login")).await.unwrap().is_none());
}

/// Its children have a reference and this field manager, and the set records nothing.
#[tokio::test]
async fn a_set_from_the_first_release_keeps_its_children_and_prunes_them() {
    let rig = Rig::new().await;
    rig.operator.stop().await.unwrap();
    let uid = rig.user.get::<ResourceSet>("base").await.unwrap().unwrap().uid();
    let owner = json!({"apiVersion": "examples.evenkeel.dev/v1", "kind": "ResourceSet", "name": "base", "uid": uid,
        "controller": true, "blockOwnerDeletion": true});
    let (child, manager) =
        (|| Patch::apply(json!({"metadata": {"ownerReferences": [owner]}})), "resource-set/resource-set");
    rig.user.patch::<ServiceAccount>(Key::new("north", "robot"), child()).field_manager(manager).await.unwrap();
    rig.user.patch::<Secret>(Key::new("north", "login"), child()).field_manager(manager).await.unwrap();
    rig.public(ROBOT).await;
    rig.private("").await;

    let _operator = resource_set::operator().start(Options::default().config(rig.proxy.config())).await.unwrap();
    rig.says("Applied", "1 in each").await;
    rig.is_in::<Secret>("login", &[]).await;
    assert_eq!(rig.proxy.count(Match::write("serviceaccounts")), 0);
    let set = rig.user.get::<ResourceSet>("base").await.unwrap().unwrap();
    assert!(set.annotations().is_empty() && set.finalizers().is_empty());
}

#[tokio::test]
async fn it_ends_the_same_under_every_sort_of_fault() {
    let cluster = Cluster::start().await.unwrap();
    let account = cluster.install_operator(env!("CARGO_BIN_EXE_resource-set")).await.unwrap();
    let scenario = async |scene: &Scene| {
        let (user, here) = (scene.user(), scene.namespace());
        let spec = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": here}},
            "sources": [{"kind": "Secret", "namespace": here, "name": "source"}]});
        user.patch::<ResourceSet>(here, Patch::apply(json!({"spec": spec}))).await.unwrap();
        for manifests in [format!("{SETTINGS}{ROBOT}"), format!("{LOGIN}\n{ROBOT}")] {
            scene.settle().await;
            let source = Patch::apply(json!({"stringData": {"all.yaml": manifests}}));
            user.patch::<Secret>(scene.key("source"), source).await.unwrap();
        }
    };
    Sweep::new(&cluster, resource_set::operator).account(&account).sample(1).run(scenario).await.unwrap();
}

#[tokio::test]
async fn no_secret_value_or_token_reaches_a_log_at_any_level_a_metric_an_event_or_the_page() {
    let (rig, log) = (Rig::new().await, tempfile::NamedTempFile::new().unwrap());
    rig.operator.stop().await.unwrap();
    let account = rig.cluster.service_account("resource-set-system", "resource-set").await.unwrap();
    let mut program = tokio::process::Command::new(env!("CARGO_BIN_EXE_resource-set"));
    program.env_clear().env("RUST_LOG", "trace").arg("--kubeconfig").arg(account.kubeconfig());
    program.args([
        "--health-probe-bind-address=0",
        "--metrics-bind-address=127.0.0.1:0",
        "--debug-bind-address=127.0.0.1:0",
    ]);
    let _running = program.stderr(log.reopen().unwrap()).kill_on_drop(true).spawn().unwrap();

    rig.public(SETTINGS).await;
    let mut marks = vec!["hunter2".to_owned(), "aHVudGVy".into(), account.token().into()];
    let malformed_login = "type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson";
    for (manifest, reason) in [
        (LOGIN.into(), "Applied"),
        (LOGIN.replace("stringData: {password", malformed_login), "Refused"),
        (LOGIN.replace("hunter2", "hunter2-again"), "Applied"),
        (LOGIN.replace("stringData: {password: hunter2", "data: {password: hunter2!"), "Refused"),
        (LOGIN.into(), "Applied"),
        (LOGIN.replace("hunter2", "[hunter2]"), "Refused"),
    ] {
        rig.private(&manifest).await;
        rig.says(reason, "").await;
        let source = rig.user.get::<Secret>(Key::new("default", "private")).await.unwrap();
        marks.push(json!(source.as_deref())["data"]["all.yaml"].as_str().unwrap().into());
    }

    let events = async || Some(rig.user.list::<Event>().await.unwrap()).filter(|events| !events.is_empty());
    let events = format!("{:?}", Vec::from_iter(eventually("an Event", events).await));
    let log = std::fs::read_to_string(log.path()).unwrap();
    let get = |server: &str, path: &str| {
        let address = log.split(&format!("the {server} server is listening address=")).nth(1).unwrap().lines().next();
        scrape::get(address.unwrap(), path).unwrap().1
    };
    let page = get("debug", "/api/object?controller=resource-set&object=base");
    assert!(log.contains("TRACE"));
    assert!(page.contains("apply Secret north/login"), "{page}");
    for text in [&log, &events, &page, &get("debug", "/"), &get("metrics", "/metrics")] {
        let leak = text.lines().find(|line| marks.iter().any(|mark| line.contains(mark)));
        assert_eq!(leak, None);
    }
}
