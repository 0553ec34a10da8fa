//! `--install-crds`, which leaves in a CRD whatever its stored objects use.

use super::usage::scan;
use crate::{
    client::{named::Named, persist::persist},
    cluster::Connection,
    env,
    model::{Error, ErrorKind, Kind, Result, upstream::CustomResourceDefinition},
};
use evenkeel_core::crd::{Definition, Hazard, hazards};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

pub(super) fn definition(connection: &Arc<Connection>, manager: &str, name: &str) -> Named {
    Named::new(connection, manager, Kind::of::<CustomResourceDefinition>(), name.into())
}

/// Applies a CRD, and waits until its kind is served.
pub(in crate::operator) async fn install(connection: &Arc<Connection>, manager: &str, crd: &Value) -> Result<()> {
    let name = Definition(crd).name();
    let named = definition(connection, manager, name);
    let attempt = || async {
        let mut stored = match named.get().await? {
            Some(present) => update(&named, present, crd).await?,
            None => named.create(crd.clone()).await?,
        };
        loop {
            let conditions = stored["status"]["conditions"].as_array().into_iter().flatten();
            let find = |type_: &str, status: &str| {
                conditions.clone().find(|one| one["type"] == type_ && one["status"] == status)
            };
            if let Some(obstacle) = find("NamesAccepted", "False").or(find("Terminating", "True")) {
                let cause = obstacle["message"].as_str().unwrap_or_default();
                let message = format!("the CRD {name} is not served: {cause}; see `kubectl describe crd {name}`");
                return Err(Error::new(ErrorKind::UnknownKind, message));
            }
            if find("Established", "True").is_some() {
                return Ok(());
            }
            env::sleep(Duration::from_millis(50)).await;
            let gone =
                || Error::new(ErrorKind::Conflict, format!("the CRD {name} was deleted while it was being installed"));
            stored = named.get().await?.ok_or_else(gone)?;
        }
    };
    persist(connection, attempt).await?;
    tracing::info!("installed the CRD {name}");
    Ok(())
}

async fn update(named: &Named, present: Value, wanted: &Value) -> Result<Value> {
    let (old, name) = (Definition(&present), Definition(wanted).name());
    let hazards = hazards(old, Definition(wanted));
    if let Some(hazard) = hazards.iter().find(|hazard| hazard.forbids_the_install()) {
        if let Some(missing) = Definition(wanted).served().find(|ours| old.served().all(|served| served != *ours)) {
            return Err(Error::invalid(format!("cannot add the version {missing} to the CRD {name}: {hazard}")));
        }
        tracing::warn!("the CRD {name} is left as it is: {hazard}");
        return Ok(present);
    }
    let keep_all = |why: &str| {
        let losses = hazards.iter().filter(|hazard| hazard.version_to_read().is_some());
        keeping(wanted, losses.map(|hazard| (hazard, why.to_owned())))
    };
    let transport = named.scope.transport();
    let usage = match scan(transport, old, &hazards).await {
        Ok(usage) => usage,
        Err(error) => return named.apply_over(&present, keep_all(&format!("objects may use it ({error})"))).await,
    };
    let (mut kept, mut takes_something) = (Vec::new(), false);
    for (hazard, user) in hazards.iter().zip(usage.users) {
        match user {
            Some(user) => kept.push((hazard, format!("{user} uses it"))),
            None if hazard.version_to_read().is_some() => takes_something = true,
            None => tracing::warn!("the new CRD {name} may refuse objects that the old one took: {hazard}"),
        }
    }
    let installed = named.apply_over(&present, keeping(wanted, kept.into_iter())).await?;
    // An object may have come to use it since the scan. Its data stays in etcd until its next write.
    if takes_something && !scan(transport, old, &hazards).await.is_ok_and(|again| again.digest == usage.digest) {
        return named.apply(keep_all("objects were being written meanwhile, and may use it")).await;
    }
    Ok(installed)
}

/// The wanted CRD without these changes, each with the reason.
fn keeping<'a>(wanted: &Value, kept: impl Iterator<Item = (&'a Hazard, String)>) -> Value {
    let (mut crd, name) = (wanted.clone(), Definition(wanted).name());
    for (hazard, why) in kept {
        hazard.undo_in(&mut crd);
        tracing::warn!(
            "the CRD {name} keeps what this release lacks, since {why}. The change that was not made: {hazard}. \
             To make it all the same, apply the output of `crds`"
        );
    }
    crd
}
