//! Sends one controller's Kubernetes Events, by the same path and behind the same fence as its other writes.

use crate::{
    client::{scope::Scope, target::Target},
    env::{self, Happening},
    model::{ErrorKind, Kind, Result},
    wire::transport::Repeat,
};
use evenkeel_core::{
    object::Record,
    recorder::{Due, Event, Outbox},
    write::PatchBody,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Recorder {
    scope: Scope,
    outbox: Mutex<Outbox>,
    recorded: Notify,
}

impl Recorder {
    /// For events about objects of `kind`.
    pub fn new(scope: Scope, kind: Kind) -> Self {
        let outbox = Mutex::new(Outbox::new(kind, scope.client.manager.clone(), env::random()));
        Self { scope, outbox, recorded: Notify::new() }
    }

    pub fn record(&self, object: &Record, event: &Event) {
        self.outbox.lock().record(object, event, env::now(), env::wall_clock());
        self.recorded.notify_one();
    }

    /// Sends events as they come. Never returns.
    pub async fn run(&self) {
        loop {
            self.flush().await;
            self.recorded.notified().await;
        }
    }

    /// Sends what is queued.
    pub async fn flush(&self) {
        while let Some(due) = self.take() {
            if let Err(error) = self.send(due).await
                && !error.is(ErrorKind::NotLeader)
            {
                self.scope
                    .transport()
                    .telemetry
                    .emit(Happening::Setback { error: &error, outcome: "an Event was dropped" });
            }
        }
    }

    fn take(&self) -> Option<Due> {
        self.outbox.lock().take(env::wall_clock())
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
