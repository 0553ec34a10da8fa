//! The HTTP server under the probes, the metrics, the webhooks and the debug page.

use super::{listener::Listener, memory::Membership, response::Response};
use crate::{
    env::{self, sleep, sleep_until, timeout, timeout_at},
    model::{Error, Result},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::instrument::WithSubscriber;

/// For the TLS handshake and the first request's headers together.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which Go keeps an idle connection, so that we never close one under a new call.
const IDLE: Duration = Duration::from_secs(100);
/// Further connections wait in the kernel's backlog.
const CONNECTIONS: usize = 1024;
/// The most that a connection buffers, and so the longest head of a request. Anybody may send one.
const BUFFER: usize = 64 << 10;
const CLOSING: Duration = Duration::from_secs(5);
/// The least time between two warnings that callers refuse the certificate.
const DISTRUST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) type Request = http::Request<Incoming>;

pub(crate) struct Server {
    listener: Listener,
    pub address: SocketAddr,
}

impl Server {
    /// `what` is the server's name in its flag.
    pub fn bind(what: &str, address: SocketAddr) -> Result<Self> {
        let bind = |address| Listener::bind(address).map(|(listener, address)| Self { listener, address });
        let server = match bind(address) {
            // Every address, on a machine without IPv6.
            Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != io::ErrorKind::AddrInUse => {
                bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
            }
            result => result,
        };
        let server = server.map_err(|error| {
            let remedy = format!("give --{what}-bind-address another address, or 0 to switch it off");
            Error::config(format!("the {what} server cannot listen on {address}: {error}; {remedy}"))
        })?;
        tracing::info!(address = %server.address, "the {what} server is listening");
        Ok(server)
    }

    /// In a simulation, puts it behind a Service. In a cluster, Kubernetes does that.
    pub fn join(&self, membership: Membership) {
        if let Listener::Memory(listener) = &self.listener {
            listener.join(membership);
        }
    }

    /// Answers requests until `close`, and then lets those under way finish.
    pub async fn serve<Fut>(
        mut self,
        tls: Option<TlsAcceptor>,
        close: CancellationToken,
        answer: impl Fn(Request) -> Fut + Send + Sync + 'static,
    ) where
        Fut: Future<Output = Response> + Send + 'static,
    {
        let (answer, mut connections) = (Arc::new(answer), JoinSet::new());
        let handshakes = Arc::new(FailedHandshakes::default());
        loop {
            let accepted = tokio::select! {
                biased;
                () = close.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.listener.accept(), if connections.len() < CONNECTIONS => accepted,
            };
            let stream = match accepted {
                Ok(stream) => stream,
                Err(error) => {
                    tracing::warn!(address = %self.address, "cannot accept a connection: {error}");
                    sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            let (tls, answer, close) = (tls.clone(), answer.clone(), close.clone());
            let handshakes = handshakes.clone();
            let serve = async move {
                let deadline = env::now() + FIRST_REQUEST;
                let Some(tls) = tls else { return converse(stream, deadline, &close, &*answer).await };
                match close.run_until_cancelled(timeout_at(deadline, tls.accept(stream))).await {
                    Some(Ok(Ok(stream))) => converse(stream, deadline, &close, &*answer).await,
                    Some(Ok(Err(error))) => handshakes.report(&error),
                    _ => {}
                }
            };
            // The probes' thread has no logs of its own.
            connections.spawn(serve.with_current_subscriber());
        }
        drop(self.listener);
        let _ = timeout(CLOSING, async { while connections.join_next().await.is_some() {} }).await;
    }
}

#[derive(Default)]
struct FailedHandshakes {
    last_warning: Mutex<Option<Instant>>,
}

impl FailedHandshakes {
    /// A port probe only hangs up. A caller that sends an alert has been shown a certificate that it does not take,
    /// and of a webhook that fails open there is no other sign.
    fn report(&self, error: &io::Error) {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let mut last_warning = self.last_warning.lock();
        if matches!(cause, Some(rustls::Error::AlertReceived(_)))
            && last_warning.is_none_or(|at| env::now() - at > DISTRUST_PAUSE)
        {
            *last_warning = Some(env::now());
            let remedy = "check its names, and the CA that the caller trusts, which for a webhook is the caBundle";
            tracing::warn!("a caller refused this server's certificate ({error}); {remedy}");
        } else {
            tracing::debug!("a TLS handshake failed: {error}");
        }
    }
}

async fn converse<Fut: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    first_request_by: Instant,
    close: &CancellationToken,
    answer: &impl Fn(Request) -> Fut,
) {
    let asked = CancellationToken::new();
    let service = service_fn(|request| {
        asked.cancel();
        let response = answer(request);
        async move { Ok::<_, Infallible>(response.await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(BUFFER);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = &mut connection => {}
        Some(()) = asked.run_until_cancelled(sleep_until(first_request_by)) => {}
        () = close.cancelled() => if asked.is_cancelled() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
