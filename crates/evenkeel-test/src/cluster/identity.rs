//! Users with few permissions.

use std::fmt;
use std::path::{Path, PathBuf};

use evenkeel::Options;
use http::{Method, StatusCode, Uri};
use k8s_openapi::api::rbac::v1::PolicyRule;
use parking_lot::Mutex;
use serde_json::json;

use super::rest::{Rest, segment};
use super::{Cluster, unique::unique};
use crate::error::{Error, Result};
use crate::kubeconfig;
use crate::wait::until;

const TOKEN_SECONDS: u32 = 30 * 24 * 60 * 60;
/// Each grant also allows one made-up resource of this group. Asking about that tells when the authorizer has seen
/// the grant come or go, whatever its rules are and whichever other grants overlap them.
pub(super) const MARKER_GROUP: &str = "grants.evenkeel.invalid";

/// The credentials of a ServiceAccount. They last as long as the [`Cluster`]; dropping this changes nothing there.
pub struct Identity {
    admin: Rest,
    namespace: String,
    name: String,
    token: String,
    config: kube::Config,
    /// Of the cluster's own proxy.
    proxy: Uri,
    /// `None` in a simulation.
    kubeconfig: Option<PathBuf>,
    grants: Mutex<Vec<Grant>>,
}

/// A role and a binding of one name.
#[derive(Clone, PartialEq)]
struct Grant {
    namespace: Option<String>,
    name: String,
}

impl Cluster {
    /// Creates a ServiceAccount called `name` that has `rules`, which may be none, in the whole cluster.
    ///
    /// It lives in a fresh namespace, so identities of one name share nothing. Its default namespace is `default`.
    pub async fn identity(&self, name: &str, rules: impl IntoIterator<Item = PolicyRule>) -> Result<Identity> {
        let rules: Vec<_> = rules.into_iter().collect();
        let namespace = self.namespace("identity").await?;
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        let account = json!({ "metadata": { "name": name } });
        self.api().post(&format!("create the ServiceAccount {name}"), &path, &account).await?;
        let identity = self.log_in(&namespace, name, "default").await?;
        identity.grant(None, rules).await?;
        Ok(identity)
    }

    /// Issues a token for a ServiceAccount that exists. As in a Pod, its default namespace is its own.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Identity> {
        self.log_in(namespace, name, namespace).await
    }

    async fn log_in(&self, namespace: &str, name: &str, default_namespace: &str) -> Result<Identity> {
        let action = format!("get a token for the ServiceAccount {namespace}/{name}");
        let path = format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", segment(namespace), segment(name));
        let answer =
            self.api().post(&action, &path, &json!({ "spec": { "expirationSeconds": TOKEN_SECONDS } })).await?;
        let Some(token) = answer["status"]["token"].as_str().map(str::to_owned) else {
            return Err(Error::new(format!("cannot {action}: the server's answer has none")));
        };

        let mut config = self.config();
        config.auth_info.token = Some(token.clone().into());
        config.default_namespace = default_namespace.to_owned();
        let kubeconfig = self.real().map(|real| real.write_kubeconfig(&config)).transpose()?;
        Ok(Identity {
            admin: self.api().clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            token,
            config,
            proxy: self.proxy().config().cluster_url,
            kubeconfig,
            grants: Mutex::default(),
        })
    }
}

impl Identity {
    /// Adds `rules` to what the identity may do in `namespace`, or with `None` in the whole cluster. Returns once
    /// the authorizer applies them.
    pub async fn grant(&self, namespace: Option<&str>, rules: impl IntoIterator<Item = PolicyRule>) -> Result<()> {
        let mut rules: Vec<_> = rules.into_iter().map(|rule| json!(rule)).collect();
        if rules.is_empty() {
            return Ok(());
        }
        let grant = Grant { namespace: namespace.map(str::to_owned), name: format!("evenkeel-test-{}", unique()) };
        rules.push(json!({ "apiGroups": [MARKER_GROUP], "resources": [grant.name], "verbs": ["get"] }));
        let action = format!("grant permissions to {}", self.user());
        let role = json!({ "metadata": { "name": grant.name }, "rules": rules });
        let binding = json!({
            "metadata": { "name": grant.name },
            "roleRef": { "kind": if namespace.is_some() { "Role" } else { "ClusterRole" }, "name": grant.name },
            "subjects": [{ "kind": "ServiceAccount", "namespace": self.namespace, "name": self.name }],
        });
        self.admin.post(&action, &grant.collection("roles"), &role).await?;
        self.grants.lock().push(grant.clone());
        self.admin.post(&action, &grant.collection("rolebindings"), &binding).await?;
        self.await_authorizer(&grant, true).await
    }

    /// Takes back all that this value was granted with the same `namespace`; `None` includes the rules it was
    /// created with. Returns once the authorizer agrees. The server does not end watches that are already open.
    pub async fn revoke(&self, namespace: Option<&str>) -> Result<()> {
        let action = format!("revoke permissions of {}", self.user());
        let grants = self.grants.lock().clone();
        for grant in grants.iter().filter(|grant| grant.namespace.as_deref() == namespace) {
            for resource in ["rolebindings", "roles"] {
                let path = format!("{}/{}", grant.collection(resource), grant.name);
                let answer = self.admin.send(&action, Method::DELETE, &path, None).await?;
                if answer.status != StatusCode::NOT_FOUND {
                    answer.success(&action)?;
                }
            }
            self.await_authorizer(grant, false).await?;
            self.grants.lock().retain(|other| other != grant);
        }
        Ok(())
    }

    /// The configuration of a client that acts as this identity.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// As [`Cluster::options`], for an operator that acts as this identity.
    pub fn options(&self) -> Options {
        let mut config = self.config();
        config.cluster_url = self.proxy.clone();
        Options::default().config(config)
    }

    /// A kubeconfig file equal to [`config`](Self::config). It lasts as long as the [`Cluster`].
    ///
    /// # Panics
    ///
    /// If the cluster is simulated.
    #[track_caller]
    pub fn kubeconfig(&self) -> &Path {
        kubeconfig::expect_file(self.kubeconfig.as_deref())
    }

    /// The bearer token, valid for 30 days or until the ServiceAccount is deleted.
    pub fn token(&self) -> &str {
        &self.token
    }

    fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    async fn await_authorizer(&self, grant: &Grant, allowed: bool) -> Result<()> {
        let marker =
            json!({ "group": MARKER_GROUP, "resource": grant.name, "verb": "get", "namespace": grant.namespace });
        let review = json!({ "spec": { "user": self.user(), "resourceAttributes": marker } });
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let what = format!("the authorizer to follow a change of the permissions of {}", self.user());
        until(&what, || async {
            let answer = self.admin.post("ask the authorizer", path, &review).await?;
            // A wildcard in another role allows the marker too, but the reason names the role that did.
            let reason = answer["status"]["reason"].as_str().unwrap_or_default();
            let verdict = answer["status"]["allowed"] == true;
            Ok(if allowed { verdict } else { !verdict || !reason.contains(&grant.name) })
        })
        .await
    }
}

impl Grant {
    fn collection(&self, resource: &str) -> String {
        match &self.namespace {
            Some(namespace) => {
                format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/{resource}", segment(namespace))
            }
            None => format!("/apis/rbac.authorization.k8s.io/v1/cluster{resource}"),
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("user", &self.user()).finish_non_exhaustive()
    }
}
