//! The servers of a simulated cluster.

use std::sync::Arc;

use super::rest::Rest;
use crate::error::Result;
use crate::simulated::Server;
use crate::upstream::Upstream;
use crate::world::{Address, ApiServer, World};

/// Dropping it takes the server off the network, and breaks its watches.
pub(super) struct Simulated {
    pub(super) world: Arc<World>,
    pub(super) server: ApiServer,
    pub(super) config: kube::Config,
    pub(super) api: Rest,
    _address: Address,
}

impl Simulated {
    pub(super) fn start(world: Arc<World>, controller_manager: bool) -> Result<Self> {
        let server = ApiServer::new(world.clone(), controller_manager);
        let address = world.listen("cluster", Arc::new(server.clone()))?;
        let mut config = kube::Config::new(address.url());
        config.auth_info.token = Some(Server::ADMIN_TOKEN.into());
        let api = Rest::new(Upstream::in_memory(world.clone(), &config), Some(Server::ADMIN_TOKEN.to_owned()));
        Ok(Self { world, server, config, api, _address: address })
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        self.server.stop();
    }
}
