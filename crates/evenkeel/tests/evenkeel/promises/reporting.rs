//! Nothing important is silent.

use super::*;
use crate::http::{get, loopback};
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel::k8s_openapi::api::core::v1::Namespace;
use std::{io, sync::LazyLock};
use tracing::{
    Dispatch,
    subscriber::{DefaultGuard, NoSubscriber},
};

/// What is logged on this thread, and so on the test's runtime.
#[derive(Clone, Default)]
struct Log(Arc<parking_lot::Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn capture(level: &str) -> (Self, DefaultGuard) {
        // While there is only one dispatcher, `tracing` lets the first thread to reach a call site decide for all
        // whether it is wanted. That may be another test's thread, which wants nothing.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let log = Self::default();
        let writer = log.clone();
        let logger = tracing_subscriber::fmt().with_env_filter(format!("kube_client=off,{level}")).with_ansi(false);
        (log, tracing::subscriber::set_default(logger.with_writer(move || writer.clone()).finish()))
    }

    fn lines_with(&self, text: &str) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock()).lines().filter(|line| line.contains(text)).map(String::from).collect()
    }
}

#[tokio::test]
async fn a_warning_about_a_misspelt_field_is_logged_once() {
    let (rig, (log, _capture)) = (Rig::shared().await, Log::capture("warn"));
    rig.other_makes(&["a"]).await;
    let client = rig.uncached().await;
    for _ in 0..3 {
        client.patch::<Widget>(rig.key("a"), Patch::merge(json!({"spec": {"sizze": 1}}))).await.unwrap();
    }
    assert_eq!(log.lines_with("spec.sizze").len(), 1, "{:?}", log.lines_with(""));
}

#[tokio::test]
async fn a_pod_security_warning_about_a_child_is_logged_once() {
    let (rig, (log, _capture)) = (Rig::shared().await, Log::capture("warn"));
    let level = set_label("pod-security.kubernetes.io/warn", "baseline");
    rig.other.patch::<Namespace>(&rig.namespace, level).await.unwrap();
    let mut puppet = Puppet::start(&rig, &["a"], Controller::owns::<Deployment>).await;
    let run = puppet.next("a").await;
    let own = async || {
        let container = json!({"securityContext": {"privileged": true}, "args": [fastrand::u64(..).to_string()]});
        run.own(rig.deployment("web", container)).await.unwrap();
        log.lines_with("would violate PodSecurity").len()
    };
    // The server hears of the label through a cache of its own.
    until("the warning", async || own().await > 0).await;
    assert_eq!(own().await, 1);
}

#[tokio::test]
async fn a_warning_about_a_secret_is_logged_without_its_value() {
    const PASSWORD: &str = "hunter2-hunter2";
    let (rig, (log, _capture)) = (Rig::shared().await, Log::capture("info"));
    let encoded = STANDARD.encode(PASSWORD);
    let secret: Secret = typed(json!({"metadata": rig.meta("login"), "data": {"password": encoded}}));
    let stored = rig.other.create(secret.clone()).await.unwrap();
    // As an admission policy may word it.
    let warning = format!(r#"299 - "the password {PASSWORD} ({encoded}) is weak""#);
    let reply = Reply::status(200).header("warning", &warning).body(json!(stored).to_string());
    let _policy = rig.proxy.respond(Match::patch("secrets"), reply);
    let client = rig.uncached().await;
    client.apply(secret).await.unwrap();
    // This request does not hold the value, and its warning still does.
    client.patch::<Secret>(rig.key("login"), set_label("a", "1")).await.unwrap();
    assert!(!log.lines_with("WARN").is_empty(), "nothing was logged");
    assert_eq!([log.lines_with(PASSWORD), log.lines_with(&encoded)].concat(), [""; 0]);
}

#[tokio::test]
async fn the_line_about_a_failed_run_names_its_controller_and_object_at_every_level() {
    for level in ["info", "warn", "error"] {
        let (rig, (log, _capture)) = (Rig::shared().await, Log::capture(level));
        let mut puppet = Puppet::of_a(&rig).await;
        puppet.next("a").await.end(Err(Failure::terminal("out of luck")));
        let line = eventually("the line", async || log.lines_with("out of luck").pop()).await;
        assert!(line.contains(&rig.key("a").to_string()) && line.contains("puppet"), "at {level}: {line}");
    }
}

#[tokio::test]
async fn own_with_a_generated_name_points_to_create() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let child: ConfigMap = typed(json!({"metadata": {"generateName": "member-"}}));
    let error = puppet.next("a").await.own(child).await.unwrap_err();
    assert!(error.to_string().contains("create"), "{error}");
}

#[tokio::test]
async fn the_debug_page_says_whether_a_get_subscribed() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let (controller, puppet) = Puppet::new("puppet");
    let operator = Operator::new("test").controller(controller.writes::<Secret>());
    let operator = operator.start(rig.options().debug_address(loopback())).await.unwrap();
    let mut puppet = puppet.within(&operator);
    let run = puppet.next("a").await;
    run.get::<ConfigMap>("d").await.unwrap();
    run.get::<Secret>("d").await.unwrap();
    run.done();
    puppet.assert_rests(&rig).await;

    let path = format!("/api/object?controller=puppet&object={}", rig.key("a"));
    let view: Value = serde_json::from_str(&get(operator.debug_address().unwrap(), &path).await.unwrap().1).unwrap();
    let acts = view["runs"][0]["acts"].as_array().unwrap();
    let unsubscribed = |kind: &str| {
        acts.iter().find(|act| act["object"] == format!("{kind} {}", rig.key("d"))).unwrap()["unsubscribed"].as_bool()
    };
    assert_eq!((unsubscribed("ConfigMap"), unsubscribed("Secret")), (None, Some(true)));
}

#[tokio::test]
async fn the_debug_log_explains_each_list_watch_retry_and_skip() {
    let (rig, (log, _capture)) = (Rig::shared().await, Log::capture("evenkeel=debug"));
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let _busy = rig.proxy.respond(Match::patch(MAPS).times(1), Reply::status(429).header("retry-after", "0"));
    run.own(rig.config_map("child", "1")).await.unwrap();
    run.own(rig.config_map("child", "1")).await.unwrap();
    let has_line = |parts: [&str; 2]| log.lines_with(parts[0]).iter().any(|line| line.contains(parts[1]));
    until("the watch", async || has_line(["watching from version", "configmaps"])).await;
    for parts in [["a list is needed", "configmaps"], ["retrying in", "child"], ["skipped an apply", "child"]] {
        assert!(has_line(parts), "{parts:?} is not in {:#?}", log.lines_with(""));
    }
}
