//! One runtime's connections to the server, with one set of credentials.

use super::{
    credentials::cause,
    dialer::{Dialer, Dialing, Io},
    http::{Body, Failure},
    http1::{Idle, Line},
    http2::{Channel, Report},
    request::Bulk,
};
use crate::{
    env,
    model::{
        backoff::FOREVER,
        upstream::kube::{self, client::ConfigExt},
    },
};
use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use http::{Request, Response, header};
use http_body_util::Empty;
use parking_lot::Mutex;
use std::{
    future::ready,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::Semaphore;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

const BACKGROUND_BUFFER: usize = 32 << 10;
const IDLE_LIFE: Duration = Duration::from_secs(90);
/// A cache's list costs less CPU on HTTP/1.1, so this many at once go that way.
const LIST_LINES: usize = 4;
/// Their connections have no ping, and large buffers.
const LIST_IDLE_LIFE: Duration = Duration::from_secs(3);
/// How many new connections may close before one request has had a stream on any of them.
const STILLBORN: u32 = 5;

/// A connection is driven by a task on the runtime that opened it, so runtimes must not share any.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Program,
    Background,
    /// On HTTP/1.1, where a request that is given up takes its connection with it. A ping would find a dead one only
    /// after the Lease was lost.
    Lease,
}

/// Gives a request its whole URL and its credentials.
pub(super) type Addresser = BoxCloneSyncService<Request<()>, Request<()>, String>;

/// May block, on an auth provider. Runtimes must not share one, since a provider's holds a lock while it renews its token.
pub(super) fn addresser(config: &kube::Config) -> Result<Addresser, String> {
    let describe = |error: kube::Error| cause(&error);
    // `kube`'s layers expect a server beneath them. This one answers with the request.
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(describe)?)
        .layer(config.extra_headers_layer().map_err(describe)?)
        .service_fn(|request| ready(Ok::<_, BoxError>(Response::new(request))))
        .map_request(|request: Request<()>| request.map(|()| Empty::<Bytes>::new()))
        .map_response(|echo: Response<Request<Empty<Bytes>>>| echo.into_body().map(drop));
    Ok(Addresser::new(service.map_err(|error: BoxError| cause(&*error))))
}

type Dial = BoxFuture<'static, Result<bool, String>>;

pub(super) struct Pool {
    purpose: Purpose,
    dialer: Arc<Dialer>,
    addresser: Addresser,
    idle: Arc<Idle>,
    list_lines: Arc<Semaphore>,
    state: Mutex<State>,
}

struct State {
    /// Until the server has declined it.
    tries_http2: bool,
    /// Each with the time of its last request.
    channels: Vec<(Arc<Channel>, Instant)>,
    /// All who need another HTTP/2 connection wait for the same one.
    dial: Option<WeakShared<Dial>>,
}

enum Carrier {
    Http1(Line),
    Http2(Arc<Channel>),
}

/// A request that has its credentials and its connection, and so waits for nothing more.
pub(super) struct Seated {
    request: Request<Bytes>,
    carrier: Carrier,
    dialer: Arc<Dialer>,
}

impl Seated {
    pub async fn send(self) -> Result<Response<Body>, Failure> {
        let Self { request, carrier, dialer } = self;
        let sent = match carrier {
            Carrier::Http1(line) => line.send(request, dialer.is_forwarded()).await,
            Carrier::Http2(channel) => channel.send(request).await,
        };
        sent.map_err(|failure| failure.after(&dialer.route()))
    }
}

impl Pool {
    pub fn new(purpose: Purpose, dialer: &Arc<Dialer>, addresser: Addresser) -> Arc<Self> {
        let tries_http2 = purpose != Purpose::Lease && dialer.can_offer_http2();
        let state = Mutex::new(State { tries_http2, channels: Vec::new(), dial: None });
        let (life, lines) =
            if tries_http2 && purpose == Purpose::Background { (LIST_IDLE_LIFE, LIST_LINES) } else { (IDLE_LIFE, 0) };
        let (idle, list_lines) = (Idle::new(life), Arc::new(Semaphore::new(lines)));
        Arc::new(Self { purpose, dialer: dialer.clone(), addresser, idle, list_lines, state })
    }

    /// Nothing of the request leaves yet.
    pub async fn seat(self: &Arc<Self>, request: Request<Bytes>) -> Result<Seated, String> {
        let seated = async {
            let (head, body) = request.into_parts();
            let mut request = self.address(Request::from_parts(head, ())).await?.map(|()| body);
            let login = self.dialer.forwarders_login();
            request.headers_mut().extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
            let place =
                request.extensions().get::<Bulk>().and_then(|_| self.list_lines.clone().try_acquire_owned().ok());
            let channel = if place.is_some() || needs_http1(&request) { None } else { self.channel().await? };
            let carrier = match channel {
                Some(channel) => Carrier::Http2(channel),
                None => Carrier::Http1(self.line().await?.holding(place)),
            };
            Ok(Seated { request, carrier, dialer: self.dialer.clone() })
        };
        seated.await.map_err(|cause: String| self.dialer.route() + &cause)
    }

