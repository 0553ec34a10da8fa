//! All that an install needs, from the declarations that run.
//!
//! [`parts`] makes every object once. A stream of YAML, a [`chart`] and a [`base`] are three ways to write them down.

mod base;
mod certificates;
mod chart;
mod deployment;
pub(super) mod descriptions;
mod directory;
mod install;
mod monitoring;
mod network;
mod overrides;
mod parts;
mod rbac;
mod settings;
mod user_roles;
mod values;
mod yaml;

pub(super) use settings::Settings;

use super::{checked::CheckedOperator, options::Options};
use crate::model::Result;
use install::Install;
use serde_json::Value;
use std::path::Path;

pub(super) fn crds(operator: &CheckedOperator, options: &Options) -> Vec<Value> {
    Install::new(operator, options).crds()
}

/// In an order in which they can be applied. `options` are those that the Pod takes from its arguments.
pub(super) fn all(operator: &CheckedOperator, options: &Options, settings: &Settings) -> Result<Vec<Value>> {
    let parts = parts::all(&Install::new(operator, options), settings)?;
    Ok(parts.into_iter().filter(|part| part.is_on).flat_map(|part| part.objects).collect())
}

pub(super) fn write_chart(operator: &CheckedOperator, options: &Options, settings: &Settings, to: &Path) -> Result<()> {
    let install = Install::in_release(operator, options);
    directory::write(to, &chart::files(&install, parts::all(&install, settings)?))
}

pub(super) fn write_base(operator: &CheckedOperator, options: &Options, settings: &Settings, to: &Path) -> Result<()> {
    directory::write(to, &base::files(parts::all(&Install::new(operator, options), settings)?))
}
