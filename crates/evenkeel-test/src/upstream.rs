//! A bare client for one server: no retries, no credentials in headers and no logs.

use std::sync::Arc;

use bytes::Bytes;
use evenkeel::simulation::Body;
use http::uri::{Parts, Uri};
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;

use crate::error::{Context, Error, Result};
use crate::world::World;

#[derive(Clone)]
pub(crate) struct Upstream {
    way: Way,
    server: Uri,
}

#[derive(Clone)]
enum Way {
    Tcp(Arc<Client<HttpsConnector<HttpConnector>, Full<Bytes>>>),
    Memory(Arc<World>),
}

impl Upstream {
    /// Speaks HTTP/1.1, and keeps up to `idle` connections for reuse. They belong to the runtime that opened them.
    pub(crate) fn over_tcp(config: &kube::Config, idle: usize) -> Result<Self> {
        crate::tls::install_provider();
        let mut config = config.clone();
        if config.cluster_url.scheme_str() == Some("http") {
            // Spares loading the system's roots, which a bare container lacks.
            config.root_cert.get_or_insert_default();
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = config.rustls_https_connector_with_connector(tcp).or_cannot("set up TLS")?;
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(idle).build(connector);
        Ok(Self { way: Way::Tcp(Arc::new(client)), server: config.cluster_url })
    }

    pub(crate) fn in_memory(world: Arc<World>, config: &kube::Config) -> Self {
        Self { way: Way::Memory(world), server: config.cluster_url.clone() }
    }

    /// Sends `request` to this server, whatever host its URI names.
    pub(crate) async fn send(&self, mut request: http::Request<Bytes>) -> Result<http::Response<Body>> {
        let client = match &self.way {
            Way::Tcp(client) => client,
            Way::Memory(world) => {
                let response = world.send(&self.server, request).await;
                return response.map_err(|miss| Error::new(format!("cannot reach {}: {}", self.server, miss.cause)));
            }
        };
        let action = format!("reach {}", self.server);
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let mut uri = Parts::from(self.server.clone());
        uri.path_and_query =
            Some(format!("{}{target}", self.server.path().trim_end_matches('/')).parse().or_cannot(&action)?);
        *request.uri_mut() = Uri::from_parts(uri).or_cannot(&action)?;
        let response = client.request(request.map(Full::new)).await.or_cannot(&action)?;
        Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    }
}
