//! One run by itself, for tests.

use super::{
    declare::Controller,
    needs::Defaults,
    outcome::{Action, Failure},
    runner::Runner,
};
use crate::{
    client::{Client, lineage::Lineage, state::ClientState},
    model::{Call, Error, ErrorKind, Key, Object, Result},
};
use std::sync::Arc;

/// One run, from [`Controller::run_once`](crate::Controller::run_once).
#[derive(Debug)]
pub struct Run {
    result: Result<Action, Arc<Failure>>,
    sent: Vec<String>,
}

impl Run {
    /// What the reconciler returned. A cleanup that finished is [`Action::done`].
    pub fn result(&self) -> Result<&Action, &Failure> {
        self.result.as_ref().map_err(|failure| &**failure)
    }

    /// How many writes it sent, whether or not they succeeded. Skipped applies, dry runs and Events are not counted.
    /// `Debug` names each one.
    pub fn writes(&self) -> usize {
        self.sent.len()
    }
}

impl<K: Object, S: Send + Sync + 'static> Controller<K, S> {
    /// Brings the declared caches up to date and makes one run, for tests.
    ///
    /// The client stands in for the operator: its caches are shared, and its field manager is the operator's name.
    /// The call fails if the run cannot be made. How the run itself ended is in the [`Run`]. Background work that it
    /// starts is cancelled at its end.
    pub fn run_once(&self, client: &Client, key: impl Into<Key>) -> Call<Run> {
        let watches = client.0.present().caches.iter().map(|used| used.watch.clone()).collect();
        let defaults = Defaults { watches, namespaces: None };
        let controller = self.declarations.check(Arc::new(self.logic.clone()), &client.0.bare.manager, &defaults);
        let (client, key) = (client.clone(), key.into());
        Call::new(async move {
            let controller = Arc::new(controller?);
            let bare = ClientState::new(client.connection(), controller.manager.clone());
            let own = Client(Lineage::fixed(bare, controller.needs.layout()));
            // The next run must find what this one's applies came to.
            client.0.bare.keep_caches_of(&own.0.present());
            let runner = Runner::new(controller, own, Arc::default());
            run_once(&runner, key).await
        })
    }
}

async fn run_once(runner: &Runner, key: Key) -> Result<Run> {
    let kind = &runner.controller.kind;
    let key = kind.locate(key, None)?;
    runner.client.0.present().resync().await?;
    if runner.primary(&key).is_none() {
        let message =
            format!("there is no {kind} {key} in the controller's cache; create it first, within the cache's scope");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    let _at_work = runner.until_stopped();
    let finished = runner.run(&key, drop).await;
    runner.recorder.flush().await;
    Ok(Run { result: finished.result.map_err(|failed| failed.failure), sent: finished.report.sent })
}
