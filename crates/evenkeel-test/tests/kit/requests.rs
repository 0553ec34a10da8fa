//! What the proxy forwards, records and selects.

use std::time::Instant;

use evenkeel_test::{Match, Proxy};
use serde_json::{Value, json};

use crate::support::{JSON, Rig, Wire, named};

#[tokio::test]
async fn the_clients_own_credentials_are_forwarded() {
    let rig = Rig::new().await;
    assert_eq!(Wire::from_kubeconfig(rig.proxy.kubeconfig()).await.status(&rig.maps).await, 200);
    for (token, status) in [(Some("wrong"), 401), (None, 403)] {
        let mut config = rig.proxy.config();
        config.auth_info.token = token.map(Into::into);
        assert_eq!(Wire::new(config).status(&rig.maps).await, status);
    }
}

#[tokio::test]
async fn an_upstream_off_loopback_is_refused() {
    // A start never connects, so nothing is sent to these even if the check fails.
    for url in ["https://cluster.invalid", "https://127.0.0.1.invalid", "https://localhost.invalid"] {
        let error = Proxy::start(kube::Config::new(url.parse().unwrap())).await.unwrap_err();
        assert!(error.to_string().contains("not a loopback address"), "{error}");
    }
}

#[tokio::test]
async fn dropping_the_proxy_closes_its_connections() {
    let rig = Rig::new().await;
    let mut watch = rig.watch(JSON).await;
    let kubeconfig = rig.proxy.kubeconfig().to_owned();
    drop(rig.proxy);
    assert!(watch.end().await.is_err());
    assert!(!kubeconfig.exists());
}

#[tokio::test]
async fn requests_are_recorded_and_selected() {
    let rig = Rig::new().await;
    let (maps, started) = (&rig.maps, Instant::now());
    let metadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let requests = [
        ("POST", maps.clone(), JSON, named("a")),
        ("GET", format!("{maps}/a"), JSON, Value::Null),
        ("PUT", format!("{maps}/a"), JSON, named("a")),
        ("PATCH", format!("{maps}/b"), JSON, json!({})),
        ("DELETE", format!("{maps}/a"), JSON, Value::Null),
        ("GET", format!("{maps}?limit=1&watch=false"), metadata, Value::Null),
        ("GET", "/api/v1/configmaps?watch=true&fieldSelector=metadata.name%3Db".to_owned(), JSON, Value::Null),
        ("PATCH", format!("/apis/apps/v1/namespaces/{}/deployments/a/status", rig.namespace), JSON, json!({})),
        ("GET", format!("/api/v1/namespaces/{}/status", rig.namespace), JSON, Value::Null),
        ("GET", "/apis/apps/v1".to_owned(), JSON, Value::Null),
    ];
    for (method, path, accept, body) in requests {
        rig.proxied.send(method, &path, accept, body).await.unwrap();
    }

    let all = rig.proxy.requests(Match::any());
    let cases: [(Match, &[usize]); 18] = [
        (Match::resource("configmaps"), &[0, 1, 2, 3, 4, 5, 6]),
        (Match::create("configmaps").name("a"), &[0]),
        (Match::get("configmaps"), &[1]),
        (Match::patch("configmaps"), &[3]),
        (Match::delete("configmaps"), &[4]),
        (Match::list("configmaps"), &[5]),
        (Match::watch("configmaps"), &[6]),
        (Match::write("configmaps"), &[0, 2, 3, 4]),
        (Match::writes().after(1).times(2), &[2, 3]),
        (Match::writes().subresource(""), &[0, 2, 3, 4]),
        (Match::any().subresource("status"), &[7, 8]),
        (Match::get("namespaces").name(&rig.namespace), &[8]),
        (Match::any().name("b"), &[3, 6]),
        (Match::any().namespace(&rig.namespace), &[0, 1, 2, 3, 4, 5, 7]),
        (Match::any().query_contains("watch=").query_contains("name=b"), &[6]),
        (Match::any().metadata_only(true), &[5]),
        (Match::list("configmaps").metadata_only(false), &[]),
        (Match::any().after(9), &[9]),
    ];
    for (selector, expected) in cases {
        let expected: Vec<_> = expected.iter().map(|n| &all[*n]).collect();
        assert_eq!(format!("{:?}", rig.proxy.requests(selector.clone())), format!("{expected:?}"), "{selector:?}");
        assert_eq!(rig.proxy.count(selector), expected.len());
    }

    let (create, list) = (&all[0], &all[5]);
    assert_eq!((create.method(), create.path(), create.status()), ("POST", maps.as_str(), Some(201)));
    assert_eq!(create.body(), named("a").to_string().as_bytes());
    assert_eq!((list.query(), list.accept()), ("limit=1&watch=false", metadata));
    assert!(started < create.arrived() && create.arrived() < list.arrived());
}
