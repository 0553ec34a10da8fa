//! Writes a client configuration as a kubeconfig.

use std::path::Path;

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

/// The text of a kubeconfig for `config`. Values are written as JSON, which is also YAML.
pub(crate) fn render(config: &kube::Config, authority: Option<&Path>) -> Result<String> {
    let server = json!(config.cluster_url.to_string().trim_end_matches('/'));
    let namespace = json!(config.default_namespace);
    let authority = authority
        .map(|path| format!("\n    certificate-authority: {}", json!(path.to_string_lossy())))
        .unwrap_or_default();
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
