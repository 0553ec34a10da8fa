//! Where a connection's requests go: to the real cluster, or to a simulation that this thread has put in its place.

use super::{
    config::ConfigSource,
    http::Http,
    link::{self, Link},
};
use crate::model::{Error, Result, upstream::kube};
use std::{cell::RefCell, rc::Rc, sync::Arc};

pub(crate) type Network = Rc<dyn Fn(&kube::Config) -> Arc<dyn Http>>;

thread_local! {
    static NETWORK: RefCell<Option<Network>> = const { RefCell::new(None) };
}

/// Returns the one that was in place.
pub(crate) fn substitute(network: Option<Network>) -> Option<Network> {
    #[cfg(feature = "servers")]
    super::memory::forget_listeners();
    NETWORK.replace(network)
}

pub(super) async fn connect(source: ConfigSource) -> Result<Link> {
    if let ConfigSource::InMemory(http) = source {
        return Ok(Link::over(http, "memory", "default"));
    }
    match simulated(&source) {
        Some(link) => link,
        None => link::connect(source).await,
    }
}

fn simulated(source: &ConfigSource) -> Option<Result<Link>> {
    let network = NETWORK.with_borrow(Clone::clone)?;
    let ConfigSource::Given(config) = source else {
        return Some(Err(Error::config("a simulation reads no kubeconfig; pass its cluster's `config`")));
    };
    let host = config.cluster_url.host().unwrap_or_default();
    let mut link = Link::over(network(config), host, &config.default_namespace);
    link.impersonates = link::impersonates(config);
    Some(Ok(link))
}
