//! Writes a client configuration as a kubeconfig.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::error::{Context, Error, Result};

/// The file that a cluster, an identity or a proxy has unless it is simulated.
#[track_caller]
pub(crate) fn expect_file(path: Option<&Path>) -> &Path {
    match path {
        Some(path) => path,
        None => panic!("{}", Error::not_simulated("kubeconfig files")),
    }
}

/// The text of a kubeconfig that names no file, to put in the Secret of an [`evenkeel::Remote::secret`].
///
/// Give it the `config()` of a [`Cluster`](crate::Cluster), an [`Identity`](crate::Identity) or a
/// [`Proxy`](crate::Proxy), simulated or real. It holds that configuration's credentials.
pub fn inline_kubeconfig(config: &kube::Config) -> Result<String> {
    let pem =
        |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    let bundle = config.root_cert.as_ref().map(|all| all.iter().map(pem).collect::<String>());
    with_authority(
        config,
        bundle.map(|bundle| format!("certificate-authority-data: {}", BASE64_STANDARD.encode(bundle))),
    )
}

/// The text of a kubeconfig for `config`, which names the file of its CA.
pub(crate) fn render(config: &kube::Config, authority: Option<&Path>) -> Result<String> {
    with_authority(config, authority.map(|path| format!("certificate-authority: {}", json!(path.to_string_lossy()))))
}

/// Values are written as JSON, which is also YAML.
fn with_authority(config: &kube::Config, line: Option<String>) -> Result<String> {
    let server = json!(config.cluster_url.to_string().trim_end_matches('/'));
    let namespace = json!(config.default_namespace);
    let authority = line.map(|line| format!("\n    {line}")).unwrap_or_default();
    let user = match serde_json::to_value(&config.auth_info).or_cannot("write credentials to a kubeconfig")? {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().map(|(key, value)| format!("\n    {key}: {value}")).collect()
        }
        _ => " {}".to_owned(),
    };
    Ok(format!(
        "apiVersion: v1
kind: Config
current-context: test
contexts:
- name: test
  context:
    cluster: test
    user: test
    namespace: {namespace}
clusters:
- name: test
  cluster:
    server: {server}{authority}
users:
- name: test
  user:{user}
"
    ))
}
