//! The state that all parts of one simulation share.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::simulation::{Body, Http, Unanswered};
use futures_util::{FutureExt, future::BoxFuture};
use http::Uri;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::error::{Context, Result};
use crate::simulated::Time;

thread_local! {
    static CURRENT: RefCell<Option<Arc<World>>> = const { RefCell::new(None) };
}

/// One simulation. Its lock is a leaf.
pub(crate) struct World {
    began: Instant,
    state: Mutex<State>,
}

struct State {
    random: fastrand::Rng,
    hosts: BTreeMap<String, Arc<dyn Http>>,
    /// How many hosts there have been.
    named: usize,
    unmodelled: BTreeSet<String>,
    /// Until when the test is known not to hang.
    busy_until: Instant,
}

/// Keeps a world current on this thread.
pub(crate) struct Entered(());

/// Keeps a host on the network.
pub(crate) struct Address {
    world: Arc<World>,
    url: Uri,
}

impl World {
    /// The time of day at which each simulation begins: 2027-01-15T08:00:00Z.
    pub(crate) const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    /// Its clock is that of the current runtime, which must be paused.
    pub(crate) fn new(seed: u64) -> Arc<Self> {
        let began = Instant::now();
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            hosts: BTreeMap::new(),
            named: 0,
            unmodelled: BTreeSet::new(),
            busy_until: began,
        };
        Arc::new(Self { began, state: Mutex::new(state) })
    }

    pub(crate) fn enter(self: &Arc<Self>) -> Entered {
        CURRENT.set(Some(self.clone()));
        Entered(())
    }

    /// `None` outside a simulation.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(crate) fn now(&self) -> Time {
        Self::START.as_duration().unsigned_abs() + self.began.elapsed()
    }

    pub(crate) fn random(&self) -> fastrand::Rng {
        self.state.lock().random.fork()
    }

    /// Takes as long as one message does. It is never instant, so that time passes even in a loop of requests.
    pub(crate) async fn travel(&self) {
        let mut random = self.random();
        // Now and then one is slow enough for several others to overtake it.
        let longest = if random.u8(..20) == 0 { 20 } else { 3 };
        sleep(Duration::from_millis(random.u64(1..=longest))).await;
    }

    /// Puts `host` on the network, under a name that begins with `sort`.
    pub(crate) fn listen(self: &Arc<Self>, sort: &str, host: Arc<dyn Http>) -> Result<Address> {
        let mut state = self.state.lock();
        state.named += 1;
        let name = format!("{sort}-{}", state.named);
        // No real client knows this scheme, so one that is given the URL fails before it looks up the name.
        let url = format!("simulated://{name}").parse().or_cannot(format_args!("name the host {name}"))?;
        state.hosts.insert(name, host);
        Ok(Address { world: self.clone(), url })
    }

    pub(crate) fn has_host(&self, url: &Uri) -> bool {
        self.host(url).is_some()
    }

    /// Hands `request` to the host that `url` names.
    pub(crate) fn send(
        &self,
        url: &Uri,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>> {
        let Some(host) = self.host(url) else {
            let cause = "it has stopped, or is no part of this simulation".to_owned();
            return std::future::ready(Err(Unanswered { cause, may_have_arrived: false })).boxed();
        };
        host.send(request)
    }

    fn host(&self, url: &Uri) -> Option<Arc<dyn Http>> {
        self.state.lock().hosts.get(url.host()?).cloned()
    }

    /// Keeps a server's refusals of what it does not model, which must outlast the server.
    pub(crate) fn note_unmodelled(&self, refusals: &[String]) {
        self.state.lock().unmodelled.extend(refusals.iter().cloned());
    }

    pub(crate) fn unmodelled(&self) -> BTreeSet<String> {
        self.state.lock().unmodelled.clone()
    }

    /// Notes that the test is alive, and does not hang before `time`.
    pub(crate) fn note_busy_until(&self, time: Instant) {
        let mut state = self.state.lock();
        state.busy_until = state.busy_until.max(time);
    }

    pub(crate) fn busy_until(&self) -> Instant {
        self.state.lock().busy_until
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(None);
    }
}

impl Address {
    pub(crate) fn url(&self) -> Uri {
        self.url.clone()
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        let host = self.world.state.lock().hosts.remove(self.url.host().unwrap_or_default());
        // Past the lock, which the host's own drop may take.
        drop(host);
    }
}
