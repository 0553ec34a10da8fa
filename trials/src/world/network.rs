//! Requests and responses on their way, and what befalls them.

use super::{cluster::Cluster, pages, streams::Stream};
use crate::{
    model::{
        dice::Dice,
        history::{Author, ProcessId},
        plan::Mishap,
    },
    operator::{Actor, Stage},
};
use bytes::Bytes;
use evenkeel::simulation::{Body, Http, Unanswered};
use evenkeel_test::simulated::{Answer, Pulled};
use fastrand::Rng;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    time::Duration,
};
use tokio::sync::oneshot;

const USUAL_LATENCY: Duration = Duration::from_millis(30);
/// Longer than a client's patience, and than a hand-over.
const LONGEST_DELAY: Duration = Duration::from_secs(16);

type Reply = Result<Response<Body>, Unanswered>;

struct Sent {
    process: ProcessId,
    request: Request<Bytes>,
    client: oneshot::Sender<Reply>,
}

enum Packet {
    Request(Sent, Option<Mishap>),
    Response(oneshot::Sender<Reply>, Reply),
}

/// One process's way out.
pub struct Socket {
    actor: Actor,
    out: mpsc::Sender<Sent>,
}

impl Http for Socket {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'static, Reply> {
        let (process, history) = (self.actor.process, &mut *self.actor.stage.history.lock());
        let body = String::from_utf8_lossy(request.body());
        let moment = history.note(format_args!("  p{process} sends {} {} {body}", request.method(), request.uri()));
        if !request.method().is_safe() && !request.uri().path().contains("/leases") {
            history.writes_sent.push((process, moment));
        }
        let (client, reply) = oneshot::channel();
        let _ = self.out.send(Sent { process, request, client });
        // A packet that is thrown away leaves silence.
        async { if let Ok(reply) = reply.await { reply } else { std::future::pending().await } }.boxed()
    }

    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>> {
        std::future::ready(Ok(())).boxed()
    }
}

pub struct Network {
    stage: Arc<Stage>,
    random: Rng,
    sent: (mpsc::Sender<Sent>, mpsc::Receiver<Sent>),
    /// By when they are due, and then in the order of sending.
    packets: BTreeMap<(Duration, u64), Packet>,
    posted: u64,
    pub streams: Vec<Stream>,
    /// One of two API servers is held at this revision, until this time.
    pub lag: Option<(u64, Duration)>,
    /// Until when each of these processes reaches nothing.
    pub partitions: BTreeMap<ProcessId, Duration>,
}

impl Network {
    pub fn new(stage: Arc<Stage>, random: Rng) -> Self {
        let (packets, posted, streams, lag, partitions) = Default::default();
        Self { stage, random, sent: mpsc::channel(), packets, posted, streams, lag, partitions }
    }

    pub fn socket(&self, actor: Actor) -> Socket {
        Socket { actor, out: self.sent.0.clone() }
    }

    pub fn next_due(&self) -> Option<Duration> {
        let next = self.packets.keys().next().map(|(due, _)| *due);
        self.streams.iter().filter_map(Stream::next_due).chain(next).min()
    }

    /// Whether nothing is on its way.
    pub fn is_idle(&self) -> bool {
        self.next_due().is_none() && self.lag.is_none()
    }

    /// Moves all that is due. Says whether there was anything.
    pub fn carry(&mut self, cluster: &mut Cluster, now: Duration) -> bool {
        self.lag.take_if(|(_, until)| *until <= now);
        self.partitions.retain(|_, until| *until > now);
        let mut has_moved = false;
        while let Ok(sent) = self.sent.1.try_recv() {
            self.admit(sent, now);
            has_moved = true;
        }
        while let Some(entry) = self.packets.first_entry().filter(|entry| entry.key().0 <= now) {
            match entry.remove() {
                Packet::Request(sent, mishap) => self.arrive(sent, mishap, cluster, now),
                Packet::Response(client, reply) => drop(client.send(reply)),
            }
            has_moved = true;
        }
        self.carry_streams(cluster, now) || has_moved
    }

