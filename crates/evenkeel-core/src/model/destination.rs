//! In which cluster, and as whom, a call is made. Primaries record this, so its JSON is a stored format.

use super::Key;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The default is the controller's own cluster and identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Destination {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    /// The ServiceAccount that is impersonated there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ClusterName {
    /// The kubeconfig under this key of a Secret.
    Secret(Reference, String),
    /// What the program calls a configuration of its own.
    Config(String),
}

/// A namespace and a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Reference(String, String);

impl Destination {
    pub fn is_home(&self) -> bool {
        self.cluster.is_none() && self.account.is_none()
    }
}

impl Reference {
    pub fn to(key: &Key) -> Self {
        Self(key.namespace().unwrap_or_default().into(), key.name().into())
    }

    pub fn key(&self) -> Key {
        Key::from_parts(&self.0, &self.1)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cluster {
            Some(cluster) => write!(f, "in the cluster {cluster}")?,
            None => f.write_str("in this cluster")?,
        }
        self.account.iter().try_for_each(|account| write!(f, " as the ServiceAccount {}", account.key()))
    }
}

/// Names it in logs and metrics.
impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Cluster API's key.
            Self::Secret(secret, key) if key == "value" => secret.key().fmt(f),
            Self::Secret(secret, key) => write!(f, "{}[{key}]", secret.key()),
            Self::Config(name) => f.write_str(name),
        }
    }
}
