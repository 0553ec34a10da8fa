//! Whole operators on one thread and virtual time, against the server in memory.

use bytes::Bytes;
use evenkeel::{
    Client, Options,
    prelude::*,
    simulation::{Body, Http, Simulation, Unanswered},
};
use evenkeel_test::simulated::{Answer, Pulled, Server, Time, Watch};
use futures_util::{FutureExt, future::BoxFuture, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    jiff::Timestamp,
};
use parking_lot::Mutex;
use serde_json::json;
use std::time::Duration;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone)]
struct Network {
    server: Arc<Mutex<Server>>,
    began: Instant,
    handled: Arc<Notify>,
    /// Each request, with its time and its body.
    trace: Arc<Mutex<Vec<String>>>,
}

impl Network {
    fn now(&self) -> Time {
        Time::from_secs(START.as_second().unsigned_abs()) + self.began.elapsed()
    }

    async fn next_event(&self, watch: &mut Watch) -> Option<Bytes> {
        loop {
            let pulled = self.server.lock().pull(self.now(), watch);
            match pulled {
                Pulled::Event(line) => return Some(line),
                Pulled::Idle => {
                    drop(timeout(watch.next_timer().saturating_sub(self.now()), self.handled.notified()).await)
                }
                _ => return None,
            }
        }
    }
}

impl Http for Network {
    fn send(&self, mut request: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>> {
        let (at, body) = (self.began.elapsed(), request.body());
        self.trace.lock().push(format!("{at:?} {} {} {body:?}", request.method(), request.uri()));
        request.headers_mut().insert("authorization", format!("Bearer {}", Server::ADMIN_TOKEN).parse().unwrap());
        let response = match self.server.lock().handle(self.now(), request) {
            Answer::Response(response) => response.map(|body| Full::new(body).map_err(Into::into).boxed_unsync()),
            Answer::Watch(watch) => {
                let events = stream::unfold((self.clone(), watch), |(network, mut watch)| async {
                    let line = network.next_event(&mut watch).await?;
                    Some((Ok(Frame::data(line)), (network, watch)))
                });
                http::Response::new(StreamBody::new(events).boxed_unsync())
            }
            Answer::Call(_) => unreachable!("there are no webhooks"),
        };
        self.handled.notify_waiters();
        std::future::ready(Ok(response)).boxed()
    }

    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>> {
        std::future::ready(Ok(())).boxed()
    }
}

async fn copy(map: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Failure> {
    let copy: Secret = serde_json::from_value(json!({"metadata": {"name": map.name_any()}, "stringData": map.data}))?;
    cx.own(copy).await?;
    Ok(Action::done())
}

/// Two replicas serve for ten minutes each, and the trace of all requests is returned.
async fn two_terms(seed: u64) -> Vec<String> {
    let server = Arc::new(Mutex::new(Server::new(1, Time::from_secs(START.as_second().unsigned_abs()))));
    let network = Network { server, began: Instant::now(), handled: Arc::default(), trace: Arc::default() };
    let given = network.clone();
    let _simulation = Simulation::enter(seed, START, move |_| Arc::new(given.clone()));
    let config = kube::Config::new("http://simulated".parse().unwrap());
    let user = Client::builder("user").config(config.clone()).connect().await.unwrap();
    let mut replicas = Vec::new();
    for _ in 0..2 {
        let operator = Operator::new("copier").controller(Controller::new("copy", copy).owns::<Secret>());
        replicas.push(operator.start(Options::default().config(config.clone()).leader_elect(true)).await.unwrap());
        sleep(Duration::from_secs(1)).await;
    }
    for (term, leader) in replicas.into_iter().enumerate() {
        let names = (0..20).map(|n| format!("map-{n}"));
        for name in names.clone() {
            let map = json!({"metadata": {"namespace": "default", "name": name}, "data": {"term": term.to_string()}});
            user.apply(serde_json::from_value::<ConfigMap>(map).unwrap()).await.unwrap();
        }
        sleep(Duration::from_secs(600)).await;
        for name in names {
            let copy = user.get::<Secret>(Key::new("default", &name)).await.unwrap().unwrap();
            assert_eq!(copy.data.as_ref().unwrap()["term"].0, term.to_string().as_bytes(), "{name}");
        }
        leader.stop().await.unwrap();
    }
    assert_eq!(network.server.lock().unmodelled(), [""; 0]);
    std::mem::take(&mut network.trace.lock())
}

fn trace_of(seed: u64) -> Vec<String> {
    // Without I/O, so that a real socket would panic.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(two_terms(seed))
}

#[test]
fn a_seed_decides_every_request_of_two_elected_replicas_and_its_time() {
    let trace = trace_of(1);
    let applies = trace.iter().filter(|line| line.contains("PATCH") && line.contains("/secrets/"));
    assert_eq!(applies.count(), 40);
    let again = trace_of(1);
    trace.iter().zip(&again).for_each(|(first, second)| assert_eq!(first, second));
    assert_eq!(trace.len(), again.len());
    assert!(trace != trace_of(2), "the seed makes no difference");
}
