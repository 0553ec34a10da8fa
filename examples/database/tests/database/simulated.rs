//! The tests of a Database, on a simulated cluster.

use crate::{
    credentials, members,
    rig::{NAME, Rig, operator, three_members},
    shelf::Shelf,
};
use database::Database;
use evenkeel::Patch;
use evenkeel_test::{Cluster, Identity, Scene, Sweep, simulate};
use serde_json::json;
use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);

async fn install(cluster: &Cluster) -> Identity {
    cluster.install_from(operator(Shelf::default())).await.unwrap()
}

macro_rules! simulated {
    ($($module:ident::$name:ident,)*) => {$(
        #[test]
        fn $name() {
            simulate(async |cluster| $module::$name(cluster, &install(cluster).await).await);
        }
    )*};
}

simulated! {
    members::a_new_database_gets_its_members_and_settles,
    members::members_restart_one_at_a_time_and_the_leader_last,
    members::with_the_watch_held_a_second_edit_evicts_no_second_member,
    members::a_bad_image_costs_one_member_until_it_is_mended,
    members::a_budget_that_refuses_holds_up_the_rollout,
    members::it_grows_at_once_and_shrinks_by_one_member_at_a_time,
    members::a_new_volume_template_replaces_the_set_and_no_member,
    members::a_paused_database_is_left_alone_until_it_is_resumed,
    credentials::a_copy_is_made_repaired_and_deleted_with_its_database,
    credentials::a_missing_namespace_holds_up_nothing_else,
}

#[test]
fn backups_keep_their_schedule_and_a_restart_repeats_only_the_one_under_way() {
    simulate(async |cluster| {
        let (rig, shelf) = (Rig::new(cluster, &install(cluster).await).await, Shelf::taking(MINUTE));
        let first = operator(shelf.clone()).start(rig.options()).await.unwrap();
        rig.create(NAME).await;
        rig.edit(json!({"backupEverySeconds": 120})).await;

        // They are due after two minutes, and two minutes after each has ended. Nothing else wakes the Database.
        cluster.advance(MINUTE / 2).await;
        for (begun, kept) in [(0, 0), (1, 0), (1, 1), (1, 1), (2, 1)] {
            cluster.advance(MINUTE).await;
            assert_eq!((shelf.begun().len(), shelf.kept().len()), (begun, kept));
        }
        first.stop().await.unwrap();
        operator(shelf.clone()).start(rig.options()).await.unwrap();
        cluster.advance(MINUTE * 3 / 2).await;

        let kept = shelf.kept();
        assert_eq!(shelf.begun(), [&*kept[0], &kept[1], &kept[1]]);
        assert_eq!((kept.len(), &rig.last_backup().await.unwrap().name), (2, &kept[1]));
    });
}

/// It has no stand-in, so it covers the children and not the members. The storms cover those.
#[test]
fn it_ends_the_same_under_every_sort_of_fault() {
    simulate(async |_| {
        let cluster = Cluster::builder().controller_manager(true).start().await.unwrap();
        let scenario = async |scene: &Scene| {
            let (user, key) = (scene.user(), scene.key(NAME));
            user.patch::<Database>(&key, Patch::apply(three_members())).await.unwrap();
            for spec in [json!({"clientNamespaces": [scene.namespace()]}), json!({"storage": "2Gi"})] {
                scene.settle().await;
                user.patch::<Database>(&key, Patch::merge(json!({"spec": spec}))).await.unwrap();
            }
            scene.settle().await;
            user.patch::<Database>(&key, Patch::merge(json!({"spec": {"clientNamespaces": []}}))).await.unwrap();
        };
        let account = install(&cluster).await;
        Sweep::new(&cluster, || operator(Shelf::default())).account(&account).sample(3).run(scenario).await.unwrap();
    });
}
