//! A subresource is written like anything else, and read back at once.

use super::*;
use evenkeel::{
    Eviction,
    k8s_openapi::api::{
        authentication::v1::TokenRequest,
        core::v1::{Pod, ServiceAccount},
        policy::v1::PodDisruptionBudget,
    },
};

const PODS: &str = "pods";

impl Rig {
    pub(super) async fn other_runs_pod(&self, name: &str, node: Option<&str>) -> Arc<Pod> {
        let spec = json!({"nodeName": node, "containers": [{"name": "db", "image": "db"}]});
        let mut pod: Pod = typed(json!({"metadata": self.meta(name), "spec": spec}));
        pod.labels_mut().insert("app".into(), "db".into());
        self.other.create(pod).await.unwrap();
        let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        self.other.patch(self.key(name), Patch::merge(ready)).status().await.unwrap()
    }
}

async fn evicting(rig: &Rig) -> Puppet {
    Puppet::start(rig, &["a"], |it| it.reads::<Pod>().uses(Access::<Pod>::evict())).await
}

#[tokio::test]
async fn an_eviction_shows_in_the_next_read_while_the_watch_lags_even_if_its_response_is_lost() {
    let rig = Rig::shared().await;
    let pods = [rig.other_runs_pod("db-0", Some("node")).await, rig.other_runs_pod("db-1", Some("node")).await];
    let run = evicting(&rig).await.next("a").await;
    let _held = rig.proxy.hold(Match::watch(PODS));
    let going = async || run.list::<Pod>().await.unwrap().iter().filter(|pod| is_terminating(pod)).count();
    assert_eq!((run.evict(&pods[0]).dry_run().await.unwrap(), going().await), (Eviction::Accepted, 0));
    assert_eq!((run.evict(&pods[0]).await.unwrap(), going().await), (Eviction::Accepted, 1));

    let lost = rig.proxy.drop_response(Match::create(PODS).subresource("eviction").times(1));
    assert_eq!((run.evict(&pods[1]).await.unwrap(), going().await, lost.hits()), (Eviction::Accepted, 2, 1));
}

#[tokio::test]
async fn an_eviction_spares_a_successor_and_takes_no_gateways_page_for_an_answer() {
    let rig = Rig::shared().await;
    let first = rig.other_runs_pod("db-0", None).await;
    let run = evicting(&rig).await.next("a").await;
    let page = rig.proxy.respond(Match::create(PODS).subresource("eviction"), Reply::status(200).body("<html>"));
    fails(run.evict(&first).await, ErrorKind::OutcomeUnknown, "no status");
    page.lift();
    rig.other.delete::<Pod>(rig.key("db-0")).await.unwrap();
    assert_eq!(run.evict(&first).await.unwrap(), Eviction::Gone);
    let second = rig.other_runs_pod("db-0", None).await;
    assert_eq!(run.evict(&first).await.unwrap(), Eviction::Gone);
    assert_eq!(rig.stored::<Pod>("db-0").await, Some(second));
    fails(run.evict(&run.widget).await, ErrorKind::Misuse, "give a Pod");
}

#[tokio::test]
async fn a_budgets_refusal_is_an_answer_that_is_not_repeated_and_the_primary_runs_again() {
    let rig = Rig::shared().await;
    let pod = rig.other_runs_pod("db-0", Some("node")).await;
    let spec = json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": "db"}}});
    rig.other.create::<PodDisruptionBudget>(typed(json!({"metadata": rig.meta("guard"), "spec": spec}))).await.unwrap();
    let mut puppet = evicting(&rig).await;
    let run = puppet.next("a").await;
    let eviction = run.evict(&pod).await.unwrap();
    assert!(matches!(&eviction, Eviction::Blocked { reason, .. } if reason.contains("guard")), "{eviction:?}");
    assert_eq!((rig.proxy.count(Match::writes()), rig.stored::<Pod>("db-0").await), (1, Some(pod)));
    run.done();
    puppet.next("a").await;
}

