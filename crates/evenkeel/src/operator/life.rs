//! The order in which an operator starts and stops.

#[cfg(feature = "servers")]
use super::servers::Servers;
use super::{
    crds,
    election::Campaign,
    handle::{Handle, Phase, Process},
    task::Task,
};
use crate::{
    client::{Client, connection::View},
    controller::driver::Driver,
    model::{Error, ErrorKind, Result, panic::contain_async},
};
use futures_util::future::try_join_all;
use serde_json::Value;
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::{
    task::{JoinError, JoinSet},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// A cancelled task ends at its next `await`. One that blocks its thread is not waited for beyond this.
const CANCELLATION: Duration = Duration::from_secs(1);

pub(super) struct Life {
    pub process: Arc<Process>,
    pub client: Client,
    /// As `client`, behind the fence.
    pub leader_client: Client,
    /// `None` unless they are to be installed.
    pub crds: Option<Vec<Value>>,
    pub drivers: Vec<Driver>,
    pub tasks: Vec<Task>,
    pub campaign: Option<Campaign>,
    pub grace: Duration,
    #[cfg(feature = "servers")]
    pub servers: Servers,
}

/// What runs between start and stop. A part that fails stops the operator.
#[derive(Default)]
struct Parts {
    /// Controllers and tasks, which a stop waits for.
    work: JoinSet<Result<()>>,
    /// The wait for the caches.
    sync: JoinSet<Result<()>>,
    election: JoinSet<Result<()>>,
    resign: CancellationToken,
}

impl Life {
    pub async fn run(mut self) {
        let process = self.process.clone();
        let result = contain_async(self.live()).await.unwrap_or_else(|panic| Err(broken(panic)));
        process.stop.cancel();
        process.connection.stop_watches();
        #[cfg(feature = "servers")]
        self.servers.close().await;
        process.phase.send_replace(Phase::Ended(result));
    }

    async fn live(&mut self) -> Result<()> {
        let stop = self.process.stop.clone();
        if stop.run_until_cancelled(self.prepare()).await.transpose()?.is_none() {
            return Ok(());
        }
        let mut parts = self.start();
        let mut result = Ok(());
        let mut deadline = pin!(async {
            stop.cancelled().await;
            sleep(self.grace).await;
        });
        while !(stop.is_cancelled() && parts.work.is_empty()) {
            let (ended, lost) = tokio::select! {
                biased;
                Some(ended) = parts.election.join_next() => (flatten(ended), true),
                Some(ended) = parts.work.join_next() => (flatten(ended), false),
                Some(ended) = parts.sync.join_next(), if !stop.is_cancelled() => (flatten(ended), false),
                () = stop.cancelled(), if !stop.is_cancelled() => continue,
                () = &mut deadline => {
                    tracing::warn!("cancelling the runs and tasks that outlasted the grace of {:?}", self.grace);
                    break;
                }
            };
            if let Err(error) = ended {
                result = result.and(Err(error));
                stop.cancel();
                // A successor may already be at work, so there is no grace.
                if lost {
                    break;
                }
            }
        }
        let _ = timeout(CANCELLATION, parts.work.shutdown()).await;
        parts.resign.cancel();
        result.and(parts.election.join_next().await.map_or(Ok(()), flatten))
    }

    /// What must be in the cluster before the caches can sync.
    async fn prepare(&mut self) -> Result<()> {
        #[cfg(feature = "servers")]
        {
            let with_conversions = self.servers.register().await?;
            self.crds.iter_mut().for_each(|crds| crds.extend_from_slice(&with_conversions));
        }
        let Process { connection, name, .. } = &*self.process;
        try_join_all(self.crds.iter().flatten().map(|crd| crds::install(connection, name, crd))).await.map(drop)
    }

    fn start(&mut self) -> Parts {
        let (mut parts, process) = (Parts::default(), self.process.clone());
        process.views.iter().for_each(|view| view.start());
        parts.sync.spawn(async move {
            try_join_all(process.views.iter().map(|view| view.synced())).await?;
            tracing::info!("every cache has synced");
            process
                .phase
                .send_if_modified(|phase| matches!(phase, Phase::Starting).then(|| *phase = Phase::Started).is_some());
            Ok(())
        });

        let turn = Turn { stop: self.process.stop.clone(), elected: self.campaign.as_ref().map(Campaign::elected) };
        if let Some(campaign) = self.campaign.take() {
            parts.election.spawn(campaign.run(turn.stop.clone(), parts.resign.clone()));
        }
        for driver in self.drivers.drain(..) {
            let turn = turn.clone();
            parts.work.spawn(async move {
                if turn.comes(&driver.view()).await? {
                    driver.run(turn.stop).await;
                }
                Ok(())
            });
        }
        for task in self.tasks.drain(..) {
            let client = if task.needs_lease { &self.leader_client } else { &self.client };
            let (handle, turn) = (Handle::new(&self.process, client.clone()), turn.clone());
            parts.work.spawn(async move {
                if !task.needs_lease || turn.comes(&handle.client().0).await? { task.run(handle).await } else { Ok(()) }
            });
        }
        parts
    }
}

/// The wait of a controller or a task until it may begin.
#[derive(Clone)]
struct Turn {
    stop: CancellationToken,
    elected: Option<CancellationToken>,
}

impl Turn {
    /// `false` if the operator stops first.
    async fn comes(&self, view: &View) -> Result<bool> {
        let wait = async {
            view.synced().await?;
            if let Some(elected) = &self.elected {
                elected.cancelled().await;
                // The watches may not have brought the last writes of the previous leader.
                view.resync().await?;
            }
            Ok(())
        };
        self.stop.run_until_cancelled(wait).await.transpose().map(|came| came.is_some())
    }
}

fn flatten(ended: Result<Result<()>, JoinError>) -> Result<()> {
    ended.unwrap_or_else(|error| Err(broken(error)))
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::TaskFailed, format!("a part of the operator died: {cause}"))
}
