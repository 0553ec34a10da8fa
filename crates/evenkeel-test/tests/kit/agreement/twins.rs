//! Both servers, given the same requests. Any disagreement panics, with all the requests that led to it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use evenkeel_test::Cluster;
use evenkeel_test::simulated::{Answer, Call, Pulled, Reply, Server, Time, Watch};
use http_body_util::BodyExt;
use k8s_openapi::jiff::Timestamp;
use kube::client::Body;
use serde_json::{Value, json};

use super::compare::Dictionary;
use super::request::{APPLY, Request};
use crate::support::bounded;

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(50);

/// Requests and answers are in the simulated server's UIDs and versions, so that a seed always gives the same ones.
pub struct Twins<'a> {
    pub cluster: &'a Cluster,
    pub server: Server,
    pub now: Time,
    pub namespace: String,
    /// Answers the simulated server's calls.
    pub webhook: fn(&Call) -> Reply,
    /// Whether a second passed inside one request of the real server. No simulated clock can follow that.
    pub is_spoilt: bool,
    /// By the simulated server's token.
    clients: BTreeMap<String, kube::Client>,
    dictionary: Dictionary,
    log: Vec<String>,
}

pub struct Watches {
    real: Body,
    received: Vec<u8>,
    simulated: Box<Watch>,
}

impl<'a> Twins<'a> {
    /// `title` heads the report of a disagreement.
    pub async fn new(cluster: &'a Cluster, seed: u64, title: String) -> Self {
        let now = Time::from_secs(Timestamp::now().as_second().unsigned_abs());
        let mut twins = Self {
            cluster,
            server: Server::new(seed, now),
            now,
            namespace: cluster.namespace("agreement").await.unwrap(),
            webhook: |call| panic!("an unexpected call to {}", call.url),
            is_spoilt: false,
            clients: BTreeMap::new(),
            dictionary: Dictionary::default(),
            log: vec![title],
        };
        twins.simulated(&Request::post("/api/v1/namespaces", json!({ "metadata": { "name": twins.namespace } })));
        twins
    }

    pub async fn install(&mut self, definition: &Value) {
        self.cluster.install_crd(serde_json::from_value(definition.clone()).unwrap()).await.unwrap();
        self.define(definition);
    }

