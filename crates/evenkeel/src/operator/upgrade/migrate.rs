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
    crd::{Checkpoint, Definition, MIGRATION_ANNOTATION, Retirement, first_lost_field},
    object::Record,
    write::{PatchBody, Preconditions},
};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// An API server goes on storing the old version until it hears of the CRD's change, and nothing tells when all have.
const PROPAGATION: Duration = Duration::from_secs(5);
const CHECKPOINT_EVERY: usize = 100;
/// Then the fault is hardly in single objects.
const MOST_FAILURES: usize = 20;
/// How often an object that others keep changing is read again.
const ATTEMPTS: usize = 10;

pub(in crate::operator) async fn migrate(
    connection: &Arc<Connection>,
    manager: &str,
    ours: Definition<'_>,
) -> Result<()> {
    let name = ours.name();
    let named = definition(connection, manager, name);
    let Some(present) = named.get().await? else {
        tracing::info!("the CRD {name} is not installed, so it has nothing to migrate");
        return Ok(());
    };
    let crd = Definition(&present);
    let (Some(storage), Some(kind)) = (crd.storage(), crd.plainest_kind()) else {
        return Err(Error::invalid(format!("the CRD {name} serves no version, so its objects cannot be read")));
    };
    if let Some(wanted) = ours.storage().filter(|wanted| *wanted != storage) {
        let fault = format!("the cluster's CRD {name} stores {storage}, and this program's stores {wanted}");
        return Err(Error::invalid(format!("{fault}; install this release first, or run the installed one")));
    }
    let (retirement, stores_others) = (Retirement::by_migration(crd, ours), crd.stored() != [storage]);
    let migration = Migration { named, crd, kind, manager, retirement, stores_others };
    let all = async {
        migration.refuse_to_lose_data().await?;
        migration.rewrite_all().await?;
        if stores_others { migration.trim(storage).await } else { Ok(()) }
    };
    all.await.map_err(|error| error.during(format_args!("cannot migrate {name} to {storage}")))?;
    tracing::info!("every object of {name} is stored as {storage}, and the CRD says so");
    Ok(())
}

struct Migration<'a> {
    named: Named,
    /// As it was at the start.
    crd: Definition<'a>,
    kind: Kind,
    manager: &'a str,
    retirement: Retirement,
    /// Otherwise only `managedFields` can be out of date.
    stores_others: bool,
}

/// An object to rewrite.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    key: Key,
    names_an_old_version: bool,
}

