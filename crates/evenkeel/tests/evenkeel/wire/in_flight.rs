//! Only so many requests are in flight, and none waits for one that waits for it.

use crate::{
    client::helpers::*,
    http::{loopback, metric},
};
use evenkeel::{Admission, Operator, Review, Verdict, kube::Api};
use evenkeel_test::simulate;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{Instant, timeout},
};

/// More than may be in flight.
const BURST: usize = 200;
/// Of one resource, on HTTP/1.1, which the proxy speaks.
const WRITES_IN_FLIGHT: usize = 15;

fn burst(rig: &Rig, client: &Client) -> JoinSet<Result<Arc<ConfigMap>, Error>> {
    (0..BURST).map(|n| client.create(rig.config_map(&n.to_string(), "1")).into_future()).collect()
}

#[tokio::test]
async fn writes_that_hang_queue_up_in_a_metric_hold_up_nothing_else_and_then_meet_the_fence() {
    let (rig, (give, fenced)) = (Rig::shared().await, oneshot::channel());
    let operator = Operator::new("elected").task("keep", async move |it| give.send(it.client().clone()).or(Ok(())));
    let operator = operator.start(rig.options().leader_elect(true)).await.unwrap();
    let client = fenced.await.unwrap();

    let delay = rig.proxy.delay_response(Match::create(MAPS));
    let writes = burst(&rig, &client);
    let waiting = async |count: usize| {
        let is_so = async || (metric(&operator, "evenkeel_requests_waiting") == count as f64).then_some(());
        eventually("the backlog", is_so).await
    };
    delay.wait_hits(WRITES_IN_FLIGHT).await;
    waiting(BURST - WRITES_IN_FLIGHT).await;
    client.get::<ConfigMap>(rig.key("0")).await.unwrap();
    client.create(rig.widget("a")).await.unwrap();

    // With a second resource, all places are taken.
    let other_delay = rig.proxy.delay_response(Match::create("widgets"));
    let others: JoinSet<_> = (0..10).map(|n| client.create(rig.widget(&n.to_string())).into_future()).collect();
    waiting(BURST + 10 - 20).await;
    let renewals = rig.proxy.count(Match::write("leases"));
    eventually("a renewal", async || (rig.proxy.count(Match::write("leases")) > renewals + 1).then_some(())).await;

    operator.stop().await.unwrap();
    drop((delay, other_delay));
    let errors: Vec<_> = writes.join_all().await.into_iter().filter_map(|write| Some(write.err()?.kind())).collect();
    assert_eq!(errors, [ErrorKind::NotLeader; BURST - WRITES_IN_FLIGHT]);
    assert_eq!(rig.proxy.count(Match::create(MAPS)), WRITES_IN_FLIGHT);
    others.join_all().await;
}

#[tokio::test]
async fn a_write_that_gives_up_in_the_queue_has_not_landed() {
    let rig = Rig::shared().await;
    let client = rig.builder().request_timeout(SHORT_TIMEOUT).connect().await.unwrap();
    let (delay, maps) = (rig.proxy.delay_request(Match::create(MAPS)), Api::namespaced(client.kube(), &rig.namespace));
    // These have no deadline, so they keep their places.
    let hold = |n: usize| {
        let (maps, map) = (maps.clone(), rig.config_map(&n.to_string(), "1"));
        async move { maps.create(&Default::default(), &map).await }
    };
    let _held: JoinSet<_> = (0..WRITES_IN_FLIGHT).map(hold).collect();
    delay.wait_hits(WRITES_IN_FLIGHT).await;
    fails(client.create(rig.config_map("late", "1")).await, ErrorKind::Timeout, "it was not sent");
}

#[tokio::test]
async fn reads_that_their_caller_leaves_unpolled_keep_no_place() {
    let rig = Rig::shared().await;
    let client = rig.builder().request_timeout(10 * PATIENCE).connect().await.unwrap();
    let maps = Api::<ConfigMap>::namespaced(client.kube(), &rig.namespace);
    let read = async |way| match way {
        0 => drop(client.get::<ConfigMap>(rig.key("a")).await.unwrap()),
        1 => drop(client.list::<ConfigMap>().namespace(&rig.namespace).await.unwrap()),
        _ => drop(maps.get_opt("a").await.unwrap()),
    };
    for way in 0..3 {
        let nested = stream::repeat(way).take(50).map(&read).buffered(50).for_each(|()| read(way));
        timeout(PATIENCE, nested).await.unwrap();
    }
}

#[tokio::test]
async fn a_webhook_can_write_while_all_places_wait_for_it() {
    let rig = Rig::shared().await;
    let echo = Admission::validate("echo", async |review: Review<ConfigMap>| {
        if review.is_dry_run() {
            return Ok(Verdict::deny("heard"));
        }
        let mut copy = review.object().clone();
        if copy.name_any().starts_with("copy-") {
            return Ok(Verdict::allow());
        }
        copy.metadata = evenkeel::kube::core::ObjectMeta {
            name: Some(format!("copy-{}", copy.name_any())),
            namespace: copy.namespace(),
            ..Default::default()
        };
        review.client().create(copy.clone()).await?;
        Ok(Verdict::allow())
    });
    let options = rig.options().webhook_address(loopback()).webhook_url("https://127.0.0.1:0");
    let operator = Operator::new(&rig.namespace).admission(echo.timeout(Duration::from_secs(30)));
    let operator = operator.start(options).await.unwrap();
    operator.ready().await.unwrap();
    let is_called = async || rig.other.create(rig.config_map("a", "1")).dry_run().await.err();
    eventually("the webhook", async || is_called().await.filter(|error| error.to_string().contains("heard"))).await;

    let create = |n: usize| operator.client().create(rig.config_map(&n.to_string(), "1")).into_future();
    join_all((0..2 * WRITES_IN_FLIGHT).map(create)).await.into_iter().for_each(|made| drop(made.unwrap()));
    assert_eq!(rig.proxy.count(Match::create(MAPS)), 4 * WRITES_IN_FLIGHT);
}

/// The time is virtual.
#[test]
fn a_rate_limit_spaces_requests_out_beyond_their_timeout_and_spares_the_lease() {
    simulate(async |cluster| {
        let options = cluster.options().leader_elect(true).rate_limit(0.125, 10).request_timeout(SHORT_TIMEOUT);
        let operator = Operator::new("slow").start(options).await?;
        eventually("the election", async || operator.is_leader().then_some(())).await;
        cluster.advance(Duration::from_secs(100)).await;
        let began = Instant::now();
        let read = async |n: usize| {
            operator.client().get::<ConfigMap>(Key::new("default", n.to_string())).await.unwrap();
            began.elapsed().as_secs()
        };
        let mut seconds = join_all((0..40).map(read)).await;
        seconds.sort_unstable();
        assert_eq!(seconds, (0..40_u64).map(|n| 8 * n.saturating_sub(9)).collect::<Vec<_>>());
        assert!(operator.is_leader());
        anyhow::Ok(())
    });
}

#[tokio::test]
async fn a_rate_that_cannot_be_kept_is_refused() {
    let config = evenkeel::kube::Config::new("http://127.0.0.1:1".parse().unwrap());
    let error = Client::builder("test").config(config).rate_limit(0.0, 1).connect().await.unwrap_err();
    assert!(error.to_string().contains("two numbers above 0"), "{error}");
}