    fn address(&self, request: Request<()>) -> BoxFuture<'static, Result<Request<()>, String>> {
        self.addresser.clone().oneshot(request).boxed()
    }

    async fn line(&self) -> Result<Line, String> {
        match self.idle.take().await {
            Some(line) => Ok(line),
            None => self.open_line(self.dialer.dial(self.dialing(false)).await?).await,
        }
    }

    async fn open_line(&self, io: Box<dyn Io>) -> Result<Line, String> {
        // hyper's own limit lets a list leave half a megabyte or more with its connection.
        let largest_buffer = (self.purpose == Purpose::Background).then_some(2 * BACKGROUND_BUFFER);
        Box::pin(Line::open(io, largest_buffer, &self.idle)).await
    }

    fn dialing(&self, offer_http2: bool) -> Dialing {
        Dialing {
            offer_http2,
            buffer: if self.purpose == Purpose::Background { BACKGROUND_BUFFER } else { 1 },
            // A watch may rightly be silent for longer than a call.
            is_impatient: self.purpose == Purpose::Program,
        }
    }

    /// A connection with a free stream, or `None` without HTTP/2. Watches keep their streams, so nobody waits for one.
    async fn channel(self: &Arc<Self>) -> Result<Option<Arc<Channel>>, String> {
        let mut stillborn = 0;
        loop {
            let dial = {
                let state = &mut *self.state.lock();
                state.channels.retain(|(channel, _)| channel.is_open());
                let has_room = |channel: &Arc<Channel>| streams(channel) < channel.most_streams();
                if let Some((channel, used)) = state.channels.iter_mut().find(|(channel, _)| has_room(channel)) {
                    *used = env::now();
                    return Ok(Some(channel.clone()));
                }
                if !state.tries_http2 {
                    return Ok(None);
                }
                if stillborn == STILLBORN {
                    return Err("it closes each HTTP/2 connection unused (DISABLE_HTTP2=1 turns HTTP/2 off)".into());
                }
                self.join_dial(state)
            };
            stillborn += u32::from(!dial.await?);
        }
    }

    fn join_dial(self: &Arc<Self>, state: &mut State) -> Shared<Dial> {
        state.dial.as_ref().and_then(WeakShared::upgrade).unwrap_or_else(|| {
            let pool = self.clone();
            let dial = async move {
                let outcome = pool.dial().await;
                pool.state.lock().dial = None;
                outcome
            };
            let dial = dial.boxed().shared();
            state.dial = dial.downgrade();
            dial
        })
    }

    /// Adds a connection of whichever kind the server chooses, and tells whether it takes requests.
    async fn dial(self: &Arc<Self>) -> Result<bool, String> {
        let io = self.dialer.dial(self.dialing(true)).await?;
        if !io.connected().is_negotiated_h2() {
            self.open_line(io).await?.put_back();
            self.state.lock().tries_http2 = false;
            return Ok(true);
        }
        let pool = Arc::downgrade(self);
        let opening = Channel::open(io, move |report| drop(pool.upgrade().inspect(|pool| pool.hear(report))));
        let opened = env::timeout(self.dialer.connect_timeout().unwrap_or(FOREVER), opening).await;
        let channel =
            opened.map_err(|_| "it offers HTTP/2, but takes no stream (DISABLE_HTTP2=1 turns HTTP/2 off)")??;
        let is_open = channel.is_open();
        self.state.lock().channels.push((Arc::new(channel), env::now()));
        Ok(is_open)
    }

    fn hear(&self, report: Report) {
        let now = env::now();
        let is_wanted = |(channel, used): &(Arc<Channel>, Instant)| streams(channel) > 0 || now - *used < IDLE_LIFE;
        self.state.lock().channels.retain(|known| known.0.is_open() && is_wanted(known));
        // They went the same way, and have no pings of their own.
        if matches!(report, Report::Silent) {
            self.idle.clear();
        }
    }
}

/// Of a connection that its pool holds.
fn streams(channel: &Arc<Channel>) -> usize {
    Arc::strong_count(channel) - 1
}

/// An upgrade, as for `exec` and port forwarding, or another header that HTTP/2 forbids.
fn needs_http1(request: &Request<Bytes>) -> bool {
    let forbidden = ["connection", "upgrade", "te", "transfer-encoding", "keep-alive", "proxy-connection"];
    request.headers().keys().any(|name| forbidden.contains(&name.as_str()))
}