impl Migration<'_> {
    async fn refuse_to_lose_data(&self) -> Result<()> {
        let losses = self.crd.losses_of_storing();
        let users = first_users(self.named.scope.transport(), self.crd, &losses).await?;
        match losses.iter().zip(users).find_map(|(loss, user)| Some((loss, user?))) {
            Some((loss, user)) => {
                Err(Error::invalid(format!("{user} would lose data ({loss}); give the CRD a conversion")))
            }
            None => Ok(()),
        }
    }

    /// In the order of their keys, with the number of the others.
    async fn pending(&self) -> Result<(Vec<Pending>, usize)> {
        let (done, mut pending, mut others) = (Checkpoint::of(self.crd), Vec::new(), 0);
        if self.stores_others && done.is_none() {
            env::sleep(PROPAGATION).await;
        }
        let look = |record: Arc<Record>| {
            let names_an_old_version = self.retirement.is_named_by(&record.decode_with_managed_fields(&self.kind)?);
            if names_an_old_version || (self.stores_others && Some(&record.key) > done.as_ref()) {
                pending.push(Pending { key: record.key.clone(), names_an_old_version });
            } else {
                others += 1;
            }
            Ok(())
        };
        each_object(self.named.scope.transport(), &self.kind, Shape::MetadataList, look).await?;
        pending.sort();
        Ok((pending, others))
    }

    async fn rewrite_all(&self) -> Result<()> {
        let watch = self.named.watch()?;
        let (pending, done) = self.pending().await?;
        let mut progress = Progress::start(format!("migrating {}", self.crd.name()), done, done + pending.len());
        let mut failures = Vec::new();
        for batch in pending.chunks(CHECKPOINT_EVERY) {
            for object in batch {
                if failures.len() < MOST_FAILURES {
                    // After a rollback, each rewrite would store the old version, less what only the new one has.
                    match watch.shown() {
                        Some(shown) => self.check_unchanged(&shown.decode(&self.named.kind)?)?,
                        None => self.check_unchanged(&self.named.get().await?.unwrap_or_default())?,
                    }
                    failures.extend(self.rewrite(object).await.inspect_err(|error| tracing::warn!("{error}")).err());
                    progress.step();
                }
            }
            if let Some(last) = batch.last().filter(|_| failures.is_empty() && self.stores_others) {
                self.record(Checkpoint::after(&last.key, self.crd).to_annotation()).await?;
            }
        }
        let count = failures.len();
        failures.into_iter().next().map_or(Ok(()), |first| {
            Err(first.during(format_args!("{count} could not be rewritten; mend that, and run it again. The first")))
        })
    }

    async fn rewrite(&self, object: &Pending) -> Result<()> {
        let key = &object.key;
        let attempt = async || {
            self.refuse_a_lossy_conversion(key).await?;
            if object.names_an_old_version { self.retire_versions(key).await } else { self.touch(key).await }
        };
        for _ in 0..ATTEMPTS {
            match attempt().await {
                Err(error) if error.is(ErrorKind::Conflict) => {}
                Err(error) if !error.is(ErrorKind::NotFound) => return Err(error),
                _ => return Ok(()),
            }
        }
        Err(Error::new(ErrorKind::Conflict, format!("{} {key} changes too often to be rewritten", self.kind)))
    }

    /// A dry run at an old version is converted to the storage version and back, and so shows what would be left.
    async fn refuse_a_lossy_conversion(&self, key: &Key) -> Result<()> {
        let (crd, stored) = (self.crd, self.crd.stored());
        for version in crd.served().filter(|it| crd.converts() && stored.contains(it) && Some(*it) != crd.storage()) {
            let Some(before) = self.object(crd.kind(version), key).get().await? else { return Ok(()) };
            let mut target = self.target(crd.kind(version), key);
            target.options.dry_run = true;
            let conditions = Preconditions::take_from(&mut json!({"metadata": before["metadata"]}));
            let after = target.writer().patch(PatchBody::Merge(conditions.put_in(json!({})))).await?;
            if let Some(field) = first_lost_field(&before, &after.decode(&target.kind)?) {
                let fault = format!("{key} would lose {field}, which the conversion from {version} drops");
                return Err(Error::invalid(format!(
                    "{fault}; mend the conversion, or remove that field from the object"
                )));
            }
        }
        Ok(())
    }

    /// The server reads, converts and stores the object in one step, so nobody's edit can be undone.
    async fn touch(&self, key: &Key) -> Result<()> {
        self.target(self.kind.clone(), key).writer().patch(PatchBody::Merge(json!({}))).await.map(drop)
    }

    /// It stores the object anew too. The patch holds all the entries, so it is on condition of the version that was read.
    async fn retire_versions(&self, key: &Key) -> Result<()> {
        let object = self.object(self.kind.clone(), key);
        let Some(seen) = object.get().await? else { return Ok(()) };
        object.patch(&seen, self.retirement.patch_for(&seen)).await.map(drop)
    }

    fn check_unchanged(&self, present: &Value) -> Result<()> {
        let (now, then) = (&present["metadata"], &self.crd.0["metadata"]);
        if now["uid"] != then["uid"] || now["generation"].as_i64() > then["generation"].as_i64() {
            return Err(Error::new(ErrorKind::Conflict, "the CRD has changed meanwhile; run it again"));
        }
        Ok(())
    }

    fn object(&self, kind: Kind, key: &Key) -> Named {
        let connection = &self.named.scope.client.connection;
        Named::with_repeat(connection, self.manager, kind, key.clone(), Repeat::EvenIfItMayHaveLanded)
    }

    fn target(&self, kind: Kind, key: &Key) -> Target {
        Target {
            repeat: Some(Repeat::EvenIfItMayHaveLanded),
            ..Target::new(self.named.scope.clone(), kind, key.clone())
        }
    }

    fn the_crd(&self) -> Target {
        self.target(self.named.kind.clone(), &self.named.key)
    }

    async fn record(&self, checkpoint: Value) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {MIGRATION_ANNOTATION: checkpoint}}});
        self.the_crd().writer().patch(PatchBody::Merge(patch)).await.map(drop)
    }

    async fn trim(&self, storage: &str) -> Result<()> {
        let mut present = self.named.get().await?.unwrap_or_default();
        self.check_unchanged(&present)?;
        let patch = Preconditions::take_from(&mut present).put_in(json!({"status": {"storedVersions": [storage]}}));
        let mut status = self.the_crd();
        status.options.status = true;
        status.writer().patch(PatchBody::Merge(patch)).await?;
        self.record(Value::Null).await
    }
}
