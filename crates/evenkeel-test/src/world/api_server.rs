//! Drives a simulated server: gives it the time, carries its messages, and wakes its watches.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::simulation::{Body, Http, Unanswered};
use futures_util::{FutureExt, future::BoxFuture, stream};
use http::{HeaderValue, header};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use super::{World, webhooks};
use crate::simulated::{Answer, Pulled, Server, Snapshot, Time, UNCHECKED, Watch};

/// A simulated server, as a host of a [`World`]. Its clones are the same server.
#[derive(Clone)]
pub(crate) struct ApiServer {
    world: Arc<World>,
    state: Arc<Mutex<State>>,
}

struct State {
    server: Server,
    is_up: bool,
    /// By resource. Each is told whenever its watches may have something new to say.
    changed: BTreeMap<String, Arc<Notify>>,
}

impl ApiServer {
    pub(crate) fn new(world: Arc<World>, controller_manager: bool) -> Self {
        let mut server = Server::new(world.random().u64(..), world.now());
        server.set_controller_manager(world.now(), controller_manager);
        Self { world, state: Arc::new(Mutex::new(State { server, is_up: true, changed: BTreeMap::new() })) }
    }

    /// Breaks every watch, and refuses requests.
    pub(crate) fn stop(&self) {
        let mut state = self.state.lock();
        state.is_up = false;
        state.server.restart();
        state.changed.values().for_each(|changed| changed.notify_waiters());
    }

    /// Takes about as long as a real one, so that clients meet the outage.
    pub(crate) async fn start(&self) {
        if !self.is_up() {
            sleep(Duration::from_millis(self.world.random().u64(1000..3000))).await;
            self.state.lock().is_up = true;
        }
    }

    pub(crate) fn compact(&self) {
        self.with(|server, _| server.compact());
    }

    pub(crate) fn backup(&self) -> Snapshot {
        self.with(|server, _| server.backup())
    }

    pub(crate) async fn restore(&self, snapshot: &Snapshot) {
        self.stop();
        self.with(|server, now| server.restore(now, snapshot));
        self.start().await;
    }

    fn is_up(&self) -> bool {
        self.state.lock().is_up
    }

    /// Makes one call of the server, and passes on what follows from it.
    fn with<T>(&self, call: impl FnOnce(&mut Server, Time) -> T) -> T {
        let State { server, changed, .. } = &mut *self.state.lock();
        let (revision, refusals) = (server.revision(), server.unmodelled().len());
        let result = call(server, self.world.now());
        if server.revision() != revision {
            let concerned = changed.iter().filter(|(resource, _)| server.has_news(resource, revision));
            concerned.for_each(|(_, changed)| changed.notify_waiters());
        }
        if server.unmodelled().len() != refusals {
            self.world.note_unmodelled(server.unmodelled());
        }
        result
    }

    async fn serve(self, request: http::Request<Bytes>) -> Result<http::Response<Body>, Unanswered> {
        let down = || Unanswered { cause: "the connection was refused".to_owned(), may_have_arrived: false };
        self.world.travel().await;
        if !self.is_up() {
            return Err(down());
        }
        let mut answer = self.with(|server, now| server.handle(now, request));
        let response = loop {
            match answer {
                Answer::Response(response) => {
                    response.headers().get_all(header::WARNING).iter().for_each(announce_unchecked);
                    break response.map(|body| Full::new(body).map_err(BoxError::from).boxed_unsync());
                }
                Answer::Watch(watch) => break self.stream(watch),
                Answer::Call(paused) => {
                    // Boxed, or its TLS state would make the future of every request large.
                    let reply = Box::pin(webhooks::call(&self.world, paused.call())).await;
                    if !self.is_up() {
                        return Err(Unanswered { cause: "the server has stopped".to_owned(), may_have_arrived: true });
                    }
                    answer = self.with(|server, now| server.resume(now, *paused, reply));
                }
            }
        };
        self.world.travel().await;
        Ok(response)
    }

    fn stream(&self, watch: Box<Watch>) -> http::Response<Body> {
        let changed = self.state.lock().changed.entry(watch.resource().into()).or_default().clone();
        let events = stream::try_unfold((self.clone(), watch, changed), |(server, mut watch, changed)| async move {
            let line = server.next_event(&mut watch, &changed).await?;
            Ok(line.map(|line| (Frame::data(line), (server, watch, changed))))
        });
        let mut response = http::Response::new(StreamBody::new(events).boxed_unsync());
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }

    /// `None` at a clean end.
    async fn next_event(&self, watch: &mut Watch, changed: &Notify) -> Result<Option<Bytes>, BoxError> {
        let mut has_waited = false;
        loop {
            match self.with(|server, now| server.pull(now, watch)) {
                Pulled::Event(line) => {
                    // Those that pile up behind it travel with it, so a busy watch falls no further behind.
                    if has_waited {
                        self.world.travel().await;
                    }
                    return Ok(Some(line));
                }
                Pulled::Idle => {
                    let expiry = self.state.lock().server.next_timer().unwrap_or(Time::MAX);
                    let due = watch.next_timer().min(expiry);
                    let _ = timeout(due.saturating_sub(self.world.now()), changed.notified()).await;
                    has_waited = true;
                }
                Pulled::Call(call) => {
                    let reply = Box::pin(webhooks::call(&self.world, &call)).await;
                    watch.resume(call, reply);
                }
                Pulled::Ended => return Ok(None),
                Pulled::Cut => return Err("the connection was reset".into()),
            }
        }
    }
}

/// No client shows a warning in a test, and this one says that the test may pass wrongly.
fn announce_unchecked(warning: &HeaderValue) {
    static ANNOUNCED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let text = warning.to_str().ok().and_then(|warning| warning.split('"').nth(1));
    if let Some(text) = text.filter(|text| text.starts_with(UNCHECKED) && ANNOUNCED.lock().insert((*text).into())) {
        // Past the capture of the test's output.
        let _ = writeln!(std::io::stderr(), "evenkeel-test: {text}");
    }
}

impl Http for ApiServer {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>> {
        self.clone().serve(request).boxed()
    }

    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>> {
        std::future::ready(Ok(())).boxed()
    }
}
