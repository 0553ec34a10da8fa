//! Lists and watches have a thread of their own.

use super::helpers::*;
use std::time::Instant;

/// The test's runtime has one thread, and so the client goes past the proxy, which would be blocked with it.
#[tokio::test]
async fn a_watch_goes_on_while_the_programs_runtime_is_blocked() {
    let rig = Rig::shared().await;
    let builder = Client::builder("test").config(rig.cluster.config());
    let client = builder.cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();

    let mut kubectl = std::process::Command::new(rig.cluster.kubectl());
    kubectl.arg("--kubeconfig").arg(rig.cluster.kubeconfig()).arg("--cache-dir=");
    assert!(kubectl.args(["create", "configmap", "a", "-n", &rig.namespace]).output().unwrap().status.success());
    let deadline = Instant::now() + PATIENCE;
    while client.caches()[0].objects() == 0 {
        assert!(Instant::now() < deadline, "the watch waited for the program's runtime");
        std::thread::sleep(Duration::from_millis(5));
    }
}
