//! Two real API servers on one etcd, behind a load balancer. The second one's cache can be made to lag.

use super::relay::Relay;
use crate::client::helpers::*;
use evenkeel::{Action, Context, Controller, Failure, Operator, kube::Config};
use evenkeel_test::{Cluster, Proxy};
use std::{collections::HashMap, sync::Mutex};

struct Servers {
    rig: Rig,
    first: Config,
    second: Config,
    etcd_of_second: Relay,
    balancer: Relay,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_across_two_api_servers() {
    let rig = Rig::private(Cluster::builder()).await;
    let etcd_of_second = Relay::before(Config::new(rig.cluster.etcd_url().parse().unwrap())).await;
    let etcd_url = format!("http://{}", etcd_of_second.config.cluster_url.authority().unwrap());
    let (first, second) = (rig.cluster.config(), rig.cluster.start_second_api_server(&etcd_url).await.unwrap());
    let servers = Servers { balancer: Relay::before(first.clone()).await, rig, first, second, etcd_of_second };
    a_lagging_server_takes_no_cache_backwards(&servers).await;
    replicas_see_their_writes_wherever_their_requests_go(&servers).await;
}

async fn a_lagging_server_takes_no_cache_backwards(servers: &Servers) {
    let Servers { rig, first, second, etcd_of_second, balancer } = servers;
    let connect = async |config: &Config| {
        let watch = rig.watch_of::<ConfigMap>().first_list(Freshness::Any);
        Client::builder("test").config(config.clone()).cache(watch).connect().await.unwrap()
    };
    rig.other_puts("ours", "1").await;
    rig.other_puts("deleted", "1").await;
    rig.pass_barrier(&connect(second).await).await;
    etcd_of_second.pause(true);

    let proxy = Proxy::start(balancer.config.clone()).await.unwrap();
    let client = connect(&proxy.config()).await;
    rig.other_deletes("deleted").await;
    rig.pass_barrier(&client).await;
    let mut changes = client.changes();
    // Only the response tells the client of its write.
    let held = proxy.hold(Match::watch(MAPS));
    client.patch::<ConfigMap>(rig.key("ours"), set_value("2")).await.unwrap();

    // An expired watch makes it list again, of a server that still has the old state.
    let expired = proxy.respond(Match::watch(MAPS).times(1), error_event(410));
    let lists = proxy.delay_request(full_lists());
    proxy.end_watches(Match::watch(MAPS));
    lists.wait_hits(1).await;
    let connections = balancer.accepted();
    balancer.switch_to(second);
    drop((held, expired, lists));
    eventually("the second server to be asked", async || (balancer.accepted() > connections).then_some(())).await;
    let late_comer = connect(second).await;
    assert_eq!(rig.value_in(&late_comer, "deleted").await.as_deref(), Some("1"), "the second server should lag");
    assert_eq!(rig.value_in(&client, "ours").await.as_deref(), Some("2"));
    assert_eq!(rig.value_in(&client, "deleted").await, None);

    etcd_of_second.pause(false);
    assert_eq!(changes_so_far(rig, &client, &mut changes).await, ["ours: 1 -> 2"]);
    rig.until_value(&late_comer, "deleted", None).await;
    balancer.switch_to(first);
}

/// The last size that each Widget's child was given, by any replica, and the reads that were older.
#[derive(Default)]
struct Ledger {
    written: HashMap<Key, i64>,
    stale: Vec<String>,
}

async fn copy_size(widget: Arc<Widget>, cx: Context<Widget, Arc<Mutex<Ledger>>>) -> Result<Action, Failure> {
    let (key, size) = (cx.key(), widget.spec.size);
    let shown = cx.get::<ConfigMap>(key).await?.map(|child| value(&child).parse::<i64>().unwrap());
    let written = cx.state().lock().unwrap().written.get(key).copied();
    if shown < written || Some(size) < written {
        cx.state().lock().unwrap().stale.push(format!("{key}: {size} and {shown:?}, after writing {written:?}"));
    }
    let child = json!({"metadata": {"name": key.name()}, "data": {"value": size.to_string()}});
    cx.own(serde_json::from_value::<ConfigMap>(child)?).await?;
    cx.state().lock().unwrap().written.insert(key.clone(), size);
    Ok(Action::done())
}

async fn replicas_see_their_writes_wherever_their_requests_go(servers: &Servers) {
    const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
    const ROUNDS: i64 = 8;
    let Servers { rig, first, second, balancer, .. } = servers;
    let ledger = Arc::<Mutex<Ledger>>::default();
    let start = async || {
        let controller = Controller::with_state("copy", ledger.clone(), copy_size).owns::<ConfigMap>().sharded();
        let options = rig.options().config(balancer.config.clone()).shard(true);
        Operator::new("test").controller(controller).start(options).await.unwrap()
    };
    let mut replicas = vec![start().await, start().await];
    let observer =
        Client::builder("observer").config(first.clone()).cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    for round in 1..=ROUNDS {
        for name in NAMES {
            rig.other.patch::<Widget>(rig.key(name), Patch::apply(json!({"spec": {"size": round}}))).await.unwrap();
        }
        balancer.switch_to(if round % 2 == 0 { first } else { second });
        if round == ROUNDS / 2 {
            replicas.remove(0).stop().await.unwrap();
        }
        for name in NAMES {
            rig.until_value(&observer, name, Some(&round.to_string())).await;
        }
    }
    assert_eq!(ledger.lock().unwrap().stale, [""; 0]);
    replicas.remove(0).stop().await.unwrap();
}
