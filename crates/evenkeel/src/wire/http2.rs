//! One HTTP/2 connection, which requests share.
//!
//! It uses `h2` itself, since hyper hides the server's limit on streams and would queue a request behind watches.

use super::{
    credentials::cause,
    dialer::Io,
    http::{Body, Failure},
    pulse::{Metered, Pulse},
};
use crate::env;
use bytes::Bytes;
use h2::{
    Reason, RecvStream,
    client::{Builder, SendRequest},
};
use http::{Request, Response, Uri, header::CONTENT_LENGTH};
use http_body_util::BodyExt;
use hyper::body::Frame;
use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

/// What the server may send ahead of a reader, as in client-go. It takes memory only if the reader stops.
const STREAM_WINDOW: u32 = 4 << 20;
/// So large that streams which nobody reads do not stop the others.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// For a server that names no limit, or a vast one.
const MOST_STREAMS: usize = 1000;

/// Its pool holds it, and so does each of its streams. It closes when the last of them lets go.
pub(super) struct Channel {
    sender: SendRequest<Bytes>,
    pulse: Arc<Pulse>,
    _task: AbortOnDropHandle<()>,
}

/// What a connection tells its pool.
pub(super) enum Report {
    /// The server has just answered a ping.
    Quiet,
    Closed,
    Silent,
}

impl Channel {
    /// Returns once the server has said how many streams it takes.
    pub async fn open(io: Box<dyn Io>, report: impl Fn(Report) + Send + Sync + 'static) -> Result<Self, String> {
        let pulse = Arc::new(Pulse::new());
        let mut builder = Builder::new();
        builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        builder.initial_max_send_streams(0).enable_push(false);
        let handshake = builder.handshake(Metered::new(io, pulse.clone()));
        let (sender, mut connection) = handshake.await.map_err(|error| cause(&error))?;
        let settings = poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
            Poll::Ready(Ok(())) => Poll::Ready(Err("it closed the connection at once".into())),
            Poll::Ready(Err(error)) => Poll::Ready(Err(cause(&error))),
            Poll::Pending if connection.max_concurrent_send_streams() == 0 => Poll::Pending,
            Poll::Pending => Poll::Ready(Ok(())),
        });
        settings.await?;
        let (mut pings, watched) = (connection.ping_pong().ok_or("the connection takes no pings")?, pulse.clone());
        let task = env::spawn(async move {
            let end = tokio::select! {
                biased;
                // Its requests hear of any error.
                _ = connection => Report::Closed,
                () = watched.until_silent(&mut pings, || report(Report::Quiet)) => Report::Silent,
            };
            report(end);
        });
        Ok(Self { sender, pulse, _task: AbortOnDropHandle::new(task) })
    }

    /// `false` after a GOAWAY too, when the streams that it has go on.
    pub fn is_open(&self) -> bool {
        matches!(self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())))
    }

    pub fn most_streams(&self) -> usize {
        self.sender.current_max_send_streams().min(MOST_STREAMS)
    }

    pub async fn send(self: Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>, Failure> {
        let (mut head, body) = request.into_parts();
        if !body.is_empty() {
            head.headers.entry(CONTENT_LENGTH).or_insert(body.len().into());
        }
        head.uri = without_login(head.uri);
        let opened = self.sender.clone().send_request(Request::from_parts(head, ()), body.is_empty());
        let (response, mut stream) = opened.map_err(|error| Failure::Unread(self.cause(&error)))?;
        if !body.is_empty() {
            // If the stream has ended already, the response says why.
            let _ = stream.send_data(body, true);
        }
        match response.await {
            Ok(response) => Ok(response.map(|stream| Arriving { stream, channel: self }.boxed_unsync())),
            // A GOAWAY fails only the streams beyond the last that the server has taken up.
            Err(error)
                if error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) =>
            {
                Err(Failure::Unread(self.cause(&error)))
            }
            Err(error) => Err(Failure::lost(self.cause(&error))),
        }
    }

    fn cause(&self, error: &h2::Error) -> String {
        self.pulse.fault().unwrap_or_else(|| cause(error))
    }
}

fn without_login(uri: Uri) -> Uri {
    let Some((_, place)) = uri.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return uri;
    };
    let mut parts = uri.clone().into_parts();
    parts.authority = place.parse().ok();
    Uri::from_parts(parts).unwrap_or(uri)
}

struct Arriving {
    stream: RecvStream,
    channel: Arc<Channel>,
}

impl hyper::body::Body for Arriving {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(match ready!(self.stream.poll_data(cx)) {
            Some(Ok(data)) => {
                let _ = self.stream.flow_control().release_capacity(data.len());
                Some(Ok(Frame::data(data)))
            }
            // So a server that has answered in full stops a request that is still being sent.
            Some(Err(error)) if error.is_reset() && error.reason() == Some(Reason::NO_ERROR) => None,
            Some(Err(error)) => Some(Err(self.channel.cause(&error).into())),
            None => None,
        })
    }
}
