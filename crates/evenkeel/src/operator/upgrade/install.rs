//! `--install-crds`, which never destroys data.

use super::usage::first_users;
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
    // Whatever a scan finds, an object may use a field a moment later. So a field is always kept.
    let (destructive, others): (Vec<_>, Vec<_>) = hazards.into_iter().partition(Hazard::destroys_data);
    let mut crd = wanted.clone();
    let mut keep = |hazard: &Hazard, why: &str| {
        hazard.undo_in(&mut crd);
        tracing::warn!(
            "one change to the CRD {name} is not made, since {why}: {hazard}. To make it all the same, apply the output of \
             `crds` with kubectl"
        );
    };
    destructive.iter().for_each(|hazard| keep(hazard, "it may destroy data"));
    let users = first_users(named.scope.transport(), old, &others).await;
    for (at, hazard) in others.iter().enumerate() {
        match users.as_ref().map(|users| &users[at]) {
            Ok(Some(user)) => keep(hazard, &format!("{user} has a value that it would refuse")),
            Err(error) if hazard.version_to_read().is_some() => {
                keep(hazard, &format!("objects may be in the way ({error})"))
            }
            _ => tracing::warn!("the CRD {name} now takes less than it did: {hazard}"),
        }
    }
    named.apply_over(&present, crd).await
}
