//! The operator as its own ServiceAccount. The tests play the kubelet.

use evenkeel::{Client, Handle, Key, Options, Patch, kube::ResourceExt};
use evenkeel_test::{Cluster, Match, Proxy, Scene, Sweep, eventually};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::json;
use std::{sync::Arc, time::Duration};
use workflow::{Phase, Workflow, WorkflowStatus};

struct Rig {
    namespace: String,
    proxy: Proxy,
    user: Client,
}

impl Rig {
    async fn on(cluster: &Cluster) -> Self {
        let account = cluster.install_operator(env!("CARGO_BIN_EXE_workflow")).await.unwrap();
        Self {
            namespace: cluster.namespace("workflow").await.unwrap(),
            proxy: Proxy::start(account.config()).await.unwrap(),
            user: Client::builder("user").config(cluster.config()).connect().await.unwrap(),
        }
    }

    async fn start(&self) -> Handle {
        let options = Options::default().config(self.proxy.config()).namespaces([&self.namespace]);
        workflow::operator().start(options).await.unwrap()
    }

    /// A stop then cancels its work, as a kill does.
    async fn start_without_grace(&self) -> Handle {
        let options = Options::default().config(self.proxy.config()).namespaces([&self.namespace]);
        workflow::operator().start(options.shutdown_grace(Duration::ZERO)).await.unwrap()
    }

    async fn submit(&self, name: &str, images: &[&str]) {
        let steps: Vec<_> = images.iter().map(|image| json!({"image": image})).collect();
        let spec = Patch::apply(json!({"spec": {"steps": steps}}));
        self.user.patch::<Workflow>(Key::new(&self.namespace, name), spec).await.unwrap();
    }

    async fn pod(&self, workflow: &str, step: usize) -> Arc<Pod> {
        let is_it = |name: String| name.starts_with(&format!("{workflow}-")) && name.ends_with(&format!("-{step}"));
        eventually(&format!("step {step} of {workflow}"), async || {
            self.user
                .list::<Pod>()
                .namespace(&self.namespace)
                .await
                .ok()?
                .into_iter()
                .find(|pod| is_it(pod.name_any()) && pod.finalizers().is_empty())
        })
        .await
    }

    async fn end(&self, workflow: &str, step: usize, phase: &str) {
        let (pod, status) = (self.pod(workflow, step).await, Patch::merge(json!({"status": {"phase": phase}})));
        self.user.patch::<Pod>(Key::of(&*pod), status).status().await.unwrap();
    }

    async fn outcome(&self, name: &str) -> WorkflowStatus {
        eventually(&format!("{name} to end"), async || {
            let workflow = self.user.get::<Workflow>(Key::new(&self.namespace, name)).await.unwrap()?;
            workflow.status.clone().filter(|status| status.phase != Phase::Running)
        })
        .await
    }
}

#[tokio::test]
async fn many_workflows_wait_through_one_watch_and_each_read_has_its_freshness() {
    let rig = Rig::on(Cluster::shared().await.unwrap()).await;
    let defaults = Patch::apply(json!({"data": {"REGION": "north"}}));
    rig.user.patch::<ConfigMap>(Key::new(&rig.namespace, "workflow-defaults"), defaults).await.unwrap();
    rig.start().await;
    let names: Vec<_> = (0..20).map(|n| format!("flow{n}")).collect();
    for name in &names {
        rig.submit(name, &["build", "test"]).await;
    }
    for name in &names {
        rig.end(name, 1, "Succeeded").await;
        rig.end(name, 2, "Succeeded").await;
        assert_eq!(rig.outcome(name).await.phase, Phase::Succeeded);
    }
    assert_eq!(json!(rig.pod("flow0", 2).await.spec)["containers"][0]["env"][0]["value"], "north");
    let count = |selector| rig.proxy.count(selector);
    assert_eq!((count(Match::watch("pods")), count(Match::create("pods"))), (1, 40));
    assert_eq!(count(Match::get("configmaps").query_contains("resourceVersion=0")), 40);
    assert_eq!((count(Match::get("pods")), count(Match::get("pods").query_contains("resourceVersion"))), (40, 0));
}

