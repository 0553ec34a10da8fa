//! Two operators that each need the other's conversion webhook.
//!
//! Machines and Pools are stored as `v1`, and both operators read both as `v2`. So neither cache can start until the
//! other operator's webhook answers, and a Service calls only a Pod that is ready. There is no code for that here:
//! an operator serves its webhooks, and is ready, before its caches start.

pub mod v1;
pub mod v2;

use evenkeel::{Admission, Review, Verdict, Versions, prelude::*};
use v2::{Machine, MachineStatus, Pool, PoolStatus};

const POOL_LABEL: &str = "examples.evenkeel.dev/pool";

async fn reconcile_machine(machine: Arc<Machine>, cx: Context<Machine>) -> Result<Action, Failure> {
    let pool = cx.get::<Pool>(&machine.spec.pool).await?;
    cx.set_status(MachineStatus {
        admitted: pool.is_some_and(|pool| machine.spec.cpu.cores <= pool.spec.limits.cores),
    })
    .await?;
    Ok(Action::done())
}

async fn reconcile_pool(pool: Arc<Pool>, cx: Context<Pool>) -> Result<Action, Failure> {
    let machines = cx.list::<Machine>().await?;
    let members = machines.iter().filter(|machine| machine.spec.pool == pool.name_any());
    cx.set_status(PoolStatus { machines: members.count().try_into()? }).await?;
    Ok(Action::done())
}

/// Lets people select Machines by their Pool.
async fn label_with_pool(review: Review<Machine>) -> Result<Verdict, Failure> {
    let pool = review.object().spec.pool.clone();
    Ok(review.edit(|machine| drop(machine.labels_mut().insert(POOL_LABEL.into(), pool))))
}

async fn forbid_shrinking(review: Review<Pool>) -> Result<Verdict, Failure> {
    let cores = review.object().spec.limits.cores;
    Ok(match review.before().map(|pool| pool.spec.limits.cores) {
        Some(before) if cores < before => Verdict::deny(format!("the limit of {before} cores cannot be lowered")),
        _ => Verdict::allow(),
    })
}

/// Says whether each Machine's Pool admits it.
pub fn machines() -> Controller<Machine> {
    Controller::new("machine", reconcile_machine).reads::<Pool>()
}

/// Counts each Pool's Machines.
pub fn pools() -> Controller<Pool> {
    Controller::new("pool", reconcile_pool).reads::<Machine>()
}

/// Converts and labels Machines, and runs their controller.
pub fn machine_operator() -> Operator {
    let versions = Versions::<Machine>::new().version(|old: v1::Machine| Ok(old.into()), |new| Ok(new.into()));
    Operator::new("machine-operator")
        .versions(versions.stored::<v1::Machine>())
        .admission(Admission::mutate("pool-label", label_with_pool))
        .controller(machines())
}

/// Converts and validates Pools, and runs their controller.
pub fn pool_operator() -> Operator {
    let versions = Versions::<Pool>::new().version(|old: v1::Pool| Ok(old.into()), |new| Ok(new.into()));
    Operator::new("pool-operator")
        .versions(versions.stored::<v1::Pool>())
        .admission(Admission::validate("no-shrinking", forbid_shrinking))
        .controller(pools())
}
