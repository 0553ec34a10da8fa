//! `--install-crds`.

use crate::{
    client::{named::Named, persist::persist},
    cluster::Connection,
    env,
    model::{Error, ErrorKind, Kind, Result, upstream::CustomResourceDefinition},
};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

/// Applies a CRD, and waits until its kind is served.
pub(super) async fn install(connection: &Arc<Connection>, manager: &str, crd: &Value) -> Result<()> {
    let name = crd["metadata"]["name"].as_str().unwrap_or_default();
    let named = Named::new(connection, manager, Kind::of::<CustomResourceDefinition>(), name.into());
    let attempt = || async {
        let mut stored = named.apply(crd.clone()).await?;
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
