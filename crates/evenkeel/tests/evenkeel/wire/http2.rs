//! Requests share connections, which fill up, go away and fall silent.

use super::relay::Relay;
use crate::client::helpers::*;
use evenkeel::{ClientBuilder, Operator, k8s_openapi::api::coordination::v1::Lease, kube::Api};
use evenkeel_test::Cluster;
use futures_util::future::join_all;
use tokio::sync::oneshot;

/// So that no request's own deadline comes to the rescue.
const HOUR: Duration = Duration::from_secs(3600);

async fn relayed(rig: &Rig) -> (Relay, ClientBuilder) {
    let relay = Relay::before(rig.cluster.config()).await;
    let builder = Client::builder("test").config(relay.config.clone());
    (relay, builder.request_timeout(HOUR).cache_sync_timeout(PATIENCE))
}

/// `kube`'s client has no retries, and an object that was made twice would be seen.
async fn generate(rig: &Rig, client: &Client) -> Result<ConfigMap, evenkeel::kube::Error> {
    let mut map = rig.config_map("", "1");
    (map.metadata.name, map.metadata.generate_name) = (None, Some("made-".into()));
    Api::namespaced(client.kube(), &rig.namespace).create(&Default::default(), &map).await
}

async fn stored(rig: &Rig) -> usize {
    names(rig.other.list::<ConfigMap>().namespace(&rig.namespace).await).len()
}

#[tokio::test]
async fn a_burst_of_cold_requests_shares_one_connection() {
    let rig = Rig::shared().await;
    let (relay, builder) = relayed(&rig).await;
    let client = builder.connect().await.unwrap();
    let made = join_all((0..300).map(|n| client.create(rig.config_map(&n.to_string(), "1")).into_future())).await;
    made.into_iter().for_each(|made| drop(made.unwrap()));
    assert_eq!(relay.accepted(), 1);
}

#[tokio::test]
async fn watches_beyond_the_servers_limit_on_streams_get_further_connections() {
    let rig = Rig::private(Cluster::builder().api_server_arg("--http2-max-streams-per-connection=10")).await;
    let (relay, builder) = relayed(&rig).await;
    let namespaces = (1..100).map(|n| format!("n{n}")).chain([rig.namespace.clone()]);
    let client = builder.cache(Watch::<ConfigMap>::new().namespaces(namespaces)).connect().await.unwrap();
    rig.pass_barrier(&client).await;
    assert!((10..=20).contains(&relay.accepted()), "{}", relay.accepted());

    join_all((0..100).map(|_| generate(&rig, &client))).await.into_iter().for_each(|made| drop(made.unwrap()));
    assert!(relay.accepted() <= 30, "{}", relay.accepted());
}

#[tokio::test]
async fn every_write_lands_once_and_a_watch_goes_on_through_goaways() {
    const WRITES: usize = 1000;
    let rig = Rig::private(Cluster::builder().api_server_arg("--goaway-chance=0.02")).await;
    let (relay, builder) = relayed(&rig).await;
    let client = builder.cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    let before = relay.accepted();
    join_all((0..WRITES).map(|_| generate(&rig, &client))).await.into_iter().for_each(|made| drop(made.unwrap()));
    assert!((2..WRITES / 10).contains(&(relay.accepted() - before)), "{}", relay.accepted());
    rig.pass_barrier(&client).await;
    assert_eq!((stored(&rig).await, names(client.list::<ConfigMap>().await).len()), (WRITES, WRITES));
}

