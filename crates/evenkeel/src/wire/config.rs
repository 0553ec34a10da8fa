//! Finding the cluster and the credentials.

use crate::model::{
    Error, Result,
    error::chain,
    upstream::kube::{
        self,
        config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError},
    },
};
use rustls::crypto::CryptoProvider;
use std::{env, path::PathBuf, sync::Arc};

/// Where the configuration comes from. It is read again when the server refuses the credentials.
#[derive(Clone)]
pub(crate) enum ConfigSource {
    Given(Box<kube::Config>),
    /// The file, else `KUBECONFIG`, else the Pod's service account, else `~/.kube/config`, as in controller-runtime.
    Found {
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
    },
}

impl Default for ConfigSource {
    fn default() -> Self {
        Self::Found { kubeconfig: None, context: None }
    }
}

const REMEDY: &str = "point --kubeconfig or KUBECONFIG at a working kubeconfig";

impl ConfigSource {
    pub async fn load(&self) -> Result<kube::Config> {
        let (kubeconfig, context) = match self {
            Self::Given(config) => return Ok((**config).clone()),
            Self::Found { kubeconfig, context } => (kubeconfig, context),
        };
        let mut paths: Vec<PathBuf> = match kubeconfig {
            Some(path) => vec![path.clone()],
            None => env::split_paths(&env::var_os("KUBECONFIG").unwrap_or_default()).collect(),
        };
        paths.retain(|path| !path.as_os_str().is_empty());
        // Like kubectl, pass over the missing files of a list, as long as one is there.
        if paths.iter().any(|path| path.exists()) {
            paths.retain(|path| path.exists());
        }
        if paths.is_empty() {
            if context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
                return kube::Config::incluster().map_err(|error| {
                    let remedy = "set automountServiceAccountToken to true";
                    Error::config(format!("cannot read this Pod's service account: {}; {remedy}", chain(&error)))
                });
            }
            paths.push(env::home_dir().unwrap_or_default().join(".kube/config"));
        }

        let mut merged = Kubeconfig::default();
        for path in &paths {
            let file = Kubeconfig::read_from(path).and_then(|file| merged.merge(file));
            merged = file.map_err(|error| unusable(std::slice::from_ref(path), &error))?;
        }
        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        kube::Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| unusable(&paths, &error))
    }
}

fn unusable(paths: &[PathBuf], error: &KubeconfigError) -> Error {
    let cause = match error {
        KubeconfigError::ReadConfig(cause, _) => format!("{cause}; {REMEDY}"),
        // The parser's own message quotes the file, which holds credentials.
        KubeconfigError::Parse(cause) => {
            let place = cause.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            format!("it is malformed{}; mend it, or {REMEDY}", place.unwrap_or_default())
        }
        KubeconfigError::CurrentContextNotSet => "it has no current-context; set one, or pass --context".into(),
        KubeconfigError::LoadContext(name) => {
            format!("it has no context {name:?}; pass --context with one that it has")
        }
        other => format!("{}; mend it, or {REMEDY}", chain(other)),
    };
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    Error::config(format!("cannot use the kubeconfig {}: {cause}", names.join(", ")))
}

/// What a client is for.
#[derive(Clone, Copy)]
pub(super) enum Traffic {
    Calls,
    Streams,
}

/// A client that never retries by itself: `kube`'s own policy repeats writes that are not safe to repeat.
pub(super) fn connect(mut config: kube::Config, traffic: Traffic) -> Result<kube::Client> {
    tls_provider()?;
    config.default_retry = false;
    trim_token_file(&mut config.auth_info);
    let url = config.cluster_url.clone();
    let client = match traffic {
        Traffic::Calls => config.try_into(),
        Traffic::Streams => super::buffered::client(config),
    };
    client.map_err(|error| {
        Error::config(format!(
            "cannot set up a connection to {url}: {}; check the kubeconfig's credentials",
            cause(&error)
        ))
    })
}

/// `kube` would send the line end that an editor or `echo` leaves. Such a file is read here, and again after a 401.
fn trim_token_file(credentials: &mut AuthInfo) {
    let path = credentials.token_file.as_ref().filter(|_| credentials.token.is_none());
    let Some(text) = path.and_then(|path| std::fs::read_to_string(path).ok()) else { return };
    let token = text.trim_start_matches('\u{feff}').trim();
    if token != text {
        (credentials.token, credentials.token_file) = (Some(token.to_owned().into()), None);
    }
}

/// Describes an error of `kube` without a credential plugin's output, which may hold a token.
pub(super) fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Auth(kube::client::AuthError::AuthExecRun { cmd, out }) => {
            format!("the credential plugin {cmd} ended with {}; run it by hand to see why", out.status)
        }
        kube::Error::Auth(kube::client::AuthError::AuthExecParse(_)) => {
            "the credential plugin's output is not an ExecCredential".into()
        }
        kube::Error::Service(cause) => chain(&**cause),
        other => chain(other),
    }
}

/// The process's provider. One is installed if there is none.
pub(crate) fn tls_provider() -> Result<Arc<CryptoProvider>> {
    // An installation fails only if there already is a provider, and any will do.
    #[cfg(feature = "aws-lc-rs")]
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    #[cfg(feature = "ring")]
    #[allow(deprecated, reason = "ring is the lighter build; for post-quantum key exchange there is `aws-lc-rs`")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let missing = || Error::config("there is no TLS provider; enable evenkeel's `ring` or `aws-lc-rs` feature");
    CryptoProvider::get_default().cloned().ok_or_else(missing)
}
