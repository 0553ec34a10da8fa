//! The API server, with a record of all that it stores.

use crate::{
    model::{
        history::Author,
        objects::{Found, Place, Resource, State, definitions},
    },
    operator::Stage,
};
use bytes::Bytes;
use evenkeel_test::simulated::{Answer, Pulled, Server, Snapshot, Time, Watch};
use http::{Method, header};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub const DAWN: Time = Time::from_secs(1_800_000_000);

pub struct Cluster {
    pub server: Server,
    stage: Arc<Stage>,
    /// The record's own watches, which meet no fault.
    watches: Vec<(Resource, Watch)>,
    recorded: u64,
}

impl Cluster {
    pub fn new(seed: u64, stage: Arc<Stage>) -> Self {
        let mut cluster = Self { server: Server::new(seed, DAWN), stage, watches: Vec::new(), recorded: 0 };
        cluster.server.set_controller_manager(DAWN, true);
        for definition in definitions() {
            cluster.ask(Method::POST, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
        }
        cluster.record_afresh();
        cluster
    }

    pub fn now(&self) -> Time {
        DAWN + self.stage.history.lock().time
    }

    /// With `lag`, the request reaches a server whose watch cache is held at that revision.
    pub fn serve(&mut self, mut request: http::Request<Bytes>, author: Author, lag: Option<u64>) -> Answer {
        let token = format!("Bearer {}", Server::ADMIN_TOKEN).try_into().expect("it is plain text");
        request.headers_mut().insert(header::AUTHORIZATION, token);
        self.server.set_lag(lag);
        let answer = self.server.handle(self.now(), request);
        self.server.set_lag(None);
        self.record(author);
        answer
    }

    pub fn pull(&mut self, watch: &mut Watch, now: Time, lag: Option<u64>) -> Pulled {
        self.server.set_lag(lag);
        let pulled = self.server.pull(now, watch);
        self.server.set_lag(None);
        pulled
    }

    /// A request of another writer's. A `PATCH` is a merge patch.
    pub fn ask(&mut self, method: Method, path: &str, body: &Value) -> Answer {
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header(header::CONTENT_TYPE, media).header(header::USER_AGENT, "other");
        self.serve(request.body(body.to_string().into()).expect("the path is plain"), Author::Other, None)
    }

    pub fn restart(&mut self) {
        self.server.restart();
        self.record_afresh();
    }

    pub fn restore(&mut self, backup: &Snapshot) {
        self.server.restore(self.now(), backup);
        {
            let history = &mut *self.stage.history.lock();
            let moment = history.note(format_args!("the cluster goes back to revision {}", self.server.revision()));
            history.restored.get_or_insert(moment);
        }
        self.record_afresh();
    }

    fn record(&mut self, author: Author) {
        if std::mem::replace(&mut self.recorded, self.server.revision()) == self.recorded {
            return;
        }
        let now = self.now();
        for (resource, watch) in &mut self.watches {
            while let Some((place, found)) = next_change(&mut self.server, now, *resource, watch) {
                self.stage.history.lock().stored(place, found, author);
            }
        }
    }

    /// Opens the watches again, and records how the present differs from the record.
    fn record_afresh(&mut self) {
        self.watches.clear();
        let (now, mut watches, mut present) = (self.now(), Vec::new(), BTreeMap::new());
        for resource in Resource::ALL {
            let path = format!("{}?watch=true&timeoutSeconds={}", resource.path(), Duration::from_hours(48).as_secs());
            let Answer::Watch(mut watch) = self.ask(Method::GET, &path, &Value::Null) else {
                panic!("cannot watch {path}")
            };
            present.extend(std::iter::from_fn(|| next_change(&mut self.server, now, resource, &mut watch)));
            watches.push((resource, *watch));
        }
        self.watches = watches;
        let history = &mut *self.stage.history.lock();
        history.timelines().for_each(|(place, _)| _ = present.entry(place.clone()).or_default());
        for (place, found) in present {
            if *history.present(&place) != found {
                history.stored(place, found, Author::Other);
            }
        }
    }
}

fn next_change(server: &mut Server, now: Time, resource: Resource, watch: &mut Watch) -> Option<(Place, Found)> {
    let line = match server.pull(now, watch) {
        Pulled::Event(line) => line,
        Pulled::Idle => return None,
        other => panic!("the record's watch of {resource:?} gave {other:?}"),
    };
    let event: Value = serde_json::from_slice(&line).expect("an event is JSON");
    let state = State::of(&event["object"]);
    Some((Place { resource, name: state.name.clone() }, Some(state).filter(|_| event["type"] != "DELETED")))
}