#[tokio::test]
async fn a_scale_is_read_back_wakes_nobody_and_is_not_sent_twice() {
    let rig = Rig::shared().await;
    rig.other.create(rig.stateful_set("db", "1Gi")).await.unwrap();
    let declare = |it: Controller<Widget>| it.reads::<StatefulSet>().uses(Access::<StatefulSet>::scale());
    let mut puppet = Puppet::start(&rig, &["a"], declare).await;
    let run = puppet.next("a").await;
    let held = rig.proxy.hold(Match::watch("statefulsets"));
    let replicas = async || run.get::<StatefulSet>("db").await.unwrap().unwrap().spec.as_ref().unwrap().replicas;
    run.scale::<StatefulSet>("db", 9).dry_run().await.unwrap();
    assert_eq!(replicas().await, Some(1));
    for wanted in [5, 5, 0, 0] {
        run.scale::<StatefulSet>("db", wanted).locked().await.unwrap();
        assert_eq!(replicas().await, Some(wanted));
    }
    assert_eq!(rig.proxy.count(Match::writes().subresource("scale")), 3);
    fails(run.scale::<StatefulSet>("none", 1).await, ErrorKind::NotFound, "the scale of StatefulSet");
    fails(run.patch::<StatefulSet>("db", set_label("a", "b")).subresource("scale").await, ErrorKind::Misuse, "`scale`");
    run.done();
    held.lift();
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_custom_resources_scale_is_not_sent_again_until_the_object_changes() {
    let rig = Rig::shared().await;
    let (kind, mut crd) = rig.loose_kind();
    let paths = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    crd.spec.versions[0].subresources = Some(typed(json!({"scale": paths})));
    rig.cluster.install_crd(crd).await.unwrap();
    let resize = |size: i32| rig.other.apply(rig.dynamic("b", json!({"spec": {"size": size}}))).kind(&kind).force(true);
    resize(1).await.unwrap();
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.uses(Access::any_kind())).await;
    let scale = async |run: &Context<Widget>| {
        run.get::<DynamicObject>("b").kind(&kind).await.unwrap();
        run.scale::<DynamicObject>("b", 5).kind(&kind).await.unwrap();
        rig.proxy.count(Match::writes().subresource("scale"))
    };
    let run = puppet.next("a").await;
    assert_eq!((scale(&run).await, scale(&run).await), (1, 1));
    run.done();
    resize(2).await.unwrap();
    assert_eq!(scale(&*puppet.next("a").await).await, 2);
}

#[tokio::test]
async fn a_scale_passes_over_another_writers_change_unless_it_is_locked() {
    let rig = Rig::shared().await;
    rig.other.create(rig.stateful_set("db", "1Gi")).await.unwrap();
    let declare = |it: Controller<Widget>| it.reads::<StatefulSet>().uses(Access::<StatefulSet>::scale());
    let mut puppet = Puppet::start(&rig, &["a"], declare).await;
    let run = puppet.next("a").await;
    run.get::<StatefulSet>("db").await.unwrap();
    let _held = rig.proxy.hold(Match::watch("statefulsets"));
    rig.other.scale::<StatefulSet>(rig.key("db"), 2).await.unwrap();
    fails(run.scale::<StatefulSet>("db", 3).locked().await, ErrorKind::Conflict, "scale");
    rig.other.scale::<StatefulSet>(rig.key("db"), 4).await.unwrap();
    run.scale::<StatefulSet>("db", 3).await.unwrap();
    assert_eq!(rig.stored::<StatefulSet>("db").await.unwrap().spec.as_ref().unwrap().replicas, Some(3));
    run.done();
    puppet.next("a").await;
}

