//! A seed decides everything, and the environment chooses the seeds.

use std::cell::RefCell;
use std::process::Command;
use std::time::Duration;

use evenkeel_test::{Cluster, Match, simulate};
use futures_util::future::join_all;

use super::copier::{User, operator};

const ROLE: &str = "KIT_SIMULATION_ROLE";
pub const RULED: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: passes.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Pass, plural: passes}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, pattern: x}}}}
";

/// Two replicas lead in turn, through a restart. Gives each request with its time, its answer and its body.
async fn two_terms(cluster: &Cluster) -> Vec<String> {
    let began = tokio::time::Instant::now().into_std();
    let account = cluster.install_from(operator()).await.unwrap();
    let user = User::new(cluster, cluster.proxy().config()).await;
    let names: Vec<_> = (0..20).map(|n| format!("map-{n}")).collect();
    let mut replicas = Vec::new();
    for _ in 0..2 {
        let replica = operator().start(account.options().leader_elect(true)).await.unwrap();
        // Several tasks wait for one thing, so the order in which they wake is in the trace too.
        for name in &names[..5] {
            let (replica, client, key) = (replica.clone(), user.client.clone(), user.key(name));
            tokio::spawn(async move {
                replica.ready().await.unwrap();
                client.get::<k8s_openapi::api::core::v1::ConfigMap>(key).await.unwrap();
            });
        }
        replicas.push(replica);
        cluster.advance(Duration::from_secs(1)).await;
    }
    for (leader, term) in replicas.into_iter().zip(["first", "second"]) {
        join_all(names.iter().map(|name| user.write(name, term))).await;
        cluster.advance(Duration::from_secs(60)).await;
        assert!(leader.is_leader());
        for name in &names {
            assert_eq!(user.copy_of(name).await.as_deref(), Some(term), "{name}");
        }
        cluster.restart_api_server().await.unwrap();
        cluster.advance(Duration::from_secs(60)).await;
        leader.stop().await.unwrap();
    }
    assert_eq!(cluster.proxy().count(Match::patch("secrets")), 40);
    let requests = cluster.proxy().requests(Match::any());
    requests.iter().map(|it| format!("{:?} {it:?} {}", it.arrived() - began, it.body().escape_ascii())).collect()
}

#[test]
#[ignore = "the body of the processes that other tests start"]
fn child() {
    let Ok(role) = std::env::var(ROLE) else { return };
    simulate(async |cluster| {
        if role == "trace" {
            two_terms(cluster).await.iter().for_each(|line| println!("\ntrace: {line}"));
            return Ok(());
        }
        if role == "rules" {
            return cluster.load(RULED).await.map_err(|error| error.to_string());
        }
        // It fails for some seeds, in the way that the role names.
        let namespace = cluster.namespace("lot").await.unwrap();
        println!("\ntrace: {namespace}");
        let is_unlucky = namespace.ends_with(['0', '1']);
        assert!(!is_unlucky || role != "panic", "bad luck with {namespace}");
        if is_unlucky { Err(format!("bad luck with {namespace}")) } else { Ok(()) }
    });
}

struct Child {
    passed: bool,
    trace: Vec<String>,
    errors: String,
}

fn run_child(role: &str, variables: &[(&str, &str)]) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "simulation::replay::child", "--ignored", "--nocapture"]);
    // With no PATH and nowhere to write, it could not use a binary or a file.
    command.env_clear().env("TMPDIR", "/dev/null").env(ROLE, role).envs(variables.iter().copied());
    let output = command.output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    Child {
        passed: output.status.success(),
        trace: printed.lines().filter_map(|line| Some(line.strip_prefix("trace: ")?.to_owned())).collect(),
        errors: String::from_utf8(output.stderr).unwrap(),
    }
}

fn trace_in_a_process(variables: &[(&str, &str)]) -> Vec<String> {
    let child = run_child("trace", variables);
    assert!(child.passed && child.trace.len() > 100, "{}", child.errors);
    child.trace
}

#[track_caller]
fn assert_same(first: &[String], second: &[String]) {
    first.iter().zip(second).for_each(|(first, second)| assert_eq!(first, second));
    assert_eq!(first.len(), second.len());
}

#[test]
fn a_seed_decides_every_request_of_two_elected_replicas_and_its_time() {
    let traces = [(); 2].map(|()| {
        let trace = RefCell::new(Vec::new());
        simulate(async |cluster| {
            let lines = two_terms(cluster).await;
            trace.borrow_mut().extend(lines);
        });
        trace.into_inner()
    });
    assert_same(&traces[0], &traces[1]);
}

#[test]
fn each_seed_gives_its_own_trace_in_any_process_whatever_ran_before_it() {
    let zero = trace_in_a_process(&[]);
    let one = trace_in_a_process(&[("EVENKEEL_SEED", "1")]);
    assert_same(&trace_in_a_process(&[("EVENKEEL_SEEDS", "2")]), &[&zero[..], &one[..]].concat());

    let order_of_copies = |trace: &[String]| -> Vec<String> {
        let applies = trace.iter().filter(|line| line.contains(" PATCH "));
        applies.filter_map(|line| Some(line.split_once("/secrets/")?.1.split_once('?')?.0.to_owned())).collect()
    };
    assert_ne!(order_of_copies(&zero), order_of_copies(&one));
}

#[test]
fn a_panic_or_an_error_prints_the_seed_that_repeats_it() {
    for role in ["panic", "error"] {
        let search = run_child(role, &[("EVENKEEL_SEED", "100"), ("EVENKEEL_SEEDS", "200")]);
        let (seed, unlucky) = ((99 + search.trace.len()).to_string(), search.trace.last().unwrap());
        let replay = run_child(role, &[("EVENKEEL_SEED", &seed)]);
        for child in [&search, &replay] {
            assert!(!child.passed && child.errors.contains(&format!("bad luck with {unlucky}")), "{}", child.errors);
            assert!(child.errors.contains(&format!("Replay it with EVENKEEL_SEED={seed}\n")), "{}", child.errors);
        }
    }
}

#[test]
fn a_variable_that_would_test_nothing_or_another_seed_is_refused() {
    for (name, value) in [("EVENKEEL_SEED", "0x10"), ("EVENKEEL_SEEDS", "many"), ("EVENKEEL_SEEDS", "0")] {
        let child = run_child("error", &[(name, value)]);
        assert!(!child.passed && child.trace.is_empty());
        assert!(
            child.errors.contains(&format!("{name} is ")) && child.errors.contains("set it to"),
            "{}",
            child.errors
        );
    }
}

#[test]
fn a_rule_of_a_definition_that_goes_unchecked_is_named_once_for_all_seeds() {
    let child = run_child("rules", &[("EVENKEEL_SEEDS", "3")]);
    let notices = child.errors.matches("does not validate passes.example.com by pattern").count();
    assert!(child.passed && notices == 1, "{}", child.errors);
}
