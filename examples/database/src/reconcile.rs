//! One run for one Database.

use crate::{
    archive::{Archive, Snapshot},
    children::{self, LABEL},
    database::{Backup, Database, DatabaseStatus, Stage},
    members::{Members, Step},
};
use evenkeel::{Eviction, Progress, Propagation, is_terminating, prelude::*};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{Pod, Secret},
    },
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};

type Cx<A> = Context<Database, A>;

pub async fn reconcile<A: Archive>(database: Arc<Database>, cx: Cx<A>) -> Result<Action, Failure> {
    let credentials = cx.own(children::new_credentials(&database)?).create_only().await?;
    cx.own(children::service(&database)?).await?;
    cx.own(children::budget(&database)?).await?;
    let set = own_stateful_set(&database, &cx).await?;

    let members = members(&database, &cx, Freshness::Cached).await?;
    let stage = take_one_step(&database, &cx, &set, &members).await?;
    let backup = back_up(&database, &cx, &members, &credentials)?;
    cx.set_status(DatabaseStatus::of(&database, stage, backup)).await?;

    share_credentials(&database, &cx, &credentials).await?;
    Ok(Action::done())
}

/// Applies everything but a new count of replicas, which [`take_one_step`] changes when that is safe.
async fn own_stateful_set<A: Archive>(database: &Database, cx: &Cx<A>) -> Result<Arc<StatefulSet>, Failure> {
    // The count cannot be left out. A set that is made anew would get the default of 1, and drop the other members.
    let size = match cx.get::<StatefulSet>(database.name_any()).await? {
        Some(set) => size_of(&set),
        None => members(database, cx, Freshness::Latest).await?.span().max(database.spec.replicas),
    };
    // A volume template is immutable. The members go on running while their set is replaced.
    Ok(cx.own(children::stateful_set(database, size)?).locked().recreate_if_immutable(Propagation::Orphan).await?)
}

async fn take_one_step<A: Archive>(
    database: &Database,
    cx: &Cx<A>,
    set: &Arc<StatefulSet>,
    members: &Members,
) -> Result<Stage, Failure> {
    if is_terminating(set) {
        return Ok(Stage::Progressing("replacing the StatefulSet".into()));
    }
    Ok(match members.next_step(database, size_of(set)) {
        Step::Wait(ordinal) => Stage::Progressing(format!("waiting for {}-{ordinal}", set.name_any())),
        Step::Restart(pod) => match cx.evict(pod).await? {
            Eviction::Blocked { reason, .. } => Stage::Blocked(format!("cannot restart {}: {reason}", pod.name_any())),
            _ => Stage::Progressing(format!("restarting {}", pod.name_any())),
        },
        Step::Scale(size) => {
            cx.scale::<StatefulSet>(set.name_any(), size).locked().await?;
            Stage::Progressing(format!("scaling to {size}"))
        }
        Step::Rest => Stage::Available,
    })
}

/// Starts a backup if one is due, and returns the newest that is complete.
fn back_up<A: Archive>(
    database: &Database,
    cx: &Cx<A>,
    members: &Members,
    credentials: &Secret,
) -> Result<Option<Backup>, Failure> {
    let mut last = database.status.as_ref().and_then(|status| status.last_backup.clone());
    // A backup that has just ended goes round once more, which sets the clock for the next.
    while let Some(due) = next_backup(database, last.as_ref())
        && cx.reached(due)
        && let Some(leader) = members.leader()
    {
        let snapshot = Snapshot::new(database, due, leader, credentials)?;
        let name = snapshot.name.clone();
        match cx.background("backup", &name, || cx.state().save(snapshot)) {
            Progress::Done(result) => last = Some(result.map(|()| Backup { name, finished: Time(cx.now()) })?),
            _ => break,
        }
    }
    Ok(last)
}

async fn share_credentials<A: Archive>(database: &Database, cx: &Cx<A>, credentials: &Secret) -> Result<(), Failure> {
    // A namespace that is missing holds up neither another copy nor the removal of one.
    let mut outcome = Ok(());
    for namespace in &database.spec.client_namespaces {
        outcome = outcome.and(cx.own(children::copy(database, credentials, namespace)?).await.map(drop));
    }
    cx.prune::<Secret>().await?;
    Ok(outcome?)
}

async fn members<A: Archive>(database: &Database, cx: &Cx<A>, freshness: Freshness) -> Result<Members, Failure> {
    let pods = cx.list::<Pod>().labels([(LABEL, database.name_any().as_str())]).freshness(freshness).await?;
    Ok(Members::new(database, pods))
}

fn next_backup(database: &Database, last: Option<&Backup>) -> Option<Timestamp> {
    let since = last.map(|backup| &backup.finished).or(database.metadata.creation_timestamp.as_ref())?;
    // In whole seconds, as the status keeps them, so that every run comes to the same time.
    Timestamp::from_second(since.0.as_second() + i64::from(database.spec.backup_every_seconds?)).ok()
}

fn size_of(set: &StatefulSet) -> i32 {
    set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1)
}
