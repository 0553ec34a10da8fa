//! Start and stop.

use super::Runs;
use crate::{
    http::{get, loopback},
    support::{Rig, Widget},
};
use evenkeel::{
    Access, ErrorKind, Operator, Options, Watch,
    k8s_openapi::api::{
        core::v1::{ConfigMap, Secret},
        rbac::v1::PolicyRule,
    },
};
use evenkeel_test::{Match, Reply, eventually};
use std::{future::pending, time::Duration};
use tokio::sync::oneshot;

fn rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    let verbs = verbs.iter().map(|verb| (*verb).into()).collect();
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs,
        ..Default::default()
    }
}

#[tokio::test]
async fn a_missing_permission_is_named_spares_other_controllers_and_needs_no_restart() {
    let rig = Rig::shared().await;
    let widgets = rule("test.evenkeel.dev", "widgets", &["get", "list", "watch"]);
    let identity = rig.cluster.identity("limited", [widgets, rule("", "secrets", &["get"])]).await.unwrap();
    rig.other.create(rig.widget("a")).await.unwrap();
    let ((free, mut free_runs), (blocked, mut blocked_runs)) = (Runs::controller("free"), Runs::controller("blocked"));
    let options = rig.options().config(identity.config()).probe_address(loopback());
    let operator = Operator::new("limited").controller(free).controller(blocked.reads::<Secret>());
    let operator = operator.start(options).await.unwrap();
    let probes = operator.probe_address().unwrap();
    free_runs.next().await;

    for verb in ["list", "watch"] {
        let fault = format!("cannot {verb} secrets in namespace {}", rig.namespace);
        let (status, _) =
            eventually(&fault, async || get(probes, "/readyz").await.filter(|(_, body)| body.contains(&fault))).await;
        assert_eq!((status, get(probes, "/healthz").await.unwrap().0), (503, 200));
        assert!(blocked_runs.begun.is_empty());
        identity.grant(None, [rule("", "secrets", &[verb])]).await.unwrap();
    }
    blocked_runs.next().await;
    operator.ready().await.unwrap();
    assert_eq!(get(probes, "/readyz").await.unwrap(), (200, "ok\n".into()));
}

#[tokio::test]
async fn a_cache_that_cannot_sync_ends_the_operator_with_the_cause() {
    let rig = Rig::shared().await;
    let _denied = rig.proxy.respond(Match::list("secrets"), Reply::status(403));
    let operator = Operator::new("denied").uses(Access::<Secret>::read());
    let operator = operator.start(rig.options().cache_sync_timeout(Duration::from_secs(3))).await.unwrap();
    for error in [operator.ready().await.unwrap_err(), operator.join().await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::NotSynced);
        assert!(error.to_string().contains("cannot list secrets") && error.to_string().contains("403"), "{error}");
    }
}

#[tokio::test]
async fn a_stop_takes_no_more_work_lets_runs_finish_and_closes_the_probes_last() {
    let rig = Rig::shared().await;
    for name in ["a", "b"] {
        rig.other.create(rig.widget(name)).await.unwrap();
    }
    let (controller, mut runs) = Runs::controller("slow");
    let operator = Operator::new("slow").controller(controller.workers(1));
    let operator = operator.start(rig.options().probe_address(loopback())).await.unwrap();
    let probes = operator.probe_address().unwrap();
    runs.next().await;

    let stopped = operator.stop();
    assert_eq!(get(probes, "/readyz").await.unwrap(), (503, "the operator is stopping\n".into()));
    assert_eq!(get(probes, "/healthz").await.unwrap().0, 200);
    runs.open();
    stopped.await.unwrap();
    assert!(runs.begun.is_empty());
    assert_eq!(
        crate::http::metric(&operator, r#"controller_runtime_reconcile_total{controller="slow",result="success"}"#),
        1.0
    );
    assert_eq!(get(probes, "/healthz").await, None);
    eventually("the watches to end", async || (rig.proxy.open(Match::watch("widgets")) == 0).then_some(())).await;
}

#[tokio::test]
async fn a_run_that_outlasts_the_grace_is_cancelled() {
    let rig = Rig::shared().await;
    rig.other.create(rig.widget("a")).await.unwrap();
    let (controller, mut runs) = Runs::controller("stuck");
    let options = rig.options().shutdown_grace(Duration::from_millis(50));
    let operator = Operator::new("stuck").controller(controller).start(options).await.unwrap();
    runs.next().await;
    operator.stop().await.unwrap();
    eventually("the run to be dropped", async || (std::sync::Arc::strong_count(&runs.gate) == 1).then_some(())).await;
}

#[tokio::test]
async fn a_stop_before_the_caches_have_synced_is_clean() {
    let rig = Rig::shared().await;
    for install_crds in [false, true] {
        let silence = rig.proxy.mute(Match::any());
        let operator = Operator::new("early").crd::<Widget>().controller(Runs::controller("early").0);
        let operator = operator.start(rig.options().install_crds(install_crds).leader_elect(true)).await.unwrap();
        silence.wait_hits(1).await;
        operator.stop().await.unwrap();
        assert_eq!(operator.ready().await.unwrap_err().kind(), ErrorKind::NotSynced);
    }
}

#[tokio::test]
async fn a_task_that_fails_or_panics_stops_the_operator() {
    let rig = Rig::shared().await;
    let failing = Operator::new("tasks").task("sweep", async |_| Err("no broom".into()));
    let panicking = Operator::new("tasks").task_on_every_replica("sweep", async |_| panic!("no broom"));
    for (operator, verb) in [(failing, "failed"), (panicking, "panicked")] {
        let error = operator.start(rig.options()).await.unwrap().join().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TaskFailed);
        assert_eq!(error.to_string(), format!("the task \"sweep\" {verb}: no broom"));
    }
}

