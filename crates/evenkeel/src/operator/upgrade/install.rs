//! `--install-crds`, which never destroys data.

use super::usage::{first_users, obstacle_to_dropping};
use crate::{
    client::{named::Named, persist::persist},
    cluster::Connection,
    env,
    model::{Error, ErrorKind, Kind, Result, upstream::CustomResourceDefinition},
};
use evenkeel_core::crd::{Definition, Hazard, hazards};
use serde_json::{Value, json};
use std::{fmt::Display, sync::Arc, time::Duration};

pub(super) fn definition(connection: &Arc<Connection>, manager: &str, name: &str) -> Named {
    Named::new(connection, manager, Kind::of::<CustomResourceDefinition>(), name.into())
}

/// Applies a CRD unless that would change nothing, and waits until its kind is served.
pub(in crate::operator) async fn install(connection: &Arc<Connection>, manager: &str, crd: &Value) -> Result<()> {
    let name = Definition(crd).name();
    let named = definition(connection, manager, name);
    let attempt = || async {
        let mut stored = match named.get().await? {
            Some(present) => update(&named, manager, present, crd).await?,
            None => named.create(crd.clone()).await.inspect(log_install)?,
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
    persist(connection, attempt).await
}

fn log_install(crd: &Value) {
    tracing::info!("installed the CRD {}", Definition(crd).name());
}

async fn update(named: &Named, manager: &str, present: Value, wanted: &Value) -> Result<Value> {
    let (old, new, name) = (Definition(&present), Definition(wanted), Definition(wanted).name());
    let leave = |why: &dyn Display| {
        if let Some(missing) = new.served().find(|ours| old.served().all(|served| served != *ours)) {
            return Err(Error::invalid(format!("cannot add the version {missing} to the CRD {name}: {why}")));
        }
        tracing::warn!("the CRD {name} is left as it is: {why}");
        Ok(present.clone())
    };
    let hazards = hazards(old, new);
    if let Some(hazard) = hazards.iter().find(|hazard| hazard.forbids_the_install()) {
        return leave(hazard);
    }
    // No data is at stake, and `migrate` can mend it afterwards. So an operator that may not list goes on.
    if let Ok(Some(obstacle)) = obstacle_to_dropping(named.scope.transport(), old, new).await {
        return leave(&obstacle);
    }
    let crd = keeping_data(named, old, wanted, hazards).await;
    if old.is_as_applied(manager, &crd) && old.converts() == Definition(&crd).converts() {
        return Ok(present);
    }
    match apply(named, &present, &crd).await {
        // Such as a new default, or a new rule, that does not fit a kept field.
        Err(error) if error.is(ErrorKind::Invalid) && crd != *wanted => {
            leave(&format_args!("it is not valid with the parts that are kept: {error}"))
        }
        result => result.inspect(log_install),
    }
}

async fn apply(named: &Named, present: &Value, crd: &Value) -> Result<Value> {
    if !Definition(present).converts() || Definition(crd).converts() {
        return named.apply_over(present, crd.clone()).await;
    }
    // An apply would leave the CA bundle, which has another manager. The versions go in the same step, or a write at an
    // old one would be stored unconverted.
    let patch = json!({"spec": {"conversion": null, "versions": crd["spec"]["versions"]}});
    named.apply_over(&named.patch(present, patch).await?, crd.clone()).await
}

/// `wanted`, without the changes that would harm stored objects.
async fn keeping_data(named: &Named, old: Definition<'_>, wanted: &Value, hazards: Vec<Hazard>) -> Value {
    let name = Definition(wanted).name();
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
    crd
}
