//! Kinds, namespaces, controllers and clusters start and stop at random, with faults between any two requests.

use super::*;
use evenkeel::k8s_openapi::api::core::v1::ServiceAccount;
use evenkeel_test::Fault;
use std::collections::BTreeSet;

const WIDGET_NAMES: [&str; 2] = ["a", "b"];

/// Each Widget always wants the first three, and the others now and then.
fn children(widget: &str) -> [Wanted; 7] {
    let (kept, robot) = (format!("{widget}-kept"), |name: &str| child("v1", "ServiceAccount", name));
    let passing = format!("{widget}-passing");
    [
        map(&kept),
        map(&kept).at("far"),
        robot(&kept).at("far"),
        map(&passing).at("far"),
        robot(&passing),
        child("v1", "Secret", &passing).at("far"),
        child("rbac.authorization.k8s.io/v1", "ClusterRole", &passing),
    ]
}

/// It passes over some requests first, so that it can strike at any step of a start or a stop.
fn fault(proxy: &Proxy, random: &mut fastrand::Rng) -> Fault {
    let requests = Match::any().after(random.usize(..12)).times(random.usize(1..6));
    match random.u8(..7) {
        0 => proxy.drop_response(requests),
        1 => proxy.delay_response(requests),
        2 => proxy.mute(Match::any()),
        3 => proxy.hold(Match::any().query_contains("watch=true")),
        4 => proxy.respond(requests, Reply::status(404).body("no route")),
        _ => proxy.respond(requests, Reply::status(random.choice([401, 403, 410, 429, 500, 503]).unwrap())),
    }
}

async fn made<K: evenkeel::Object>(rig: &Rig, cluster: &str) -> Vec<String> {
    let keys = rig.other.list::<K>().labels("made").keys().await.unwrap();
    let kind = std::any::type_name::<K>().rsplit("::").next().unwrap();
    keys.iter().map(|key| format!("{cluster} {kind} {}", key.name())).collect()
}

async fn all_made(stage: &Stage) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for (rig, cluster) in [(&stage.home, "home"), (&stage.far, "far")] {
        all.extend(made::<ConfigMap>(rig, cluster).await);
        all.extend(made::<Secret>(rig, cluster).await);
        all.extend(made::<ServiceAccount>(rig, cluster).await);
        all.extend(made::<evenkeel::k8s_openapi::api::rbac::v1::ClusterRole>(rig, cluster).await);
    }
    all
}

async fn storm(cluster: &Cluster) {
    let home = Rig::private(Cluster::builder().controller_manager(true)).await;
    let stage = Stage::of(home, start(Cluster::builder()).await).await;
    // The simulation's seed has drawn the name.
    let mut random = fastrand::Rng::with_seed(u64::from_str_radix(&stage.namespace[5..], 16).unwrap());
    let options = stage.by_selector().shutdown_grace(Duration::from_secs(random.u64(..3)));
    let launch = async || Operator::new("test").start(options.clone().cache_sync_timeout(1000 * MINUTE)).await.unwrap();
    let controller = || retrying_composer().backoff(Duration::from_millis(100), Duration::from_secs(20));
    let mut operator = launch().await;
    let mut added = operator.add(controller()).await.unwrap();
    stage.select(&stage.namespace, true).await;
    let (mut faults, mut wanted) = (Vec::new(), [Vec::new(), Vec::new()]);
    for step in 0..40 {
        match if step < 2 { step } else { random.usize(..11) } {
            at @ 0..4 => {
                let all = children(WIDGET_NAMES[at % 2]).into_iter().enumerate();
                wanted[at % 2] = all.filter(|(n, _)| *n < 3 || random.bool()).map(|(_, child)| child).collect();
                stage.ask(WIDGET_NAMES[at % 2], &wanted[at % 2]).await;
            }
            4 | 5 => faults.push(fault(if random.bool() { &stage.proxy } else { &stage.far.proxy }, &mut random)),
            6 => faults.clear(),
            7 => stage.select(&stage.namespace, random.u8(..4) > 0).await,
            8 if random.bool() => _ = stage.other.delete::<Secret>(stage.key("far")).await.unwrap(),
            8 => stage.put_kubeconfig("far", &stage.far.proxy.config()).await,
            restarts => {
                added.remove().await.unwrap();
                if restarts == 10 {
                    operator.stop().await.unwrap();
                    operator = launch().await;
                }
                added = operator.add(controller()).await.unwrap();
            }
        }
        cluster.advance(Duration::from_millis(random.choice([0, 2, 10, 50, 500, 5_000, 90_000]).unwrap())).await;
    }

    faults.clear();
    stage.put_kubeconfig("far", &stage.far.proxy.config()).await;
    stage.select(&stage.namespace, true).await;
    cluster.advance(5 * MINUTE).await;
    let describe = |it: &Wanted| format!("{} {} {}", it.cluster.as_deref().unwrap_or("home"), it.kind, it.name);
    assert_eq!(all_made(&stage).await, wanted.iter().flatten().map(describe).collect());
    let deletions = [&stage.proxy, &stage.far.proxy].map(|proxy| proxy.requests(Match::writes()));
    let of_the_kept = deletions.iter().flatten().filter(|it| it.method() == "DELETE" && it.path().ends_with("-kept"));
    assert_eq!(of_the_kept.count(), 0);

    let writes = || stage.proxy.count(Match::writes()) + stage.far.proxy.count(Match::writes());
    let before = writes();
    cluster.advance(2 * MINUTE).await;
    assert_eq!(writes(), before);
    for widget in WIDGET_NAMES {
        stage.delete_widget(widget).await;
    }
    until("every child to go", async || all_made(&stage).await.is_empty()).await;
}

#[test]
fn no_wanted_child_is_ever_deleted_and_no_other_is_left() {
    simulate(storm);
}
