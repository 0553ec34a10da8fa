//! The commands `plan`, `crds --check` and `migrate`.

use super::{command::PlanFormat, documents, output::print};
use crate::{
    cluster::Connection,
    env::Telemetry,
    model::{Error, Result},
    operator::{checked::CheckedOperator, declare::Operator, manifests, options::Options, upgrade},
};
use evenkeel_core::crd::Definition;
use serde_json::Value;
use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

const LARGEST_FILE: usize = 64 << 20;

pub(super) enum Finding {
    Nothing,
    Something,
}

pub(super) async fn plan(operator: Operator, options: Options, format: PlanFormat) -> Result<Finding> {
    let plan = operator.plan(options).await?;
    match format {
        PlanFormat::Text => print(&plan.to_string())?,
        PlanFormat::Json => print(&format!("{:#}\n", plan.to_json()))?,
    }
    Ok(if plan.is_empty() { Finding::Nothing } else { Finding::Something })
}

pub(super) async fn check(operator: Operator, options: Options, file: Option<&Path>) -> Result<Finding> {
    let ours = manifests::crds(&CheckedOperator::new(operator, &options)?, &options);
    let (old, of_objects) = match file {
        Some(path) => {
            (crds_in(path).map_err(|error| error.during(format_args!("cannot read {}", path.display())))?, Vec::new())
        }
        None => {
            let connection = Connection::open(options.connecting, Telemetry::default()).await?;
            let installed = upgrade::check::installed(&connection, &ours).await?;
            let of_objects = upgrade::check::compare_objects(&connection, &installed, &ours).await;
            (installed, of_objects)
        }
    };
    let mut lines = [upgrade::check::compare(&old, &ours), of_objects].concat();
    let finding = if lines.is_empty() { Finding::Nothing } else { Finding::Something };
    let is_new = |name: &&str| old.iter().all(|old| Definition(old).name() != *name);
    lines.push(match lines.len() {
        0 => "No change loses data or strands objects.".into(),
        1 => "1 change may lose data or strand objects.".into(),
        count => format!("{count} changes may lose data or strand objects."),
    });
    let new = ours.iter().map(|crd| Definition(crd).name()).filter(is_new);
    lines.extend(new.map(|name| format!("{name} is new, so there was nothing to compare it with.")));
    print(&(lines.join("\n") + "\n")).map(|()| finding)
}

/// `-` is standard input.
fn crds_in(path: &Path) -> Result<Vec<Value>> {
    let read = || {
        let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        input.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = read().map_err(|error| Error::config(error.to_string()))?;
    if bytes.len() > LARGEST_FILE {
        return Err(Error::config(format!("it is larger than {} MiB; give the CRDs alone", LARGEST_FILE >> 20)));
    }
    let mut crds = documents::parse(&encoding_rs::UTF_8.decode(&bytes).0)?;
    crds.retain(|object| object["kind"] == "CustomResourceDefinition");
    if let Some(crd) = crds
        .iter()
        .map(Definition)
        .find(|crd| crd.0["apiVersion"] != "apiextensions.k8s.io/v1" || crd.storage().is_none())
    {
        let name = crd.name();
        return Err(Error::config(format!(
            "{name:?} is no whole CRD of apiextensions.k8s.io/v1; give the output of `crds`"
        )));
    }
    if crds.is_empty() {
        return Err(Error::config("it holds no CustomResourceDefinition; give the last release's output of `crds`"));
    }
    Ok(crds)
}

pub(super) async fn migrate(operator: Operator, options: Options) -> Result<()> {
    if options.namespaces.is_some() || options.namespace_selector.is_some() {
        return Err(Error::config(
            "a migration covers every namespace, since a CRD does; leave out --namespace and --namespace-selector",
        ));
    }
    let operator = CheckedOperator::new(operator, &options)?;
    let ours = manifests::crds(&operator, &options);
    let connection = Connection::open(options.connecting, Telemetry::default()).await?;
    for crd in &ours {
        upgrade::migrate::migrate(&connection, &operator.name, Definition(crd)).await?;
    }
    Ok(())
}
