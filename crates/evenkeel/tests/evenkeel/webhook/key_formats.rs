//! Certificates and keys as OpenSSL writes them, both to serve webhooks and to log in.

use super::{connect, gatekeeper};
use crate::{http::loopback, support::Rig};
use evenkeel::{Client, k8s_openapi::api::core::v1::Namespace};
use evenkeel_test::Cluster;
use serde_json::json;
use std::{fs, path::Path, process::Command};

fn shell(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

const AUTHORITIES: &str = r"
    printf 'basicConstraints=critical,CA:true\n' >ca.ext
    printf 'subjectAltName=IP:127.0.0.1\nextendedKeyUsage=serverAuth,clientAuth\n' >leaf.ext
    for name in root middle; do
        openssl ecparam -name prime256v1 -genkey -out $name.key
        openssl req -new -key $name.key -subj /CN=$name -out $name.csr
    done
    openssl x509 -req -in root.csr -signkey root.key -extfile ca.ext -out root.crt
    openssl x509 -req -in middle.csr -CA root.crt -CAkey root.key -set_serial 2 -extfile ca.ext -out middle.crt";

/// A chain by way of an intermediate, with OpenSSL's description before it and no line end after it.
const CHAIN: &str = r#"
    openssl req -new -key tls.key -subj /O=system:masters/CN=someone -out leaf.csr
    openssl x509 -req -in leaf.csr -CA middle.crt -CAkey middle.key -set_serial 3 -extfile leaf.ext -out leaf.crt
    printf %s "$(openssl x509 -in leaf.crt -text; cat middle.crt)" >tls.crt"#;

#[tokio::test]
async fn each_usual_key_format_serves_and_logs_in_with_a_chain() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, kubeconfig) = (folder.path(), folder.path().join("kubeconfig"));
    shell(folder, AUTHORITIES);
    let root = folder.join("root.crt");
    let rig = Rig::private(Cluster::builder().api_server_arg(format!("--client-ca-file={}", root.display()))).await;
    let mut config: serde_json::Value =
        json!(evenkeel::kube::config::Kubeconfig::read_from(rig.cluster.kubeconfig()).unwrap());
    config["users"][0]["user"] = json!({"client-certificate": "tls.crt", "client-key": "tls.key"});
    fs::write(&kubeconfig, config.to_string()).unwrap();
    let log_in =
        async || Client::builder("test").kubeconfig(&kubeconfig).connect().await?.get::<Namespace>("default").await;

    for make_key in [
        "openssl genrsa -traditional -out tls.key 2048",
        "openssl genpkey -algorithm RSA -out tls.key",
        "openssl ecparam -name prime256v1 -genkey -out tls.key",
        "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out tls.key",
        "openssl genpkey -algorithm ED25519 -out tls.key",
    ] {
        shell(folder, &[make_key, CHAIN].concat());
        assert!(log_in().await.expect(make_key).is_some());
        let options = rig.options().webhook_address(loopback()).webhook_cert_path(folder);
        let operator = gatekeeper(&rig).start(options).await.expect(make_key);
        connect(&operator, "127.0.0.1", &fs::read_to_string(&root).unwrap()).await.expect(make_key);
        operator.stop().await.unwrap();
    }

    shell(folder, "openssl genpkey -algorithm ED25519 -aes128 -pass pass:word -out tls.key");
    let error = log_in().await.unwrap_err().to_string();
    assert!(error.contains("private key") && error.contains("kubeconfig"), "{error}");
}
