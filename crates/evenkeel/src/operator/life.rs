//! The order in which an operator starts and stops.

#[cfg(feature = "servers")]
use super::servers::Servers;
use super::{
    added::Addition, election::Election, process::Process, stage::Stage, supervisor::Supervisor,
    upgrade::install::install,
};
use crate::{
    env::{sleep, timeout},
    model::{Error, ErrorKind, Result, panic::contain_async},
};
use evenkeel_core::traffic::Sender;
use futures_util::future::try_join_all;
use serde_json::Value;
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::{
    sync::mpsc,
    task::{JoinError, JoinSet},
};
use tokio_util::sync::CancellationToken;

/// A cancelled task ends at its next `await`. One that blocks its thread is not waited for beyond this.
const CANCELLATION: Duration = Duration::from_secs(1);

pub(super) struct Life {
    pub process: Arc<Process>,
    /// `None` unless they are to be installed.
    pub crds: Option<Vec<Value>>,
    pub supervisor: Supervisor,
    pub election: Option<Election>,
    pub asked_to_add: mpsc::UnboundedReceiver<Addition>,
    #[cfg(feature = "servers")]
    pub servers: Servers,
}

/// What runs beside the supervisor's work. A part that fails stops the operator.
#[derive(Default)]
struct Parts {
    /// The wait for the caches, and then the following of namespaces.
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
        process.drop_controllers();
        #[cfg(feature = "servers")]
        self.servers.close().await;
        process.progress.move_to(Stage::Ended(result));
    }

    async fn live(&mut self) -> Result<()> {
        let stop = self.process.stop.clone();
        if stop.run_until_cancelled(self.prepare()).await.transpose()?.is_none() {
            return Ok(());
        }
        let mut parts = self.start();
        let (supervisor, mut result) = (&mut self.supervisor, Ok(()));
        let grace = supervisor.grace;
        let mut deadline = pin!(async {
            stop.cancelled().await;
            sleep(grace).await;
        });
        while !(stop.is_cancelled() && supervisor.work.is_empty()) {
            supervisor.keeps_the_term.take_if(|_| stop.is_cancelled());
            let (ended, lost) = tokio::select! {
                biased;
                Some(ended) = parts.election.join_next() => (flatten(ended), true),
                Some(ended) = supervisor.work.join_next() => (flatten(ended), false),
                Some(ended) = parts.sync.join_next(), if !stop.is_cancelled() => (flatten(ended), false),
                Some(addition) = self.asked_to_add.recv(), if !stop.is_cancelled() => {
                    supervisor.add(addition);
                    continue;
                }
                () = stop.cancelled(), if !stop.is_cancelled() => continue,
                () = &mut deadline => {
                    tracing::warn!("cancelling the runs and tasks that outlasted the grace of {grace:?}");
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
        let _ = timeout(CANCELLATION, supervisor.work.shutdown()).await;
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
        try_join_all(self.crds.iter().flatten().map(|crd| install(connection, name, crd))).await.map(drop)
    }

    fn start(&mut self) -> Parts {
        let (mut parts, process) = (Parts::default(), self.process.clone());
        let (clients, term) = (process.clients(), self.supervisor.term.clone());
        parts.sync.spawn(async move {
            if let Some(term) = term {
                term.before_first_lists(&clients).await;
            }
            clients.iter().for_each(|client| client.0.present().start());
            process.watching.cancel();
            process.catch_up_with_namespaces().await?;
            try_join_all(clients.iter().map(|client| client.0.synced())).await?;
            tracing::info!("every cache has synced");
            process.progress.move_to(Stage::Started);
            match &process.namespaces {
                Some(namespaces) => namespaces.follow(|| process.controllers()).await,
                None => Ok(()),
            }
        });
        if let Some(election) = self.election.take() {
            let election = election.run(self.process.clone(), parts.resign.clone());
            let background = &self.process.connection.background;
            parts.election.spawn_on(background.adopt(Sender::Lease, election), background.runtime());
        }
        self.supervisor.prepared.cancel();
        parts
    }
}

fn flatten(ended: Result<Result<()>, JoinError>) -> Result<()> {
    ended.unwrap_or_else(|error| Err(broken(error)))
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::TaskFailed, format!("a part of the operator died: {cause}"))
}
