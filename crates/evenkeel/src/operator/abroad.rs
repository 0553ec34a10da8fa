//! An added controller whose primaries are in another cluster, or that works as another identity.
//!
//! It starts anew, with empty caches, whenever its link comes to lead to a new cluster.

use super::process::Process;
use crate::{
    client::{
        Client,
        lineage::Lineage,
        named::Named,
        remote::{Remote, kubeconfig_in},
        state::ClientState,
        venue::Venue,
    },
    cluster::{
        Connection,
        remote::{LinkListener, RemoteLink},
    },
    controller::{checked::CheckedController, driver::Driver, runner::Runner},
    env::{self, Happening},
    model::{ClusterName, Kind, Result, backoff::PERSISTENT, upstream::api::core::v1::Secret},
};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

pub(super) struct Abroad {
    pub process: Arc<Process>,
    pub controller: Arc<CheckedController>,
    pub remote: Remote,
    pub venue: Venue,
}

impl Abroad {
    /// This process must lead, so that each first list is newer than all that the last leader did.
    pub async fn serve(&self, stop: &CancellationToken) -> Result<()> {
        let Some(name) = &self.venue.destination.cluster else {
            return self.serve_one(self.process.connection.clone(), None, stop.clone()).await;
        };
        let link = self.process.links.open(&self.process.connection, name);
        tokio::select! {
            biased;
            result = self.serve_each(&link, stop) => result,
            result = self.keep_logged_in(&link) => result,
        }
    }

    async fn serve_each(&self, link: &RemoteLink, stop: &CancellationToken) -> Result<()> {
        while let Some(connection) = stop.run_until_cancelled(link.wait(|link| link.verdict()?.ok())).await {
            let (cluster, replaced) = (connection.id, stop.child_token());
            let until_replaced = async {
                link.wait(|link| (!link.leads_to(cluster)).then_some(())).await;
                replaced.cancel();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                result = self.serve_one(connection, Some(link), replaced.clone()) => result?,
                () = until_replaced => {}
            }
        }
        Ok(())
    }

    async fn serve_one(
        &self,
        mut cluster: Arc<Connection>,
        link: Option<&RemoteLink>,
        stop: CancellationToken,
    ) -> Result<()> {
        let Self { process, controller, venue, .. } = self;
        if let Some(account) = &venue.destination.account {
            cluster = cluster.as_account(&account.key())?;
        }
        let bare = ClientState::new(&cluster, controller.manager.clone()).behind(process.fence.clone());
        let client = Client(Lineage::fixed(bare, controller.needs.layout()));
        // The Secrets that its runs name are in its own cluster, and read under its own identity.
        let driver =
            Driver::new(process.enrol(Runner::new(controller.clone(), client.clone(), Arc::default()).added()))?;
        let _shown = process.show(driver.inspector());
        let inspector = driver.inspector();
        let wake: Arc<LinkListener> = Arc::new(move |news| inspector.wake_all(news));
        link.inspect(|link| link.listen(Arc::downgrade(&wake)));
        let synced = process.keep_trying(|| client.0.synced());
        if stop.run_until_cancelled(synced).await.is_some() {
            driver.run(stop).await;
        }
        Ok(())
    }

    /// Never returns, unless the Secret cannot be watched at all.
    async fn keep_logged_in(&self, link: &RemoteLink) -> Result<()> {
        let ClusterName::Secret(secret, key) = &link.name else {
            let mut failures = 0;
            while let Some(config) = self.remote.given_config() {
                link.offer_config(config).await;
                if !link.is_withdrawn() {
                    break;
                }
                // Its plugin or its token file may work later.
                env::sleep(PERSISTENT.delay(failures, &mut env::random())).await;
                failures = failures.saturating_add(1);
            }
            return std::future::pending().await;
        };
        let Process { connection, name, .. } = &*self.process;
        let secret = Named::new(connection, name, Kind::of::<Secret>(), secret.key());
        let (mut changes, mut failures) = (secret.watch()?, 0);
        loop {
            match secret.get_as::<Secret>().await {
                Ok(found) => {
                    link.offer_secret(found.as_ref().map(|secret| kubeconfig_in(secret, key))).await;
                    failures = 0;
                    changes.changed().await;
                }
                Err(error) => {
                    connection.telemetry().emit(Happening::Setback { error: &error, outcome: "retrying" });
                    env::sleep(PERSISTENT.delay(failures, &mut env::random())).await;
                    failures = failures.saturating_add(1);
                }
            }
        }
    }
}
