//! What only a process of its own can show: threads, descriptors and the environment.

use crate::client::helpers::*;
use evenkeel::ClientBuilder;
use futures_util::future::join_all;
use std::{env, fs};
use tracing::instrument::WithSubscriber;

pub const KUBECONFIG: &str = "EVENKEEL_TEST_OWN_PROCESS";

/// Runs the calling test again in a process of its own, after the shell's `setup`, and there gives the way to a cluster.
pub async fn alone(setup: &str) -> Option<impl Fn() -> ClientBuilder + use<>> {
    if let Some(path) = env::var_os(KUBECONFIG) {
        return Some(move || Client::builder("test").kubeconfig(&path));
    }
    let (rig, test) = (Rig::shared().await, std::thread::current());
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", &format!("{setup}\nexec \"$0\" --exact \"$1\"")]).arg(env::current_exe().unwrap());
    let output = shell.arg(test.name().unwrap()).env(KUBECONFIG, rig.cluster.kubeconfig()).output().await.unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    None
}

fn watch_threads() -> usize {
    let names = fs::read_dir("/proc/self/task").unwrap().flatten().map(|task| fs::read(task.path().join("comm")));
    names.flatten().filter(|name| name == b"evenkeel-watch\n").count()
}

pub fn sockets() -> usize {
    let open = fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|it| fs::read_link(it.path()));
    open.filter(|target| target.display().to_string().starts_with("socket:")).count()
}

fn empty<K: evenkeel::Object>(namespaces: usize) -> Watch<K> {
    Watch::new().namespaces((0..namespaces).map(|n| format!("empty-{n}")))
}

#[tokio::test]
async fn clients_share_one_thread_while_they_have_caches_and_leave_nothing_behind() {
    let Some(builder) = alone("").await else { return };
    let (tasks, at_first) = (|| tokio::runtime::Handle::current().metrics().num_alive_tasks(), sockets());
    let uncached = builder().connect().await.unwrap();
    uncached.get::<ConfigMap>(Key::new("empty-0", "a")).await.unwrap();
    assert_eq!(watch_threads(), 0);
    drop(uncached);
    eventually("no task or socket", async || (tasks() == 0 && sockets() == at_first).then_some(())).await;

    let cached = async |_| builder().cache(empty::<ConfigMap>(1)).connect().await.unwrap();
    let mut clients = join_all((0..50).map(cached)).await;
    assert_eq!(watch_threads(), 1);
    clients.truncate(1);
    eventually("one client's sockets", async || (sockets() <= at_first + 3).then_some(())).await;
    clients.clear();
    eventually("no thread", async || (watch_threads() == 0 && sockets() == at_first).then_some(())).await;
}

#[tokio::test]
async fn each_clients_watches_log_to_where_it_was_made() {
    let Some(builder) = alone("").await else { return };
    let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let logs = |n: usize| {
        tracing_subscriber::fmt().with_env_filter("evenkeel=debug").with_writer(files[n].reopen().unwrap()).finish()
    };
    let cached = async |name| builder().cache(Watch::<ConfigMap>::new().namespaces([name])).connect().await.unwrap();
    let _clients = [
        cached("empty-first").with_subscriber(logs(0)).await,
        cached("empty-second").with_subscriber(logs(1)).await,
        cached("empty-third").await,
    ];
    let named = |text: String| ["empty-first", "empty-second", "empty-third"].map(|name| text.contains(name));
    assert_eq!(
        files.map(|file| named(fs::read_to_string(file).unwrap())),
        [[true, false, false], [false, true, false]]
    );
}

#[tokio::test]
async fn many_watches_and_a_burst_need_few_descriptors() {
    let Some(builder) = alone("ulimit -n 64").await else { return };
    let client = builder().cache(empty::<ConfigMap>(300)).cache_sync_timeout(PATIENCE).connect().await.unwrap();
    let secrets = evenkeel::kube::Api::<Secret>::namespaced(client.kube(), "empty-0");
    join_all((0..500).map(|_| secrets.get_opt("a"))).await.into_iter().for_each(|read| drop(read.unwrap()));
}

#[tokio::test]
async fn without_http2_a_burst_needs_few_descriptors_and_a_lack_of_them_is_named() {
    let Some(builder) = alone("ulimit -n 64; export DISABLE_HTTP2=1").await else { return };
    let client = builder().connect().await.unwrap();
    let secrets = evenkeel::kube::Api::<Secret>::namespaced(client.kube(), "empty-0");
    let read = |_| client.get::<ConfigMap>(Key::new("empty-0", "a")).into_future();
    join_all((0..500).map(read)).await.into_iter().for_each(|read| drop(read.unwrap()));
    join_all((0..500).map(|_| secrets.get_opt("a"))).await.into_iter().for_each(|read| drop(read.unwrap()));
    assert!(sockets() > 5);

    let cold = builder().connect().await.unwrap();
    let _all: Vec<_> = (0..64).flat_map(|_| fs::File::open("/dev/null")).collect();
    let read = cold.get::<ConfigMap>(Key::new("empty-0", "a")).await;
    assert!(!fails(read, ErrorKind::Unavailable, "run out of file descriptors").to_string().contains("certificate"));
}
