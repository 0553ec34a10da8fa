//! `crds --check`.

use super::{install::definition, usage::obstacle_to_dropping};
use crate::{cluster::Connection, model::Result};
use evenkeel_core::crd::{Definition, hazards, obstacle_to_applying};
use serde_json::Value;
use std::sync::Arc;

/// Those of the operator's CRDs that the cluster has.
pub(in crate::operator) async fn installed(connection: &Arc<Connection>, ours: &[Value]) -> Result<Vec<Value>> {
    let mut installed = Vec::new();
    for crd in ours {
        installed.extend(definition(connection, "check", Definition(crd).name()).get().await?);
    }
    Ok(installed)
}

/// One line for each hazard.
pub(in crate::operator) fn compare(old: &[Value], ours: &[Value]) -> Vec<String> {
    let mut lines = Vec::new();
    for old in old.iter().map(Definition) {
        let (name, mut ours) = (old.name().escape_debug(), ours.iter().map(Definition));
        match ours.clone().find(|new| new.name() == old.name()) {
            Some(new) => {
                lines.extend(hazards(old, new).iter().map(|hazard| format!("{name}: {hazard}")));
                lines.extend(obstacle_to_applying(old, new).map(|obstacle| format!("{name}: {obstacle}")));
            }
            // A file may hold the CRDs of other operators too.
            None if ours.any(|new| new.group() == old.group()) => {
                lines.push(format!("{name}: the CRD goes, and deleting it deletes its objects"));
            }
            None => {}
        }
    }
    lines
}

/// One line for each CRD that would lose a version which its objects still name.
pub(in crate::operator) async fn compare_objects(
    connection: &Connection,
    installed: &[Value],
    ours: &[Value],
) -> Vec<String> {
    let mut lines = Vec::new();
    for old in installed.iter().map(Definition) {
        let Some(new) = ours.iter().map(Definition).find(|new| new.name() == old.name()) else { continue };
        let obstacle = obstacle_to_dropping(&connection.transport, old, new).await;
        let obstacle = obstacle.unwrap_or_else(|error| Some(format!("objects may name a version that goes: {error}")));
        lines.extend(obstacle.map(|obstacle| format!("{}: {obstacle}", new.name())));
    }
    lines
}
