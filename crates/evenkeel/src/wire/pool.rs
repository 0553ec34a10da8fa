//! One runtime's connections to the server, with one set of credentials.

use super::{
    buffered::{Socket, SocketOptions},
    credentials::cause,
    http::{Body, Unanswered},
    proxy::Proxy,
};
use crate::model::upstream::kube::{self, client::ConfigExt, config::AuthInfo};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, Uri, header::PROXY_AUTHORIZATION};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::MaybeHttpsStream;
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        self, Client,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

const BACKGROUND_BUFFER: usize = 32 << 10;

/// hyper drives a connection by a task on the runtime that opened it, so runtimes must not share any.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Runtime {
    Program,
    Background,
}

/// Opens a stream that leads to the server, before the server's own TLS.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<Socket>, BoxError>;

#[derive(Clone)]
pub(super) struct Pool {
    service: BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>,
    /// Goes before each cause.
    route: String,
    /// For a proxy that forwards each request.
    proxy_login: Option<HeaderValue>,
}

impl Pool {
    /// May block, on certificate files or an auth provider.
    pub fn new(config: &kube::Config, runtime: Runtime) -> Result<Self, String> {
        let proxy = config.proxy_url.as_ref().map(Proxy::new).transpose()?;
        Self::build(config, proxy.as_ref(), runtime).map_err(|error| cause(&error))
    }

    fn build(config: &kube::Config, proxy: Option<&Proxy>, runtime: Runtime) -> kube::Result<Self> {
        // `kube` would run an auth provider's command again, to see whether it gives a certificate.
        let mut tls = config.clone();
        tls.auth_info = AuthInfo { auth_provider: None, ..tls.auth_info };
        let is_plain = config.cluster_url.scheme_str() == Some("http");
        let forwarder = proxy.filter(|proxy| is_plain && !proxy.is_socks);
        let buffer = if runtime == Runtime::Background { BACKGROUND_BUFFER } else { 1 };
        let dialer = dialer(&tls, proxy, SocketOptions { buffer, forwarded: forwarder.is_some() })?;

        let mut connector = TimeoutConnector::new(tls.rustls_https_connector_with_connector(dialer)?);
        connector.set_connect_timeout(config.connect_timeout);
        // A watch may rightly be silent for longer than a call.
        if runtime == Runtime::Program {
            connector.set_read_timeout(config.read_timeout);
            connector.set_write_timeout(config.write_timeout);
            connector.set_reset_reader_on_write(config.reset_reader_on_write);
        }
        let mut client = Client::builder(TokioExecutor::new());
        if runtime == Runtime::Background {
            // hyper's own limit lets a list leave half a megabyte or more with its connection.
            client.http1_max_buf_size(2 * BACKGROUND_BUFFER);
        }
        let client = client.pool_timer(TokioTimer::new()).build(connector);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            // One for each pool, since an auth provider's holds a lock while it renews its token.
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(client);
        Ok(Self {
            service: BoxCloneSyncService::new(service),
            route: proxy.map(|proxy| format!("through the proxy {}: ", proxy.address)).unwrap_or_default(),
            proxy_login: forwarder.and_then(Proxy::authorization),
        })
    }

    pub fn send(&self, mut request: Request<Bytes>) -> BoxFuture<'static, Result<Response<Body>, Unanswered>> {
        let Self { service, route, proxy_login } = self.clone();
        request.headers_mut().extend(proxy_login.map(|login| (PROXY_AUTHORIZATION, login)));
        let outcome = move |result: Result<Response<Incoming>, BoxError>| match result {
            Ok(response) => Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync())),
            Err(error) => Err(Unanswered {
                cause: route + &cause(&*error),
                // Any other error is from the layers above the client.
                may_have_arrived: error.downcast_ref::<legacy::Error>().is_some_and(|error| !error.is_connect()),
            }),
        };
        service.oneshot(request.map(Full::new)).map(outcome).boxed()
    }
}

fn dialer(tls: &kube::Config, proxy: Option<&Proxy>, options: SocketOptions) -> kube::Result<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // It is shared out among the host's addresses, so that one that is silent does not use it all.
    tcp.set_connect_timeout(tls.connect_timeout);
    let tcp = tcp.map_response(move |stream| Socket::new(stream.into_inner(), options));
    let Some(proxy) = proxy else {
        return Ok(Dialer::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    let address = proxy.address.clone();
    if proxy.is_socks {
        let mut socks = SocksV5::new(address, tcp);
        if let Some(login) = &proxy.login {
            socks = socks.with_auth(login.user.clone(), login.password.clone());
        }
        return Ok(Dialer::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    }
    // As for kubectl, an `https` proxy is checked with the cluster's TLS settings.
    let to_proxy = tls.rustls_https_connector_with_connector(tcp)?;
    if options.forwarded {
        return Ok(Dialer::new(to_proxy.map_request(move |_server: Uri| address.clone())));
    }
    let mut tunnel = Tunnel::new(address, to_proxy);
    if let Some(login) = proxy.authorization() {
        tunnel = tunnel.with_auth(login);
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}
