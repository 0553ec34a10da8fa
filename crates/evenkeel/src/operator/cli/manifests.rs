//! The commands `manifests` and `crds`.

use super::{flags::Flags, manifest_flags::ManifestFlags, output, own::Carried, pod::Pod};
use crate::{
    model::{Error, Result},
    operator::{checked::CheckedOperator, declare::Operator, manifests},
};
use serde_json::Value;
use std::io::{self, Write};

/// The outer error is the caller's fault, and the inner one the program's.
type Answer<T> = Result<Result<T>, clap::Error>;

fn pod(operator: &Operator, flags: &Flags, own: Carried) -> Result<Pod, clap::Error> {
    let has_webhooks = !operator.admissions.is_empty() || !operator.conversions.is_empty();
    Pod::new(&operator.name, &flags.given, own, has_webhooks)
}

pub(super) fn crds(operator: Operator, flags: &Flags, own: Carried) -> Answer<Vec<Value>> {
    let pod = pod(&operator, flags, own)?;
    Ok(CheckedOperator::new(operator, &pod.options).map(|checked| manifests::crds(&checked, &pod.options)))
}

pub(super) fn run(operator: Operator, asked: &ManifestFlags, flags: &Flags, own: Carried) -> Answer<()> {
    Ok(objects(operator, asked, flags, own)?.and_then(|objects| print(&objects)))
}

fn objects(operator: Operator, asked: &ManifestFlags, flags: &Flags, own: Carried) -> Answer<Vec<Value>> {
    let pod = pod(&operator, flags, own)?;
    let checked = CheckedOperator::new(operator, &pod.options);
    pod.check_ports().map_err(|fault| clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, fault + "\n"))?;
    for note in &pod.notes {
        // No log filter may hide it.
        let _ = writeln!(io::stderr(), "warning: {note}");
    }
    Ok(checked.map(|checked| manifests::all(&checked, &pod.options, asked.image.as_deref(), &pod.args)))
}

/// What the command `manifests` prints when it is given no flag.
pub fn default_manifests(operator: Operator) -> Result<Vec<Value>> {
    let misuse = |error: clap::Error| Error::misuse(error.to_string());
    let (flags, _) = Flags::read(&operator.name, Vec::new()).map_err(misuse)?;
    objects(operator, &ManifestFlags::default(), &flags, Carried::default()).map_err(misuse)?
}

pub(super) fn print(objects: &[Value]) -> Result<()> {
    let mut text = String::new();
    for object in objects {
        let yaml =
            serde_saphyr::to_string(object).map_err(|error| Error::invalid(format!("cannot write YAML: {error}")))?;
        text.extend(["---\n", &yaml]);
    }
    output::print(&text)
}
