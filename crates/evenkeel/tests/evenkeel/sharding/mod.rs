//! Replicas that divide the primaries among them.

mod hand_over;
mod rollouts;
mod stage;
mod storms;

use crate::controller::puppet::*;
use evenkeel::{Options, k8s_openapi::api::coordination::v1::Lease};
use evenkeel_test::{Cluster, Proxy, simulate};
use stage::*;
use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);

async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}