#[tokio::test]
async fn a_stop_waits_for_a_task_that_heeds_it_and_cancels_one_that_does_not() {
    let rig = Rig::shared().await;
    let ((heeding, heeds), (deaf, dropped)) = (oneshot::channel(), oneshot::channel::<()>());
    let farewell = rig.config_map("farewell", "bye");
    let operator = Operator::new("tasks")
        .task("ends", async |_| Ok(()))
        .task("deaf", async move |_| {
            let _deaf = deaf;
            pending().await
        })
        .task("polite", async move |handle| {
            let stopping = handle.stopping();
            heeding.send(()).unwrap();
            stopping.await;
            handle.client().create(farewell).await?;
            Ok(())
        });
    let operator = operator.start(rig.options().shutdown_grace(Duration::MAX)).await.unwrap();
    heeds.await.unwrap();
    operator.stop().await.unwrap();
    assert!(dropped.await.is_err());
    assert!(rig.other.get::<ConfigMap>(rig.key("farewell")).await.unwrap().is_some());
}

#[tokio::test]
async fn the_operators_client_reads_live_before_its_cache_has_synced_and_after_a_stop() {
    let rig = Rig::shared().await;
    let late = rig.proxy.delay_request(Match::list("configmaps"));
    let operator = Operator::new("live").cache(Watch::<ConfigMap>::new()).start(rig.options()).await.unwrap();
    let read = async |name| operator.client().get::<ConfigMap>(rig.key(name)).await.unwrap().is_some();
    rig.other.create(rig.config_map("early", "")).await.unwrap();
    assert!(read("early").await);
    late.lift();
    operator.ready().await.unwrap();
    assert!(read("early").await);
    assert_eq!(rig.proxy.count(Match::get("configmaps")), 1);

    operator.stop().await.unwrap();
    rig.other.create(rig.config_map("late", "")).await.unwrap();
    assert!(read("late").await);
}

#[tokio::test]
async fn a_fault_in_the_declarations_or_the_options_is_reported_at_start() {
    let rig = Rig::shared().await;
    let taken = std::net::TcpListener::bind(loopback()).unwrap();
    let (named, plain) = (|name| Runs::controller(name).0, || Operator::new("fine"));
    let second = Duration::from_secs(1);
    let cases: [(Operator, Options, &str); 7] = [
        (Operator::new("My Operator"), rig.options(), "cannot be an operator's name"),
        (plain().controller(named("a")).controller(named("a")), rig.options(), "two controllers have the name \"a\""),
        (plain().controller(named("a")).controller(named("b").field_manager("fine/a")), rig.options(), "field manager"),
        (plain().crd::<Widget>().crd::<Widget>(), rig.options(), "two CRDs have the name"),
        (plain(), rig.options().leader_election_timings(second, second, second), "contradict"),
        (plain(), rig.options().webhook_url("example.com"), "must be like https://"),
        (plain(), rig.options().metrics_address(taken.local_addr().unwrap()), "--metrics-bind-address"),
    ];
    for (operator, options, fault) in cases {
        let error = operator.start(options).await.unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
    assert_eq!(rig.proxy.count(Match::any()), 0);
}
