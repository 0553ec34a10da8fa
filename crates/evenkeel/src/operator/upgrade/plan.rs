//! Running each primary once, with nothing stored.

use super::{
    progress::Progress,
    report::{Plan, PlannedRun},
};
use crate::{
    client::state::ClientState,
    cluster::{Connection, connection::Connecting, remote::Links},
    controller::runner::Runner,
    env::Telemetry,
    model::{Call, Error, Key, Result},
    operator::{
        checked::CheckedOperator, declare::Operator, namespaces::Namespaces, options::Options, process::client_with,
    },
};
use futures_util::{StreamExt, future::try_join_all, stream};
use std::sync::Arc;

impl Operator {
    /// Runs each primary of the [plannable](crate::Controller::plannable) controllers once, and tells what that would change.
    /// The command `plan` prints the result.
    ///
    /// Every write is a dry run, and a run's reads show its own planned writes. Nothing is stored, no Lease is taken, and no
    /// task or server is started, so it is safe beside the running operator. Of `options`, only the connection and the
    /// namespaces count.
    ///
    /// It fails if no controller is plannable, or a cache does not sync. A run that fails is part of the plan.
    pub fn plan(self, options: Options) -> Call<Plan> {
        Call::new(plan(self, options))
    }
}

async fn plan(operator: Operator, options: Options) -> Result<Plan> {
    let CheckedOperator { name, controllers, .. } = CheckedOperator::new(operator, &options)?;
    let (controllers, left_out): (Vec<_>, Vec<_>) = controllers.into_iter().partition(|it| it.settings.is_plannable);
    if controllers.is_empty() {
        return Err(Error::misuse(format!(
            "no controller of {name} allows a plan; add `.plannable()` to those that have no effect outside the cluster"
        )));
    }
    let connecting = Connecting { is_dry: true, ..options.connecting.clone() };
    let connection = Connection::open(connecting, Telemetry::default()).await?;
    let (namespaces, links) = (Namespaces::new(&connection, &options, None)?, Arc::<Links>::default());
    let mut runners = Vec::new();
    for controller in controllers {
        let bare = ClientState::new(&connection, controller.manager.clone());
        let client = client_with(namespaces.as_ref(), bare, &controller.needs)?;
        runners.push(Runner::new(Arc::new(controller), client, links.clone()));
    }
    tracing::info!("reading the cluster");
    if let Some(namespaces) = &namespaces {
        namespaces.catch_up(&[]).await?;
    }
    try_join_all(runners.iter().map(|runner| runner.client.0.synced())).await?;

    let left_out = left_out.iter().map(|it| it.name.to_string()).collect();
    let mut plan = Plan { primaries: 0, runs: Vec::new(), left_out };
    for runner in &runners {
        run_all(runner, &mut plan).await?;
    }
    Ok(plan)
}

async fn run_all(runner: &Runner, plan: &mut Plan) -> Result<()> {
    let (_at_work, controller) = (runner.until_stopped(), &runner.controller);
    let keys = primaries(runner)?;
    plan.primaries += keys.len();
    let mut progress = Progress::start(format!("planning the controller {:?}", controller.name), 0, keys.len());
    let runs = stream::iter(keys).map(|key| async move { (runner.plan(&key).await, key) });
    let (mut runs, first) = (runs.buffer_unordered(controller.settings.workers), plan.runs.len());
    while let Some((outcome, key)) = runs.next().await {
        if !outcome.is_empty() {
            plan.runs.push(PlannedRun {
                controller: controller.name.clone(),
                kind: controller.kind.clone(),
                key,
                outcome,
            });
        }
        progress.step();
    }
    plan.runs[first..].sort_by(|a, b| a.key.cmp(&b.key));
    Ok(())
}

/// An operator does without a namespace that it cannot list, where a plan would seem to find nothing.
fn primaries(runner: &Runner) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    if let Some(cache) = runner.primaries() {
        for feed in cache.feeds(None) {
            feed.read(|mirror| {
                keys.extend(mirror.store.records(None).map(|record| record.key.clone()));
                let is_complete = mirror.health.has_listed || mirror.is_gone();
                if is_complete { Ok(()) } else { Err(mirror.health.not_synced(&mirror.spec)) }
            })?;
        }
    }
    Ok(keys)
}
