//! Sends one controller's Kubernetes Events, by the same path and behind the same fence as its other writes.

use crate::{
    client::{scope::Scope, target::Target},
    env::{
        self, Happening,
        metrics::{Counter, Gauge, series},
    },
    model::{ErrorKind, Kind, Result},
    wire::transport::Repeat,
};
use evenkeel_core::{
    recorder::{About, Due, Event, Outbox},
    write::PatchBody,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Recorder {
    scope: Scope,
    outbox: Mutex<Outbox>,
    recorded: Notify,
    waiting: Gauge,
    dropped: Counter,
}

impl Recorder {
    pub fn new(scope: Scope, controller: &str) -> Self {
        let outbox = Mutex::new(Outbox::new(scope.client.manager.clone(), env::random()));
        let (metrics, labels) = (&scope.transport().telemetry.metrics, [("controller", controller)]);
        let (waiting, dropped) = (series(&metrics.events_waiting, &labels), series(&metrics.events_dropped, &labels));
        Self { scope, outbox, recorded: Notify::new(), waiting, dropped }
    }

    pub fn record(&self, object: About<'_>, event: &Event) {
        self.with_outbox(|outbox| outbox.record(object, event, env::now(), env::wall_clock()));
        self.recorded.notify_one();
    }

    /// Sends events as they come and as their rate allows. Never returns.
    pub async fn run(&self) {
        loop {
            let turn = self.with_outbox(|outbox| (outbox.waiting() > 0).then(|| outbox.take_turn(env::now())));
            match turn {
                None => self.recorded.notified().await,
                Some(Err(later)) => env::sleep(later.saturating_duration_since(env::now())).await,
                Some(Ok(())) => _ = self.send_next().await,
            }
        }
    }

    /// Sends what is queued, without regard to the rate.
    pub async fn flush(&self) {
        while self.send_next().await {}
    }

    /// Says whether there was one.
    async fn send_next(&self) -> bool {
        let Some(due) = self.with_outbox(|outbox| outbox.take(env::wall_clock())) else { return false };
        if let Err(error) = self.send(due).await
            && !error.is(ErrorKind::NotLeader)
        {
            self.scope
                .transport()
                .telemetry
                .emit(Happening::Setback { error: &error, outcome: "an Event was dropped" });
        }
        true
    }

    fn with_outbox<R>(&self, visit: impl FnOnce(&mut Outbox) -> R) -> R {
        let mut outbox = self.outbox.lock();
        let result = visit(&mut outbox);
        self.waiting.set(outbox.waiting() as f64);
        self.dropped.inc_by(std::mem::take(&mut outbox.dropped));
        result
    }

    async fn send(&self, Due { key, object, update }: Due) -> Result<()> {
        let mut target = Target::new(self.scope.clone(), Kind::namespaced("v1", "Event", "events"), key);
        // Nobody else writes it, so the same count twice does no harm.
        target.repeat = Some(Repeat::EvenIfItMayHaveLanded);
        if let Some(update) = update {
            match target.writer().patch(PatchBody::Merge(update)).await {
                // Events expire.
                Err(error) if error.is(ErrorKind::NotFound) => {}
                result => return result.map(drop),
            }
        }
        match target.writer().create(object).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }
}
