//! The names that dashboards rely on.

use crate::{
    http::{get, loopback, metric},
    support::{Rig, Widget},
};
use evenkeel::{Action, Admission, Controller, Failure, Operator, Review, Verdict, kube::ResourceExt};
use evenkeel_test::eventually;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// Each series that exists from the start, with its labels. A histogram is named by its count.
const SERIES: &str = "
controller_runtime_active_workers controller
controller_runtime_max_concurrent_reconciles controller
controller_runtime_reconcile_errors_total controller
controller_runtime_reconcile_panics_total controller
controller_runtime_reconcile_time_seconds_count controller
controller_runtime_reconcile_timeouts_total controller
controller_runtime_reconcile_total controller result
controller_runtime_terminal_reconcile_errors_total controller
controller_runtime_webhook_latency_seconds_count webhook
controller_runtime_webhook_requests_in_flight webhook
controller_runtime_webhook_requests_total code webhook
evenkeel_applies_skipped_total controller
evenkeel_cache_bytes cache
evenkeel_cache_failing cache
evenkeel_cache_last_contact_seconds cache
evenkeel_cache_objects cache
evenkeel_cache_relists_total cache
evenkeel_cache_undecodable_objects_total cache
evenkeel_changes_dropped_total controller
evenkeel_changes_waiting controller
evenkeel_echoes_dropped_total controller
evenkeel_events_dropped_total controller
evenkeel_events_waiting controller
evenkeel_hot_set_budget_bytes name
evenkeel_hot_set_bytes name
evenkeel_objects_slowed controller
evenkeel_queue_oldest_wait_seconds controller
evenkeel_requests_waiting host
evenkeel_retries_waiting controller
evenkeel_tasks name
leader_election_master_status name
rest_client_requests_total code host method
workqueue_adds_total controller name
workqueue_depth controller name priority
workqueue_longest_running_processor_seconds controller name
workqueue_queue_duration_seconds_count controller name
workqueue_retries_total controller name
workqueue_unfinished_work_seconds controller name
workqueue_work_duration_seconds_count controller name";

fn shapes(text: &str) -> BTreeSet<String> {
    let series = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('{'));
    let series = series.filter(|(name, _)| !name.ends_with("_bucket") && !name.ends_with("_sum"));
    let labels =
        |rest: &str| rest.split("\",").map(|pair| format!(" {}", pair.split('=').next().unwrap())).collect::<String>();
    series.map(|(name, rest)| format!("{name}{}", labels(rest))).collect()
}

#[tokio::test]
async fn every_series_exists_from_the_start_counts_what_happened_and_names_no_object() {
    let rig = Rig::shared().await;
    let controller = Controller::new("a \"b\"", async |widget: Arc<Widget>, _| match &*widget.name_any() {
        "object-done" => Ok(Action::done()),
        "object-later" => Ok(Action::after(Duration::from_secs(3600))),
        "object-terminal" => Err(Failure::terminal("no")),
        "object-panics" => panic!("no"),
        _ => std::future::pending().await,
    });
    let hour = Duration::from_secs(3600);
    let operator = Operator::new(&rig.namespace)
        .controller(controller.backoff(hour, hour).timeout(Duration::from_secs(2)))
        .admission(Admission::validate("any", async |_: Review<Widget>| Ok(Verdict::allow())));
    let options = rig.options().leader_elect(true).metrics_address(loopback()).webhook_address(loopback());
    let operator = operator.start(options).await.unwrap();
    operator.ready().await.unwrap();
    let scrape = async || get(operator.metrics_address().unwrap(), "/metrics").await.unwrap().1;
    assert_eq!(shapes(&scrape().await), SERIES.trim().lines().map(Into::into).collect());
    assert_eq!(metric(&operator, "controller_runtime_reconcile_total"), 0.0);

    for name in ["done", "later", "terminal", "panics", "stuck"] {
        rig.other.create(rig.widget(&format!("object-{name}"))).await.unwrap();
    }
    eventually("five runs", async || (metric(&operator, "controller_runtime_reconcile_total") == 5.0).then_some(()))
        .await;
    operator.stop().await.unwrap();
    for (series, value) in [
        (r#"controller_runtime_reconcile_total{controller="a \"b\"",result="success"}"#, 1.0),
        (r#"controller_runtime_reconcile_total{controller="a \"b\"",result="requeue_after"}"#, 1.0),
        ("controller_runtime_reconcile_errors_total", 3.0),
        ("controller_runtime_terminal_reconcile_errors_total", 1.0),
        ("controller_runtime_reconcile_panics_total", 1.0),
        ("controller_runtime_reconcile_timeouts_total", 1.0),
        ("controller_runtime_reconcile_time_seconds_count", 5.0),
        ("controller_runtime_max_concurrent_reconciles", 16.0),
        ("workqueue_adds_total", 5.0),
        ("workqueue_retries_total", 2.0),
        (r#"evenkeel_cache_objects{cache="test.evenkeel.dev/v1/widgets"#, 5.0),
    ] {
        assert_eq!(metric(&operator, series), value, "{series}");
    }
    assert!(!operator.metrics().contains("object-"));
}

#[tokio::test]
async fn a_programs_own_metrics_are_served_before_the_one_end_and_a_panic_loses_only_its_own() {
    let rig = Rig::shared().await;
    let operator = Operator::new("own").metrics(|| "# TYPE queues gauge\n\nqueues 3\n# EOF\n".into());
    let operator = operator.metrics(|| panic!("broken")).metrics(|| "brokers 1".into());
    let operator = operator.start(rig.options().metrics_address(loopback())).await.unwrap();
    let (_, text) = get(operator.metrics_address().unwrap(), "/metrics").await.unwrap();
    assert!(text.starts_with("# TYPE queues gauge\nqueues 3\nbrokers 1\n#"), "{text}");
    assert!(text.contains("evenkeel_tasks{") && text.ends_with("# EOF\n") && text.matches("# EOF").count() == 1);
}
