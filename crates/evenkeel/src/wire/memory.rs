//! The ports of a simulation. It is one machine with one address, and its connections are pipes in memory.

use crate::env;
use std::{cell::RefCell, collections::BTreeMap, io, ops::RangeInclusive};
use tokio::{
    io::{DuplexStream, duplex},
    sync::mpsc,
};

/// What port 0 is chosen from.
const EPHEMERAL: RangeInclusive<u16> = 49152..=65535;
/// How many bytes may be on their way in one direction.
const WINDOW: usize = 1 << 20;

thread_local! {
    static PORTS: RefCell<BTreeMap<u16, Port>> = const { RefCell::new(BTreeMap::new()) };
}

struct Port {
    /// Closed once its listener is dropped.
    backlog: mpsc::UnboundedSender<DuplexStream>,
    membership: Option<Membership>,
}

/// What makes a listener an endpoint of a Service.
pub(crate) struct Membership {
    /// `NAME.NAMESPACE.svc`.
    pub service: String,
    /// What its Pod's readiness probe would say.
    pub is_ready: Box<dyn Fn() -> bool>,
}

pub(super) struct Listener {
    pub port: u16,
    backlog: mpsc::UnboundedReceiver<DuplexStream>,
}

impl Listener {
    pub fn bind(port: u16) -> io::Result<Self> {
        let first = env::random().u16(EPHEMERAL);
        PORTS.with_borrow_mut(|ports| {
            ports.retain(|_, port| !port.backlog.is_closed());
            let is_free = |port: &u16| !ports.contains_key(port);
            let port = match port {
                0 => (first..=*EPHEMERAL.end()).chain(EPHEMERAL).find(is_free),
                port => Some(port).filter(is_free),
            };
            let port = port.ok_or(io::ErrorKind::AddrInUse)?;
            let (sender, backlog) = mpsc::unbounded_channel();
            ports.insert(port, Port { backlog: sender, membership: None });
            Ok(Self { port, backlog })
        })
    }

    pub fn join(&self, membership: Membership) {
        PORTS.with_borrow_mut(|ports| {
            if let Some(port) = ports.get_mut(&self.port) {
                port.membership = Some(membership);
            }
        });
    }

    pub async fn accept(&mut self) -> DuplexStream {
        match self.backlog.recv().await {
            Some(stream) => stream,
            // Its simulation is over, so nobody can reach it.
            None => std::future::pending().await,
        }
    }
}

pub(super) fn forget_listeners() {
    PORTS.take();
}

/// Connects to the server of a simulated operator that listens on `port`.
pub fn dial(port: u16) -> io::Result<DuplexStream> {
    let (ours, theirs) = duplex(WINDOW);
    let accepted = PORTS.with_borrow(|ports| ports.get(&port)?.backlog.send(theirs).ok());
    accepted.map(|()| ours).ok_or_else(|| io::ErrorKind::ConnectionRefused.into())
}

/// The ports of the ready replicas behind the Service `NAME.NAMESPACE.svc`, lowest first.
pub fn endpoints(service: &str) -> Vec<u16> {
    let serves = |port: &Port| {
        let membership = port.membership.as_ref().filter(|_| !port.backlog.is_closed());
        membership.is_some_and(|membership| membership.service == service && (membership.is_ready)())
    };
    PORTS.with_borrow(|ports| ports.iter().filter(|(_, port)| serves(port)).map(|(number, _)| *number).collect())
}
