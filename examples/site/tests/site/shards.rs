//! `--shard` among real processes.

use crate::{
    replicas::{Replica, check_writes},
    soak::{put_content, put_site},
    support::PROGRAM,
};
use evenkeel::Client;
use evenkeel_test::{Cluster, Match, eventually};
use site_operator::Site;
use std::{process::Command, time::Instant};

const SITES: usize = 20;

async fn user_of(cluster: &Cluster) -> Client {
    let user = Client::builder("user").config(cluster.config()).connect().await.unwrap();
    for number in 0..SITES {
        assert!(put_content(&user, number, 0).await);
    }
    user
}

/// Gives every Site this many replicas, and waits until each has run.
async fn resize_all(user: &Client, replicas: u8) {
    for number in 0..SITES {
        assert!(put_site(user, number, replicas).await);
    }
    let has_run = |site: &Site| site.status.as_ref().and_then(|it| it.observed_generation) == site.metadata.generation;
    eventually("every Site", async || user.list::<Site>().await.unwrap().iter().all(|it| has_run(it)).then_some(()))
        .await;
}

async fn until_balanced(replicas: &[Replica]) {
    eventually("a balance", async || {
        let counts: Option<Vec<f64>> = replicas.iter().map(|it| it.metric("evenkeel_shard_buckets")).collect();
        counts.filter(|all| all.iter().sum::<f64>() == 128.0 && all.iter().all(|it| *it as usize >= 128 / all.len()))
    })
    .await;
}

async fn stop(replica: &mut Replica) {
    replica.program.signal("TERM");
    assert_eq!(replica.program.end().await.0, 0);
}

async fn until_it_has_looked_twice(replica: &Replica) {
    eventually("two looks", async || (replica.proxy.count(Match::get("leases")) >= 2).then_some(())).await;
}

/// From `electing` to this program with the flag, and back.
async fn roll_on_and_off(electing: &str) {
    let cluster = Cluster::start().await.unwrap();
    let (account, user) = (cluster.install_operator(PROGRAM).await.unwrap(), user_of(&cluster).await);
    let mut replicas = vec![Replica::start(electing, account.config(), "--leader-elect").await];
    resize_all(&user, 1).await;
    for _ in 0..2 {
        replicas.push(Replica::start(PROGRAM, account.config(), "--shard").await);
    }
    until_it_has_looked_twice(&replicas[2]).await;
    resize_all(&user, 2).await;
    stop(&mut replicas[0]).await;
    until_balanced(&replicas[1..]).await;
    resize_all(&user, 3).await;

    replicas.push(Replica::start(electing, account.config(), "--leader-elect").await);
    stop(&mut replicas[1]).await;
    until_it_has_looked_twice(&replicas[3]).await;
    resize_all(&user, 4).await;
    stop(&mut replicas[2]).await;
    resize_all(&user, 5).await;
    assert!(replicas.iter().all(|replica| replica.proxy.count(Match::write("deployments")) > 0));
    check_writes(&replicas);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_flag_goes_on_and_off_in_a_rolling_update() {
    roll_on_and_off(PROGRAM).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the site-operator of a release, at the path in EVENKEEL_RELEASED_SITE_OPERATOR"]
async fn the_flag_goes_on_and_off_beside_a_release_that_does_not_know_it() {
    roll_on_and_off(&std::env::var("EVENKEEL_RELEASED_SITE_OPERATOR").unwrap()).await;
}

/// It prints how long each hand-over took, for docs/maintainers/test-results.md.
#[tokio::test(flavor = "multi_thread")]
async fn settled_sites_move_with_no_write_when_a_replica_stops_and_when_one_is_killed() {
    let cluster = Cluster::start().await.unwrap();
    let (account, user) = (cluster.install_operator(PROGRAM).await.unwrap(), user_of(&cluster).await);
    let mut first = Replica::start(PROGRAM, account.config(), "--shard").await;
    resize_all(&user, 1).await;
    stop(&mut first).await;
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Replica::start(PROGRAM, account.config(), "--shard").await);
    }
    until_balanced(&replicas).await;

    for (at, signal) in ["TERM", "KILL"].into_iter().enumerate() {
        let began = Instant::now();
        replicas[at].program.signal(signal);
        until_balanced(&replicas[at + 1..]).await;
        println!("{signal}: every bucket is served after {:.2?}", began.elapsed());
    }
    let runs = || replicas[2].metric("controller_runtime_reconcile_total");
    eventually("a run of every Site", async || runs().filter(|runs| *runs >= SITES as f64)).await;
    stop(&mut replicas[2]).await;
    for Replica { proxy, .. } in &replicas {
        assert_eq!(proxy.count(Match::writes()), proxy.count(Match::write("leases")));
    }
}

#[test]
fn the_manifests_pass_the_flag_on_to_three_replicas() {
    let output = Command::new(PROGRAM).args(["manifests", "--image", "site", "--shard"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(["- --shard\n", "replicas: 3\n", "- leases\n"].iter().all(|part| text.contains(part)), "{text}");
}
