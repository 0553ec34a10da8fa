//! Where binaries come from. The stand-ins fail at once, and their logs say which ones were run.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::process::Command;

use evenkeel_test::{Fault, Match, Proxy, Reply};
use sha2::{Digest, Sha512};

use crate::child::{ENVTEST, Machine, script};

#[track_caller]
fn assert_has(output: &str, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "no {part:?} in:\n{output}");
    }
}

/// A conda that records its arguments, and installs once the file `go` exists.
fn fake_conda(machine: &Machine, name: &str) {
    machine.fake_binaries("package", &[ENVTEST, &["kube-controller-manager"]].concat(), "echo from conda; exit 1");
    let body = r#"PATH=/bin:/usr/bin; echo "$@" >>"$HOME/calls"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2"; cp -R "$HOME/package" "$2/bin"; echo copied >"$HOME/copied"
until [ -e "$HOME/go" ]; do sleep 0.05; done"#;
    script(&machine.path("bin").join(name), body);
}

/// Serves envtest archives on loopback.
struct Mirror {
    url: String,
    server: Proxy,
    _files: [Fault; 2],
    _unused_upstream: std::net::TcpListener,
}

impl Mirror {
    async fn start(machine: &Machine, corrupt: bool) -> Self {
        machine.fake_binaries("archive/controller-tools/envtest", ENVTEST, "echo from the archive; exit 1");
        let mut tar = Command::new("tar");
        tar.args(["-czf", "-", "controller-tools"]).current_dir(machine.path("archive"));
        let mut archive = tar.output().unwrap().stdout;
        let hash: String = Sha512::digest(&archive).iter().map(|byte| format!("{byte:02x}")).collect();
        if corrupt {
            // The time in the gzip header: the archive still unpacks.
            archive[4] ^= 1;
        }

        let platform = format!(
            "{}-{}",
            OS.replace("macos", "darwin"),
            ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64")
        );
        let mut index = "releases:\n".to_owned();
        for version in ["v1.34.9", "v1.34.10", "v1.34.11-rc.0", "v1.35.0"] {
            let name = format!("envtest-{version}-{platform}.tar.gz");
            index += &format!("  {version}:\n    {name}:\n      hash: {hash}\n      selfLink: file:///no-such-file\n");
        }

        let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let config = kube::Config::new(format!("http://{}", upstream.local_addr().unwrap()).parse().unwrap());
        let server = Proxy::start(config).await.unwrap();
        let files = [index.into_bytes(), archive];
        let files = files.map(|file| server.respond(Match::any().times(1), Reply::status(200).body(file)));
        Self { url: server.config().cluster_url.to_string(), server, _files: files, _unused_upstream: upstream }
    }

    fn setting(&self) -> [(&str, &str); 1] {
        [("EVENKEEL_ENVTEST_MIRROR", &self.url)]
    }

    fn paths(&self) -> Vec<String> {
        self.server.requests(Match::any()).iter().map(|request| request.path().to_owned()).collect()
    }
}

#[tokio::test]
async fn the_variable_comes_first_then_the_cache_then_conda() {
    let machine = Machine::new();
    let mirror = Mirror::start(&machine, false).await;
    script(&machine.path("bin/micromamba"), "exit 1");
    fake_conda(&machine, "conda");
    fs::write(machine.path("go"), "").unwrap();
    for _ in 0..2 {
        assert_has(&machine.start(&mirror.setting()).await, &["etcd ended", "from conda"]);
    }
    let calls = fs::read_to_string(machine.path("calls")).unwrap();
    assert_has(&calls, &["--channel conda-forge", "kubernetes-server=1.34 ", "etcd>=3.4"]);
    assert_eq!((calls.lines().count(), mirror.paths().len()), (1, 0));

    let given = machine.fake_binaries("given", ENVTEST, "echo from the variable; exit 1");
    let setting = [("KUBEBUILDER_ASSETS", given.to_str().unwrap())];
    assert_has(&machine.start(&setting).await, &["from the variable"]);
    let output = machine.spawn("controller-manager", &setting).finish().await;
    assert_has(&output, &[setting[0].1, "no executable kube-controller-manager", "envtest archive has no"]);
}

#[tokio::test]
async fn two_that_ask_at_once_share_one_install() {
    let machine = Machine::new();
    fake_conda(&machine, "micromamba");
    let mut first = machine.spawn("plain", &[]);
    first.says("installing Kubernetes 1.34").await;
    let mut second = machine.spawn("plain", &[]);
    second.says("waiting for another install").await;
    fs::write(machine.path("go"), "").unwrap();
    for child in [first, second] {
        assert_has(&child.finish().await, &["from conda"]);
    }
    assert_eq!(fs::read_to_string(machine.path("calls")).unwrap().lines().count(), 1);
}

#[tokio::test]
async fn an_interrupted_install_is_done_again() {
    let machine = Machine::new();
    fake_conda(&machine, "mamba");
    let killed = machine.spawn("plain", &[]);
    evenkeel_test::eventually("the files", async || machine.path("copied").exists().then_some(())).await;
    drop(killed);
    fs::write(machine.path("go"), "").unwrap();
    assert_has(&machine.start(&[]).await, &["installing Kubernetes", "from conda"]);
}

#[tokio::test]
async fn a_mirror_gives_the_newest_release_once() {
    let machine = Machine::new();
    let mirror = Mirror::start(&machine, false).await;
    assert_has(&machine.start(&mirror.setting()).await, &["downloading envtest-v1.34.10", "from the archive"]);
    assert_has(&machine.start(&mirror.setting()).await, &["from the archive"]);
    let output = machine.spawn("controller-manager", &mirror.setting()).finish().await;
    assert_has(&output, &["Install micromamba", "the envtest archive has no kube-controller-manager"]);

    let paths = mirror.paths();
    assert_eq!((paths.len(), paths[0].as_str()), (2, "/envtest-releases.yaml"));
    assert!(paths[1].starts_with("/envtest-v1.34.10-"), "{paths:?}");
}

#[tokio::test]
async fn an_archive_with_the_wrong_hash_is_neither_run_nor_kept() {
    let machine = Machine::new();
    let mirror = Mirror::start(&machine, true).await;
    assert_has(&machine.start(&mirror.setting()).await, &["found no binaries", "has the SHA-512", "discarded"]);
    assert!(!machine.path(".cache/evenkeel/control-plane/1.34-envtest").exists());
}

#[tokio::test]
async fn with_no_source_the_error_says_what_to_install() {
    let machine = Machine::new();
    let parts = ["Install micromamba", "KUBEBUILDER_ASSETS", "none of micromamba, mamba and conda", "curl failed"];
    assert_has(&machine.start(&[]).await, &parts);
    assert_has(&machine.start(&[("EVENKEEL_KUBERNETES_VERSION", "../1")]).await, &["\"../1\"", "such as 1.34"]);
}
