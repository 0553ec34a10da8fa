//! A slow handler or conversion harms only its own call, and is heard of.

use super::{Log, connect, gatekeeper, is_called, options, own_bundle, start};
use crate::{
    http::{exchange, metric},
    support::{Rig, Widget},
};
use evenkeel::{Admission, Handle, Operator, Review, Verdict, Versions};
use evenkeel_test::eventually;
use parking_lot::{Condvar, Mutex};
use serde_json::json;
use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};
use tokio::io::AsyncWriteExt;

/// Blocks threads until it is opened.
struct Gate {
    open: Mutex<bool>,
    opened: Condvar,
    waiting: AtomicUsize,
}

impl Gate {
    const fn new() -> Self {
        Self { open: Mutex::new(false), opened: Condvar::new(), waiting: AtomicUsize::new(0) }
    }

    /// Gives up in the end, so that a fault fails the test and does not hang it.
    fn pass(&self) {
        self.waiting.fetch_add(1, SeqCst);
        self.opened.wait_while_for(&mut self.open.lock(), |open| !*open, Duration::from_secs(90));
        self.waiting.fetch_sub(1, SeqCst);
    }

    async fn holds(&self, threads: usize) {
        eventually("threads at the gate", async || (self.waiting.load(SeqCst) == threads).then_some(())).await;
    }

    fn open(&self) {
        *self.open.lock() = true;
        self.opened.notify_all();
    }
}

fn calls(operator: &Handle, code: u16) -> f64 {
    let series = format!(r#"controller_runtime_webhook_requests_total{{code="{code}""#);
    evenkeel_test::scrape::sum(operator.metrics().lines(), &series).unwrap_or_default()
}

#[tokio::test]
async fn a_fail_open_handler_that_takes_too_long_is_logged_and_counted() {
    let log = Log::start();
    let rig = Rig::shared().await;
    let slow = Admission::validate("slow", async |review: Review<Widget>| match review.is_dry_run() {
        true => Ok(Verdict::allow()),
        false => std::future::pending().await,
    });
    let slow = slow.fail_open().timeout(Duration::from_secs(1));
    let operator = start(&rig, gatekeeper(&rig).admission(slow), options(&rig)).await;

    let before = calls(&operator, 500);
    rig.other.create(rig.widget("late")).await.unwrap();
    eventually("the count", async || (calls(&operator, 500) > before).then_some(())).await;
    let log = log.text();
    let tells = |line: &str| ["ERROR", "/slow", "/late", ".timeout(..)"].iter().all(|part| line.contains(part));
    assert!(log.lines().any(tells), "{log}");
}

#[tokio::test]
async fn a_handler_that_blocks_its_thread_holds_up_no_other_call() {
    static GATE: Gate = Gate::new();
    let rig = Rig::shared().await;
    let blocking = Admission::validate("blocking", async |review: Review<Widget>| {
        if !review.is_dry_run() {
            GATE.pass();
        }
        Ok(Verdict::allow())
    });
    start(&rig, gatekeeper(&rig).admission(blocking.timeout(Duration::from_secs(30))), options(&rig)).await;
    let others = async {
        GATE.holds(1).await;
        assert!(is_called(&rig).await);
        GATE.open();
    };
    let (created, ()) = tokio::join!(rig.other.create(rig.widget("a")).into_future(), others);
    created.unwrap();
}

#[tokio::test]
async fn a_conversion_whose_caller_hangs_up_keeps_its_share_of_the_memory_until_it_ends() {
    macro_rules! version {
        ($module:ident, $name:literal) => {
            mod $module {
                #[derive(
                    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
                )]
                #[kube(group = "test.evenkeel.dev", version = $name, kind = "Snail")]
                pub struct SnailSpec {}
            }
        };
    }
    version!(v1, "v1");
    version!(v2, "v2");
    static GATE: Gate = Gate::new();
    let to_hub = |old: v1::Snail| {
        GATE.pass();
        Ok(v2::Snail { metadata: old.metadata, spec: v2::SnailSpec {} })
    };
    let versions = Versions::<v2::Snail>::new().version(to_hub, |_| Err("unused".into()));
    let rig = Rig::shared().await;
    let operator = Operator::new(&rig.namespace).versions(versions).start(options(&rig)).await.unwrap();
    operator.ready().await.unwrap();
    let bundle = own_bundle(&rig).await;
    let dial = async || connect(&operator, "127.0.0.1", &bundle).await.unwrap();
    let request = |mebibytes: usize| {
        let objects = [v1::Snail::new("a", v1::SnailSpec {})];
        let review = json!({"request": {"uid": "1", "desiredAPIVersion": "test.evenkeel.dev/v2", "objects": objects}});
        let body = review.to_string() + &" ".repeat(mebibytes << 20);
        let head = "POST /convert/snails.test.evenkeel.dev HTTP/1.1\r\nHost: a\r\nConnection: close";
        format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    };

    for conversions in 1..=4 {
        let mut caller = dial().await;
        caller.write_all(request(63).as_bytes()).await.unwrap();
        caller.flush().await.unwrap();
        GATE.holds(conversions).await;
    }
    let in_flight = || metric(&operator, "controller_runtime_webhook_requests_in_flight");
    eventually("the callers to be gone", async || (in_flight() == 0.0).then_some(())).await;
    exchange(dial().await, request(5).as_bytes()).await;
    let refused = calls(&operator, 503);
    GATE.open();
    assert_eq!(refused, 1.0);
    let convert = async || exchange(dial().await, request(5).as_bytes()).await.filter(|(status, _)| *status == 200);
    assert!(eventually("room", convert).await.1.contains("Success"));
}
