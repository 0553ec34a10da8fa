//! Whole replicas that come, go and lose touch at random, while the Widgets change.

use super::*;
use evenkeel_test::Fault;

fn fault(proxy: &Proxy, random: &mut fastrand::Rng) -> Fault {
    let some = Match::any().after(random.usize(..6)).times(random.usize(1..4));
    match random.u8(..6) {
        0 => proxy.drop_response(some),
        1 => proxy.delay_response(some),
        2 => proxy.respond(some, Reply::status(503)),
        3 => proxy.mute(Match::any()),
        4 => proxy.hold(Match::watch("leases")),
        _ => proxy.hold(Match::watch(random.choice([MAPS, WIDGETS]).unwrap())),
    }
}

async fn storm(cluster: &Cluster) {
    let stage = Stage::simulated().await;
    // The simulation's seed has drawn the name.
    let mut random = fastrand::Rng::with_seed(u64::from_str_radix(&stage.namespace[5..], 16).unwrap());
    let (mut replicas, mut ended, mut faults) = (Vec::from(stage.replicas::<3>().await), Vec::new(), Vec::new());
    for size in 2..40 {
        let (name, victim) =
            (widget_names().nth(random.usize(..WIDGET_COUNT)).unwrap(), random.usize(..replicas.len()));
        match random.u8(..10) {
            0 | 1 if replicas.len() < 5 => replicas.push(stage.replica().await),
            2 if replicas.len() > 1 => {
                drop(replicas[victim].handle.stop());
                ended.push(replicas.remove(victim));
            }
            3..6 => faults.push(fault(&replicas[victim].proxy, &mut random)),
            6 => faults.clear(),
            7 => _ = stage.ledger.lock().stuck.insert(name.clone()),
            8 => stage.ledger.lock().stuck.clear(),
            _ => {}
        }
        for name in widget_names().filter(|other| *other == name || random.u8(..4) == 0) {
            stage.resize(&name, size).await;
        }
        cluster.advance(Duration::from_millis(random.choice([0, 5, 50, 500, 3_000, 12_000]).unwrap())).await;
    }
    faults.clear();
    stage.ledger.lock().stuck.clear();
    let _fresh = stage.replica().await;
    cluster.advance(60 * SECOND).await;
    stage.resize_all(100).await;
    stage.until_all_are(100).await;
}

#[test]
fn no_primary_has_two_runs_at_once_or_a_stale_one_and_each_ends_up_served() {
    simulate(storm);
}