/// The process that serves the rig's cluster. Its parent is a shell that this process has started.
#[cfg(target_os = "linux")]
fn api_server(rig: &Rig) -> String {
    let flag = format!("--secure-port={}", rig.cluster.config().cluster_url.port_u16().unwrap());
    let read = |id: &str, file| std::fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
    let parent = |id: &str| Some(read(id, "status").lines().find_map(|line| line.strip_prefix("PPid:\t"))?.to_owned());
    let is_it = |id: &String| {
        read(id, "comm") == "kube-apiserver\n"
            && read(id, "cmdline").split('\0').any(|arg| arg == flag)
            && parent(id).and_then(|shell| parent(&shell)) == Some(std::process::id().to_string())
    };
    std::fs::read_dir("/proc").unwrap().flatten().map(|it| it.file_name().display().to_string()).find(is_it).unwrap()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_graceful_shutdown_leaves_no_write_in_doubt() {
    let rig = Rig::private(Cluster::builder()).await;
    let client = Client::builder("test").config(rig.cluster.config()).connect().await.unwrap();
    let write_until_it_fails = async |writer: usize| {
        for n in 0..500 {
            if writer == 0 && n == 5 {
                let mut kill = tokio::process::Command::new("sh");
                assert!(kill.args(["-c", "kill -TERM $0", &api_server(&rig)]).status().await.unwrap().success());
            }
            if let Err(error) = client.create(rig.config_map(&format!("{writer}-{n}"), "1")).await {
                assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
                return n;
            }
        }
        panic!("the server did not stop");
    };
    let confirmed: usize = join_all((0..40).map(write_until_it_fails)).await.into_iter().sum();
    rig.cluster.restart_api_server().await.unwrap();
    assert_eq!(stored(&rig).await, confirmed);
}

#[tokio::test]
async fn a_ping_finds_a_silent_connection_and_spares_a_quiet_one() {
    let rig = Rig::shared().await;
    let ((relay, builder), (quiet_relay, quiet)) = (relayed(&rig).await, relayed(&rig).await);
    let quiet = quiet.cache(rig.watch_of::<Secret>()).connect().await.unwrap();
    let client = builder.cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    client.create(rig.config_map("a", "1")).await.unwrap();
    let before = quiet_relay.accepted();

    relay.fall_silent();
    let write = tokio::time::timeout(PATIENCE, generate(&rig, &client));
    let (written, ()) = tokio::join!(write, rig.pass_barrier(&client));
    let error = written.unwrap().unwrap_err().to_string();
    assert!(error.contains("a ping had no answer"), "{error}");
    client.create(rig.config_map("b", "1")).await.unwrap();
    assert_eq!(quiet_relay.accepted(), before);
    drop(quiet);
}

#[tokio::test]
async fn a_leader_outlasts_the_silence_of_all_its_connections() {
    let rig = Rig::shared().await;
    let relay = Relay::before(rig.cluster.config()).await;
    let options = rig.options().config(relay.config.clone()).leader_elect(true);
    let operator = Operator::new("elected").start(options).await.unwrap();
    eventually("the election", async || operator.is_leader().then_some(())).await;
    relay.fall_silent();
    let renewed = async || {
        let lease = rig.other.get::<Lease>(rig.key("elected")).await.unwrap().unwrap();
        lease.spec.as_ref().unwrap().renew_time.clone()
    };
    // One renewal may have been on its way.
    for _ in 0..2 {
        let last = renewed().await;
        eventually("a renewal", async || (renewed().await != last).then_some(())).await;
    }
    assert!(operator.is_leader());
}

#[tokio::test]
async fn a_write_that_waited_for_its_connection_meets_the_fence() {
    let rig = Rig::shared().await;
    let (relay, (give, fenced)) = (Relay::before(rig.cluster.config()).await, oneshot::channel());
    let operator = Operator::new("elected").task("keep", async move |it| give.send(it.client().clone()).or(Ok(())));
    let options = rig.options().config(relay.config.clone()).leader_elect(true);
    let operator = operator.start(options).await.unwrap();
    let fenced = fenced.await.unwrap();

    let before = relay.accepted();
    relay.stall_new_ones(true);
    let resign = async {
        eventually("the dial", async || (relay.accepted() > before).then_some(())).await;
        operator.stop().await.unwrap();
        relay.stall_new_ones(false);
    };
    let (written, ()) = tokio::join!(fenced.create(rig.config_map("late", "1")).into_future(), resign);
    assert_eq!((written.unwrap_err().kind(), stored(&rig).await), (ErrorKind::NotLeader, 0));
}

#[tokio::test]
async fn an_upgrade_goes_over_http1_beside_http2() {
    let rig = Rig::shared().await;
    let client = rig.other.kube();
    let path = format!("/api/v1/namespaces/{}/configmaps?watch=true", rig.namespace);
    let plain = client.send(http::Request::get(&path).body(Vec::new().into()).unwrap()).await.unwrap();
    let request = http::Request::get(&path)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("origin", "https://127.0.0.1")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
    let upgraded = client.send(request.body(Vec::new().into()).unwrap()).await.unwrap();
    assert_eq!((plain.version(), upgraded.status().as_u16()), (http::Version::HTTP_2, 101));
    hyper::upgrade::on(upgraded).await.unwrap();
}
