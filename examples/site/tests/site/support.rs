use crate::rig::Rig;
use evenkeel_test::{Cluster, Identity};
use std::process::Command;
use tokio::sync::OnceCell;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_site-operator");

/// What the program prints.
pub fn printed(args: &[&str]) -> String {
    let output = Command::new(PROGRAM).args(args).env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The operator's ServiceAccount on the shared cluster.
pub async fn account() -> &'static Identity {
    static ACCOUNT: OnceCell<Identity> = OnceCell::const_new();
    let install = async || Cluster::shared().await.unwrap().install_operator(PROGRAM).await.unwrap();
    ACCOUNT.get_or_init(install).await
}

/// A rig on the shared cluster.
pub async fn rig() -> Rig {
    Rig::new(Cluster::shared().await.unwrap(), account().await).await
}
