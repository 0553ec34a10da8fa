//! What the tests of the election share.

use super::Runs;
use crate::support::Rig;
use evenkeel::{
    Handle, Operator, Options,
    k8s_openapi::api::coordination::v1::{Lease, LeaseSpec},
};
use evenkeel_test::{Match, Proxy, eventually};
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

/// One process, behind a proxy of its own.
pub struct Replica {
    pub proxy: Proxy,
    pub options: Options,
}

impl Replica {
    /// It polls so seldom that only its watch can tell it anything during a test.
    pub async fn patient(rig: &Rig) -> Self {
        let proxy = Proxy::start(rig.cluster.config()).await.unwrap();
        let options = rig.options().config(proxy.config()).leader_elect(true);
        Self { options: options.leader_election_timings(3 * HOUR, 2 * HOUR, HOUR), proxy }
    }

    pub async fn brisk(rig: &Rig) -> Self {
        let Self { proxy, options } = Self::patient(rig).await;
        let [lease, renew, retry] = [7000, 5000, 200].map(Duration::from_millis);
        Self { proxy, options: options.leader_election_timings(lease, renew, retry) }
    }

    pub(super) async fn start(&self, operator: Operator) -> (Handle, Runs) {
        let (controller, runs) = Runs::controller("widget");
        let handle = operator.controller(controller).start(self.options.clone()).await.unwrap();
        handle.ready().await.unwrap();
        (handle, runs)
    }

    pub async fn has_read_the_lease(&self) {
        let read = || self.proxy.requests(Match::get("leases")).iter().any(|request| request.status() == Some(200));
        eventually("a look at the Lease", async || {
            (read() && self.proxy.open(Match::watch("leases")) == 1).then_some(())
        })
        .await;
    }
}

pub fn operator() -> Operator {
    Operator::new("elected")
}

pub async fn lease(rig: &Rig) -> LeaseSpec {
    rig.other.get::<Lease>(rig.key("elected")).await.unwrap().unwrap().spec.clone().unwrap()
}
