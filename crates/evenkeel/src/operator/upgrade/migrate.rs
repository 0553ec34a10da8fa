//! `migrate`: rewriting a CRD's objects in its storage version, and then forgetting the others.

use super::{
    install::definition,
    progress::Progress,
    usage::{each_object, first_users},
};
use crate::{
    client::{named::Named, target::Target},
    cluster::Connection,
    env,
    model::{Error, ErrorKind, Key, Kind, Result, Shape},
    wire::transport::Repeat,
};
use evenkeel_core::{
    crd::{Checkpoint, Definition, MIGRATION_ANNOTATION},
    write::{PatchBody, Preconditions},
};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// An API server goes on storing the old version until it hears of the CRD's change, and nothing tells when all have.
const PROPAGATION: Duration = Duration::from_secs(5);
const CHECKPOINT_EVERY: usize = 100;
/// Then the fault is hardly in single objects.
const MOST_FAILURES: usize = 20;

pub(in crate::operator) async fn migrate(connection: &Arc<Connection>, manager: &str, name: &str) -> Result<()> {
    let named = definition(connection, manager, name);
    let Some(present) = named.get().await? else {
        tracing::info!("the CRD {name} is not installed, so it has nothing to migrate");
        return Ok(());
    };
    let crd = Definition(&present);
    let storage = crd.storage().ok_or_else(|| Error::invalid(format!("the CRD {name} has no storage version")))?;
    if crd.stored() == [storage] {
        tracing::info!("every object of {name} is stored as {storage}");
        return Ok(());
    }
    let migration = Migration {
        named,
        crd,
        kind: crd.kind(crd.served().find(|it| *it == storage).or(crd.served().next()).unwrap_or(storage)),
    };
    let all = async {
        migration.refuse_to_lose_data().await?;
        migration.rewrite_all().await?;
        migration.trim(storage).await
    };
    all.await.map_err(|error| error.during(format_args!("cannot migrate {name} to {storage}")))?;
    tracing::info!("every object of {name} is now stored as {storage}, and the CRD says so");
    Ok(())
}

struct Migration<'a> {
    named: Named,
    /// As it was at the start.
    crd: Definition<'a>,
    kind: Kind,
}

impl Migration<'_> {
    async fn refuse_to_lose_data(&self) -> Result<()> {
        let losses = self.crd.losses_of_storing(self.crd);
        let users = first_users(self.named.scope.transport(), self.crd, &losses).await?;
        match losses.iter().zip(users).find_map(|(loss, user)| Some((loss, user?))) {
            Some((loss, user)) => {
                Err(Error::invalid(format!("{user} would lose data ({loss}); give the CRD a conversion")))
            }
            None => Ok(()),
        }
    }

    async fn rewrite_all(&self) -> Result<()> {
        let (done, watch) = (Checkpoint::of(self.crd), self.named.watch()?);
        if done.is_none() {
            env::sleep(PROPAGATION).await;
        }
        let mut keys = Vec::new();
        each_object(self.named.scope.transport(), &self.kind, Shape::MetadataList, |it| Ok(keys.push(it.key.clone())))
            .await?;
        keys.sort();
        let first = done.map_or(0, |done| keys.partition_point(|key| *key <= done));
        let mut progress = Progress::start(format!("migrating {}", self.crd.name()), first, keys.len());
        let mut failures = Vec::new();
        for batch in keys[first..].chunks(CHECKPOINT_EVERY) {
            for key in batch {
                if failures.len() < MOST_FAILURES {
                    // After a rollback, each rewrite would store the old version, less what only the new one has.
                    match watch.shown() {
                        Some(shown) => self.check_unchanged(&shown.decode(&self.named.kind)?)?,
                        None => self.check_unchanged(&self.named.get().await?.unwrap_or_default())?,
                    }
                    failures.extend(self.rewrite(key).await.inspect_err(|error| tracing::warn!("{error}")).err());
                    progress.step();
                }
            }
            if let Some(last) = batch.last().filter(|_| failures.is_empty()) {
                self.record(Checkpoint::after(last, self.crd).to_annotation()).await?;
            }
        }
        let count = failures.len();
        failures.into_iter().next().map_or(Ok(()), |first| {
            Err(first.during(format_args!("{count} could not be rewritten; mend that, and run it again. The first")))
        })
    }

    /// The server reads, converts and stores the object in one step, so nobody's edit can be undone.
    async fn rewrite(&self, key: &Key) -> Result<()> {
        let mut target = Target::new(self.named.scope.clone(), self.kind.clone(), key.clone());
        target.repeat = Some(Repeat::EvenIfItMayHaveLanded);
        match target.writer().patch(PatchBody::Merge(json!({}))).await {
            Err(error) if !error.is(ErrorKind::NotFound) => Err(error),
            _ => Ok(()),
        }
    }

    fn check_unchanged(&self, present: &Value) -> Result<()> {
        let (now, then) = (&present["metadata"], &self.crd.0["metadata"]);
        if now["uid"] != then["uid"] || now["generation"].as_i64() > then["generation"].as_i64() {
            return Err(Error::new(ErrorKind::Conflict, "the CRD has changed meanwhile; run it again"));
        }
        Ok(())
    }

    fn target(&self) -> Target {
        let target = Target::new(self.named.scope.clone(), self.named.kind.clone(), self.named.key.clone());
        Target { repeat: Some(Repeat::EvenIfItMayHaveLanded), ..target }
    }

    async fn record(&self, checkpoint: Value) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {MIGRATION_ANNOTATION: checkpoint}}});
        self.target().writer().patch(PatchBody::Merge(patch)).await.map(drop)
    }

    async fn trim(&self, storage: &str) -> Result<()> {
        let mut present = self.named.get().await?.unwrap_or_default();
        self.check_unchanged(&present)?;
        let patch = Preconditions::take_from(&mut present).put_in(json!({"status": {"storedVersions": [storage]}}));
        let mut status = self.target();
        status.options.status = true;
        status.writer().patch(PatchBody::Merge(patch)).await?;
        self.record(Value::Null).await
    }
}
