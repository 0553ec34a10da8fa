//! The server, as its driver sees it.

use std::fmt;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use serde_json::json;

use super::api::watch::{Pulled, Watch};
use super::api::{self, Input, Outcome};
use super::controllers::Controllers;
use super::model::failure::{Failure, NOT_MODELLED};
use super::model::json;
use super::model::request::Request;
use super::model::time::Time;
use super::model::webhook::{Call, Replies, Reply, Stop};
use super::state::catalog::Catalog;
use super::state::kind::DEFINITIONS;
use super::state::store::Store;
use super::state::{ADMINISTRATORS, State, User};

const FIRST_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// An API server and its etcd. The same seed, inputs and times give the same bytes.
pub struct Server {
    state: State,
    controllers: Controllers,
    random: fastrand::Rng,
    /// The latest time that it was given. It never goes back.
    now: Time,
    unmodelled: Vec<String>,
}

/// What a request leads to.
#[derive(Debug)]
pub enum Answer {
    /// The whole response.
    Response(http::Response<Bytes>),
    /// A response with the status 200 and the type `application/json`, whose body comes from [`Server::pull`].
    Watch(Box<Watch>),
    /// A webhook must be called first. Nothing has changed yet, and other requests may be served meanwhile.
    Call(Box<Paused>),
}

/// A request that waits for a webhook. [`Server::resume`] takes it on, and dropping it abandons it.
pub struct Paused {
    call: Call,
    attempt: Attempt,
}

/// All that makes a request take the same course when it starts again.
struct Attempt {
    request: Request,
    arrived: Time,
    seed: u64,
    replies: Replies,
}

/// The contents of etcd at one moment.
#[derive(Clone)]
pub struct Snapshot {
    store: Store,
    catalog: Catalog,
    controllers: Controllers,
}

impl Server {
    /// The bearer token of a user who may do anything.
    pub const ADMIN_TOKEN: &str = "admin";

