//! The queries of the dashboard and the alerts, against what an operator really serves.

use crate::{
    http::{get, loopback},
    support::{Rig, Widget},
};
use evenkeel::{Action, Admission, Controller, Handle, Operator, Options, Remote, Review, Verdict};
use evenkeel_test::eventually;
use serde_json::Value;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

/// What Prometheus adds to each series.
const TARGET_LABELS: [&str; 3] = ["namespace", "job", "instance"];
const OPERATORS: [&str; 4] = ["and", "or", "unless", "bool"];

pub fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../monitoring").join(name)
}

fn read(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(file(name)).unwrap()).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Each alert's name and query.
pub fn alerts() -> Vec<(String, String)> {
    let file = read("alerts.yaml");
    let rules = items(&file["groups"]).flat_map(|group| items(&group["rules"]));
    rules.map(|rule| (text(&rule["alert"]), text(&rule["expr"]))).collect()
}

/// Those of the panels and of the variables, as Grafana would send them with every variable at "All".
pub fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_slice(&fs::read(file("dashboard.json")).unwrap()).unwrap();
    let panels = items(&dashboard["panels"]).flat_map(|panel| items(&panel["panels"]).chain([panel]));
    let of_panels = panels.flat_map(|panel| items(&panel["targets"])).map(|target| text(&target["expr"]));
    let variables = items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query");
    let of_variables = variables.map(|variable| {
        let query = text(&variable["query"]);
        let (series, label) = query.strip_prefix("label_values(").unwrap().rsplit_once(", ").unwrap();
        format!("count by ({label} ({series})")
    });
    let values = [("$__rate_interval", "1m"), ("$namespace", ".*"), ("$job", ".*"), ("$controller", ".*")];
    let fill = |query: String| values.iter().fold(query, |query, (name, value)| query.replace(name, value));
    of_panels.chain(of_variables).map(fill).collect()
}

/// An operator that has every series: it shards, has a webhook, and works in another cluster.
pub async fn operator_with_everything(rig: &Rig, options: Options) -> Handle {
    let controller = |name| Controller::new(name, async |_: Arc<Widget>, _| Ok(Action::done()));
    let operator = Operator::new(&rig.namespace)
        .controller(controller("here").sharded())
        .admission(Admission::validate("any", async |_: Review<Widget>| Ok(Verdict::allow())));
    let options = options.shard(true).metrics_address(loopback()).webhook_address(loopback());
    let operator = operator.start(options).await.unwrap();
    operator.ready().await.unwrap();
    let far = Remote::config("far", rig.cluster.config()).namespaces([&rig.namespace]);
    operator.add_in(far, controller("there")).await.unwrap();
    eventually("the other cluster", async || operator.metrics().contains("evenkeel_cluster_up{").then_some(())).await;
    operator
}

/// The metrics that a query names, and the labels that it selects or groups by.
fn names(query: &str) -> (BTreeSet<&str>, BTreeSet<&str>) {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let (mut metrics, mut labels, mut rest) = (BTreeSet::new(), BTreeSet::new(), query);
    while let Some(start) = rest.find(|letter: char| is_in_name(letter) || letter == '{') {
        rest = &rest[start..];
        if let Some(inside) = rest.strip_prefix('{') {
            let (matchers, after) = inside.split_once('}').unwrap();
            labels.extend(matchers.split(',').map(|matcher| matcher.split(['=', '!']).next().unwrap().trim()));
            rest = after;
            continue;
        }
        let (word, after) = rest.split_at(rest.find(|letter| !is_in_name(letter)).unwrap_or(rest.len()));
        rest = after.trim_start();
        if ["by", "on"].contains(&word) {
            let (list, after) = rest[1..].split_once(')').unwrap();
            labels.extend(list.split(',').map(str::trim));
            rest = after;
        } else {
            let is_call = rest.starts_with('(') || rest.starts_with("by ");
            if !is_call && !OPERATORS.contains(&word) && !word.starts_with(|letter: char| letter.is_ascii_digit()) {
                metrics.insert(word);
            }
        }
    }
    (metrics, labels)
}

#[tokio::test]
async fn every_query_names_only_metrics_and_labels_that_an_operator_serves() {
    let rig = Rig::shared().await;
    let operator = operator_with_everything(&rig, rig.options()).await;
    let (_, served) = get(operator.metrics_address().unwrap(), "/metrics").await.unwrap();
    let series = |metric: &str| served.lines().find_map(|line| line.strip_prefix(metric)?.strip_prefix('{'));

    let queries: Vec<_> = dashboard_queries().into_iter().chain(alerts().into_iter().map(|(_, query)| query)).collect();
    assert!(queries.len() > 40);
    for query in &queries {
        let (metrics, labels) = names(query);
        assert!(!metrics.is_empty() && !query.contains('$'), "{query}");
        let found = metrics.iter().map(|metric| series(metric).unwrap_or_else(|| panic!("no {metric}, in {query}")));
        let found: String = found.map(|labels| format!(",{labels}")).collect();
        for label in labels.iter().filter(|label| !TARGET_LABELS.contains(label)) {
            assert!(found.contains(&format!(",{label}=")), "no label {label}, in {query}");
        }
    }
}

#[test]
fn each_alert_has_a_case_in_which_it_fires_and_one_in_which_it_does_not() {
    let cases = read("alerts.test.yaml");
    let cases: Vec<_> = items(&cases["tests"]).flat_map(|test| items(&test["alert_rule_test"])).collect();
    for (name, _) in alerts() {
        let own = cases.iter().filter(|case| case["alertname"] == name);
        let fires: BTreeSet<_> = own.map(|case| items(&case["exp_alerts"]).next().is_some()).collect();
        assert_eq!(fires.len(), 2, "{name}");
    }
}
