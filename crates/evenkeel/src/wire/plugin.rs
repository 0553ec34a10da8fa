//! Running a kubeconfig's credential plugin.
//!
//! `kube` can, but does so for each part of a client that it builds, and keeps the result to itself.

use crate::model::upstream::{
    jiff::Timestamp,
    kube::config::{ExecConfig, ExecInteractiveMode},
};
use serde::Deserialize;
use serde_json::json;
use std::process::{Command, Stdio};

/// The `status` of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Issued {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
    #[serde(skip)]
    pub expires: Option<Timestamp>,
}

/// Blocks until the plugin ends. An error holds nothing of its arguments, environment or output.
pub(super) fn run(plugin: &ExecConfig) -> Result<Issued, String> {
    #[derive(Deserialize)]
    struct Credential {
        status: Issued,
    }
    let program = plugin.command.as_deref().ok_or("the credential plugin has no command")?;
    let fault = |fault: String| format!("the credential plugin {program} {fault}");
    let output = command(program, plugin).map_err(fault)?.output().map_err(|error| {
        fault(format!("cannot be started: {error}; {}", plugin.install_hint.as_deref().unwrap_or("install it").trim()))
    })?;
    if !output.status.success() {
        return Err(fault(format!("ended with {}; run it by hand to see why", output.status)));
    }
    // client-go takes YAML too.
    let Credential { mut status } = serde_saphyr::from_slice(&output.stdout)
        .map_err(|_| fault("printed what is not an ExecCredential with a status".into()))?;
    let expires = status.expiration_timestamp.as_deref().map(str::parse).transpose();
    status.expires = expires.map_err(|_| fault("printed an expirationTimestamp that is not RFC 3339".into()))?;
    Ok(status)
}

fn command(program: &str, plugin: &ExecConfig) -> Result<Command, String> {
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let mut spec = json!({"interactive": interactive});
    if plugin.provide_cluster_info {
        spec["cluster"] = json!(plugin.cluster.as_ref().ok_or("has provideClusterInfo, but no cluster is given")?);
    }
    let question = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    command.envs(plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", question.to_string());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    if interactive {
        command.stdin(Stdio::inherit()).stderr(Stdio::inherit());
    }
    Ok(command)
}
