//! Both operators as their own ServiceAccounts, behind a stand-in for their Services.

use conversion::{machine_operator, pool_operator, v1};
use evenkeel::{
    Client, Handle, Key, Operator, Options, Patch,
    kube::{CustomResourceExt, ResourceExt},
};
use evenkeel_test::{Cluster, Identity, Scene, Sweep, eventually, scrape};
use serde_json::json;
use std::net::SocketAddr;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::spawn_blocking,
};

async fn is_ready(operator: &Handle) -> bool {
    let probes = operator.probe_address().unwrap();
    spawn_blocking(move || scrape::get(probes, "/readyz")).await.unwrap().is_some_and(|(status, _)| status == 200)
}

/// Lets a call through only while the readiness probe succeeds, as a Service does.
async fn forward(service: TcpListener, operator: Handle) {
    while let Ok((mut call, _)) = service.accept().await {
        if is_ready(&operator).await {
            let mut webhook = TcpStream::connect(operator.webhook_address().unwrap()).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut call, &mut webhook).await });
        }
    }
}

async fn start(operator: Operator, account: &Identity, home: &str) -> Handle {
    let loopback = SocketAddr::from(([127, 0, 0, 1], 0));
    let service = TcpListener::bind(loopback).await.unwrap();
    let options = Options::default().config(account.config()).install_namespace(home);
    let options = options.probe_address(loopback).webhook_address(loopback);
    let url = format!("https://{}", service.local_addr().unwrap());
    let operator = operator.start(options.webhook_url(url)).await.unwrap();
    tokio::spawn(forward(service, operator.clone()));
    operator
}

/// `first` is the operator that is left alone until a cache of its own has failed. `None` starts both together.
async fn both_converge(first: Option<usize>) {
    let cluster = Cluster::start().await.unwrap();
    let user = Client::builder("user").config(cluster.config()).connect().await.unwrap();
    let (pool, machine) = (Key::new("default", "small"), Key::new("default", "one"));
    // Objects from before the upgrade, so that every list of `v2` needs a conversion.
    for crd in [v1::Machine::crd(), v1::Pool::crd()] {
        cluster.install_crd(crd).await.unwrap();
    }
    user.patch::<v1::Pool>(&pool, Patch::apply(json!({"spec": {"maxCores": 4}}))).await.unwrap();
    user.patch::<v1::Machine>(&machine, Patch::apply(json!({"spec": {"pool": "small", "cores": 2}}))).await.unwrap();

    let programs = [env!("CARGO_BIN_EXE_machine-operator"), env!("CARGO_BIN_EXE_pool-operator")];
    let mut waiting = Vec::new();
    for (program, operator, home) in [
        (programs[0], machine_operator(), "machine-operator-system"),
        (programs[1], pool_operator(), "pool-operator-system"),
    ] {
        waiting.push((operator, cluster.install_operator(program).await.unwrap(), home));
    }
    waiting.rotate_left(first.unwrap_or(0));
    let mut operators = Vec::new();
    for (operator, account, home) in waiting {
        if let (Some(_), [alone]) = (first, &operators[..]) {
            let is_failing = |line: &str| line.starts_with("evenkeel_cache_failing") && line.ends_with(" 1.0");
            eventually("a failing cache", async || Handle::metrics(alone).lines().any(is_failing).then_some(())).await;
            assert!(is_ready(alone).await);
        }
        operators.push(start(operator, &account, home).await);
    }

    eventually("both statuses", async || {
        let admitted = user.get::<v1::Machine>(&machine).await.ok()??.status.as_ref()?.admitted;
        (admitted && user.get::<v1::Pool>(&pool).await.ok()??.status.as_ref()?.machines == 1).then_some(())
    })
    .await;
    let grown = user.patch::<v1::Machine>(&machine, Patch::merge(json!({"spec": {"cores": 3}}))).await.unwrap();
    assert_eq!(grown.labels()["examples.evenkeel.dev/pool"], "small");
    let shrunk = user.patch::<v1::Pool>(&pool, Patch::merge(json!({"spec": {"maxCores": 1}}))).await.unwrap_err();
    assert!(shrunk.to_string().contains("the limit of 4 cores cannot be lowered"), "{shrunk}");
    for operator in &operators {
        operator.ready().await.expect("it has exited");
    }
}

#[tokio::test]
async fn with_the_machine_operator_first() {
    both_converge(Some(0)).await;
}

#[tokio::test]
async fn with_the_pool_operator_first() {
    both_converge(Some(1)).await;
}

#[tokio::test]
async fn started_together() {
    both_converge(None).await;
}

/// Other replicas, which look after another namespace, serve the conversions.
#[tokio::test]
async fn each_ends_the_same_under_every_sort_of_fault() {
    let cluster = Cluster::start().await.unwrap();
    for operator in [machine_operator(), pool_operator()] {
        let options = Options::default().config(cluster.config()).namespaces(["default"]).install_crds(true);
        let options = options.webhook_address(([127, 0, 0, 1], 0).into()).webhook_url("https://127.0.0.1:0");
        operator.start(options).await.unwrap();
    }
    let user = Client::builder("user").config(cluster.config()).connect().await.unwrap();
    let served = async || user.list::<v1::Pool>().await.ok().zip(user.list::<v1::Machine>().await.ok());
    eventually("the CRDs", served).await;
    let scenario = async |scene: &Scene| {
        let machine = Patch::apply(json!({"spec": {"pool": "small", "cores": 2}}));
        scene.user().patch::<v1::Machine>(scene.key("one"), machine).await.unwrap();
        for cores in [1, 4] {
            let pool = Patch::apply(json!({"spec": {"maxCores": cores}}));
            scene.user().patch::<v1::Pool>(scene.key("small"), pool).await.unwrap();
            scene.settle().await;
        }
    };
    let both = || Operator::new("both").controller(conversion::machines()).controller(conversion::pools());
    Sweep::new(&cluster, both).sample(1).run(scenario).await.unwrap();
}
