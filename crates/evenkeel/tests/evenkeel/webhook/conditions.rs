//! Match conditions, and the declaration of a reinvocation.

use super::{gatekeeper, options, start};
use crate::support::{Rig, Widget};
use evenkeel::{
    Admission, Operator, Review, Verdict, k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration,
};
use serde_json::json;

fn closed() -> Admission<Widget> {
    Admission::validate("closed", async |_: Review<Widget>| Ok(Verdict::deny("closed")))
}

#[tokio::test]
async fn a_webhook_is_asked_only_where_all_its_conditions_hold() {
    let rig = Rig::shared().await;
    let closed = closed().match_condition("big", "object.spec.size > 9");
    let closed = closed.match_condition("example.com/plain", "object.spec.note == ''");
    start(&rig, gatekeeper(&rig).admission(closed), options(&rig)).await;
    for (size, note, is_asked) in [(10, "", true), (9, "", false), (10, "special", false)] {
        let mut widget = rig.widget("a");
        (widget.spec.size, widget.spec.note) = (size, note.into());
        let denial = rig.other.create(widget).dry_run().await.err();
        assert_eq!(denial.map(|error| error.to_string().contains("request: closed")), is_asked.then_some(true));
    }
}

#[tokio::test]
async fn a_setting_that_is_no_longer_declared_is_taken_off_the_server() {
    let rig = Rig::shared().await;
    let hook = || Admission::mutate("idle", async |_: Review<Widget>| Ok(Verdict::allow()));
    let condition = json!([{"name": "never", "expression": "false"}]);
    for (hook, expected) in [
        (hook().match_condition("never", "false").reinvoke_if_needed(), json!([condition, "IfNeeded"])),
        (hook().reinvoke_if_needed(), json!([null, "IfNeeded"])),
        (hook(), json!([null, "Never"])),
    ] {
        // With one URL throughout, nothing else differs. No Widget is written, so it is never called.
        let options = options(&rig).webhook_url("https://127.0.0.1:1");
        let operator = Operator::new(&rig.namespace).admission(hook).start(options).await.unwrap();
        operator.ready().await.unwrap();
        let stored = rig.other.get::<MutatingWebhookConfiguration>(&rig.namespace).await.unwrap().unwrap();
        let stored = &stored.webhooks.as_ref().unwrap()[0];
        assert_eq!(json!([stored.match_conditions, stored.reinvocation_policy]), expected);
        operator.stop().await.unwrap();
    }
}

#[tokio::test]
async fn a_wrong_condition_or_reinvocation_is_reported_at_start() {
    let rig = Rig::shared().await;
    for (webhook, fault) in [
        (closed().match_condition("a b", "true"), "write it as a label's key"),
        (closed().match_condition("a", "true").match_condition("a", "true"), "declared twice"),
        (closed().match_condition("a", " "), "is empty"),
        ((0..65).fold(closed(), |hook, n| hook.match_condition(n.to_string(), "true")), "allows 64"),
        (closed().reinvoke_if_needed(), "leave out `.reinvoke_if_needed()`"),
    ] {
        let error = gatekeeper(&rig).admission(webhook).start(options(&rig)).await.unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
    let unsound = gatekeeper(&rig).admission(closed().match_condition("a", "object.spec >"));
    let error = unsound.start(options(&rig)).await.unwrap().ready().await.unwrap_err();
    assert!(error.to_string().contains("matchConditions[0].expression"), "{error}");
}
