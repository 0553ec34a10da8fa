//! Kinds, namespaces, controllers and clusters that come and go while an operator runs.

mod accounts;
mod added;
mod any_kind;
mod cast;
mod clusters;
mod cycles;
mod kubeconfigs;
mod lifetimes;
mod logins;
mod namespaces;
mod orderings;
mod outages;
mod pruning;
mod remote_reads;
mod stage;
mod storms;

use crate::controller::puppet::*;
use evenkeel::{Access, Cleanup, Options, Remote};
use evenkeel_test::{Cluster, Proxy, simulate};
use {cast::*, stage::*};

const MINUTE: Duration = Duration::from_secs(60);

async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}
