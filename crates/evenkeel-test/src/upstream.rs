//! A bare HTTP/1.1 client for one server: no retries, no credentials in headers and no logs.

use bytes::Bytes;
use http::uri::{Parts, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;

use crate::error::{Context, Result};

#[derive(Clone)]
pub(crate) struct Upstream {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    server: Uri,
}

impl Upstream {
    /// Keeps up to `idle` connections for reuse. They belong to the runtime that opened them.
    pub(crate) fn new(config: &kube::Config, idle: usize) -> Result<Self> {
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
        Ok(Self { client, server: config.cluster_url })
    }

    /// Sends `request` to this server, whatever host its URI names.
    pub(crate) async fn send(&self, mut request: http::Request<Full<Bytes>>) -> Result<http::Response<Incoming>> {
        let action = format!("reach {}", self.server);
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let mut uri = Parts::from(self.server.clone());
        uri.path_and_query =
            Some(format!("{}{target}", self.server.path().trim_end_matches('/')).parse().or_cannot(&action)?);
        *request.uri_mut() = Uri::from_parts(uri).or_cannot(&action)?;
        self.client.request(request).await.or_cannot(&action)
    }
}
