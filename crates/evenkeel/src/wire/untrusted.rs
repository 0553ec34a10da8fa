//! A kubeconfig that somebody else has written. It must not make this process run or read anything.

use super::{config::select, proxy::Environment};
use crate::model::{
    error::clip,
    upstream::kube::{
        self,
        config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError},
    },
};

/// All that a Secret can hold, unless its server is not Kubernetes' own.
const LARGEST: usize = 1 << 20;

/// It does no I/O. A fault completes the sentence "the kubeconfig ...", and quotes no credential.
pub(crate) fn read(bytes: &[u8]) -> Result<kube::Config, String> {
    if bytes.len() > LARGEST {
        return Err(format!("is over the limit of {} MiB; keep only its current context", LARGEST >> 20));
    }
    let text = str::from_utf8(bytes).map_err(|_| "is not UTF-8; save it as that")?;
    let mut file = Kubeconfig::from_yaml(text).map_err(|error| explain(&error))?;
    let name = file.current_context.clone().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| explain(&KubeconfigError::CurrentContextNotSet))?;
    file.contexts.retain(|named| named.name == name);
    let chosen = || file.contexts.iter().filter_map(|named| named.context.as_ref());
    file.clusters.retain(|named| chosen().any(|context| context.cluster == named.name));
    file.auth_infos.retain(|named| chosen().any(|context| context.user.as_ref() == Some(&named.name)));

    // As for kubectl, an empty path is none.
    let clusters = file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let users = file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let of_users = users.flat_map(|user| [&mut user.token_file, &mut user.client_certificate, &mut user.client_key]);
    for path in clusters.map(|cluster| &mut cluster.certificate_authority).chain(of_users) {
        path.take_if(|path| path.is_empty());
    }

    let of_clusters = file.clusters.iter().filter_map(|named| forbidden_in_cluster(named.cluster.as_ref()?));
    let of_users = file.auth_infos.iter().filter_map(|named| forbidden_in_user(named.auth_info.as_ref()?));
    if let Some((field, remedy)) = of_clusters.chain(of_users).next() {
        return Err(format!("has `{field}`, which a Secret may not use; {remedy}"));
    }
    select(file, &name, &Environment::read()).map_err(|error| explain(&error))
}

fn forbidden_in_cluster(cluster: &Cluster) -> Option<(&'static str, &'static str)> {
    if cluster.certificate_authority.is_some() {
        return Some(("certificate-authority", "give `certificate-authority-data`"));
    }
    cluster.proxy_url.as_ref().filter(|url| !url.is_empty()).map(|_| ("proxy-url", "remove it"))
}

fn forbidden_in_user(user: &AuthInfo) -> Option<(&'static str, &'static str)> {
    const INLINE: &str = "give a `token`, or `client-certificate-data` and `client-key-data`";
    let fields = [
        ("exec", user.exec.is_some()),
        ("auth-provider", user.auth_provider.is_some()),
        ("tokenFile", user.token_file.is_some()),
        ("client-certificate", user.client_certificate.is_some()),
        ("client-key", user.client_key.is_some()),
    ];
    fields.into_iter().find(|(_, is_there)| *is_there).map(|(field, _)| (field, INLINE))
}

/// Whether connecting with it runs no program, and reads no file that it names.
pub(super) fn is_inline(config: &kube::Config) -> bool {
    config.root_cert_file.is_none() && forbidden_in_user(&config.auth_info).is_none()
}

fn explain(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::Parse(cause) if is_over_a_limit(cause) => {
            "is too deep or too large once its aliases are expanded; keep only its current context".into()
        }
        // The parser's own message quotes the text.
        KubeconfigError::Parse(cause) => {
            let place = cause.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            format!("is malformed{}; mend it", place.unwrap_or_default())
        }
        KubeconfigError::CurrentContextNotSet => "has no current-context; set one".into(),
        other => format!("cannot be used: {}; mend it", clip(other.to_string(), 300)),
    }
}

fn is_over_a_limit(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget, WithSnippet};
    match error {
        AliasError { error, .. } | WithSnippet { error, .. } => is_over_a_limit(error),
        other => matches!(other, Budget { .. } | AliasReplayLimitExceeded { .. }),
    }
}
