//! The commands `manifests` and `crds`.

use super::{
    flags::Flags,
    manifest_flags::{Format, ManifestFlags},
    output,
    own::Carried,
    pod::Pod,
};
use crate::{
    model::{Error, Result},
    operator::{
        checked::CheckedOperator,
        declare::Operator,
        manifests::{self, Settings},
        options::Options,
    },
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
    let (options, settings) = prepare(&operator, asked, flags, own)?;
    Ok(CheckedOperator::new(operator, &options).and_then(|operator| {
        match asked.format.zip(asked.output_dir.as_ref()) {
            Some((Format::Helm, directory)) => manifests::write_chart(&operator, &options, &settings, directory),
            Some((Format::Kustomize, directory)) => manifests::write_base(&operator, &options, &settings, directory),
            None => print(&manifests::all(&operator, &options, &settings)?),
        }
    }))
}

/// The Pod's options and the rest of what was asked for. It warns of each flag that has no effect.
fn prepare(
    operator: &Operator,
    asked: &ManifestFlags,
    flags: &Flags,
    own: Carried,
) -> Result<(Options, Settings), clap::Error> {
    let conflict = |fault: &str| clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{fault}\n"));
    let mut pod = pod(operator, flags, own)?;
    pod.check_ports().map_err(|fault| conflict(&fault))?;
    if asked.with_cert_manager && !pod.use_certificate_files() {
        return Err(conflict(
            "--with-cert-manager has nothing to issue without webhooks; add --metrics-secure, or leave it out",
        ));
    }
    let Pod { args, options, mut notes } = pod;
    let settings = asked.settings(args);
    check(&options, &settings).map_err(conflict)?;
    if asked.format == Some(Format::Helm) && options.install_namespace.is_some() {
        notes.push(
            "--install-namespace is left out of the chart: it installs in the namespace that Helm is given".into(),
        );
    }
    if options.install_crds && !settings.has_descriptions {
        notes.push("--install-crds puts back the descriptions that --no-crd-descriptions leaves out".into());
    }
    for note in notes {
        // No log filter may hide it.
        let _ = writeln!(io::stderr(), "warning: {note}");
    }
    Ok((options, settings))
}

/// Fails if the flags ask for an install that could not work.
fn check(options: &Options, settings: &Settings) -> Result<(), &'static str> {
    let serving = &options.serving;
    if !options.leader_elect && settings.replicas > Some(1) {
        Err("with --leader-elect=false, several replicas would all work at once; leave the election on, or keep to one")
    } else if settings.has_service_monitor && serving.addresses.metrics.is_none_or(|address| address.ip().is_loopback())
    {
        Err("--with-service-monitor needs metrics that Prometheus can reach; give --metrics-bind-address a port alone")
    } else if serving.cert_path.is_some() && serving.cert_path == serving.metrics_cert_path {
        Err("--webhook-cert-path and --metrics-cert-path each get a Secret of their own; give them two directories")
    } else {
        Ok(())
    }
}

/// What the command `manifests` prints when it is given no flag.
pub fn default_manifests(operator: Operator) -> Result<Vec<Value>> {
    let misuse = |error: clap::Error| Error::misuse(error.to_string());
    let (flags, _) = Flags::read(&operator.name, Vec::new()).map_err(misuse)?;
    let (options, settings) =
        prepare(&operator, &ManifestFlags::default(), &flags, Carried::default()).map_err(misuse)?;
    manifests::all(&CheckedOperator::new(operator, &options)?, &options, &settings)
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
