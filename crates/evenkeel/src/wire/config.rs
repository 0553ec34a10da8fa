//! Finding the cluster, and later the same cluster's credentials. All of it reads files, and so blocks.

use super::{http::Http, proxy::Environment};
use crate::model::{
    Error, Result,
    error::chain,
    upstream::kube::{
        self,
        config::{Kubeconfig, KubeconfigError},
    },
};
use rustls::crypto::CryptoProvider;
use std::{
    env, fs,
    path::{self, PathBuf},
    sync::Arc,
};

/// Where the configuration comes from.
#[derive(Clone)]
pub(crate) enum ConfigSource {
    Given(Box<kube::Config>),
    /// The file, else `KUBECONFIG`, else the Pod's service account, else `~/.kube/config`, as in controller-runtime.
    Found {
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
    },
    /// No cluster at all, for a webhook that a test calls directly.
    #[cfg_attr(not(feature = "servers"), expect(dead_code))]
    InMemory(Arc<dyn Http>),
}

impl Default for ConfigSource {
    fn default() -> Self {
        Self::Found { kubeconfig: None, context: None }
    }
}

/// The cluster that a [`ConfigSource`] led to. Its `proxy_url` is the one to use, whatever the environment says.
#[derive(Clone)]
pub(super) struct Target {
    pub config: kube::Config,
    context: Option<Context>,
}

/// The kubeconfig context that was chosen at first.
#[derive(Clone)]
struct Context {
    paths: Vec<PathBuf>,
    name: String,
    proxies: Environment,
}

const REMEDY: &str = "point --kubeconfig or KUBECONFIG at a working kubeconfig";

impl ConfigSource {
    pub(super) fn find(self) -> Result<Target> {
        let (kubeconfig, context) = match self {
            Self::Given(mut config) => {
                config.proxy_url = Environment::read().correct(config.proxy_url.take(), &config.cluster_url);
                return Ok(Target { config: *config, context: None });
            }
            Self::Found { kubeconfig, context } => (kubeconfig, context),
            Self::InMemory(_) => return Err(Error::misuse("a connection in memory has no kubeconfig")),
        };
        let mut paths: Vec<PathBuf> = match kubeconfig {
            Some(path) => vec![path],
            None => env::split_paths(&env::var_os("KUBECONFIG").unwrap_or_default()).collect(),
        };
        paths.retain(|path| !path.as_os_str().is_empty());
        if !paths.is_empty() {
            return from_files(&paths, context, Environment::read());
        }
        let home = [env::home_dir().unwrap_or_default().join(".kube/config")];
        if context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return from_files(&home, context, Environment::read());
        }
        service_account().or_else(|cause| {
            let no_account = format!("this Pod's service account is unreadable ({cause})");
            let target = from_files(&home, None, Environment::read()).map_err(|error| {
                Error::config(format!("{no_account}; set automountServiceAccountToken to true. Also, {error}"))
            })?;
            tracing::info!("{no_account}, so the kubeconfig is {}", home[0].display());
            Ok(target)
        })
    }
}

impl Target {
    /// The same cluster, with the credentials that its context has now.
    pub fn read_again(&self) -> Result<Self> {
        let Some(Context { paths, name, proxies }) = &self.context else { return Ok(self.clone()) };
        let fresh = from_files(paths, Some(name.clone()), proxies.clone())?;
        if !is_same_server(&self.config, &fresh.config) {
            return Err(Error::config(format!(
                "the context {name:?} of {} now names another server than {}, so its credentials are not used; \
                 restore it, or restart to follow it",
                names(paths),
                self.host()
            )));
        }
        Ok(fresh)
    }

    /// With its port, and without any password.
    pub fn host(&self) -> &str {
        self.config.cluster_url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or("")
    }
}

