//! The operator of a plan.

use super::{
    calls::BY_VALUE,
    runs::{Running, keep_reading},
    stage::Actor,
};
use crate::model::{
    objects::{FINALIZER, NAMESPACE, Resource, Unit},
    plan::{Caching, Plan},
};
use evenkeel::{Options, generation_changed, kube::core::DynamicObject, prelude::*};
use std::time::Duration;

/// The name of the operator, and so of its Lease.
pub const LEASE: &str = "trial";

pub fn options(plan: &Plan) -> Options {
    let seconds = Duration::from_secs;
    Options::default()
        .config(kube::Config::new(http::Uri::from_static("http://simulated")))
        .request_timeout(seconds(8))
        .shutdown_grace(seconds(1))
        .leader_elect(plan.is_elected)
        .leader_election_timings(seconds(6), seconds(4), Duration::from_millis(1500))
}

pub fn operator(actor: &Actor) -> Operator {
    let plan = &actor.stage.plan;
    let mut operator = Operator::new(LEASE);
    for name in &plan.controllers {
        operator = operator.controller(controller(actor, name));
    }
    if !plan.has_reader {
        return operator;
    }
    for resource in plan.resources.iter().filter(|_| plan.caching.is_on) {
        operator = operator.cache(watch(*resource, &plan.caching));
    }
    let actor = actor.clone();
    operator.task_on_every_replica("reader", move |handle| keep_reading(actor, handle.client().clone()))
}

fn controller(actor: &Actor, name: &'static str) -> Controller<Unit> {
    let (plan, runner, cleaner) = (&actor.stage.plan, actor.clone(), actor.clone());
    let reconcile = move |unit: Arc<Unit>, cx| {
        let running = Running::begin(runner.clone(), name, &unit, cx, false);
        async { Ok(running.follow_script().await?.map_or(Action::done(), Action::after)) }
    };
    let clean_up = move |unit: Arc<Unit>, cx| {
        let running = Running::begin(cleaner.clone(), name, &unit, cx, true);
        let pending = |delay| Cleanup::pending(Action::after(delay));
        async move { Ok(running.follow_script().await?.map_or(Cleanup::finished(), pending)) }
    };
    let mut controller = Controller::new(name, reconcile)
        .workers(plan.workers)
        .timeout(Duration::from_secs(5))
        .backoff(Duration::from_millis(20), Duration::from_secs(2));
    if plan.has_finalizer {
        controller = controller.finalizer(FINALIZER, clean_up);
    }
    if plan.wakes_by_generation {
        controller = controller.wake_when(generation_changed::<Unit>);
    }
    for resource in &plan.resources {
        let kind = resource.kind();
        controller = controller.uses(Access::<DynamicObject>::write().kind(&kind));
        if plan.caching.is_on {
            controller =
                controller.cache(watch(*resource, &plan.caching)).uses(Access::<DynamicObject>::own().kind(&kind));
        }
    }
    controller
}

fn watch(resource: Resource, caching: &Caching) -> Watch<DynamicObject> {
    let watch = Watch::new().kind(&resource.kind());
    let watch = if caching.is_selective { watch.labels("!hidden") } else { watch };
    let watch = if caching.is_metadata_only { watch.metadata_only() } else { watch.index(&BY_VALUE) };
    let watch = if caching.is_by_namespace { watch.namespaces([NAMESPACE, "kube-public"]) } else { watch };
    let watch = if caching.is_optional { watch.optional() } else { watch };
    if caching.first_list_may_lag { watch.first_list(Freshness::Any) } else { watch }
}
