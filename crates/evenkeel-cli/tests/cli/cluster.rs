use crate::support::{Running, evenkeel};
use tempfile::TempDir;

#[test]
fn its_printed_lines_give_access_and_ctrl_c_leaves_nothing() {
    let mut cluster = Running::start(&mut evenkeel(&["cluster"]));
    assert!(cluster.access().run("kubectl get namespaces").contains("kube-system"));
    assert!(cluster.processes() >= 3);

    cluster.signal("INT");
    cluster.says("Stopped and cleaned up");
    assert_eq!(cluster.finish(), Some(0));
}

#[test]
fn without_binaries_each_command_names_the_remedy() {
    let empty = TempDir::new().unwrap();
    for command in ["cluster", "demo"] {
        let mut running = Running::start(evenkeel(&[command]).env("KUBEBUILDER_ASSETS", empty.path()));
        assert!(running.says("error: ").contains("no executable etcd. Add it, or unset KUBEBUILDER_ASSETS"));
        assert_eq!(running.finish(), Some(1));
    }
}
