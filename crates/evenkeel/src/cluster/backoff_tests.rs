//! The load that failing caches put on a server, in virtual time against a mock.

use crate::{
    Client, Watch, env,
    model::upstream::{api::core::v1::ConfigMap, jiff::Timestamp, kube::Config},
    simulation::Simulation,
    wire::mock::{Mock, response},
};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// When each of 50 watches listed, in seconds, in two minutes against a server that gives `answer` to each request.
async fn list_times(answer: fn(&str) -> (u16, &'static str)) -> Vec<Vec<f64>> {
    let (start, log) = (env::now(), Arc::new(Mutex::new(Vec::new())));
    let heard = log.clone();
    let network = Arc::new(Mock(move |uri: &http::Uri| {
        heard.lock().push((uri.to_string(), env::now()));
        let (code, body) = answer(&uri.to_string());
        response(code, body)
    }));
    let _simulation = Simulation::enter(1, Timestamp::UNIX_EPOCH, move |_| network.clone());
    let watch = Watch::<ConfigMap>::new().namespaces((0..50).map(|n| format!("n{n}")));
    let client = Client::builder("test").config(Config::new("http://mock".parse().unwrap())).cache(watch);
    client.cache_sync_timeout(Duration::from_secs(120)).connect().await.unwrap_err();

    let mut times = BTreeMap::<String, Vec<f64>>::new();
    for (line, at) in log.lock().drain(..).filter(|(line, _)| line.contains("limit=500")) {
        times.entry(line).or_default().push((at - start).as_secs_f64());
    }
    assert_eq!(times.len(), 50);
    times.into_values().collect()
}

const EMPTY_LIST: &str = r#"{"metadata":{"resourceVersion":"5"},"items":[]}"#;

#[tokio::test(start_paused = true)]
async fn failing_lists_back_off_up_to_a_cap_and_spread_out() {
    let watches = list_times(|_| (503, "")).await;
    for times in &watches {
        let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!((8..=9).contains(&gaps.len()) && gaps[..6].is_sorted(), "{gaps:?}");
        assert!(gaps[6..].iter().all(|gap| (22.0..31.0).contains(gap)), "{gaps:?}");
    }
    let seconds: BTreeSet<_> = watches.iter().map(|times| times[7] as u64).collect();
    assert!(seconds.len() >= 5, "{seconds:?}");
}

#[tokio::test(start_paused = true)]
async fn a_failing_watch_is_resumed_and_never_relisted() {
    let watches = list_times(|line| if line.contains("watch=true") { (503, "") } else { (200, EMPTY_LIST) }).await;
    assert!(watches.iter().all(|times| times.len() == 1), "{watches:?}");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_succeeds_does_not_reset_the_backoff_while_its_watch_expires_at_once() {
    let answer = |line: &str| match (line.contains("sendInitialEvents"), line.contains("watch=true")) {
        (true, _) => (422, ""),
        (_, true) => (410, ""),
        _ => (200, EMPTY_LIST),
    };
    let watches = list_times(answer).await;
    assert!(watches.iter().all(|times| (8..=11).contains(&times.len())), "{watches:?}");
}