#[tokio::test]
async fn any_other_subresource_is_reached_by_its_name_once_it_is_declared() {
    let rig = Rig::shared().await;
    let pod = json!({"metadata": rig.meta("db-0"), "spec": {"containers": [{"name": "db", "image": "db"}]}});
    rig.other.create::<Pod>(typed(pod)).await.unwrap();
    rig.other.create::<ServiceAccount>(typed(json!({"metadata": rig.meta("db")}))).await.unwrap();
    let declare = |it: Controller<Widget>| {
        it.reads::<Pod>()
            .uses(Access::<Pod>::subresource("ephemeralcontainers", &["patch"]))
            .uses(Access::<Pod>::subresource("binding", &["create"]))
            .uses(Access::<ServiceAccount>::subresource("token", &["create"]))
    };
    let run = Puppet::start(&rig, &["a"], declare).await.next("a").await;
    let _held = rig.proxy.hold(Match::watch(PODS));
    let spec = async || run.get::<Pod>("db-0").await.unwrap().unwrap().spec.clone().unwrap();

    let debug = Patch::strategic(json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "sh"}]}}));
    let missing = r#"`.uses(Access::<Pod>::subresource("resize", &["patch"]))`"#;
    fails(run.patch::<Pod>("db-0", debug.clone()).subresource("resize").await, ErrorKind::Undeclared, missing);
    run.patch::<Pod>("db-0", debug).subresource("ephemeralcontainers").await.unwrap();
    assert_eq!(spec().await.ephemeral_containers.unwrap()[0].name, "debug");

    let binding = json!({"apiVersion": "v1", "kind": "Binding", "target": {"name": "node"}});
    run.subresource::<Pod>("db-0", "binding").create::<Value>(binding).await.unwrap();
    assert_eq!(spec().await.node_name.as_deref(), Some("node"));

    let token = || run.subresource::<ServiceAccount>("db", "token");
    let issued: TokenRequest = token().create(TokenRequest::default()).await.unwrap();
    assert!(json!(issued)["status"]["token"].as_str().unwrap().starts_with("ey"));
    type Flat = std::collections::BTreeMap<String, std::collections::BTreeMap<String, u8>>;
    let error = fails(token().create::<Flat>(TokenRequest::default()).await, ErrorKind::Undecodable, "succeeded");
    assert!(!error.to_string().contains("TokenRequest\""), "{error}");
}

#[tokio::test]
async fn no_subresource_is_written_past_the_fence() {
    let rig = Rig::shared().await;
    let pod = rig.other_runs_pod("db-0", Some("node")).await;
    let (give, fenced) = tokio::sync::oneshot::channel();
    let operator = Operator::new("elected").task("keep", async move |it| give.send(it.client().clone()).or(Ok(())));
    let operator = operator.start(rig.options().leader_elect(true)).await.unwrap();
    let client = fenced.await.unwrap();
    operator.stop().await.unwrap();
    fails(client.evict(&pod).await, ErrorKind::NotLeader, "evict Pod");
    fails(client.scale::<StatefulSet>(rig.key("db"), 1).await, ErrorKind::NotLeader, "scale");
    let token = client.subresource::<ServiceAccount>(rig.key("db"), "token");
    fails(token.create::<Value>(TokenRequest::default()).await, ErrorKind::NotLeader, "token");
}

#[tokio::test]
async fn an_eviction_takes_each_answer_as_kubectl_drain_does() {
    let rig = Rig::private(evenkeel_test::Cluster::builder().controller_manager(false)).await;
    let client = rig.builder().connect().await.unwrap();
    let spec =
        json!({"nodeName": "node", "automountServiceAccountToken": false, "containers": [{"name": "a", "image": "a"}]});
    let pod = client.create(typed::<Pod>(json!({"metadata": rig.meta("p"), "spec": spec}))).await.unwrap();

    let denial =
        json!({"kind": "Status", "code": 429, "message": r#"admission webhook "vm" denied the request: moving"#});
    let webhook =
        rig.proxy.respond(Match::create("pods").subresource("eviction"), Reply::status(429).body(denial.to_string()));
    assert!(matches!(client.evict(&pod).await.unwrap(), Eviction::Blocked { reason, .. } if reason.contains("moving")));
    webhook.lift();

    let mut elsewhere = Pod::clone(&pod);
    elsewhere.metadata.namespace = Some("gone".into());
    assert_eq!(client.evict(&Arc::new(elsewhere)).await.unwrap(), Eviction::Gone);

    client.delete::<evenkeel::k8s_openapi::api::core::v1::Namespace>(&rig.namespace).await.unwrap();
    let is_blocked = async || matches!(client.evict(&pod).dry_run().await.unwrap(), Eviction::Blocked { .. });
    until("the server to hear of the namespace's end", is_blocked).await;
    client.delete::<Pod>(rig.key("p")).await.unwrap();
    assert_eq!(client.evict(&pod).await.unwrap(), Eviction::Accepted);
}
