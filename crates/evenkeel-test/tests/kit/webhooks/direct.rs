//! Handlers that are called with no cluster.

use std::time::Duration;

use evenkeel::{Admission, Client, Key, Operation, Review, Verdict, kube::ResourceExt};
use evenkeel_test::{Cluster, Error, Proposal, convert};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::fixtures::{check_size, disk, label_size, labeller, limit, v1::Disk, v2, versions};

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[tokio::test]
async fn a_verdict_shows_its_denial_and_its_warnings() {
    let verdict = Proposal::create(disk("a", 95)).ask(limit()).await.unwrap();
    assert_eq!((verdict.is_allowed(), verdict.denial()), (true, None));
    assert_eq!(verdict.warnings(), ["near the limit"]);

    let shrink = Proposal::update(disk("a", 2), disk("a", 1));
    for verdict in [shrink.ask(limit()).await.unwrap(), check_size(shrink.review().await.unwrap()).await.unwrap()] {
        assert_eq!((verdict.is_allowed(), verdict.denial()), (false, Some("a disk cannot shrink")));
        assert_fails(shrink.edited::<Disk>(&verdict), "denied: a disk cannot shrink");
    }
}

#[tokio::test]
async fn a_review_holds_what_was_proposed() {
    let review: Review<Disk> = Proposal::create(disk("a", 1)).review().await.unwrap();
    assert_eq!((review.operation(), review.is_dry_run(), review.before().is_some()), (Operation::Create, false, false));

    let user = UserInfo { username: Some("ada".into()), groups: Some(vec!["staff".into()]), ..UserInfo::default() };
    let deletion = Proposal::delete(disk("a", 1)).user(user.clone()).dry_run();
    let review: Review<Disk> = deletion.review().await.unwrap();
    assert_eq!((review.operation(), review.is_dry_run(), review.user()), (Operation::Delete, true, &user));
    assert_eq!(review.object().name_any(), "a");
    assert_fails(deletion.edited::<Disk>(&Verdict::allow()), "a deletion leaves none");
}

#[tokio::test]
async fn an_edit_gives_the_object_with_the_fields_that_its_type_lacks() {
    let mut object = json!(disk("a", 7));
    object["spec"]["newer"] = "kept".into();
    let proposal = Proposal::create(&object);
    assert_eq!(proposal.edited::<Value>(&Verdict::allow()).unwrap(), object);

    object["metadata"]["labels"] = json!({ "size": "7" });
    let by_function = label_size(proposal.review().await.unwrap()).await.unwrap();
    for verdict in [proposal.ask(labeller()).await.unwrap(), by_function] {
        assert_eq!(proposal.edited::<Value>(&verdict).unwrap(), object);
    }
}

#[tokio::test]
async fn an_object_that_does_not_decode_is_denied_unless_it_only_loses_a_finalizer() {
    let mut broken = json!(disk("a", 1));
    broken["spec"]["gibibytes"] = "many".into();
    let verdict = Proposal::create(&broken).ask(limit()).await.unwrap();
    assert!(verdict.denial().unwrap().contains("does not decode"), "{verdict:?}");
    assert_fails(Proposal::create(&broken).review::<Disk>().await, "does not decode");

    let mut held = broken.clone();
    held["metadata"]["finalizers"] = json!(["example.com/a"]);
    assert!(Proposal::update(held, broken).ask(limit()).await.unwrap().is_allowed());
}

#[tokio::test]
async fn a_write_that_the_webhook_is_not_registered_for_passes() {
    let allows = async |proposal: Proposal, admission| proposal.ask(admission).await.unwrap().is_allowed();
    let (plain, mut labelled) = (disk("a", 500), disk("a", 500));
    labelled.labels_mut().insert("checked".into(), "yes".into());

    assert!(allows(Proposal::delete(&plain), limit()).await);
    assert!(!allows(Proposal::delete(&plain), limit().operations([Operation::Delete])).await);
    assert!(allows(Proposal::create(&plain), limit().labels("checked")).await);
    assert!(!allows(Proposal::update(&labelled, &plain), limit().labels("checked")).await);
}

#[tokio::test]
async fn a_call_with_no_verdict_says_why() {
    let proposal = Proposal::create(disk("a", 1));
    let fails = Admission::validate("a", async |_: Review<Disk>| Err("no luck".into()));
    assert_fails(proposal.ask(fails.fail_open()).await, r#"the webhook "a" failed: no luck"#);
    let panics = Admission::validate("a", async |_: Review<Disk>| panic!("oh"));
    assert_fails(proposal.ask(panics).await, "it panicked: oh");
    let hangs = Admission::validate("a", async |_: Review<Disk>| std::future::pending().await);
    assert_fails(proposal.ask(hangs.timeout(Duration::from_secs(1))).await, "cancelled after 1s");
    assert_fails(proposal.ask(Admission::validate("a", label_size)).await, "a validating webhook cannot edit");
    assert_fails(proposal.ask(Admission::validate("A!", check_size)).await, "its name must be");
}

#[tokio::test]
async fn a_handler_reads_through_the_client_that_it_is_given_and_fails_without_one() {
    let reader = || {
        Admission::validate("reader", async |review: Review<Disk>| {
            let namespace = review.client().get::<Namespace>(Key::from("default")).await?;
            Ok(Verdict::deny(namespace.ok_or("there is none")?.name_any()))
        })
    };
    let proposal = Proposal::create(disk("a", 1));
    assert_fails(proposal.ask(reader()).await, "give its `Proposal` a `.client(..)`");

    let client = Client::builder("user").config(Cluster::shared().await.unwrap().config()).connect().await.unwrap();
    assert_eq!(proposal.client(&client).ask(reader()).await.unwrap().denial(), Some("default"));
}

#[test]
fn a_conversion_keeps_the_metadata_and_names_the_object_when_it_fails() {
    let mut new: v2::Disk = convert(versions(), disk("a", 2), "v2").unwrap();
    assert_eq!((new.spec.mebibytes, &new.metadata), (2048, &disk("a", 2).metadata));
    for version in ["v1", "webhooks.example.com/v1"] {
        assert_eq!(convert::<_, Value>(versions(), &new, version).unwrap(), json!(disk("a", 2)));
    }

    assert_fails(convert::<_, Value>(versions(), &new, "v3"), "does not know");
    new.spec.mebibytes = 1;
    assert_fails(convert::<_, Disk>(versions(), &new, "v1"), "default/a from webhooks.example.com/v2");
}

#[test]
fn a_partial_object_is_converted_as_for_an_apply() {
    let part = json!({ "apiVersion": "webhooks.example.com/v1", "kind": "Disk", "metadata": { "name": "a" } });
    let converted: Value = convert(versions(), part, "v2").unwrap();
    assert_eq!(converted["apiVersion"], "webhooks.example.com/v2");
    assert!(converted["spec"]["mebibytes"].is_null(), "{converted}");
}
