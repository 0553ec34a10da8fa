//! Where backups go, as the reconciler sees it.

use crate::database::Database;
use evenkeel::{Failure, Key};
use k8s_openapi::{
    api::core::v1::{Pod, Secret},
    jiff::Timestamp,
};
use kube::ResourceExt;
use std::net::SocketAddr;

/// A place that keeps backups.
pub trait Archive: Send + Sync + 'static {
    /// Takes the snapshot and keeps it under its name, whole or not at all. It may be cancelled, and repeated.
    fn save(&self, snapshot: Snapshot) -> impl Future<Output = Result<(), Failure>> + Send + use<Self>;
}

/// One backup to take. It has no `Debug`, which would show the password.
pub struct Snapshot {
    /// `<namespace>/<name>/<when it was due>`, so a repeat has the same.
    pub name: String,
    /// Where the leader listens.
    pub leader: SocketAddr,
    /// What the leader asks for.
    pub password: Vec<u8>,
}

impl Snapshot {
    pub(crate) fn new(database: &Database, due: Timestamp, leader: &Pod, credentials: &Secret) -> Result<Self, String> {
        let name = format!("{}/{}", Key::of(database), due.strftime("%Y%m%dT%H%M%SZ"));
        let Some(ip) = leader.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok()) else {
            return Err(format!("cannot back up the Pod {}, which has no IP: check its node", leader.name_any()));
        };
        let Some(password) = credentials.data.as_ref().and_then(|data| data.get("password")) else {
            return Err(format!("the Secret {} has no key `password`: put it back", Key::of(credentials)));
        };
        Ok(Self { name, leader: SocketAddr::new(ip, database.spec.port), password: password.0.clone() })
    }
}
