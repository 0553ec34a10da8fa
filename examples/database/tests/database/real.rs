//! The tests of a Database, on a real control plane.

use crate::{
    credentials, members,
    rig::{NAME, Rig, operator},
};
use database::Directory;
use evenkeel_test::{Cluster, Identity, eventually};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Secret, rbac::v1::ClusterRole};
use kube::{Api, ResourceExt};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::OnceCell,
};

async fn shared() -> (&'static Cluster, &'static Identity) {
    static ACCOUNT: OnceCell<Identity> = OnceCell::const_new();
    let cluster = Cluster::shared().await.unwrap();
    let install = async || cluster.install_operator(env!("CARGO_BIN_EXE_database-operator")).await.unwrap();
    (cluster, ACCOUNT.get_or_init(install).await)
}

macro_rules! on_the_shared_cluster {
    ($($module:ident::$name:ident,)*) => {$(
        #[tokio::test]
        async fn $name() {
            let (cluster, account) = shared().await;
            $module::$name(cluster, account).await;
        }
    )*};
}

on_the_shared_cluster! {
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

#[tokio::test]
async fn its_rights_are_these_and_no_more() {
    let roles = Api::<ClusterRole>::all(shared().await.0.client().unwrap());
    let mut rights = BTreeMap::<String, BTreeSet<String>>::new();
    for rule in roles.get("database-operator").await.unwrap().rules.unwrap() {
        for resource in rule.resources.unwrap() {
            rights.entry(resource).or_default().extend(rule.verbs.clone());
        }
    }
    let of_a_child = ["create", "delete", "get", "list", "patch", "watch"];
    let expected = json!({
        "databases": ["get", "list", "patch", "watch"],
        "databases/finalizers": ["update"],
        "databases/status": ["patch"],
        "events": ["create", "patch"],
        "poddisruptionbudgets": of_a_child,
        "pods": ["get", "list", "watch"],
        "pods/eviction": ["create"],
        "secrets": of_a_child,
        "services": of_a_child,
        "statefulsets": of_a_child,
        "statefulsets/scale": ["patch"],
    });
    assert_eq!(json!(rights), expected);
}

/// Only a real server validates a StatefulSet.
#[tokio::test]
async fn a_volume_template_that_the_server_refuses_costs_no_set() {
    let (cluster, account) = shared().await;
    // An older server, such as 1.30, refuses no volume template.
    if cluster.client().unwrap().apiserver_version().await.unwrap().minor.parse::<u32>().unwrap() < 34 {
        return;
    }
    let (rig, _operator) = Rig::running(cluster, account).await;
    let old = rig.get::<StatefulSet>(NAME).await;
    rig.edit(json!({"storage": "-1Gi"})).await;
    rig.event("must be greater than zero").await;
    let kept = rig.get::<StatefulSet>(NAME).await;
    assert_eq!((kept.uid(), &kept.metadata.deletion_timestamp), (old.uid(), &None));
}

/// Plays the leader: takes one request, and announces a snapshot of this length.
async fn serve(leader: &TcpListener, password: &str, length: usize) -> TcpStream {
    let stream = eventually("a request for a snapshot", async || leader.accept().await.ok()).await.0;
    let (mut stream, mut request) = (BufReader::new(stream), String::new());
    stream.read_line(&mut request).await.unwrap();
    assert_eq!(request, format!("SNAPSHOT {password}\n"));
    stream.write_u64(length as u64).await.unwrap();
    stream.into_inner()
}

#[tokio::test]
async fn a_backup_is_kept_whole_or_not_at_all_and_holds_up_no_run() {
    let (cluster, account) = shared().await;
    let (rig, directory) = (Rig::new(cluster, account).await, tempfile::tempdir().unwrap());
    let leader = TcpListener::bind("127.0.0.1:0").await.unwrap();
    operator(Directory::new(directory.path())).start(rig.options()).await.unwrap();
    rig.create(NAME).await;
    let password =
        String::from_utf8(rig.get::<Secret>(NAME).await.data.as_ref().unwrap()["password"].0.clone()).unwrap();
    let data: Vec<u8> = (0..600_000_u32).map(|n| (n % 251) as u8).collect();
    let files = || std::fs::read_dir(directory.path().join(&rig.namespace).join(NAME)).unwrap().count();

    rig.edit(json!({"port": leader.local_addr().unwrap().port(), "backupEverySeconds": 1})).await;
    serve(&leader, &password, data.len()).await.write_all(&data[..300_000]).await.unwrap();
    let failure = rig.event("cannot back up").await;
    assert!(failure.contains("early eof") && !failure.contains(&password), "{failure}");
    assert_eq!(files(), 0);

    let mut second = serve(&leader, &password, data.len()).await;
    rig.edit(json!({"replicas": 4})).await;
    rig.reason("Available").await;
    assert!(rig.last_backup().await.is_none());

    second.write_all(&data).await.unwrap();
    let backup = eventually("a backup", async || rig.last_backup().await).await;
    assert!(std::fs::read(directory.path().join(backup.name)).unwrap() == data);
    assert_eq!(files(), 1);
}
