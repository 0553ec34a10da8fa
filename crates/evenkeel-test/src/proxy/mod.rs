//! A fault proxy between a client and the API server.

mod fault;
mod framing;
mod matcher;
mod memory;
mod progress;
mod relay;
mod reply;
mod request;
mod socket;
mod state;

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::fault::Fault;
pub(crate) use self::framing::Versioned;
pub use self::matcher::Match;
pub(crate) use self::progress::{OpenWatch, Position};
use self::relay::Relay;
pub use self::reply::Reply;
pub use self::request::Request;
use self::socket::Socket;
use self::state::{Action, State};
use crate::error::{Error, Result};
use crate::kubeconfig;
use crate::scratch::Scratch;
use crate::upstream::Upstream;
use crate::wait::blocking;
use crate::world::World;

/// A loopback HTTP/1.1 proxy that records every request, and injects the faults that a test asks for.
///
/// It passes on each client's own `Authorization` header, and has a thread of its own, so it serves while a test
/// blocks. If the server cannot be reached, it closes the client's connection. It does not upgrade connections, as
/// `exec` and port forwarding need. Dropping it closes them all.
///
/// Within [`simulate`](crate::simulate) it has the same faults, and no socket or thread.
///
/// # Several faults at once
///
/// Of [`cut`](Self::cut), [`mute`](Self::mute), [`respond`](Self::respond) and
/// [`drop_response`](Self::drop_response), the oldest that selects a new request takes it, and the others do not
/// count it. So several with [`Match::times`] make a sequence. All other faults add up.
pub struct Proxy {
    state: Arc<Mutex<State>>,
    config: kube::Config,
    /// `None` in a simulation.
    kubeconfig: Option<PathBuf>,
    /// Serves until it is dropped.
    _front: Box<dyn Send + Sync>,
    /// Where the kubeconfig is, unless that is in its cluster's directory.
    _dir: Option<Scratch>,
}

