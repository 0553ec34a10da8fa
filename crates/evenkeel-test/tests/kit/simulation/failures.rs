//! What a simulation cannot do, it says.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use evenkeel::Client;
use evenkeel_test::{Cluster, Proxy, eventually, simulate};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use kube::Api;

use super::copier::operator;

fn panic_of<T>(call: impl FnOnce() -> T) -> String {
    *catch_unwind(AssertUnwindSafe(call)).err().expect("it did not panic").downcast().unwrap()
}

#[test]
fn what_only_a_real_cluster_has_says_to_use_one() {
    simulate(async |cluster| {
        let identity = cluster.identity("nobody", []).await.unwrap();
        let messages = [
            panic_of(|| cluster.kubectl()),
            panic_of(|| cluster.kubeconfig()),
            panic_of(|| cluster.etcd_url()),
            panic_of(|| cluster.proxy().kubeconfig()),
            panic_of(|| identity.kubeconfig()),
            Cluster::builder().api_server_arg("--watch-cache=false").start().await.unwrap_err().to_string(),
            Cluster::shared().await.unwrap_err().to_string(),
        ];
        for message in messages {
            assert!(message.contains("a simulation has no") && message.contains("use a real cluster"), "{message}");
        }
    });
}

#[test]
fn a_server_outside_the_simulation_is_not_reached() {
    let outside = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    outside.set_nonblocking(true).unwrap();
    let config = kube::Config::new(format!("http://{}", outside.local_addr().unwrap()).parse().unwrap());
    simulate(async |_| {
        let client = Client::builder("user").config(config.clone()).connect().await.unwrap();
        let read = client.get::<ConfigMap>(evenkeel::Key::new("default", "a")).await.unwrap_err().to_string();
        for message in [read, Proxy::start(config.clone()).await.unwrap_err().to_string()] {
            assert!(message.contains("no part of this simulation"), "{message}");
        }
    });
    assert_eq!(outside.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_swallowed_request_that_is_not_modelled_fails_the_test_even_after_its_cluster_has_gone() {
    let message = panic_of(|| {
        simulate(async |_| {
            let other = Cluster::start().await.unwrap();
            let _ = Api::<Pod>::default_namespaced(other.client().unwrap()).logs("web", &Default::default()).await;
            other.stop().await
        });
    });
    for part in ["does not model", "log", "real cluster", "EVENKEEL_SEED="] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
#[should_panic(expected = "does not model kubernetes, one of a real server's own services")]
fn an_object_that_every_real_cluster_has_is_not_said_to_be_missing() {
    simulate(async |cluster| {
        let _ = Api::<Service>::default_namespaced(cluster.client().unwrap()).get_opt("kubernetes").await;
    });
}

#[test]
#[should_panic(expected = "the test hangs")]
fn a_body_that_waits_with_nothing_to_do_fails() {
    simulate(async |_| std::future::pending::<()>().await);
}

#[test]
#[should_panic(expected = "the test hangs")]
fn a_body_that_waits_for_an_operator_that_never_ends_fails() {
    simulate(async |cluster| operator().start(cluster.options()).await?.join().await);
}

#[test]
fn a_long_advance_is_no_hang() {
    simulate(async |cluster| {
        let (began, year) = (tokio::time::Instant::now(), Duration::from_secs(365 * 24 * 60 * 60));
        cluster.advance(year).await;
        assert_eq!(began.elapsed(), year);
    });
}

#[test]
#[should_panic(expected = "in vain for: the impossible")]
fn a_wait_in_vain_keeps_its_message() {
    simulate(async |_| eventually("the impossible", async || None::<()>).await);
}

#[tokio::test]
#[should_panic(expected = "from a plain #[test]")]
async fn a_simulation_within_a_runtime_says_what_to_do() {
    simulate(async |_| ());
}
