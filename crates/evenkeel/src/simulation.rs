//! The seam through which a test kit runs whole operators on one thread and virtual time. It is not promised to users.

#[cfg(feature = "cli")]
pub use crate::operator::cli::{default_manifests, documents};
pub use crate::wire::http::{Body, Http, Unanswered};
use crate::{
    env,
    model::upstream::{jiff::Timestamp, kube},
    wire::substitute::{Network, substitute},
};
#[cfg(feature = "servers")]
pub use crate::{
    webhook::direct::{admit, client_over, convert, patch_of, review},
    wire::memory::{dial, endpoints},
};
use std::{marker::PhantomData, rc::Rc, sync::Arc};

/// While it lives, evenkeel starts no thread from this one, and its randomness, ids and time of day follow from the
/// arguments. Enter it within a tokio runtime that has one thread and a paused clock.
#[derive(Debug)]
pub struct Simulation(PhantomData<*const ()>);

impl Simulation {
    /// Each connection sends to what `network` makes of its configuration.
    pub fn enter(seed: u64, time: Timestamp, network: impl Fn(&kube::Config) -> Arc<dyn Http> + 'static) -> Self {
        Suspended { world: Some(env::World::new(seed, time)), network: Some(Rc::new(network)) }.resume()
    }

    /// Leaves it for now, so that processes with a runtime each can take turns on one thread. Its listeners are
    /// forgotten, so such processes cannot serve webhooks.
    pub fn suspend(self) -> Suspended {
        Suspended { world: env::enter(None), network: substitute(None) }
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        env::enter(None);
        substitute(None);
    }
}

/// A simulation that this thread has left for now.
pub struct Suspended {
    world: Option<env::World>,
    network: Option<Network>,
}

impl Suspended {
    /// Enters it again. Its runtime must be the one that it began in.
    pub fn resume(self) -> Simulation {
        env::enter(self.world);
        substitute(self.network);
        Simulation(PhantomData)
    }
}