impl Proxy {
    /// Starts a proxy on a free port, in front of the server that `config` names.
    ///
    /// # Errors
    ///
    /// If that server is not on loopback: the proxy speaks plain HTTP, and is no way into a real cluster. In a
    /// simulation, if the server is no part of that.
    pub async fn start(config: kube::Config) -> Result<Self> {
        if let Some(world) = World::current() {
            return Self::in_memory(&world, config);
        }
        let host = config.cluster_url.host().unwrap_or_default();
        if host != "localhost" && !host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            return Err(Error::new(format!(
                "cannot start a proxy to {host:?}: it is not a loopback address. Pass the config of a test cluster."
            )));
        }
        let dir = blocking(Scratch::new).await?;
        let mut proxy = Self::on_loopback(config, &dir).await?;
        proxy._dir = Some(dir);
        Ok(proxy)
    }

    /// Its kubeconfig goes into `dir`.
    pub(crate) async fn on_loopback(mut config: kube::Config, dir: &Scratch) -> Result<Self> {
        let state = Arc::<Mutex<State>>::default();
        let (server, shared) = (config.clone(), state.clone());
        let listen = move || Socket::listen(Relay { upstream: Upstream::over_tcp(&server, 64)?, state: shared });
        let front = blocking(listen).await?;
        config.cluster_url = front.url.clone();
        config.proxy_url = None;
        let kubeconfig = dir.write("proxy-kubeconfig", &kubeconfig::render(&config, None)?)?;
        Ok(Self { state, config, kubeconfig: Some(kubeconfig), _front: Box::new(front), _dir: None })
    }

    pub(crate) fn in_memory(world: &Arc<World>, mut config: kube::Config) -> Result<Self> {
        if !world.has_host(&config.cluster_url) {
            return Err(Error::new(format!(
                "cannot start a proxy to {}: it is no part of this simulation. Pass the config of one of its clusters.",
                config.cluster_url
            )));
        }
        let state = Arc::<Mutex<State>>::default();
        let relay = Relay { upstream: Upstream::in_memory(world.clone(), &config), state: state.clone() };
        let front = world.listen("proxy", Arc::new(relay))?;
        config.cluster_url = front.url();
        Ok(Self { state, config, kubeconfig: None, _front: Box::new(front), _dir: None })
    }

    /// The configuration that the proxy was started with, credentials included, but with the proxy's address.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// A kubeconfig file with the address and credentials of [`config`](Self::config). It lasts as long as the proxy.
    ///
    /// kubectl and other Go clients send no credentials over plain HTTP, so they cannot use it.
    ///
    /// # Panics
    ///
    /// In a simulation.
    #[track_caller]
    pub fn kubeconfig(&self) -> &Path {
        kubeconfig::expect_file(self.kubeconfig.as_deref())
    }

    /// Holds back the events of open and new watches, until they are [released](Fault::release),
    /// [discarded](Fault::discard) or the fault is lifted. Requests other than watches are not selected.
    ///
    /// The end of a watch waits behind its held events. They are forgotten if the client hangs up.
    pub fn hold(&self, selector: Match) -> Fault {
        Fault::set(&self.state, "hold", selector, Action::Hold)
    }

    /// Breaks the connections of open requests, and closes those of new ones without sending them to the server.
    pub fn cut(&self, selector: Match) -> Fault {
        Fault::set(&self.state, "cut", selector, Action::Cut)
    }

    /// Keeps the connections of open and new requests open, and forwards nothing in either direction.
    ///
    /// A muted connection stays silent for good. After the lift, new requests pass.
    pub fn mute(&self, selector: Match) -> Fault {
        Fault::set(&self.state, "mute", selector, Action::Mute)
    }

    /// Forwards the head and `bytes` more bytes of the body of each open and new response, then
    /// [mutes](Self::mute) it. A response that ends sooner, or has not got that far at the lift, is unharmed.
    pub fn mute_after(&self, selector: Match, bytes: usize) -> Fault {
        Fault::set(&self.state, "mute_after", selector, Action::MuteAfter(bytes))
    }

    /// Keeps new requests from the server until the lift. They are then sent even if their clients have hung up.
    pub fn delay_request(&self, selector: Match) -> Fault {
        Fault::set(&self.state, "delay_request", selector, Action::DelayRequest)
    }

    /// Sends new requests to the server, and withholds the responses until the lift.
    pub fn delay_response(&self, selector: Match) -> Fault {
        Fault::set(&self.state, "delay_response", selector, Action::DelayResponse)
    }

    /// Sends new requests to the server and, once it has answered, closes their connections with no response.
    pub fn drop_response(&self, selector: Match) -> Fault {
        Fault::set(&self.state, "drop_response", selector, Action::DropResponse)
    }

    /// Answers new requests with `reply`. They do not reach the server.
    pub fn respond(&self, selector: Match, reply: Reply) -> Fault {
        Fault::set(&self.state, "respond", selector, Action::Respond(reply))
    }

    /// Ends open watches cleanly, between two events, as a server's timeout does. Their held events are not
    /// delivered, and a muted watch stays silent.
    pub fn end_watches(&self, selector: Match) {
        self.state.lock().end_watches(&selector);
    }

    /// How many selected requests have arrived since the start, whatever became of them.
    pub fn count(&self, selector: Match) -> usize {
        let mut seen = 0;
        self.state.lock().log.iter().filter(|request| selector.takes(request, &mut seen)).count()
    }

    /// How many selected requests are open now: the client is connected and the response is not complete.
    pub fn open(&self, selector: Match) -> usize {
        let (state, mut seen) = (self.state.lock(), 0);
        state.open().filter(|id| selector.takes(&state.log[*id], &mut seen)).count()
    }

    /// The selected requests since the start, oldest first. The proxy keeps them all, with their bodies.
    pub fn requests(&self, selector: Match) -> Vec<Request> {
        let mut seen = 0;
        self.state.lock().log.iter().filter(|request| selector.takes(request, &mut seen)).cloned().collect()
    }

    /// How many times the server has said 410, as an HTTP status or as an `ERROR` event in JSON or protobuf.
    /// Injected replies do not count.
    pub fn expired(&self) -> usize {
        self.state.lock().expired
    }

    pub(crate) fn open_watches(&self) -> Vec<OpenWatch> {
        let state = self.state.lock();
        let watches = state.open().filter(|id| state.log[*id].is_watch());
        watches
            .map(|id| OpenWatch { request: state.log[id].clone(), progress: state.flows[&id].progress.clone() })
            .collect()
    }

    /// Whether an open request that is not a watch has gone on to the server.
    pub(crate) fn awaits_the_server(&self) -> bool {
        let state = self.state.lock();
        state.open().any(|id| !state.log[id].is_watch() && !state.flows[&id].is_delayed())
    }

    /// An open request that is not a watch.
    pub(crate) fn unanswered(&self) -> Option<Request> {
        let state = self.state.lock();
        state.open().map(|id| &state.log[id]).find(|request| !request.is_watch()).cloned()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().close();
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("url", &self.config.cluster_url).finish_non_exhaustive()
    }
}
