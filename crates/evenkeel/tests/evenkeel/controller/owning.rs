//! Children: whose they are, and what happens when somebody disagrees.

use super::puppet::*;

fn owner(child: &ConfigMap) -> Option<&str> {
    child.owner_references().first().map(|owner| &*owner.name)
}

#[tokio::test]
async fn an_owner_reference_that_was_removed_unseen_is_not_put_back() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    run.own(rig.config_map("d", "1")).await.unwrap();
    rig.other_patches::<ConfigMap>("d", json!({"metadata": {"ownerReferences": null}})).await;
    fails(run.own(rig.config_map("d", "2")).await, ErrorKind::NotOwned, ".adopt()");
    let stored = rig.stored("d").await.unwrap();
    assert_eq!((owner(&stored), value(&stored)), (None, "1"));
    assert_eq!(owner(&run.own(rig.config_map("d", "2")).adopt().await.unwrap()), Some("a"));
}

#[tokio::test]
async fn of_two_primaries_that_own_one_name_one_is_refused_and_nothing_loops() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a", "b"], |it| it).await;
    let ((a, b), slow) = (puppet.both().await, rig.proxy.delay_request(Match::patch(MAPS).times(1)));
    let refused = meanwhile(b.own(rig.config_map("d", "b")).adopt(), async {
        slow.wait_hits(1).await;
        a.own(rig.config_map("d", "a")).await.unwrap();
        slow.lift();
    });
    fails(refused.await, ErrorKind::NotOwned, "Widget a controls it");
    a.done();
    b.done();
    let again = puppet.next("b").await;
    let error = fails(again.own(rig.config_map("d", "b")).await, ErrorKind::NotOwned, "choose another name");
    again.end(Err(Failure::terminal(error)));
    puppet.assert_rests(&rig).await;
    assert_eq!((rig.proxy.count(Match::patch(MAPS)), value(&rig.stored("d").await.unwrap())), (2, "a"));
}

#[tokio::test]
async fn a_field_from_an_apply_whose_response_was_lost_is_removed_when_the_intent_returns() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    run.own(rig.config_map("d", "1")).await.unwrap();
    let lost = rig.proxy.drop_response(Match::patch(MAPS).times(1));
    let refused = rig.proxy.respond(Match::patch(MAPS), Reply::status(403));
    fails(run.own(rig.labelled_map("d", ("x", "1"))).await, ErrorKind::OutcomeUnknown, "response was lost");
    assert!(rig.stored::<ConfigMap>("d").await.unwrap().labels().contains_key("x"));
    drop((lost, refused));

    run.own(rig.config_map("d", "1")).await.unwrap();
    assert!(rig.stored::<ConfigMap>("d").await.unwrap().labels().is_empty());
}

#[tokio::test]
async fn create_only_makes_a_child_once_and_then_returns_what_is_there() {
    let rig = Rig::shared().await;
    rig.other_puts("found", "theirs").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    for password in ["first", "second"] {
        assert_eq!(value(&run.own(rig.config_map("d", password)).create_only().await.unwrap()), "first");
    }
    assert_eq!(rig.proxy.count(Match::write(MAPS)), 1);
    let adopted = run.own(rig.config_map("found", "ours")).create_only().adopt().await.unwrap();
    assert_eq!((owner(&adopted), value(&adopted)), (Some("a"), "theirs"));
}

#[tokio::test]
async fn prune_takes_only_this_controllers_children_that_the_run_did_not_try_to_own() {
    let rig = Rig::shared().await;
    rig.other_puts("nobodys", "1").await;
    let (mut one, mut two) = Puppet::pair(&rig, Controller::owns::<ConfigMap>).await;
    let (run, others) = (one.next("a").await, two.next("a").await);
    others.own(rig.config_map("others", "1")).await.unwrap();
    for name in ["kept", "refused", "unwanted"] {
        run.own(rig.config_map(name, "1")).await.unwrap();
    }
    run.end(Ok(Action::again()));

    let run = one.next("a").await;
    run.own(rig.config_map("kept", "1")).await.unwrap();
    fails(run.own(rig.labelled_map("refused", ("not a label", ""))).await, ErrorKind::Invalid, "not a label");
    assert_eq!(run.prune::<ConfigMap>().dry_run().await.unwrap(), [rig.key("unwanted")]);
    assert_eq!(run.prune::<ConfigMap>().await.unwrap(), [rig.key("unwanted")]);
    let left = names(rig.other.list::<ConfigMap>().namespace(&rig.namespace).await);
    assert_eq!(left, ["kept", "nobodys", "others", "refused"]);
}

#[tokio::test]
async fn a_child_that_was_edited_out_of_the_selector_is_brought_back() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.cache(Watch::<ConfigMap>::new().labels("app=web"))).await;
    let run = puppet.next("a").await;
    let made = run.own(rig.labelled_map("d", ("app", "web"))).await.unwrap();
    run.done();
    rig.other_patches::<ConfigMap>("d", json!({"metadata": {"labels": null}})).await;

    let run = puppet.next("a").await;
    assert_eq!(run.value("d").await, None);
    assert_eq!(run.own(rig.labelled_map("d", ("app", "web"))).await.unwrap().uid(), made.uid());
    assert_eq!(run.value("d").await.unwrap(), "1");
}

#[tokio::test]
async fn a_fight_over_a_field_is_slowed_and_the_warning_names_the_field_and_the_rival() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let mut rounds = 0;
    while metric(puppet.operator(), "evenkeel_objects_slowed") == 0.0 {
        rounds += 1;
        assert!(rounds < 10, "it is never slowed");
        let run = puppet.next("a").await;
        run.own(rig.config_map("d", "our-private-value")).await.unwrap();
        run.done();
        rig.other_puts("d", "their-private-value").await;
    }
    let note = rig.note("Slowed").await;
    assert!(note.contains("data.value of ConfigMap") && note.contains(r#""other" writes it too"#), "{note}");
    assert!(!note.contains("private"), "{note}");
    puppet.next("a").await;
}

#[tokio::test]
async fn a_child_whose_list_is_reshuffled_by_each_run_is_slowed_and_the_path_is_named() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], Controller::owns::<Secret>).await;
    for round in 0..7 {
        let (run, mut secret) = (puppet.next("a").await, Secret { metadata: rig.meta("d"), ..Secret::default() });
        secret.metadata.finalizers = Some([0, 1].map(|n| format!("test.evenkeel.dev/{}", (n + round) % 2)).into());
        run.own(secret).await.unwrap();
        run.end(Ok(Action::again()));
    }
    let note = rig.note("Slowed").await;
    assert!(note.contains("metadata.finalizers.0") && note.contains("HashMap"), "{note}");
}
