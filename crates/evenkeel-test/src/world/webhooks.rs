//! Carries a simulated server's calls to webhooks.
//!
//! A call is TLS and HTTP over a pipe in memory. So it reaches an operator's real server, and the certificate is checked
//! as by a real API server, at the simulation's time.

use std::sync::Arc;

use evenkeel::simulation::{dial, endpoints};
use http::{Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::DuplexStream;
use tokio::time::timeout;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::BoxError;

use super::World;
use crate::simulated::{Call, Reply, Time};
use crate::tls;

/// Makes one call, for a request or for a watch.
pub(super) async fn call(world: &World, call: &Call) -> Reply {
    let exchange = async {
        world.travel().await;
        let body = post(world, call).await;
        world.travel().await;
        body
    };
    let late = |_| Err(format!("there was no answer within {:?}", call.timeout).into());
    let body = timeout(call.timeout, exchange).await.unwrap_or_else(late);
    body.map_err(|error| format!("cannot post to {}: {error}", call.url))
}

async fn post(world: &World, call: &Call) -> Result<bytes::Bytes, BoxError> {
    let url: Uri = call.url.parse()?;
    let host = url.host().ok_or("it names no host")?;
    let stream = secure(connect(world, host, url.port_u16())?, host, &call.ca_bundle, world.now()).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // It ends when the sender and the response are dropped, so a call that times out hangs up.
    tokio::spawn(connection);

    let request = http::Request::post(url.path()).header(header::HOST, host);
    let request = request.header(header::CONTENT_TYPE, "application/json").body(Full::new(call.review.clone()))?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    if !head.status.is_success() {
        return Err(format!("it answered {}: {}", head.status, String::from_utf8_lossy(&body).trim_end()).into());
    }
    Ok(body)
}

/// Reaches one of a Service's ready replicas, or else the port of a URL.
fn connect(world: &World, host: &str, port: Option<u16>) -> Result<DuplexStream, BoxError> {
    let port = if host.ends_with(".svc") {
        let replica = world.random().choice(endpoints(host));
        replica.ok_or("the Service has no ready endpoint; start its operator with a `webhook_address`")?
    } else {
        port.unwrap_or(443)
    };
    Ok(dial(port)?)
}

async fn secure(pipe: DuplexStream, host: &str, bundle: &[u8], now: Time) -> Result<TlsStream<DuplexStream>, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    let config = ClientConfig::builder_with_details(Arc::new(tls::default_provider()), Arc::new(Moment(now)));
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
    Ok(TlsConnector::from(Arc::new(config)).connect(name, pipe).await?)
}

/// The time at which a certificate must be valid.
#[derive(Debug)]
struct Moment(Time);

impl TimeProvider for Moment {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(self.0))
    }
}
