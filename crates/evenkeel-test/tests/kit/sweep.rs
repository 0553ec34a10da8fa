//! A sweep catches planted bugs, and passes the operator without them.

use crate::support::on_both;
use evenkeel::{Patch, prelude::*};
use evenkeel_test::{Cluster, Scene, Sweep, simulate};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use std::time::Duration;

on_both!(
    a_stop_catches_an_operator_that_says_done_before_it_is,
    a_lost_response_catches_an_operator_that_counts_its_attempts_as_deliveries,
    a_gap_catches_an_operator_that_must_see_every_state
);

/// The primaries are the ConfigMaps.
fn operator<Run: Future<Output = Result<Action, Failure>> + Send + 'static>(
    reconcile: fn(Arc<ConfigMap>, Context<ConfigMap>) -> Run,
) -> Operator {
    let controller = Controller::new("planted", reconcile).writes::<ConfigMap>().owns::<Secret>().writes::<Secret>();
    Operator::new("planted").controller(controller)
}

fn value(order: &ConfigMap) -> &str {
    &order.data.as_ref().unwrap()["value"]
}

fn secret(name: &str) -> Secret {
    serde_json::from_value(json!({"metadata": {"name": name}, "stringData": {"token": fastrand::u64(..).to_string()}}))
        .unwrap()
}

async fn annotate(cx: &Context<ConfigMap>, name: &str, text: &str) -> Result<(), Failure> {
    cx.patch::<ConfigMap>(cx.key(), Patch::merge(json!({"metadata": {"annotations": {name: text}}}))).await?;
    Ok(())
}

async fn scenario(scene: &Scene) {
    for value in ["a", "b", "c"] {
        scene
            .user()
            .patch::<ConfigMap>(scene.key("order"), Patch::apply(json!({"data": {"value": value}})))
            .await
            .unwrap();
        scene.settle().await;
    }
}

async fn failure(cluster: &Cluster, operator: impl Fn() -> Operator, sort: &str) -> String {
    let sweep = Sweep::new(cluster, operator).only(sort).patience(Duration::from_secs(3));
    sweep.run(scenario).await.unwrap_err().to_string()
}

async fn a_stop_catches_an_operator_that_says_done_before_it_is(cluster: &Cluster) {
    async fn reconcile(order: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Failure> {
        if !order.annotations().contains_key("done") {
            annotate(&cx, "done", "yes").await?;
            cx.own(secret("receipt")).await?;
        }
        Ok(Action::done())
    }
    assert_eq!(
        failure(cluster, || operator(reconcile), "stop").await,
        "with the fault `stop after write 1`, the cluster did not end as in a clean run:\n  \
         secrets receipt: 1 in a clean run, and now 0\n\
         Replay it with EVENKEEL_FAULT='stop after write 1'"
    );
}

async fn a_lost_response_catches_an_operator_that_counts_its_attempts_as_deliveries(cluster: &Cluster) {
    async fn reconcile(order: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Failure> {
        if order.annotations().contains_key("done") {
            return Ok(Action::done());
        }
        let count = order.annotations().get("deliveries").map_or(Ok(0), |count| count.parse::<u32>())?;
        annotate(&cx, "deliveries", &(count + 1).to_string()).await?;
        annotate(&cx, "done", "yes").await?;
        Ok(Action::done())
    }
    let failure = failure(cluster, || operator(reconcile), "lose").await;
    let difference = r#"configmaps order .metadata.annotations.deliveries: "1" in a clean run, and now "2""#;
    assert!(failure.contains("`lose the response to write 1`") && failure.contains(difference), "{failure}");
}

async fn a_gap_catches_an_operator_that_must_see_every_state(cluster: &Cluster) {
    async fn reconcile(order: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Failure> {
        cx.own(secret(value(&order))).create_only().await?;
        Ok(Action::done())
    }
    let failure = failure(cluster, || operator(reconcile), "gap").await;
    assert!(failure.contains("`gap in every watch from write 1`") && failure.contains("secrets b: 1 in"), "{failure}");
}

#[tokio::test]
async fn an_operator_that_follows_the_present_state_passes_though_its_secrets_are_random() {
    async fn reconcile(order: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Failure> {
        cx.own(secret(value(&order))).create_only().await?;
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    }
    let cluster = Cluster::start().await.unwrap();
    assert_eq!(Sweep::new(&cluster, || operator(reconcile)).sample(1).run(scenario).await.unwrap(), 5);
}

#[test]
fn a_restart_fails_no_request_of_the_scenario() {
    async fn reconcile(order: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Failure> {
        cx.own(secret(&order.name_any())).create_only().await?;
        Ok(Action::done())
    }
    // It is still writing when the operator's first write brings the restart.
    let hurried = async |scene: &Scene| {
        for n in 0..10 {
            let order = Patch::apply(json!({"data": {"value": "a"}}));
            scene.user().patch::<ConfigMap>(scene.key(&format!("order-{n}")), order).await.unwrap();
        }
    };
    simulate(async |cluster| {
        assert_eq!(Sweep::new(cluster, || operator(reconcile)).only("restart").run(hurried).await.unwrap(), 10);
    });
}

#[tokio::test]
async fn a_sweep_that_would_try_nothing_fails() {
    let sweep = Sweep::new(Cluster::shared().await.unwrap(), || operator(|_, _| async { Ok(Action::done()) }));
    assert!(sweep.run(scenario).await.unwrap_err().to_string().contains("the operator made 0 writes"));
}

/// Sweeps an operator that makes two writes in each clean run, and `later` writes in each run after those.
async fn sweep_with_fewer_writes(later: usize) -> Result<usize, evenkeel_test::Error> {
    let starts = std::cell::Cell::new(0);
    let operator = || {
        let writes = if starts.replace(starts.get() + 1) < 2 { 2 } else { later };
        let reconcile = move |_, cx: Context<ConfigMap>| async move {
            for _ in 0..writes {
                cx.patch::<ConfigMap>(cx.key(), Patch::merge(json!({"data": {"value": "a"}}))).await?;
            }
            Ok(Action::done())
        };
        Operator::new("fewer").controller(Controller::new("fewer", reconcile).writes::<ConfigMap>())
    };
    let scenario = async |scene: &Scene| {
        let order = Patch::apply(json!({"data": {"value": "a"}}));
        scene.user().patch::<ConfigMap>(scene.key("order"), order).await.unwrap();
    };
    Sweep::new(Cluster::shared().await.unwrap(), operator).only("lose").run(scenario).await
}

#[tokio::test]
async fn a_fault_that_never_fired_does_not_count_as_tried() {
    assert_eq!(sweep_with_fewer_writes(1).await.unwrap(), 1);
}

#[tokio::test]
async fn a_sweep_in_which_no_fault_fired_fails() {
    let failure = sweep_with_fewer_writes(0).await.unwrap_err().to_string();
    assert!(failure.contains("no fault fired") && failure.contains("`lose the response to write 1`"), "{failure}");
}
