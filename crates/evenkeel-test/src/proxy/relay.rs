//! Moves bytes between clients and the server, as the state allows.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel::simulation::Body;
use futures_util::{Stream, stream};
use http::{HeaderMap, Response, StatusCode, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Request;
use super::framing::Splitter;
use super::state::{End, Flow, FlowId, State};
use crate::upstream::Upstream;

/// All of a proxy but its front, which takes the requests in.
#[derive(Clone)]
pub(super) struct Relay {
    pub(super) upstream: Upstream,
    pub(super) state: Arc<Mutex<State>>,
}

/// A flow, shared by its two sides. It leaves the state when both are done.
struct Exchange {
    id: FlowId,
    state: Arc<Mutex<State>>,
    changed: Arc<Notify>,
}

impl Exchange {
    async fn wait<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = check(&mut self.state.lock()) {
                return value;
            }
            changed.await;
        }
    }

    async fn wait_flow<T>(&self, check: impl Fn(&mut Flow) -> Option<T>) -> T {
        self.wait(|state| check(state.flows.get_mut(&self.id)?)).await
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.state.lock().flows.remove(&self.id);
    }
}

/// The client's side. The front drops it when the response is complete or the connection is gone.
struct Downstream(Arc<Exchange>);

impl Drop for Downstream {
    fn drop(&mut self) {
        self.0.state.lock().disconnect(self.0.id);
    }
}

impl Relay {
    /// Serves one request. The front must break the client's connection at an error, and when `sever` is notified.
    pub(super) async fn handle(
        self,
        request: http::Request<Bytes>,
        sever: Arc<Notify>,
    ) -> io::Result<Response<impl Stream<Item = io::Result<Bytes>>>> {
        let Self { upstream, state } = self;
        let (mut head, body) = request.into_parts();
        let record = Request::new(&head, body.clone(), Instant::now().into_std());
        let watch = record.is_watch();
        strip_connection_headers(&mut head.headers);
        if watch {
            // Events could not be told apart in a compressed stream.
            head.headers.remove(header::ACCEPT_ENCODING);
        }

        let changed = Arc::new(Notify::new());
        let (id, cut) = {
            let mut state = state.lock();
            let id = state.arrive(record, changed.clone(), sever);
            (id, state.flows.get(&id).is_none_or(|flow| !flow.connected))
        };
        let client = Downstream(Arc::new(Exchange { id, state, changed }));
        if cut {
            return Err(broken());
        }
        // A task of its own, so that a request takes effect even if its client hangs up.
        tokio::spawn(forward(client.0.clone(), upstream, http::Request::from_parts(head, body), watch));

        let head = client.0.wait(|state| state.take_head(id)).await.map_err(|_| broken())?;
        let body = stream::unfold(client, move |client| async move {
            match client.0.wait(|state| state.take_chunk(id)).await {
                Ok(chunk) => Some((Ok(chunk), client)),
                Err(End::Clean) => None,
                Err(End::Broken) => {
                    // hyper flushes only when the body makes it wait, and an error discards what it has not sent.
                    tokio::task::yield_now().await;
                    Some((Err(broken()), client))
                }
            }
        });
        Ok(head.map(|()| body))
    }
}

/// The server's side.
async fn forward(exchange: Arc<Exchange>, upstream: Upstream, request: http::Request<Bytes>, watch: bool) {
    let (id, state) = (exchange.id, &exchange.state);
    let (muted, reply) = exchange.wait_flow(|flow| (!flow.is_delayed()).then(|| (flow.muted, flow.reply.take()))).await;
    if muted {
        return;
    }
    if let Some(reply) = reply {
        let (head, body) = reply.into_parts();
        let mut state = state.lock();
        state.answer(id, head);
        state.data(id, body);
        return state.finish(id, End::Clean);
    }

    // A server that is down shows as a broken connection: a 502 would be an answer that it never gave.
    let Ok(response) = upstream.send(request).await else { return state.lock().finish(id, End::Broken) };
    let (mut head, body) = response.into_parts();
    strip_connection_headers(&mut head.headers);
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let splitter = content_type.filter(|_| watch && head.status == StatusCode::OK).and_then(Splitter::new);
    if splitter.is_some() {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    {
        let mut state = state.lock();
        state.expired += usize::from(head.status == StatusCode::GONE);
        state.answer(id, Response::from_parts(head, ()));
    }
    tokio::select! {
        biased;
        () = exchange.wait_flow(|flow| (!flow.wants_more()).then_some(())) => {}
        end = pump(&exchange, body, splitter) => state.lock().finish(id, end),
    }
}

async fn pump(exchange: &Exchange, mut body: Body, mut splitter: Option<Splitter>) -> End {
    let (id, state) = (exchange.id, &exchange.state);
    let end = loop {
        exchange.wait_flow(|flow| flow.has_room().then_some(())).await;
        let chunk = match body.frame().await {
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(_)) => break End::Broken,
            None => break End::Clean,
        };
        match &mut splitter {
            Some(splitter) => splitter.push(&chunk).into_iter().for_each(|event| state.lock().event(id, event)),
            None => state.lock().data(id, chunk),
        }
    };
    if let Some(rest) = splitter.and_then(Splitter::finish) {
        state.lock().event(id, rest);
    }
    end
}

fn strip_connection_headers(headers: &mut HeaderMap) {
    for name in ["host", "connection", "keep-alive", "transfer-encoding", "te", "upgrade", "expect"] {
        headers.remove(name);
    }
}

pub(super) fn broken() -> io::Error {
    io::ErrorKind::ConnectionAborted.into()
}
