//! The load that failing caches put on a server, in virtual time against a mock.

use crate::{
    cache::{Cache, feeder::Feeder, watch::Watch},
    model::{
        Freshness,
        upstream::{api::core::v1::ConfigMap, kube::Config},
    },
    wire::{
        config::ConfigSource,
        transport::{DEFAULT_TIMEOUT, Transport},
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::ErrorKind::WouldBlock,
    sync::Arc,
    time::Duration,
};
use tokio::{
    net::TcpListener,
    sync::mpsc,
    time::{Instant, sleep},
};

/// When each of 50 watches listed, in seconds, in two minutes against a server that gives `answer` to each request.
async fn list_times(answer: fn(&str) -> (u16, &'static str)) -> Vec<Vec<f64>> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    (config.root_cert, config.proxy_url) = (Some(Vec::new()), None);
    let (start, (log, mut logged)) = (Instant::now(), mpsc::unbounded_channel());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let log = log.clone();
            tokio::spawn(async move {
                let (mut request, mut chunk) = (String::new(), [0; 1024]);
                while socket.readable().await.is_ok() {
                    match socket.try_read(&mut chunk) {
                        Err(error) if error.kind() == WouldBlock => continue,
                        Ok(0) | Err(_) => return,
                        Ok(length) => request.push_str(str::from_utf8(&chunk[..length]).unwrap()),
                    }
                    if request.ends_with("\r\n\r\n") {
                        let line = std::mem::take(&mut request).lines().next().unwrap().to_owned();
                        let (code, body) = answer(&line);
                        log.send((line, start.elapsed().as_secs_f64())).unwrap();
                        let response = format!("HTTP/1.1 {code} X\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                        socket.writable().await.unwrap();
                        assert_eq!(socket.try_write(response.as_bytes()).unwrap(), response.len());
                    }
                }
            });
        }
    });
    let watch = Watch::<ConfigMap>::new().namespaces((0..50).map(|n| format!("n{n}")));
    let transport = Arc::new(Transport::connect(ConfigSource::Given(config.into()), DEFAULT_TIMEOUT).await.unwrap());
    let cache = Arc::new(Cache::new(0, watch.declare().unwrap().spec, transport.clone()));
    super::start(&Feeder::on_this_runtime(transport), &cache, &Freshness::Latest, true, &Default::default());
    // A paused clock jumps to the next timer even while a socket has data, so the steps are kept small.
    while start.elapsed() < Duration::from_secs(120) {
        sleep(Duration::from_millis(10)).await;
    }
    let mut times = BTreeMap::<String, Vec<f64>>::new();
    while let Ok((line, at)) = logged.try_recv() {
        if line.contains("limit=500") {
            times.entry(line).or_default().push(at);
        }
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
