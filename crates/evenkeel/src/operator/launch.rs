//! From declarations to running parts. Nothing here contacts the cluster.

use super::{
    checked::CheckedOperator,
    declare::Operator,
    election::Election,
    handle::Handle,
    life::Life,
    namespaces::Namespaces,
    options::Options,
    process::{Process, client_with},
    stage::Progress,
    supervisor::Supervisor,
};
#[cfg(feature = "servers")]
use super::{
    page::{History, Page},
    servers::Servers,
};
use crate::{
    client::state::ClientState,
    cluster::Connection,
    env::{self, Telemetry},
    model::{Call, Result},
};
use std::sync::Arc;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

impl Operator {
    /// Starts the operator inside another program, on the current tokio runtime.
    ///
    /// It handles no signals, installs no logger, and serves nothing that `options` does not ask for. The call returns
    /// once the servers listen, without having contacted the cluster; see [`Handle::ready`].
    pub fn start(self, options: Options) -> Call<Handle> {
        Call::new(async move {
            let life = launch(self, options).await?;
            let handle = Handle::new(&life.process, life.process.client.clone());
            env::spawn(life.run());
            Ok(handle)
        })
    }
}

pub(super) async fn launch(operator: Operator, options: Options) -> Result<Life> {
    let operator = CheckedOperator::new(operator, &options)?;
    let telemetry = Telemetry::default();
    #[cfg(feature = "servers")]
    let history = options.serving.addresses.debug.map(|_| Arc::<History>::default());
    #[cfg(feature = "servers")]
    let telemetry = Telemetry { observers: history.iter().map(|history| history.clone() as _).collect(), ..telemetry };
    let connection = Connection::open(options.connecting.clone(), telemetry).await?;
    let home = options.install_namespace.as_deref().unwrap_or(connection.transport.default_namespace());
    #[cfg(feature = "servers")]
    let mut servers = Servers::bind(&operator, &options, &connection, home)?;

    let election = Election::new(&connection, &operator, &options, home);
    let term = election.as_ref().map(Election::term);
    let fence = term.as_ref().map(|term| term.fence.clone());
    let namespaces = Namespaces::new(&connection, &options, term.clone())?;
    let client_behind = |fence| {
        let bare = ClientState::new(&connection, operator.name.clone()).behind(fence).reading_live_until_synced();
        client_with(namespaces.as_ref(), bare, &operator.needs)
    };
    let (client, leader_client) = (client_behind(None)?, client_behind(fence.clone())?);
    let (additions, asked_to_add) = mpsc::unbounded_channel();
    let process = Arc::new(Process {
        name: operator.name,
        connection,
        client,
        controllers: Default::default(),
        last_clients: Default::default(),
        fence,
        tenancy: election.as_ref().and_then(Election::tenancy),
        namespaces,
        links: Arc::default(),
        defaults: operator.defaults,
        additions,
        watching: CancellationToken::new(),
        expositions: operator.metrics,
        scraping: Default::default(),
        stop: CancellationToken::new(),
        progress: Progress::default(),
        #[cfg(feature = "servers")]
        addresses: servers.addresses(),
    });

    let mut supervisor = Supervisor::new(process.clone(), term, options.grace);
    operator.controllers.into_iter().try_for_each(|controller| supervisor.start_controller(controller))?;
    for task in operator.tasks {
        let client = if task.needs_lease { &leader_client } else { &process.client };
        supervisor.start_task(task, client.clone());
    }
    #[cfg(feature = "servers")]
    {
        let (holder, hosts) = (election.as_ref().map(Election::leader), options.serving.debug_hosts);
        servers.serve(&process, history.map(|history| Page { process: process.clone(), history, holder, hosts }))?;
    }
    Ok(Life {
        process,
        crds: options.install_crds.then_some(operator.crds),
        supervisor,
        election,
        asked_to_add,
        #[cfg(feature = "servers")]
        servers,
    })
}
