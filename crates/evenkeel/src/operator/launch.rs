//! From declarations to running parts. Nothing here contacts the cluster.

use super::{
    declare::Operator,
    design::Design,
    election::Campaign,
    handle::{Handle, Phase, Process},
    life::Life,
    options::Options,
};
#[cfg(feature = "servers")]
use super::{page::Page, servers::Servers};
use crate::{
    client::{
        Client,
        connection::{Connection, Fence, View},
    },
    controller::{driver::Driver, run::Runner},
    model::{Key, Result},
};
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(super) async fn launch(operator: Operator, options: Options) -> Result<Handle> {
    let design = Design::new(operator, &options)?;
    let connection = Connection::open(options.source.clone(), options.request_timeout, options.sync_timeout).await?;
    let home =
        options.install_namespace.clone().unwrap_or_else(|| connection.transport.kube().default_namespace().into());
    #[cfg(feature = "servers")]
    let mut servers = Servers::bind(&design, &options, &connection, &home)?;

    let fence = options.leader_elect.then(Arc::<Fence>::default);
    let lease = Key::from_parts(options.election_namespace.as_ref().unwrap_or(&home), options.lease_name(&design.name));
    let campaign = fence.as_ref().map(|fence| Campaign::new(&connection, lease, options.timings, fence.clone()));
    let view = View { live_until_synced: true, ..View::new(&connection, design.name.clone(), design.plan.watches) };
    let (client, leader_client) =
        (Client(Arc::new(view.clone())), Client(Arc::new(View { fence: fence.clone(), ..view })));
    let runner = |blueprint| Arc::new(Runner::new(blueprint, &connection, fence.clone()));
    let runners: Vec<_> = design.controllers.into_iter().map(runner).collect();

    let process = Arc::new(Process {
        name: design.name,
        views: runners.iter().map(|runner| &runner.client).chain([&client]).map(|client| client.0.clone()).collect(),
        connection,
        fence,
        expositions: design.metrics,
        runtime: tokio::runtime::Handle::current(),
        stop: CancellationToken::new(),
        phase: watch::Sender::new(Phase::Starting),
        #[cfg(feature = "servers")]
        addresses: servers.addresses(),
    });
    let drivers: Vec<_> = runners.into_iter().map(Driver::new).collect();
    #[cfg(feature = "servers")]
    let drivers = {
        let mut drivers = drivers;
        servers.serve(&process, &client)?;
        servers.serve_page(|| Page {
            process: process.clone(),
            inspectors: drivers.iter_mut().map(Driver::inspector).collect(),
            holder: campaign.as_ref().map(Campaign::holder),
            hosts: options.serving.debug_hosts,
        });
        drivers
    };
    let handle = Handle::new(&process, client.clone());
    let life = Life {
        process,
        client,
        leader_client,
        crds: options.install_crds.then_some(design.crds),
        drivers,
        tasks: design.tasks,
        campaign,
        grace: options.grace,
        #[cfg(feature = "servers")]
        servers,
    };
    tokio::spawn(life.run());
    Ok(handle)
}
