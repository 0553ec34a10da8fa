//! The tests of a Site, on a real control plane.

use crate::{
    sites,
    support::{PROGRAM, account, rig},
};
use evenkeel_test::Cluster;
use k8s_openapi::api::core::v1::Service;
use site_operator::SiteSpec;

macro_rules! on_the_shared_cluster {
    ($($name:ident,)*) => {$(
        #[tokio::test]
        async fn $name() {
            sites::$name(Cluster::shared().await.unwrap(), account().await).await;
        }
    )*};
}

on_the_shared_cluster! {
    a_site_waits_for_its_content_becomes_ready_and_follows_edits,
    a_new_site_whose_content_exists_costs_one_run_and_three_writes,
    a_thousand_changes_to_unrelated_config_maps_cause_no_run_and_no_write,
    with_the_watches_held_a_run_reads_its_own_writes_and_makes_no_child_twice,
    a_restart_over_two_hundred_settled_sites_sends_no_write,
    a_second_run_writes_nothing,
}

#[tokio::test]
async fn it_ends_the_same_under_every_sort_of_fault() {
    let cluster = Cluster::start().await.unwrap();
    let account = cluster.install_operator(PROGRAM).await.unwrap();
    sites::it_ends_the_same_under_every_sort_of_fault(&cluster, &account).await;
}

/// Only a real server validates a Deployment.
#[tokio::test]
async fn a_site_that_the_server_refuses_says_so_and_holds_up_no_other() {
    let rig = rig().await;
    rig.content("pages", "one").await;
    rig.start().await;
    rig.site("greedy", SiteSpec { cpu: "lots".into(), ..SiteSpec::serving("pages") }).await;
    rig.site("modest", SiteSpec::serving("pages")).await;
    let (status, message) = rig.reason("greedy", "Progressing").await;
    assert!(
        status == "False" && message.contains("Deployment") && message.contains("quantities must match"),
        "{message}"
    );
    rig.reason("modest", "Progressing").await;
    assert!(rig.user.get::<Service>(rig.key("modest")).await.unwrap().is_some());

    rig.site("greedy", SiteSpec::serving("pages")).await;
    assert_eq!(rig.reason("greedy", "Progressing").await.1, "0 of 1 servers are ready");
}
