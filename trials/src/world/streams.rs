//! The watches that the processes have open.

use super::cluster::{Cluster, DAWN};
use crate::model::history::ProcessId;
use bytes::Bytes;
use evenkeel::simulation::Body;
use evenkeel_test::simulated::{Pulled, Watch};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use std::{collections::VecDeque, io, time::Duration};
use tokio::sync::mpsc;

pub struct Stream {
    pub process: ProcessId,
    pub path: String,
    /// It is served by the API server that may lag.
    pub lags: bool,
    /// Nothing reaches the client before this.
    pub stalled_until: Duration,
    /// When the connection breaks, with all that is on its way.
    pub breaks_at: Option<Duration>,
    /// `None` once the server has ended it.
    watch: Option<Box<Watch>>,
    /// The server's revision and lag at the last pull.
    pulled_at: Option<(u64, Option<u64>)>,
    on_the_way: VecDeque<(Duration, Pulled)>,
    client: mpsc::UnboundedSender<io::Result<Bytes>>,
    is_over: bool,
}

impl Stream {
    pub fn open(process: ProcessId, path: String, watch: Box<Watch>, lags: bool) -> (Self, Body) {
        let (client, mut chunks) = mpsc::unbounded_channel::<io::Result<Bytes>>();
        let frames = futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx).map_ok(Frame::data));
        let (stalled_until, breaks_at, pulled_at, on_the_way, is_over) = Default::default();
        let watch = Some(watch);
        let stream =
            Self { process, path, lags, stalled_until, breaks_at, watch, pulled_at, on_the_way, client, is_over };
        (stream, StreamBody::new(frames).map_err(Into::into).boxed_unsync())
    }

    pub fn is_open(&self) -> bool {
        !self.is_over && !self.client.is_closed()
    }

    /// Takes what the server has for it, which will arrive after `latency`.
    pub fn fill(&mut self, cluster: &mut Cluster, now: Duration, lag: Option<u64>, latency: Duration) {
        let state = (cluster.server.revision(), lag.filter(|_| self.lags));
        let is_news = self.pulled_at.replace(state) != Some(state);
        while let Some(watch) = self.watch.as_mut().filter(|watch| is_news || watch.next_timer() <= DAWN + now) {
            let pulled = cluster.pull(watch, DAWN + now, state.1);
            match pulled {
                Pulled::Idle => return,
                Pulled::Event(_) => {}
                _ => self.watch = None,
            }
            self.on_the_way.push_back((now + latency, pulled));
        }
    }

    /// Gives the client what is due. Says what that was.
    pub fn deliver(&mut self, now: Duration) -> Option<Pulled> {
        let pulled = match self.breaks_at {
            _ if self.is_over => return None,
            Some(at) if at <= now => Pulled::Cut,
            _ if self.stalled_until > now => return None,
            _ => self.on_the_way.pop_front_if(|(due, _)| *due <= now)?.1,
        };
        self.is_over = !matches!(pulled, Pulled::Event(_));
        let _ = match &pulled {
            Pulled::Event(line) => self.client.send(Ok(line.clone())),
            Pulled::Ended => Ok(()),
            _ => self.client.send(Err(io::ErrorKind::ConnectionReset.into())),
        };
        Some(pulled)
    }

    pub fn next_due(&self) -> Option<Duration> {
        let next = self.on_the_way.front().map(|(due, _)| self.stalled_until.max(*due));
        next.into_iter().chain(self.breaks_at).min()
    }
}
