//! Three replicas and 2,000 Sites under constant change and constant trouble.
//!
//! In the first half, any replica may be killed or paused. In the second the leader is spared, so that its footprint
//! can be followed.

use crate::{
    replicas::{Replica, check_writes},
    support::PROGRAM,
};
use evenkeel::{
    Client, Key, Patch,
    kube::{ResourceExt, core::PartialObjectMeta},
};
use evenkeel_test::{Cluster, Match, Reply, eventually};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use serde_json::{Value, json};
use site_operator::Site;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};
use tokio::time::sleep;

const SITES: usize = 2000;
const SITES_PER_CONTENT: usize = 5;
const WATCHED: [&str; 4] = ["sites", "configmaps", "deployments", "services"];

pub fn key(prefix: &str, number: usize) -> Key {
    Key::new("default", format!("{prefix}-{number}"))
}

pub async fn put_site(user: &Client, number: usize, replicas: u8) -> bool {
    let spec = json!({"content": key("content", number / SITES_PER_CONTENT).name(), "replicas": replicas});
    user.patch::<Site>(key("site", number), Patch::apply(json!({"spec": spec}))).await.is_ok()
}

pub async fn put_content(user: &Client, number: usize, page: u8) -> bool {
    user.patch::<ConfigMap>(key("content", number), Patch::apply(json!({"data": {"page": page.to_string()}})))
        .await
        .is_ok()
}

/// Returns how many changes it made.
async fn change(user: &Client, until: Instant) -> usize {
    let (mut random, mut made) = (fastrand::Rng::with_seed(1), 0);
    while Instant::now() < until {
        let (site, choice) = (random.usize(..SITES), random.u8(..3));
        made += usize::from(match random.u8(..10) {
            0 => put_content(user, site / SITES_PER_CONTENT, choice).await,
            1 => user.delete::<Service>(key("site", site)).await.is_ok(),
            2 => user
                .patch::<Deployment>(key("site", site), Patch::merge(json!({"spec": {"replicas": 9}})))
                .await
                .is_ok(),
            // A later change brings it back.
            3 => user.delete::<Site>(key("site", site)).await.is_ok(),
            _ => put_site(user, site, choice).await,
        });
        sleep(Duration::from_millis(200)).await;
    }
    made
}

/// Plays the garbage collector. A controller manager would also make thousands of Pods.
async fn collect<K: evenkeel::Object<DynamicType = ()>>(user: &Client) -> Result<(), evenkeel::Error> {
    // Children first: one that is made after the list of owners would look orphaned.
    let children = user.list::<PartialObjectMeta<K>>().await?;
    let owners: BTreeSet<_> =
        user.list::<PartialObjectMeta<Site>>().await?.iter().filter_map(|site| site.uid()).collect();
    for child in
        children.iter().filter(|child| child.owner_references().iter().any(|owner| !owners.contains(&owner.uid)))
    {
        user.delete::<K>(Key::of(&**child)).uid(&child.uid().unwrap_or_default()).await?;
    }
    Ok(())
}

