//! A child whose immutable fields are to change.

use super::*;
use evenkeel::Propagation;

#[tokio::test]
async fn a_refusal_has_its_causes_as_data_and_those_of_a_secret_hold_no_value() {
    let rig = Rig::shared().await;
    let run = Puppet::start(&rig, &["a"], |it| it.owns::<StatefulSet>().owns::<Secret>()).await.next("a").await;
    run.own(rig.stateful_set("db", "1Gi")).await.unwrap();
    let error = fails(run.own(rig.stateful_set("db", "2Gi")).await, ErrorKind::Invalid, "Forbidden");
    assert_eq!((&*error.causes()[0].field, &*error.causes()[0].reason), ("spec", "FieldValueForbidden"));

    let secret = |sort: &str| typed::<Secret>(json!({"metadata": {"name": "s"}, "type": sort}));
    run.own(secret("first")).await.unwrap();
    let error = run.own(secret("hunter2")).await.unwrap_err();
    assert_eq!((&*error.causes()[0].field, &*error.causes()[0].message), ("type", "field is immutable"));
    let remade = run.own(secret("second")).recreate_if_immutable(Propagation::Background).await.unwrap();
    assert_eq!((remade.type_.as_deref(), is_terminating(&remade)), (Some("second"), false));
}

#[tokio::test]
async fn the_old_child_is_returned_while_it_goes_and_its_going_wakes_the_run_that_makes_the_new() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], Controller::owns::<StatefulSet>).await;
    let own = |run: &Turn, size| run.own(rig.stateful_set("db", size)).recreate_if_immutable(Propagation::Orphan);
    let run = puppet.next("a").await;
    let first = own(&run, "1Gi").await.unwrap();
    assert!(!is_terminating(&own(&run, "2Gi").dry_run().await.unwrap()));
    let going = own(&run, "2Gi").await.unwrap();
    assert_eq!((is_terminating(&going), going.uid(), going.finalizers()), (true, first.uid(), &["orphan".into()][..]));
    let sent = rig.proxy.count(Match::writes());
    assert_eq!((own(&run, "2Gi").await.unwrap().uid(), rig.proxy.count(Match::writes())), (first.uid(), sent));
    run.done();
    puppet.assert_rests(&rig).await;

    rig.other_patches::<StatefulSet>("db", json!({"metadata": {"finalizers": null}})).await;
    let second = own(&puppet.next("a").await, "2Gi").await.unwrap();
    assert!(second.uid() != first.uid() && !is_terminating(&second));
}

#[tokio::test]
async fn the_old_child_stays_if_the_new_one_would_be_refused() {
    let rig = Rig::shared().await;
    let run = Puppet::start(&rig, &["a"], Controller::owns::<StatefulSet>).await.next("a").await;
    let first = run.own(rig.stateful_set("db", "1Gi")).await.unwrap();
    let mut faulty = rig.stateful_set("db", "2Gi");
    faulty.spec.as_mut().unwrap().pod_management_policy = Some("Chaotic".into());
    let own = |set| run.own(set).recreate_if_immutable(Propagation::Background);
    fails(own(faulty.clone()).await, ErrorKind::Invalid, "is left as it is");
    fails(own(faulty).create_only().await, ErrorKind::Misuse, "keep one");
    assert_eq!(rig.stored::<StatefulSet>("db").await, Some(first));
}
