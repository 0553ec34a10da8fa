//! With the real `prometheus` and `promtool`, from the `PATH`.

use super::{
    may_get_metrics,
    queries::{alerts, dashboard_queries, file, operator_with_everything},
};
use crate::{http::get, support::Rig};
use evenkeel_test::eventually;
use serde_json::{Value, json};
use std::{fs, net::SocketAddr};
use tokio::process::Command;

#[tokio::test]
#[ignore = "needs prometheus"]
async fn the_alerts_pass_their_cases() {
    for (command, name) in [("check", "alerts.yaml"), ("test", "alerts.test.yaml")] {
        let output = Command::new("promtool").args([command, "rules"]).arg(file(name)).output().await;
        let output = output.expect("promtool is not on the PATH; Debian's package prometheus has it");
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() && said.contains("SUCCESS"), "{said}");
    }
}

/// The series that a query gives now. `None` while Prometheus starts.
async fn ask(prometheus: SocketAddr, query: &str) -> Option<Vec<Value>> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let encoded: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
    let response = client.get(format!("http://{prometheus}/api/v1/query?query={encoded}")).send().await.ok()?;
    let answer: Value = serde_json::from_slice(&response.bytes().await.ok()?).ok()?;
    assert_eq!(answer["status"], "success", "{query}: {answer}");
    answer["data"]["result"].as_array().cloned()
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_scrapes_secure_metrics_and_every_panel_has_data() {
    let (rig, home) = (Rig::shared().await, tempfile::tempdir().unwrap());
    let operator = operator_with_everything(&rig, rig.options().metrics_secure(true)).await;
    let allowed = rig.cluster.identity("prometheus", [may_get_metrics()]).await.unwrap();
    let job = |name: &str, token: &str| {
        json!({
            "job_name": name,
            "scheme": "https",
            "authorization": {"credentials": token},
            "tls_config": {"insecure_skip_verify": true},
            "static_configs": [{"targets": [operator.metrics_address().unwrap()], "labels": {"namespace": "shop"}}],
        })
    };
    let config = json!({
        "global": {"scrape_interval": "1s"},
        "rule_files": [file("alerts.yaml")],
        "scrape_configs": [job("allowed", allowed.token()), job("refused", "nobodys")],
    });
    fs::write(home.path().join("prometheus.yml"), config.to_string()).unwrap();
    let log = home.path().join("log");
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]);
    let command = command.current_dir(home.path()).stderr(fs::File::create(&log).unwrap()).kill_on_drop(true);
    let mut process = command.spawn().expect("prometheus is not on the PATH; install Debian's package");
    let prometheus: SocketAddr = eventually("Prometheus to tell its port", async || {
        let log = fs::read_to_string(&log).unwrap();
        assert!(process.try_wait().unwrap().is_none(), "{log}");
        let line = log.split_inclusive('\n').find(|line| line.contains("Listening on") && line.ends_with('\n'))?;
        line.split_once("address=")?.1.trim().parse().ok()
    })
    .await;
    eventually("Prometheus to be ready", async || (get(prometheus, "/-/ready").await?.0 == 200).then_some(())).await;

    // A rate takes two scrapes.
    for query in [r#"sum_over_time(up{job="allowed"}[1m]) >= 2"#, r#"up{job="refused"} == 0"#] {
        eventually(query, async || ask(prometheus, query).await?.pop()).await;
    }
    for query in dashboard_queries() {
        assert!(!ask(prometheus, &query).await.unwrap().is_empty(), "nothing for {query}");
    }
    for (name, query) in alerts() {
        eventually(&format!("{name} to be quiet"), async || ask(prometheus, &query).await?.is_empty().then_some(()))
            .await;
    }
    assert_eq!(ask(prometheus, r#"evenkeel_tasks{job="refused"}"#).await, Some(Vec::new()));
    process.kill().await.unwrap();
}