/// Behind a tunnel or a proxy, one address may stand for many clusters. A CA's rotation has an overlap.
pub(crate) fn is_same_server(old: &kube::Config, new: &kube::Config) -> bool {
    let proxy = |config: &kube::Config| config.proxy_url.as_ref().map(super::proxy::without_password);
    let shares_an_authority = match (&old.root_cert, &new.root_cert) {
        (Some(old), Some(new)) => old == new || old.iter().any(|authority| new.contains(authority)),
        (old, new) => old == new,
    };
    old.cluster_url == new.cluster_url
        && old.tls_server_name == new.tls_server_name
        && proxy(old) == proxy(new)
        && shares_an_authority
}

fn service_account() -> Result<Target, String> {
    let config = kube::Config::incluster().map_err(|error| chain(&error))?;
    if let Some(path) = &config.auth_info.token_file {
        fs::File::open(path).map_err(|error| format!("{path}: {error}"))?;
    }
    Ok(Target { config, context: None })
}

fn from_files(paths: &[PathBuf], context: Option<String>, proxies: Environment) -> Result<Target> {
    // The program may change its directory before they are read again.
    let absolute = |path: &PathBuf| path::absolute(path).unwrap_or_else(|_| path.clone());
    // Like kubectl, pass over the missing files of a list, as long as one is there.
    let any_exists = paths.iter().any(|path| path.exists());
    let mut merged = Kubeconfig::default();
    for path in paths.iter().filter(|path| !any_exists || path.exists()) {
        let file = Kubeconfig::read_from(absolute(path)).and_then(|file| merged.merge(file));
        merged = file.map_err(|error| unusable(std::slice::from_ref(path), &error))?;
    }
    let name = context.or(merged.current_context.take());
    let name = name.ok_or_else(|| unusable(paths, &KubeconfigError::CurrentContextNotSet))?;
    let config = select(merged, &name, &proxies).map_err(|error| unusable(paths, &error))?;
    Ok(Target { config, context: Some(Context { paths: paths.iter().map(absolute).collect(), name, proxies }) })
}

pub(super) fn select(
    mut file: Kubeconfig,
    context: &str,
    proxies: &Environment,
) -> Result<kube::Config, KubeconfigError> {
    file.current_context = Some(context.into());
    let chosen = file.contexts.iter().find(|named| named.name == context).and_then(|named| named.context.as_ref());
    let cluster = file.clusters.iter_mut().find(|named| chosen.is_some_and(|chosen| chosen.cluster == named.name));
    // Without a `proxy-url`, `kube` would read the environment, by other rules than kubectl's. So it gets a dummy.
    let written = cluster.and_then(|named| named.cluster.as_mut()?.proxy_url.replace("http://localhost".into()));
    let written = written.filter(|url| !url.is_empty());

    let mut config = kube::Config::try_from(file)?;
    let proxy = written.clone().or_else(|| proxies.proxy_for(&config.cluster_url));
    config.proxy_url = proxy.map(|url| url.parse()).transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    if let Some(told_to_plugin) = config.auth_info.exec.as_mut().and_then(|plugin| plugin.cluster.as_mut()) {
        told_to_plugin.proxy_url = written;
    }
    Ok(config)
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
        KubeconfigError::ParseProxyUrl(cause) => {
            format!("its proxy is not a URL ({cause}); mend proxy-url, or else HTTPS_PROXY or HTTP_PROXY")
        }
        other => format!("{}; mend it, or {REMEDY}", chain(other)),
    };
    Error::config(format!("cannot use the kubeconfig {}: {cause}", names(paths)))
}

fn names(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotated_authority_or_proxy_password_is_the_same_server_and_a_replaced_one_is_not() {
        let config = |authorities: &[u8], proxy: &str| {
            let mut config = kube::Config::new("https://127.0.0.1:6443".parse().unwrap());
            config.root_cert = Some(authorities.iter().map(|authority| vec![*authority]).collect());
            config.proxy_url = proxy.parse().ok();
            config
        };
        let first = config(&[1], "http://me:old@dev");
        assert!(is_same_server(&first, &config(&[2, 1], "http://me:new@dev")));
        assert!(!is_same_server(&first, &config(&[2], "http://me:old@dev")));
        assert!(!is_same_server(&first, &config(&[1], "http://me:old@prod")));
    }
}