    /// A cluster with the four usual namespaces, and no controller manager.
    pub fn new(seed: u64, now: Time) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let mut server =
            Self { state: State::default(), controllers: Controllers::default(), random, now, unmodelled: Vec::new() };
        server.add_user(Self::ADMIN_TOKEN, "admin", &[ADMINISTRATORS]);
        for name in FIRST_NAMESPACES {
            let request = Request {
                method: http::Method::POST,
                segments: ["api", "v1", "namespaces"].map(str::to_owned).into(),
                token: Some(Self::ADMIN_TOKEN.into()),
                agent: "kube-apiserver".into(),
                body: json::encode(&json!({ "metadata": { "name": name } })).into(),
                ..Request::default()
            };
            server.start(now, request);
        }
        server
    }

    /// Makes `token` stand for a user. A ServiceAccount can also get one from its `token` subresource.
    pub fn add_user(&mut self, token: &str, name: &str, groups: &[&str]) {
        let groups = groups.iter().chain(&["system:authenticated"]).map(|group| (*group).to_owned()).collect();
        self.state.users.insert(token.into(), User { name: name.into(), groups, account: None });
    }

    /// Serves one request, and all that the cluster does because of it.
    pub fn handle(&mut self, now: Time, request: http::Request<Bytes>) -> Answer {
        self.start(now, Request::new(request))
    }

    /// Goes on with a request whose webhook has replied, or has failed to.
    pub fn resume(&mut self, now: Time, paused: Paused, reply: Reply) -> Answer {
        let Paused { call, mut attempt } = paused;
        attempt.replies.0.push((call, reply));
        self.attempt(now, attempt)
    }

    /// The next thing that one of this server's watches has to say.
    pub fn pull(&mut self, now: Time, watch: &mut Watch) -> Pulled {
        self.tick(now);
        watch.pull(&self.state, self.now)
    }

    /// When an Event next expires. Each watch has [its own timer](Watch::next_timer).
    pub fn next_timer(&self) -> Option<Time> {
        self.controllers.next_timer()
    }

    /// Does what is due. Every other call that takes a time does so too.
    pub fn tick(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.controllers.run(&mut self.state, self.now);
    }

    /// The version of the latest write.
    pub fn revision(&self) -> u64 {
        self.state.store.revision()
    }

    /// Whether a write after `revision` may matter to a watch of this [resource](Watch::resource).
    pub(crate) fn has_news(&self, resource: &str, revision: u64) -> bool {
        // A change of its definition may end a watch.
        [resource, DEFINITIONS].iter().any(|resource| self.state.store.newest(resource) > revision)
    }

    /// The message of each distinct refusal of something that is not modelled. A test should fail if there is one,
    /// since the code under test may have swallowed it.
    pub fn unmodelled(&self) -> &[String] {
        &self.unmodelled
    }

    /// Starts or stops the collection of garbage and the emptying of namespaces. A start catches up at once.
    pub fn set_controller_manager(&mut self, now: Time, running: bool) {
        self.tick(now);
        self.controllers.manager = running;
        self.controllers.catch_up(&mut self.state, self.now);
    }

    /// Holds the watch cache at a revision, or with `None` lets it catch up. Watches, and reads that name a version,
    /// see nothing newer. To play one replica of several, set it around that replica's calls.
    pub fn set_lag(&mut self, revision: Option<u64>) {
        self.state.lag = revision;
    }

    /// Expires every version but the latest, for new watches and for pages.
    pub fn compact(&mut self) {
        self.state.store.compact();
    }

    /// Cuts every watch. None can resume from before the latest write.
    pub fn restart(&mut self) {
        self.state.restarts += 1;
        self.state.started = self.revision();
        self.state.lag = None;
    }

    /// Copies etcd, which is cheap.
    pub fn backup(&self) -> Snapshot {
        Snapshot {
            store: self.state.store.clone(),
            catalog: self.state.catalog.clone(),
            controllers: self.controllers.clone(),
        }
    }

    /// Puts etcd back, revision included, and restarts.
    pub fn restore(&mut self, now: Time, snapshot: &Snapshot) {
        let manager = self.controllers.manager;
        Snapshot { store: self.state.store, catalog: self.state.catalog, controllers: self.controllers } =
            snapshot.clone();
        self.restart();
        self.controllers.manager = manager;
        self.set_controller_manager(now, manager);
    }

    fn start(&mut self, now: Time, request: Request) -> Answer {
        let attempt =
            Attempt { request, arrived: self.now.max(now), seed: self.random.u64(..), replies: Replies::default() };
        self.attempt(now, attempt)
    }

    fn attempt(&mut self, now: Time, attempt: Attempt) -> Answer {
        self.tick(now);
        let input =
            Input { request: &attempt.request, now: attempt.arrived, seed: attempt.seed, replies: &attempt.replies };
        let mut warnings = Vec::new();
        let outcome = api::serve(&mut self.state, input, &mut warnings);
        self.tick(now);
        let mut response = match outcome {
            Ok(Outcome::Json(code, body)) => response(code, "application/json", body),
            Ok(Outcome::Text(code, body)) => response(code, "text/plain; charset=utf-8", body.into()),
            Ok(Outcome::Watch(watch)) => return Answer::Watch(watch),
            Err(Stop::Needs(call)) => return Answer::Call(Box::new(Paused { call: *call, attempt })),
            Err(Stop::Failed(failure)) => self.refuse(failure),
        };
        for warning in warnings.iter().filter_map(|text| HeaderValue::try_from(format!("299 - {text:?}")).ok()) {
            response.headers_mut().append(header::WARNING, warning);
        }
        Answer::Response(response)
    }

    fn refuse(&mut self, failure: Failure) -> http::Response<Bytes> {
        let mut response = response(failure.code, "application/json", json::encode(&failure.to_status()).into());
        if let Some(seconds) = failure.details["retryAfterSeconds"].as_u64() {
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        if failure.reason == NOT_MODELLED && !self.unmodelled.contains(&failure.message) {
            self.unmodelled.push(failure.message);
        }
        response
    }
}

fn response(code: u16, content_type: &'static str, body: Bytes) -> http::Response<Bytes> {
    let mut response = http::Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

impl Paused {
    /// The call to make.
    pub fn call(&self) -> &Call {
        &self.call
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("revision", &self.revision()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Paused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Paused").field("url", &self.call.url).finish_non_exhaustive()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("revision", &self.store.revision()).finish_non_exhaustive()
    }
}