/// What is not yet as it should be.
async fn faults(user: &Client) -> Result<Vec<String>, evenkeel::Error> {
    let (sites, maps) = (user.list::<Site>().await?, user.list::<ConfigMap>().namespace("default").await?);
    let services = user
        .list::<Service>()
        .namespace("default")
        .await?
        .into_iter()
        .filter(|service| service.name_any() != "kubernetes");
    let services: BTreeMap<String, Value> = services.map(|service| (service.name_any(), json!(*service))).collect();
    let deployments = user.list::<Deployment>().namespace("default").await?;
    let deployments: BTreeMap<String, Value> =
        deployments.iter().map(|child| (child.name_any(), json!(**child))).collect();
    let pages: BTreeMap<String, String> =
        maps.iter().map(|map| (map.name_any(), json!(map.data).to_string())).collect();

    let (mut faults, mut hashes) = (Vec::new(), BTreeSet::new());
    for site in &sites {
        let [deployment, service] =
            [&deployments, &services].map(|all| all.get(&site.name_any()).unwrap_or(&Value::Null));
        let owned = [deployment, service]
            .iter()
            .all(|child| child["metadata"]["ownerReferences"][0]["uid"] == json!(site.uid()));
        let observed = site.status.as_ref().and_then(|status| status.observed_generation) == site.metadata.generation;
        faults.extend(
            (!owned || !observed || deployment["spec"]["replicas"] != site.spec.replicas).then(|| site.name_any()),
        );
        hashes.insert((
            &pages[&site.spec.content],
            deployment["spec"]["template"]["metadata"]["annotations"].to_string(),
        ));
    }
    let distinct: BTreeSet<_> = hashes.iter().map(|(page, _)| page).collect();
    faults.extend((hashes.len() != distinct.len()).then(|| "a content hash is stale".into()));
    faults.extend(([deployments.len(), services.len()] != [sites.len(); 2]).then(|| "a duplicate or a ghost".into()));
    Ok(faults)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes 30 minutes, or EVENKEEL_SOAK_MINUTES; Linux only"]
async fn it_converges_with_one_leader_at_a_time_and_a_flat_footprint() {
    soak("--leader-elect").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes 30 minutes, or EVENKEEL_SOAK_MINUTES; Linux only"]
async fn it_converges_with_three_replicas_that_shard() {
    soak("--shard").await;
}

async fn soak(mode: &str) {
    let minutes = std::env::var("EVENKEEL_SOAK_MINUTES").map_or(30, |minutes| minutes.parse().unwrap());
    let cluster = Cluster::start().await.unwrap();
    let account = cluster.install_operator(PROGRAM).await.unwrap();
    let user = Client::builder("user").config(cluster.config()).connect().await.unwrap();
    for number in 0..SITES {
        assert!(put_content(&user, number / SITES_PER_CONTENT, 0).await && put_site(&user, number, 1).await);
    }
    let (mut live, mut dead) = (Vec::new(), Vec::new());
    let (length, mut random) = (Duration::from_secs(60 * minutes), fastrand::Rng::with_seed(2));
    let (end, mut troubles, mut footprints) =
        (Instant::now() + length, BTreeMap::<&str, usize>::new(), BTreeMap::new());
    let trouble = async {
        while Instant::now() < end {
            dead.extend(live.extract_if(.., |replica: &mut Replica| replica.program.has_ended()));
            while live.len() < 3 {
                live.push(Replica::start(PROGRAM, account.config(), mode).await);
            }
            let _ =
                tokio::join!(sleep(Duration::from_secs(20)), collect::<Deployment>(&user), collect::<Service>(&user));
            let spared = Instant::now() + length / 2 > end;
            let leader = live.iter().position(|replica| replica.metric("leader_election_master_status") == Some(1.0));
            if let Some(leader) = leader.map(|leader| &live[leader]).filter(|_| spared) {
                footprints.entry(leader.program.id()).or_insert_with(Vec::new).extend(leader.footprint());
            }
            let (leader, sort) = (leader.unwrap_or(0), random.u8(..7));
            let victim = &mut live[if spared && sort < 4 { (leader + 1) % 3 } else { leader }];
            *troubles
                .entry(["kills", "kills", "pauses", "pauses", "restarts", "gaps", "gaps"][sort as usize])
                .or_default() += 1;
            match sort {
                0 | 1 => victim.program.kill(),
                2 | 3 => {
                    let start = Instant::now();
                    victim.program.signal("STOP");
                    sleep(Duration::from_secs(random.u64(2..25))).await;
                    victim.pauses.push((start, Instant::now()));
                    victim.program.signal("CONT");
                }
                4 => cluster.restart_api_server().await.unwrap(),
                _ => {
                    let cuts = WATCHED.map(|resource| victim.proxy.cut(Match::watch(resource)));
                    sleep(Duration::from_secs(3)).await;
                    let expire = |resource| victim.proxy.respond(Match::watch(resource).times(1), Reply::status(410));
                    let _expiries = WATCHED.map(expire);
                    drop(cuts);
                    sleep(Duration::from_secs(8)).await;
                }
            }
        }
    };
    let (changes, ()) = tokio::join!(change(&user, end), trouble);

    live.push(Replica::start(PROGRAM, account.config(), mode).await);
    let deadline = Instant::now() + Duration::from_secs(400);
    loop {
        let _ = tokio::join!(collect::<Deployment>(&user), collect::<Service>(&user));
        let faults = eventually("the state", async || faults(&user).await.ok()).await;
        assert!(faults.is_empty() || Instant::now() < deadline, "{faults:?}");
        if faults.is_empty() {
            break;
        }
        println!("{} faults are left: {:?}", faults.len(), &faults[..faults.len().min(5)]);
        sleep(Duration::from_secs(5)).await;
    }
    dead.append(&mut live);
    let ((writes, terms), samples) = (check_writes(&dead), footprints.into_values().max_by_key(Vec::len).unwrap());
    println!(
        "{changes} changes, {troubles:?}, {} processes, {writes} writes, {terms} changes of holders, {} samples",
        dead.len(),
        samples.len()
    );
    assert!(dead.iter().all(|replica| !replica.program.log().contains("panicked")));
    for (at, name) in ["resident MiB", "tasks", "file descriptors"].iter().enumerate() {
        let [early, late] = [&samples[..samples.len() / 3], &samples[samples.len() * 2 / 3..]].map(|third| {
            let mut values: Vec<f64> = third.iter().map(|sample| sample[at]).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        });
        println!("{name}: {early:.0} in the first third of one leader's term, and {late:.0} in the last");
        assert!(late <= early * 1.1 + 16.0 * f64::from(at > 0), "{name} grew");
    }
}
