//! HTTP/1.1 connections, each of which carries one request at a time.

use super::{
    credentials::cause,
    dialer::Io,
    http::{Body, Failure},
};
use crate::env;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header::HOST};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body as _, Frame, Incoming, SizeHint},
    client::conn::http1::{Builder, SendRequest},
};
use parking_lot::Mutex;
use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};
use tokio::sync::OwnedSemaphorePermit;
use tower::BoxError;

/// Enough for all that the gate lets through at once, so that a steady load dials nothing.
const MOST_IDLE: usize = 36;

type Sender = SendRequest<Full<Bytes>>;

/// The connections that wait for a request.
pub(super) struct Idle {
    /// The most recently used is the last.
    senders: Mutex<Vec<(Instant, Sender)>>,
    life: Duration,
}

impl Idle {
    pub fn new(life: Duration) -> Arc<Self> {
        Arc::new(Self { senders: Mutex::default(), life })
    }

    pub async fn take(self: &Arc<Self>) -> Option<Line> {
        self.expire();
        loop {
            let (_, mut sender) = self.senders.lock().pop()?;
            if sender.ready().await.is_ok() {
                return Some(Line { sender, home: Arc::downgrade(self), _place: None });
            }
        }
    }

    fn expire(&self) {
        let now = env::now();
        self.senders.lock().retain(|(since, _)| now - *since < self.life);
    }

    pub fn clear(&self) {
        self.senders.lock().clear();
    }
}

/// One connection, which closes if this is dropped.
pub(super) struct Line {
    sender: Sender,
    home: Weak<Idle>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Line {
    pub async fn open(io: Box<dyn Io>, largest_buffer: Option<usize>, idle: &Arc<Idle>) -> Result<Self, String> {
        let mut builder = Builder::new();
        if let Some(size) = largest_buffer {
            builder.max_buf_size(size);
        }
        let (mut sender, connection) = builder.handshake(io).await.map_err(|error| cause(&error))?;
        let (home, life) = (Arc::downgrade(idle), idle.life);
        env::spawn(async move {
            let mut connection = connection.with_upgrades();
            // Its requests hear of any error.
            while env::timeout(life, &mut connection).await.is_err() {
                home.upgrade().inspect(|idle| idle.expire());
            }
        });
        sender.ready().await.map_err(|error| cause(&error))?;
        Ok(Self { sender, home: Arc::downgrade(idle), _place: None })
    }

    /// Keeps a place for as long as the connection is in use.
    pub fn holding(self, place: Option<OwnedSemaphorePermit>) -> Self {
        Self { _place: place, ..self }
    }

    /// Keeps the connection for another request.
    pub fn put_back(self) {
        let Some(idle) = self.home.upgrade() else { return };
        let mut senders = idle.senders.lock();
        if senders.len() == MOST_IDLE {
            senders.remove(0);
        }
        senders.push((env::now(), self.sender));
    }

    pub async fn send(mut self, mut request: Request<Bytes>, is_forwarded: bool) -> Result<Response<Body>, Failure> {
        if let Some(host) = host(request.uri()) {
            request.headers_mut().entry(HOST).or_insert(host);
        }
        if let Some(path) = request.uri().path_and_query().filter(|_| !is_forwarded) {
            *request.uri_mut() = path.clone().into();
        }
        let response = self.sender.try_send_request(request.map(Full::new)).await.map_err(|mut error| {
            let is_unsent = error.take_message().is_some();
            let cause = cause(&error.into_error());
            if is_unsent { Failure::Unread(cause) } else { Failure::lost(cause) }
        })?;
        let line = (response.status() != StatusCode::SWITCHING_PROTOCOLS).then_some(self);
        Ok(response.map(|body| Arriving { body, line }.boxed_unsync()))
    }
}

fn host(uri: &Uri) -> Option<HeaderValue> {
    let (host, usual_port) = (uri.host()?, if uri.scheme_str() == Some("http") { 80 } else { 443 });
    let port = uri.port_u16().filter(|port| *port != usual_port);
    port.map_or_else(|| host.into(), |port| format!("{host}:{port}")).try_into().ok()
}

/// A body at whose end the connection is free again.
struct Arriving {
    body: Incoming,
    line: Option<Line>,
}

impl hyper::body::Body for Arriving {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(line) = self.line.take_if(|_| frame.is_none()) {
            line.put_back();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(BoxError::from)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Arriving {
    fn drop(&mut self) {
        if let Some(line) = self.line.take().filter(|_| self.body.is_end_stream()) {
            line.put_back();
        }
    }
}
