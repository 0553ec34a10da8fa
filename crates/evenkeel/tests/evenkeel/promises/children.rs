//! "Our child" has one meaning: whatever went through `own`.

use super::*;

#[tokio::test]
async fn whatever_went_through_own_is_pruned_after_a_restart_too() {
    let rig = Rig::shared().await;
    rig.other_puts("adopted", "theirs").await;
    rig.other_puts("adopted-as-it-is", "theirs").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.own(rig.config_map("adopted", "ours")).adopt().await.unwrap();
    let kept = run.own(rig.config_map("adopted-as-it-is", "ours")).adopt().create_only().await.unwrap();
    assert_eq!(value(&kept), "theirs");
    run.own(rig.config_map("made-once", "ours")).create_only().await.unwrap();
    run.done();
    puppet.operator().stop().await.unwrap();

    let mut puppet = Puppet::start(&rig, &[], |it| it).await;
    let pruned = puppet.next("a").await.prune::<ConfigMap>().await.unwrap();
    assert_eq!(pruned, ["adopted", "adopted-as-it-is", "made-once"].map(|name| rig.key(name)));
    assert!(rig.other.list::<ConfigMap>().namespace(&rig.namespace).await.unwrap().is_empty());
}

#[tokio::test]
async fn children_that_were_made_by_create_and_update_are_not_pruned_by_default() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    for (name, client) in [("by-a-predecessor", &rig.other), ("by-this-manager", run.client())] {
        client.create(controlled_map(&rig, &run, name, "1")).await.unwrap();
        client.replace(controlled_map(&rig, &run, name, "2")).await.unwrap();
        rig.until_value(run.client(), name, Some("2")).await;
    }
    assert_eq!(run.list::<ConfigMap>().owned().await.unwrap().len(), 2);
    assert!(run.prune::<ConfigMap>().await.unwrap().is_empty());
    assert_eq!(rig.proxy.count(Match::delete(MAPS)), 0);
}

#[tokio::test]
async fn any_manager_prunes_all_that_the_primary_controls_and_the_run_does_not_want() {
    let rig = Rig::shared().await;
    rig.other_puts("nobodys", "theirs").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    for name in ["wanted", "unwanted"] {
        rig.other.create(controlled_map(&rig, &run, name, "1")).await.unwrap();
        rig.until_value(run.client(), name, Some("1")).await;
    }
    run.own(rig.config_map("wanted", "2")).await.unwrap();
    assert_eq!(run.prune::<ConfigMap>().any_manager().await.unwrap(), [rig.key("unwanted")]);
    let left = rig.other.list::<ConfigMap>().namespace(&rig.namespace).await.unwrap();
    assert_eq!(left.iter().map(|map| map.name_any()).collect::<Vec<_>>(), ["nobodys", "wanted"]);
}

#[tokio::test]
async fn a_child_whose_own_could_not_be_encoded_is_not_pruned() {
    #[derive(Resource, Clone, Debug, Deserialize, serde::Serialize)]
    #[resource(inherit = ConfigMap)]
    struct Unencodable {
        metadata: evenkeel::kube::core::ObjectMeta,
        /// JSON has no such keys.
        data: BTreeMap<(u8, u8), String>,
    }
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.own(rig.config_map("child", "1")).await.unwrap();
    run.end(Ok(Action::again()));

    let run = puppet.next("a").await;
    let child = Unencodable { metadata: rig.config_map("child", "").metadata, data: [((1, 2), String::new())].into() };
    run.own(child).await.unwrap_err();
    assert!(run.prune::<ConfigMap>().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_locked_create_only_returns_no_child_that_the_cache_has_left_behind() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let keep = || run.own(rig.config_map("d", "1")).create_only().locked();
    keep().await.unwrap();
    assert_eq!(outcome(keep().await), Ok(()));
    rig.other_patches::<ConfigMap>("d", json!({"data": {"value": "2"}})).await;
    rig.until_caught_up::<ConfigMap>(run.client(), "d").await;
    assert_eq!(outcome(keep().await), Err(ErrorKind::Conflict));
}