#[tokio::test]
async fn a_step_that_fails_is_refused_or_loses_its_pod_ends_its_workflow() {
    let rig = Rig::on(Cluster::shared().await.unwrap()).await;
    let operator = rig.start().await;
    rig.submit("fails", &["one", "two"]).await;
    rig.submit("refused", &["", "two"]).await;
    rig.submit("loses", &["one", "two"]).await;
    rig.end("fails", 1, "Failed").await;
    assert!(rig.outcome("fails").await.message.starts_with("step 1 failed"));
    assert!(rig.outcome("refused").await.message.starts_with("step 1 could not start"));

    let pod = rig.pod("loses", 1).await;
    operator.stop().await.unwrap();
    rig.user.delete::<Pod>(Key::of(&*pod)).await.unwrap();
    rig.start().await;
    assert_eq!(rig.outcome("loses").await.message, "step 1 has lost its Pod");
    assert_eq!(rig.proxy.count(Match::create("pods")), 3);
}

#[tokio::test]
async fn it_finishes_through_an_expired_version_restarts_and_a_lost_response_and_starts_no_step_twice() {
    let cluster = Cluster::builder().api_server_arg("--watch-cache=false").start().await.unwrap();
    let rig = Rig::on(&cluster).await;
    let operator = rig.start().await;
    rig.submit("flow", &["one", "two", "three", "four"]).await;

    rig.pod("flow", 1).await;
    let gap = rig.proxy.cut(Match::watch("pods"));
    eventually("the last read", async || rig.proxy.requests(Match::get("pods")).first()?.status()).await;
    rig.end("flow", 1, "Succeeded").await;
    cluster.namespace("one-more-write").await.unwrap();
    cluster.compact().await.unwrap();
    gap.lift();
    rig.pod("flow", 2).await;
    assert!(rig.proxy.expired() > 0);

    cluster.restart_api_server().await.unwrap();
    let lost = rig.proxy.drop_response(Match::create("pods").times(1));
    rig.end("flow", 2, "Succeeded").await;
    lost.wait_hits(1).await;
    rig.pod("flow", 3).await;

    operator.stop().await.unwrap();
    rig.user.delete::<Pod>(Key::of(&*rig.pod("flow", 1).await)).await.unwrap();
    rig.end("flow", 3, "Succeeded").await;
    rig.start().await;
    rig.end("flow", 4, "Succeeded").await;
    assert_eq!(rig.outcome("flow").await.phase, Phase::Succeeded);
    assert_eq!(rig.user.list::<Pod>().namespace(&rig.namespace).await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_pod_is_released_if_its_workflow_went_or_was_replaced_while_the_operator_was_dead() {
    let rig = Rig::on(Cluster::shared().await.unwrap()).await;
    let unanswered = rig.proxy.delay_response(Match::create("pods"));
    let operator = rig.start_without_grace().await;
    for name in ["gone", "replaced"] {
        rig.submit(name, &["one"]).await;
    }
    unanswered.wait_hits(2).await;
    operator.stop().await.unwrap();
    unanswered.lift();
    for name in ["gone", "replaced"] {
        rig.user.delete::<Workflow>(Key::new(&rig.namespace, name)).await.unwrap();
    }
    rig.submit("replaced", &[]).await;

    rig.start().await;
    rig.pod("gone", 1).await;
    rig.pod("replaced", 1).await;
}

#[tokio::test]
async fn a_pod_is_released_if_it_arrives_after_its_workflow_has_gone() {
    let rig = Rig::on(Cluster::shared().await.unwrap()).await;
    let late = rig.proxy.delay_request(Match::create("pods"));
    let operator = rig.start_without_grace().await;
    rig.submit("gone", &["one"]).await;
    late.wait_hits(1).await;
    operator.stop().await.unwrap();
    rig.user.delete::<Workflow>(Key::new(&rig.namespace, "gone")).await.unwrap();

    rig.start().await;
    rig.submit("later", &[]).await;
    rig.outcome("later").await;
    late.lift();
    rig.pod("gone", 1).await;
}

#[tokio::test]
async fn it_ends_the_same_under_every_sort_of_fault() {
    let cluster = Cluster::start().await.unwrap();
    let account = cluster.install_operator(env!("CARGO_BIN_EXE_workflow")).await.unwrap();
    let scenario = async |scene: &Scene| {
        let spec = Patch::apply(json!({"spec": {"steps": [{"image": "one"}, {"image": "two"}]}}));
        scene.user().patch::<Workflow>(scene.key("flow"), spec).await.unwrap();
        for step in 0..2 {
            let pods =
                async || scene.user().list::<Pod>().namespace(scene.namespace()).await.ok()?.into_iter().nth(step);
            let (pod, ended) =
                (eventually("a Pod", pods).await, Patch::apply(json!({"status": {"phase": "Succeeded"}})));
            scene.user().patch::<Pod>(Key::of(&*pod), ended).status().force(true).await.unwrap();
        }
    };
    Sweep::new(&cluster, workflow::operator).account(&account).sample(1).run(scenario).await.unwrap();
}
