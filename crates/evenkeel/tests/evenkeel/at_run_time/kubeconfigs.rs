//! A kubeconfig in a Secret is a tenant's input.

use super::*;
use crate::http::{get, loopback};

#[tokio::test]
async fn one_that_names_a_plugin_a_file_or_a_proxy_is_refused_by_name_with_nothing_run_or_shown() {
    let (stage, dir) = (Stage::real().await, tempfile::tempdir().unwrap());
    let operator = operator_of(composer()).start(stage.options().debug_address(loopback())).await.unwrap();
    let (witness, file) = (dir.path().join("ran"), dir.path().join("token"));
    let token = json!(stage.far.proxy.config().auth_info)["token"].as_str().unwrap().to_owned();
    std::fs::write(&file, &token).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [witness]});
    let provider = json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": witness}});
    let proxy = json!(stage.far.proxy.config().cluster_url.to_string());
    stage.ask("a", &[map("d").at("bad")]).await;
    for (part, field, value) in [
        ("/users/0/user", "exec", exec),
        ("/users/0/user", "auth-provider", provider),
        ("/users/0/user", "tokenFile", json!(file)),
        ("/users/0/user", "client-certificate", json!(file)),
        ("/users/0/user", "client-key", json!(file)),
        ("/clusters/0/cluster", "certificate-authority", json!(file)),
        ("/clusters/0/cluster", "proxy-url", proxy),
    ] {
        let mut bad = kubeconfig(&stage.far.proxy.config());
        bad["users"][0]["user"] = json!({"password": token});
        bad.pointer_mut(part).unwrap()[field] = value;
        stage.put_secret("bad", bad.to_string()).await;
        stage.says("a", &format!("/bad has `{field}`, which a Secret may not use")).await;
    }
    stage.put_secret("bad", format!("users: [{{user: {{token: [{token}")).await;
    let said = stage.says("a", "is malformed at line").await;

    assert_eq!((witness.exists(), stage.far.proxy.count(Match::any())), (false, 0));
    let page = get(operator.debug_address().unwrap(), "/").await.unwrap().1;
    assert!(page.contains("Other clusters") && page.contains("is malformed"), "{page}");
    let events = format!("{:?}", stage.events("ReconcileFailed").await);
    assert!([said, page, events, operator.metrics()].iter().all(|text| !text.contains(&token)));
}

#[tokio::test]
async fn one_works_over_tls_as_editors_save_it_and_with_other_contexts_beside_its_own() {
    let stage = Stage::real().await;
    let _operator = stage.start_composer().await;
    let mut file = kubeconfig(&stage.far.cluster.config());
    let unused = json!({"name": "unused", "user": {"tokenFile": "/nowhere"}});
    file["users"].as_array_mut().unwrap().push(unused);
    let text = serde_saphyr::to_string(&file).unwrap();
    stage.put_secret("saved", format!("\u{feff}---\n{text}\n").replace('\n', "\r\n")).await;
    stage.want("a", &[map("d").at("saved")]).await;
    assert!(stage.far.has("d").await);
}
