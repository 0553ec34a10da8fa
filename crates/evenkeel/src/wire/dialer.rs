//! Opening a stream to the server: TCP, any proxy, and TLS.

use super::{buffered::Socket, credentials::cause, proxy::Proxy};
use crate::model::upstream::kube::{self, client::ConfigExt, config::AuthInfo};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, MaybeHttpsStream, ResolveServerName,
};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::{
    Connection, HttpConnector,
    proxy::{SocksV5, Tunnel},
};
use rustls::ClientConfig;
use std::{sync::Arc, time::Duration};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

const KEEPALIVE: std::time::Duration = std::time::Duration::from_secs(30);

pub(super) trait Io: Read + Write + Connection + Send + Unpin {}

impl<T: Read + Write + Connection + Send + Unpin> Io for T {}

/// Leads to the server, before the server's own TLS.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<Socket>, BoxError>;

#[derive(Clone, Copy)]
pub(super) struct Dialing {
    pub offer_http2: bool,
    /// As for [`Socket::new`].
    pub buffer: usize,
    /// Whether the configuration's limits on a silence apply.
    pub is_impatient: bool,
}

pub(super) struct Dialer {
    config: kube::Config,
    proxy: Option<Proxy>,
    name: Arc<dyn ResolveServerName + Send + Sync>,
    http1: Arc<ClientConfig>,
    /// `None` if HTTP/2 is turned off, or there is no TLS to ask for it by.
    http2: Option<Arc<ClientConfig>>,
}

impl Dialer {
    /// May block, on certificate files.
    pub fn new(config: &kube::Config) -> Result<Self, String> {
        let proxy = config.proxy_url.as_ref().map(Proxy::new).transpose()?;
        // `kube` would run an auth provider's command again, to see whether it gives a certificate.
        let mut config = config.clone();
        config.auth_info = AuthInfo { auth_provider: None, ..config.auth_info };
        let tls = config.rustls_client_config().map_err(|error| cause(&error))?;
        let name: Arc<dyn ResolveServerName + Send + Sync> = match &config.tls_server_name {
            None => Arc::new(DefaultServerNameResolver::default()),
            Some(name) => Arc::new(FixedServerNameResolver::new(
                name.clone().try_into().map_err(|error| format!("the tls-server-name {name:?}: {error}"))?,
            )),
        };
        // The variable is client-go's, and so is the rule that any value will do.
        let is_off = std::env::var_os("DISABLE_HTTP2").is_some_and(|value| !value.is_empty());
        let http2 = (!is_off && config.cluster_url.scheme_str() == Some("https")).then(|| {
            let mut tls = tls.clone();
            tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            Arc::new(tls)
        });
        Ok(Self { config, proxy, name, http1: Arc::new(tls), http2 })
    }

    pub fn can_offer_http2(&self) -> bool {
        self.http2.is_some()
    }

    /// Goes before each cause.
    pub fn route(&self) -> String {
        self.proxy.as_ref().map(|proxy| format!("through the proxy {}: ", proxy.address)).unwrap_or_default()
    }

    /// A proxy that forwards each request of plain HTTP, and so needs whole URLs.
    fn forwarder(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| self.config.cluster_url.scheme_str() == Some("http") && !proxy.is_socks)
    }

    pub fn is_forwarded(&self) -> bool {
        self.forwarder().is_some()
    }

    pub fn forwarders_login(&self) -> Option<HeaderValue> {
        self.forwarder().and_then(Proxy::authorization)
    }

    pub fn connect_timeout(&self) -> Option<Duration> {
        self.config.connect_timeout
    }

    pub fn dial(&self, dialing: Dialing) -> BoxFuture<'static, Result<Box<dyn Io>, String>> {
        let Dialing { offer_http2, buffer, is_impatient } = dialing;
        let tls = self.http2.as_ref().filter(|_| offer_http2).unwrap_or(&self.http1);
        let mut connector = TimeoutConnector::new(self.secure(self.to_server(buffer), tls));
        connector.set_connect_timeout(self.config.connect_timeout);
        if is_impatient {
            connector.set_read_timeout(self.config.read_timeout);
            connector.set_write_timeout(self.config.write_timeout);
            connector.set_reset_reader_on_write(self.config.reset_reader_on_write);
        }
        let dialed = connector.oneshot(self.config.cluster_url.clone());
        dialed.map_ok(|io| Box::new(io) as Box<dyn Io>).map_err(|error| cause(&*error)).boxed()
    }

    fn secure<T>(&self, plain: T, tls: &Arc<ClientConfig>) -> HttpsConnector<T> {
        HttpsConnector::new(plain, tls.clone(), false, self.name.clone())
    }

    fn to_server(&self, buffer: usize) -> Route {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        // A request must not wait for the acknowledgement of another's bytes.
        tcp.set_nodelay(true);
        // An `exec` or a followed log has no ping and no deadline. client-go's period is the same.
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        // It is shared out among the host's addresses, so that one that is silent does not use it all.
        tcp.set_connect_timeout(self.config.connect_timeout);
        let tcp = tcp.map_response(move |stream| Socket::new(stream.into_inner(), buffer));
        let Some(proxy) = &self.proxy else {
            return Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
        };
        let address = proxy.address.clone();
        if proxy.is_socks {
            let mut socks = SocksV5::new(address, tcp);
            if let Some(login) = &proxy.login {
                socks = socks.with_auth(login.user.clone(), login.password.clone());
            }
            return Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
        }
        // As for kubectl, an `https` proxy is checked with the cluster's TLS settings.
        let to_proxy = self.secure(tcp, &self.http1);
        if self.is_forwarded() {
            return Route::new(to_proxy.map_request(move |_server: Uri| address.clone()));
        }
        let mut tunnel = Tunnel::new(address, to_proxy);
        if let Some(login) = proxy.authorization() {
            tunnel = tunnel.with_auth(login);
        }
        Route::new(tunnel.map_err(BoxError::from))
    }
}
