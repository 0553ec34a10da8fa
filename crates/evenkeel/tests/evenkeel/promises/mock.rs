//! A server of Widgets on loopback, for what a real one cannot do, or cannot do quickly.

use super::*;
use bytes::Bytes;
use evenkeel::kube::Config;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use std::convert::Infallible;
use tokio::{net::TcpListener, sync::watch};

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Default)]
pub struct State {
    /// Comes before the number in each version.
    prefix: &'static str,
    objects: BTreeMap<String, Value>,
    /// Every write, in order.
    log: Vec<Value>,
    /// Whether watches hold their events back.
    pub lagging: bool,
    /// Those that ask only for the version are not counted.
    pub lists: usize,
}

impl State {
    fn version(&self, writes: usize) -> String {
        format!("{}{}", self.prefix, writes + 10)
    }

    fn put(&mut self, mut object: Value) -> Value {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        object["metadata"]["uid"] = name.clone().into();
        object["metadata"]["resourceVersion"] = self.version(self.log.len() + 1).into();
        let event = if self.objects.insert(name, object.clone()).is_some() { "MODIFIED" } else { "ADDED" };
        self.log.push(json!({"type": event, "object": object}));
        object
    }

    fn answer(&mut self, method: &Method, name: &str, query: &BTreeMap<String, String>, body: Value) -> (u16, Value) {
        let refusal = |code: u16, reason| {
            (code, json!({"kind": "Status", "code": code, "reason": reason, "details": {"name": name}}))
        };
        match (method, self.objects.get(name).cloned()) {
            (&Method::POST, _) => (201, self.put(body)),
            (&Method::GET, _) if name.is_empty() => {
                let only = query.get("fieldSelector").and_then(|selector| selector.strip_prefix("metadata.name="));
                let limit = if query.get("limit").is_some_and(|limit| limit == "1") { 1 } else { usize::MAX };
                self.lists += usize::from(limit > 1 && only.is_none());
                let selected = self.objects.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
                let items: Vec<_> = selected.map(|(_, object)| object).take(limit).collect();
                (200, json!({"metadata": {"resourceVersion": self.version(self.log.len())}, "items": items}))
            }
            (_, None) => refusal(404, "NotFound"),
            (&Method::GET, Some(object)) => (200, object),
            (_, Some(mut object)) => {
                let condition = &body["metadata"]["resourceVersion"];
                if !condition.is_null() && *condition != object["metadata"]["resourceVersion"] {
                    return refusal(409, "Conflict");
                }
                json_patch::merge(&mut object, &body);
                (200, self.put(object))
            }
        }
    }
}

pub struct Mock {
    pub config: Config,
    pub state: watch::Sender<State>,
}

impl Mock {
    pub const NAMESPACE: &str = "mock";

    pub async fn start(prefix: &'static str) -> Self {
        let listener = TcpListener::bind(crate::http::loopback()).await.unwrap();
        let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let state = watch::Sender::new(State { prefix, ..State::default() });
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let state = shared.clone();
                let service = hyper::service::service_fn(move |request| serve(state.clone(), request));
                let socket = hyper_util::rt::TokioIo::new(socket);
                tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(socket, service));
            }
        });
        Self { config, state }
    }

    pub fn widget(name: &str, size: i64) -> Widget {
        let mut widget = Widget::new(name, WidgetSpec { size, ..WidgetSpec::default() });
        widget.metadata.namespace = Some(Self::NAMESPACE.into());
        widget
    }

    /// Another writer sets a Widget's size.
    pub fn put(&self, name: &str, size: i64) {
        self.state.send_modify(|state| drop(state.put(json!(Self::widget(name, size)))));
    }
}

async fn serve(state: watch::Sender<State>, request: Request<Incoming>) -> Result<Response<Body>, hyper::Error> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let query: BTreeMap<_, _> =
        form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let response = Response::builder().header("content-type", "application/json");
    if query.contains_key("watch") {
        return Ok(response.body(events(state.subscribe(), &query["resourceVersion"])).unwrap());
    }
    let mut answer = (404, Value::Null);
    if let Some((_, rest)) = head.uri.path().split_once("/widgets") {
        let name = rest.split('/').nth(1).unwrap_or_default();
        state.send_modify(|state| answer = state.answer(&head.method, name, &query, body));
    }
    Ok(response.status(answer.0).body(Full::from(answer.1.to_string()).boxed_unsync()).unwrap())
}

/// A watch, which the server ends after a second.
fn events(state: watch::Receiver<State>, version: &str) -> Body {
    let from = (0..=state.borrow().log.len()).find(|writes| state.borrow().version(*writes) == version).unwrap();
    let events = stream::unfold((state, from), async |(mut state, next)| {
        let line =
            format!("{}\n", state.wait_for(|state| !state.lagging && state.log.len() > next).await.ok()?.log[next]);
        Some((Ok(Frame::data(line.into())), (state, next + 1)))
    });
    StreamBody::new(events.take_until(tokio::time::sleep(Duration::from_secs(1)))).boxed_unsync()
}