    /// Gives the simulated server a definition that the real one has.
    pub fn define(&mut self, definition: &Value) {
        let request = Request::post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition.clone());
        let (code, body) = self.simulated(&request);
        assert_eq!(code, 201, "{body}");
    }

    /// Returns the status and the body on which both agree.
    pub async fn send(&mut self, request: Request) -> (u16, Value) {
        let (real_code, real) = self.real(&request).await;
        // A Scale does not show when its object was written.
        if let Some(path) = request.path.strip_suffix("/scale").filter(|_| real_code == 200) {
            self.real(&Request::get(path)).await;
        }
        if request.content_type == APPLY && self.spans_two_seconds(&request, &real) {
            self.is_spoilt = true;
            return (real_code, real);
        }
        let (code, simulated) = self.simulated(&request);
        self.log.push(format!("{request} -> {real_code}"));
        self.check(real_code == code, "the status", &real, &simulated);
        self.compare(&real, &simulated);
        (code, simulated)
    }

    /// An apply to an object that has no entries makes two, and reads the clock for each.
    fn spans_two_seconds(&mut self, apply: &Request, real: &Value) -> bool {
        let entries = &real["metadata"]["managedFields"];
        entries[1]["manager"] == "before-first-apply"
            && entries[0]["time"].is_string()
            && entries[0]["time"] != entries[1]["time"]
            && self.simulated(&Request::get(&apply.path)).1["metadata"]["managedFields"].is_null()
    }

    /// As [`send`](Self::send), and the status must be `code`.
    pub async fn expect(&mut self, code: u16, request: Request) -> Value {
        let (found, body) = self.send(request).await;
        assert_eq!(found, code, "{}\n{body}", self.log.join("\n"));
        body
    }

    /// Sends a request that must succeed, and whose answer holds what is not modelled or depends on timing.
    pub async fn unchecked(&mut self, request: &Request) {
        let (real, simulated) = (self.real(request).await, self.simulated(request));
        self.note(request.to_string());
        self.check(real.0 == simulated.0 && real.0 < 300, "the status", &real.1, &simulated.1);
    }

    /// Repeats `request` until the real server has done what the simulated one does at once.
    pub async fn await_real(&mut self, request: &Request, is_done: impl Fn(u16, &Value) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (code, body) = self.real(request).await;
            if is_done(code, &body) {
                return;
            }
            assert!(Instant::now() < deadline, "{}\n{request} still gets {body}", self.log.join("\n"));
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Adds a line to the report of a disagreement.
    pub fn note(&mut self, line: String) {
        self.log.push(line);
    }

    pub async fn real(&mut self, request: &Request) -> (u16, Value) {
        let (head, body) = self.send_real(request).await.into_parts();
        let body = decode(&bounded(body.collect_bytes()).await.unwrap());
        // The simulated clock follows the real one, so that the times and the order of entries can be compared.
        for entry in body["metadata"]["managedFields"].as_array().into_iter().flatten() {
            let time = entry["time"].as_str().map(|time| time.parse::<Timestamp>().unwrap().as_second());
            self.now = self.now.max(Time::from_secs(time.unwrap_or(0).unsigned_abs()));
        }
        (head.status.as_u16(), body)
    }

    pub fn simulated(&mut self, request: &Request) -> (u16, Value) {
        let mut answer = self.server.handle(self.now, request.signed());
        loop {
            answer = match answer {
                Answer::Response(response) => return (response.status().as_u16(), decode(response.body())),
                Answer::Watch(_) => panic!("{request} opened a watch"),
                Answer::Call(paused) => {
                    let reply = (self.webhook)(paused.call());
                    self.server.resume(self.now, *paused, reply)
                }
            };
        }
    }

    pub async fn watch(&mut self, request: Request) -> Watches {
        let mut request = request.with("watch", true);
        // Without a version, an old etcd makes the watch of a quiet kind fail.
        if request.query.iter().all(|(name, _)| *name != "resourceVersion") {
            request = request.with("resourceVersion", 0);
        }
        self.log.push(request.to_string());
        let mut response = self.send_real(&request).await;
        // A custom resource's cache starts with its first reader.
        let deadline = Instant::now() + PATIENCE;
        while response.status() == 429 && Instant::now() < deadline {
            tokio::time::sleep(PAUSE).await;
            response = self.send_real(&request).await;
        }
        assert_eq!(response.status(), 200, "{request}");
        let Answer::Watch(simulated) = self.server.handle(self.now, request.signed()) else {
            panic!("{request} failed")
        };
        Watches { real: response.into_body(), received: Vec::new(), simulated }
    }

    /// Compares each event that the simulated watch has with the real one's next, and returns them.
    pub async fn drain(&mut self, watches: &mut Watches) -> Vec<Value> {
        let mut events = Vec::new();
        loop {
            let simulated = match self.server.pull(self.now, &mut watches.simulated) {
                Pulled::Event(line) => decode(&line),
                Pulled::Call(call) => {
                    let reply = (self.webhook)(&call);
                    watches.simulated.resume(call, reply);
                    continue;
                }
                Pulled::Idle | Pulled::Ended | Pulled::Cut => return events,
            };
            let real = watches.next_real().await;
            self.log.push(format!("event {}", events.len()));
            self.compare(&real, &simulated);
            events.push(simulated);
        }
    }

    pub fn compare(&mut self, real: &Value, simulated: &Value) {
        let difference = self.dictionary.difference(real, simulated);
        self.check(difference.is_none(), &difference.unwrap_or_default(), real, simulated);
    }

    fn check(&self, agree: bool, what: &str, real: &Value, simulated: &Value) {
        assert!(
            agree,
            "{}\nThe servers disagree on {what}\nreal:      {real}\nsimulated: {simulated}",
            self.log.join("\n")
        );
    }

    async fn send_real(&mut self, request: &Request) -> http::Response<Body> {
        let word = |name: &str, word: &str| self.dictionary.translate(name, &word.into()).as_str().unwrap().to_owned();
        let client = self.clients.entry(request.token.clone()).or_insert_with(|| {
            let mut config = self.cluster.config();
            config.default_retry = false;
            if request.token != Server::ADMIN_TOKEN {
                config.auth_info.token = Some(word("token", &request.token).into());
            }
            config.try_into().unwrap()
        });
        let translated = Request {
            query: request.query.iter().map(|(name, value)| (*name, word(name, value))).collect(),
            body: self.dictionary.translate("", &request.body),
            ..request.clone()
        };
        bounded(client.send(translated.anonymous().map(Body::from))).await.unwrap()
    }
}

impl Watches {
    /// Null once the watch has ended.
    async fn next_real(&mut self) -> Value {
        loop {
            if let Some(end) = self.received.iter().position(|byte| *byte == b'\n') {
                return decode(self.received.drain(..=end).as_slice());
            }
            let Some(frame) = bounded(self.real.frame()).await else { return Value::Null };
            self.received.extend(frame.unwrap().into_data().unwrap());
        }
    }
}

pub fn decode(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into())
}
