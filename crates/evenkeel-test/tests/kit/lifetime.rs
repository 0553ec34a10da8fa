//! Nothing outlives the process that started it.

use std::process::Command;

use evenkeel_test::{Cluster, eventually};

use crate::child::{ENVTEST, Machine};

struct Process {
    id: u32,
    parent: u32,
    command: String,
}

fn living() -> Vec<Process> {
    let output = Command::new("ps").args(["-Aww", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "args="]).output();
    let parse = |line: &str| {
        let mut fields = line.split_whitespace();
        let (id, parent) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        (!fields.next()?.starts_with('Z')).then(|| Process { id, parent, command: line.to_owned() })
    };
    String::from_utf8_lossy(&output.unwrap().stdout).lines().filter_map(parse).collect()
}

fn descendants(ancestor: u32) -> Vec<Process> {
    let (mut found, mut others): (Vec<_>, Vec<_>) = living().into_iter().partition(|it| it.parent == ancestor);
    while let Some(at) = others.iter().position(|it| found.iter().any(|known| known.id == it.parent)) {
        found.push(others.swap_remove(at));
    }
    found
}

async fn all_end(processes: &[Process]) {
    let gone = async || living().iter().all(|it| processes.iter().all(|old| old.id != it.id)).then_some(());
    eventually("every process to end", gone).await;
}

fn signal(name: &str, target: &str) {
    assert!(Command::new("/bin/sh").args(["-c", r#"kill -s "$0" -- "$1""#, name, target]).status().unwrap().success());
}

#[tokio::test]
async fn servers_survive_ctrl_c_but_not_their_parents_death() {
    let assets = Cluster::shared().await.unwrap().kubectl().parent().unwrap();
    let machine = Machine::new();
    let mut child = machine.spawn("shared", &[("KUBEBUILDER_ASSETS", assets.to_str().unwrap())]);
    child.says("started").await;
    let family = descendants(child.process.id());
    for server in ["--data-dir", "--etcd-servers"] {
        assert!(family.iter().any(|it| it.command.contains(server) && !it.command.contains("/bin/sh")), "{server}");
    }
    assert_eq!(machine.scratch_dirs().len(), 1);

    // A terminal signals the whole group.
    signal("INT", &format!("-{}", child.process.id()));
    child.says("after Ctrl-C: 200").await;
    assert_eq!(descendants(child.process.id()).len(), family.len());

    child.process.kill().unwrap();
    all_end(&family).await;
    assert!(machine.scratch_dirs().is_empty());
}

#[tokio::test]
async fn a_start_clears_abandoned_directories_and_no_others() {
    let machine = Machine::new();
    let hanging = machine.fake_binaries("hanging", ENVTEST, ": >running; exec /bin/sleep 600");
    let failing = machine.fake_binaries("failing", ENVTEST, "exit 1");
    let start_and_fail = async || machine.start(&[("KUBEBUILDER_ASSETS", failing.to_str().unwrap())]).await;

    let child = machine.spawn("plain", &[("KUBEBUILDER_ASSETS", hanging.to_str().unwrap())]);
    let dir =
        eventually("etcd", async || machine.scratch_dirs().pop().filter(|dir| dir.join("running").exists())).await;
    let foreign = machine.path("tmp/evenkeel-test-notes");
    std::fs::create_dir(&foreign).unwrap();
    start_and_fail().await;
    assert!(dir.exists(), "a directory in use was removed");

    // As when a whole job is killed: the shell that would clean up dies too.
    let family = descendants(child.process.id());
    let janitor = family.iter().find(|it| it.command.contains("rm -rf")).unwrap();
    signal("KILL", &janitor.id.to_string());
    drop(child);
    all_end(&family).await;
    assert!(dir.exists());

    start_and_fail().await;
    assert_eq!(machine.scratch_dirs(), [foreign]);
}
