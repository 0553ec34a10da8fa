//! Controllers and their watches start and stop singly. In virtual time, against a mock that counts open watches.

use crate::{
    Action, Controller, Operator, Options, env,
    model::upstream::{
        api::core::v1::{ConfigMap, Secret},
        jiff::Timestamp,
        kube::Config,
    },
    simulation::{Body, Simulation},
    wire::mock::{Mock, response},
};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use std::{
    sync::{Arc, Weak},
    time::Duration,
};

const ONE_OBJECT: &str = r#"{"metadata":{"resourceVersion":"5"},
    "items":[{"metadata":{"namespace":"n","name":"a","uid":"1","resourceVersion":"5"}}]}"#;

/// Each watch's body holds its path alive.
#[derive(Default)]
struct Server(Mutex<Vec<Weak<str>>>);

impl Server {
    async fn open_watches(&self) -> Vec<String> {
        // Virtual time moves only once every task waits.
        env::sleep(Duration::from_secs(5)).await;
        let mut open: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).map(|path| path.to_string()).collect();
        open.sort();
        open
    }

    fn answer(&self, uri: &http::Uri) -> http::Response<Body> {
        if !uri.to_string().contains("watch=true") {
            return response(200, ONE_OBJECT);
        }
        let path: Arc<str> = uri.path().into();
        self.0.lock().push(Arc::downgrade(&path));
        http::Response::new(StreamBody::new(stream::pending().inspect(move |_| drop(path.clone()))).boxed_unsync())
    }
}

/// It runs every second, and notes its name each time.
fn ticking(name: &'static str, runs: &Arc<Mutex<Vec<&'static str>>>) -> Controller<ConfigMap> {
    let runs = runs.clone();
    Controller::new(name, move |_, _| {
        runs.lock().push(name);
        async { Ok(Action::after(Duration::from_secs(1))) }
    })
}

#[tokio::test(start_paused = true)]
async fn a_controller_stops_alone_and_a_watch_stops_with_its_last_user() {
    let (server, runs) = (Arc::new(Server::default()), Arc::default());
    let asked = server.clone();
    let network = Arc::new(Mock(move |uri: &http::Uri| asked.answer(uri)));
    let _simulation = Simulation::enter(1, Timestamp::UNIX_EPOCH, move |_| network.clone());
    let who_runs = async || {
        take_names(&runs);
        env::sleep(Duration::from_secs(3)).await;
        take_names(&runs)
    };
    let options = Options::default().config(Config::new("http://mock".parse().unwrap()));
    let operator = Operator::new("test").start(options).await.unwrap();
    let first = operator.add(ticking("first", &runs).reads::<Secret>()).await.unwrap();
    let second = operator.add(ticking("second", &runs)).await.unwrap();
    assert_eq!(server.open_watches().await, ["/api/v1/configmaps", "/api/v1/secrets"]);
    assert_eq!(who_runs().await, ["first", "second"]);

    first.remove().await.unwrap();
    assert_eq!(server.open_watches().await, ["/api/v1/configmaps"]);
    assert_eq!(who_runs().await, ["second"]);

    second.remove().await.unwrap();
    assert!(server.open_watches().await.is_empty());

    operator.add(ticking("late", &runs)).await.unwrap();
    assert_eq!(server.open_watches().await, ["/api/v1/configmaps"]);
    assert_eq!(who_runs().await, ["late"]);
}

/// The names so far, each once.
fn take_names(runs: &Mutex<Vec<&'static str>>) -> Vec<&'static str> {
    let mut names = std::mem::take(&mut *runs.lock());
    names.sort();
    names.dedup();
    names
}
