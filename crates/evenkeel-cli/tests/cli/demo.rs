use crate::support::{Running, evenkeel};
use evenkeel_test::Cluster;
use std::os::unix::fs::symlink;
use tempfile::TempDir;

#[test]
fn it_shows_each_step_with_its_cost_and_needs_no_file() {
    let empty = TempDir::new().unwrap();
    let mut demo = Running::start(evenkeel(&["demo", "--exit"]).current_dir(empty.path()));
    for text in [
        "1. A Site waits",
        "Ready=False ContentMissing",
        "cost  1 run, 1 write",
        "cost  0 runs, 0 writes",
        "Ready=False Progressing",
        "cost  ",
        "2. It has a Deployment",
        "Deployment shop is owned by Site shop",
        "Service shop is owned by Site shop",
        "plays the kubelet",
        "Ready=True Available",
        "cost  ",
        "3. An edit rolls",
        "has a new content hash",
        "the old Pod is gone",
        "cost  ",
        "Service shop is back",
        "cost  1 run, 1 write",
        "4. A deleted Site",
        "are gone",
        "cost  0 runs, 0 writes",
        "5. A plan shows",
        "change Deployment default/shop  RESTARTS PODS",
        "2 to change, 0 to replace, 0 to delete. 1 change restarts Pods.",
        "Deployment shop is as it was",
    ] {
        demo.says(text);
    }
    assert_eq!(demo.finish(), Some(0));
    assert!(!demo.output().contains('\x1b'), "colour in a file");
}

#[test]
fn it_stays_until_ctrl_c_and_its_kubectl_lines_work() {
    let mut demo = Running::start(&mut evenkeel(&["demo"]));
    let terminal = demo.access();
    let mut paste = || terminal.run(&format!("kubectl {}", demo.says("  kubectl ")));
    let ready_pods = "kubectl get deployment shop -o 'jsonpath=ready: {.status.readyReplicas}'";

    assert!(paste().contains("site.examples.evenkeel.dev/shop"));
    paste();
    terminal.shows(ready_pods, "ready: 3");
    assert!(paste().contains("deleted"));
    terminal.shows(ready_pods, "ready: 3");
    paste();
    terminal.shows("kubectl get site shop -o yaml", "reason: ContentMissing");

    demo.signal("INT");
    assert_eq!(demo.finish(), Some(0));
}

/// The envtest archive is such a set of binaries.
#[tokio::test]
async fn without_a_controller_manager_it_shows_three_steps_and_fails() {
    let (kubectl, assets) = (Cluster::start().await.unwrap().kubectl().to_owned(), TempDir::new().unwrap());
    for name in ["etcd", "kube-apiserver", "kubectl"] {
        symlink(kubectl.with_file_name(name), assets.path().join(name)).unwrap();
    }
    let mut demo = Running::start(evenkeel(&["demo", "--exit"]).env("KUBEBUILDER_ASSETS", assets.path()));
    demo.says("install micromamba");
    demo.says("Ready=True Available");
    demo.says("Service shop is back");
    demo.says("error: step 4 did not happen");
    assert_eq!(demo.finish(), Some(1));
}
