//! The seam through which a test kit runs whole operators on one thread and virtual time. It is not promised to users.

#[cfg(feature = "cli")]
pub use crate::operator::cli::default_manifests;
pub use crate::wire::http::{Body, Http, Unanswered};
use crate::{
    env,
    model::upstream::{jiff::Timestamp, kube},
    wire::substitute::substitute,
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
        env::enter_simulation(seed, time);
        substitute(Some(Rc::new(network)));
        Self(PhantomData)
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        env::leave_simulation();
        substitute(None);
    }
}
