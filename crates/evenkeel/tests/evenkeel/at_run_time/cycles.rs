//! What has come and gone leaves nothing behind.

use super::*;
use crate::wire::process::{alone, sockets};

fn series(operator: &Handle) -> Vec<String> {
    let metrics = operator.metrics();
    let names = metrics.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    let mut names: Vec<String> = names.map(|(series, _)| series.to_owned()).collect();
    names.sort();
    names
}

fn cycles(usual: usize) -> usize {
    std::env::var("EVENKEEL_CYCLES").map_or(usual, |count| count.parse().unwrap())
}

fn tasks(operator: &Handle) -> f64 {
    metric(operator, "evenkeel_tasks")
}

/// Under a controller that stays, so it is the sweep that must let go.
#[test]
fn kinds_clusters_and_namespaces_leave_no_task_watch_or_series() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let operator = stage.start_composer().await;
        let cycle = async |n: usize| {
            let name = format!("cluster-{n}");
            stage.put_kubeconfig(&name, &stage.far.proxy.config()).await;
            operator.add_namespace(&name).await.unwrap();
            stage.ask("a", &[map("d"), map("d").at(&name), child("v1", &format!("Missing{n}"), "x")]).await;
            stage.says("a", "UnknownKind").await;
            stage.want("a", &[]).await;
            stage.want("a", &[child("v1", "Secret", "s")]).await;
            operator.remove_namespace(&name).await.unwrap();
            cluster.advance(2 * MINUTE).await;
        };
        let state = async || {
            let watches = || stage.proxy.open(Match::any().query_contains("watch=true"));
            until("the two declared watches", async || watches() == 2).await;
            (series(&operator), tasks(&operator), stage.far.proxy.open(Match::any()))
        };
        cycle(0).await;
        let at_first = state().await;
        for n in 1..cycles(20) {
            cycle(n).await;
        }
        assert_eq!(state().await, at_first);
    });
}

/// In a process of its own, and with no proxy, whose tasks and log would count too.
#[tokio::test]
async fn controllers_with_all_of_those_leave_no_task_descriptor_series_or_memory() {
    let Some(builder) = alone("").await else { return };
    let kubeconfig = std::env::var_os(crate::wire::process::KUBECONFIG).unwrap();
    let (user, namespace) = (builder().connect().await.unwrap(), format!("cycles-{}", fastrand::u32(..)));
    let file = evenkeel::kube::config::Kubeconfig::read_from(&kubeconfig).unwrap();
    let config = evenkeel::kube::Config::try_from(file).unwrap();
    let namespaces = Kind::cluster("v1", "Namespace", "namespaces");
    user.patch::<DynamicObject>(&namespace, Patch::apply(json!({}))).kind(&namespaces).await.unwrap();
    user.patch::<Widget>(Key::new(&namespace, "a"), Patch::apply(json!({"spec": {}}))).await.unwrap();
    let options = Options::default().kubeconfig(&kubeconfig).namespaces([&namespace]);
    let operator = Operator::new("test").start(options.debug_address(crate::http::loopback())).await.unwrap();
    let cycle = async |n: usize| {
        let (name, config, (ran, mut has_run)) = (format!("cycle-{n}"), config.clone(), tokio::sync::mpsc::channel(1));
        let remote = Remote::config(&name, config).namespaces([&namespace]);
        let controller = Controller::with_state(&name, (remote, ran), async |_: Arc<Widget>, cx| {
            let (remote, ran) = cx.state();
            cx.get::<ConfigMap>("d").await?;
            cx.cluster(remote.clone()).await?.get::<ConfigMap>("d").await?;
            let _ = ran.try_send(());
            Ok(Action::done())
        });
        let added = operator.add(controller.uses(Access::any_kind())).await.unwrap();
        operator.add_namespace(&name).await.unwrap();
        has_run.recv().await.unwrap();
        operator.remove_namespace(&name).await.unwrap();
        added.remove().await.unwrap();
    };
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    let state = || (tasks(&operator), sockets());
    cycle(0).await;
    let (at_first, series_at_first, mut memory) = (state(), series(&operator), Vec::new());
    for n in 1..=cycles(40) {
        cycle(n).await;
        memory.push(resident());
    }
    // The operator's own pool keeps a few connections for later lists.
    until("tasks and sockets to go", async || state().0 <= at_first.0 + 4.0 && state().1 <= at_first.1 + 4).await;
    let of_requests = |series: &String| series.starts_with("rest_client_requests");
    assert_eq!(
        Vec::from_iter(series(&operator).into_iter().filter(|it| !series_at_first.contains(it) && !of_requests(it))),
        [""; 0]
    );
    let (half_way, at_last) = (memory[memory.len() / 2], memory[memory.len() - 1]);
    eprintln!("tasks and sockets: {at_first:?}, then {:?}; kB: {} {half_way} {at_last}", state(), memory[0]);
    assert!(at_last < half_way + 1024, "{memory:?}");
}
