//! What the command `manifests` was asked for, beyond the operator's own options.

pub(in crate::operator) struct Settings {
    pub image: Option<String>,
    /// The container's command line.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub requests: Vec<(String, String)>,
    pub limits: Vec<(String, String)>,
    pub replicas: Option<i32>,
    pub has_user_roles: bool,
    pub has_network_policy: bool,
    pub has_service_monitor: bool,
    pub has_certificates: bool,
    pub has_descriptions: bool,
}