    fn carry_streams(&mut self, cluster: &mut Cluster, now: Duration) -> bool {
        let (lag, mut has_moved) = (self.lag.map(|(revision, _)| revision), false);
        for stream in &mut self.streams {
            stream.fill(cluster, now, lag, self.random.span(USUAL_LATENCY));
            while let Some(pulled) = stream.deliver(now) {
                let told = Told(&pulled);
                self.stage
                    .history
                    .lock()
                    .note(format_args!("  p{} hears from {}: {told}", stream.process, stream.path));
                has_moved = true;
            }
        }
        self.streams.retain(Stream::is_open);
        has_moved
    }

    fn admit(&mut self, sent: Sent, now: Duration) {
        let plan = &self.stage.plan;
        let mishap = match self.partitions.contains_key(&sent.process) {
            true => Some(self.random.pick(&[Mishap::Refused, Mishap::Silence])),
            false if self.stage.is_stormy() && !plan.mishaps.is_empty() && self.random.one_in(plan.mishap_odds) => {
                Some(self.random.pick(&plan.mishaps))
            }
            false => None,
        };
        let delay = self.random.span(if mishap == Some(Mishap::SlowRequest) { LONGEST_DELAY } else { USUAL_LATENCY });
        self.post(now + delay, Packet::Request(sent, mishap));
    }

    fn arrive(&mut self, sent: Sent, mishap: Option<Mishap>, cluster: &mut Cluster, now: Duration) {
        let Sent { process, request, client } = sent;
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let broken = |may_have_arrived| Err(Unanswered { cause: "the connection broke".into(), may_have_arrived });
        let reply = match mishap {
            Some(Mishap::Silence) => return,
            Some(Mishap::Refused) => broken(self.random.bool()),
            Some(Mishap::ErrorStatus) => Ok(whole(pages::refusal(&mut self.random))),
            Some(Mishap::GatewayPage) => Ok(whole(pages::gateway_page(&mut self.random))),
            _ => {
                let author = if client.is_closed() { Author::Late(process) } else { Author::Process(process) };
                let response = self.serve(process, request, author, cluster);
                match mishap {
                    Some(Mishap::LostResponse) => broken(true),
                    Some(Mishap::ErrorAfterLanding) => Ok(whole(pages::breakdown(&mut self.random))),
                    _ => Ok(response),
                }
            }
        };
        let delay = self.random.span(if mishap == Some(Mishap::SlowResponse) { LONGEST_DELAY } else { USUAL_LATENCY });
        let (status, path) = (reply.as_ref().ok().map(Response::status), uri.path());
        let story = format_args!("  p{process} will get {status:?} in {delay:?} for {method} {path}, with {mishap:?}");
        self.stage.history.lock().note(story);
        self.post(now + delay, Packet::Response(client, reply));
    }

    fn serve(
        &mut self,
        process: ProcessId,
        request: Request<Bytes>,
        author: Author,
        cluster: &mut Cluster,
    ) -> Response<Body> {
        let (path, lags) = (request.uri().path().to_owned(), self.random.bool());
        match cluster.serve(request, author, self.lag.filter(|_| lags).map(|(revision, _)| revision)) {
            Answer::Response(response) => whole(response),
            Answer::Watch(watch) => {
                let (stream, body) = Stream::open(process, path, watch, lags);
                self.streams.push(stream);
                Response::builder().header(header::CONTENT_TYPE, "application/json").body(body).expect("it is plain")
            }
            Answer::Call(_) => panic!("the day has no webhooks"),
        }
    }

    fn post(&mut self, due: Duration, packet: Packet) {
        self.posted += 1;
        self.packets.insert((due, self.posted), packet);
    }
}

fn whole(response: Response<Bytes>) -> Response<Body> {
    response.map(|body| Full::new(body).map_err(Into::into).boxed_unsync())
}

/// What a watch has delivered, in short. It is parsed only if the story is told.
struct Told<'a>(&'a Pulled);

impl std::fmt::Display for Told<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Pulled::Event(line) = self.0 else { return write!(f, "{:?}", self.0) };
        let event: serde_json::Value = serde_json::from_slice(line).unwrap_or_default();
        let metadata = &event["object"]["metadata"];
        write!(f, "{} {}@{}", event["type"], metadata["name"], metadata["resourceVersion"])
    }
}
