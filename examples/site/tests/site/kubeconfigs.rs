//! Kubeconfigs and flags as people really save and type them.

use crate::{
    process::Program,
    rig::Rig,
    support::{account, rig},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use std::{fs, os::unix::fs::PermissionsExt, path::Path};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

#[tokio::test]
async fn each_usual_form_works_like_the_clean_one() {
    let (rig, account, folder) = (rig().await, account().await, tempfile::tempdir().unwrap());
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        path.into_os_string()
    };
    let (server, token) = (account.config().cluster_url, account.token());
    let der = STANDARD.encode(account.config().root_cert.unwrap().concat());
    let pem = format!("-----BEGIN CERTIFICATE-----\n{der}\n-----END CERTIFICATE-----\n");
    write("ca.crt", pem.as_bytes());
    write("bundle.crt", format!("\u{feff}{pem}subject=CN = another\n{pem}").replace('\n', "\r\n").as_bytes());
    write("token", format!("{token}\n").as_bytes());
    write("token-crlf", format!("{token}\r\n").as_bytes());
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    write("plugin", format!("#!/bin/sh\necho '{credential}'\n").as_bytes());

    let cluster = |trust: &str| format!("clusters:\n- name: a\n  cluster:\n    server: {server}\n    {trust}\n");
    let user = |login: &str| format!("users:\n- name: a\n  user:\n    {login}\n");
    let head =
        "apiVersion: v1\nkind: Config\ncurrent-context: a\ncontexts:\n- {name: a, context: {cluster: a, user: a}}\n";
    let (trusting, logged_in) = (cluster("certificate-authority: ca.crt"), user(&format!("token: {token}")));
    let clean = format!("{head}{trusting}{logged_in}");
    let exec = "exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, interactiveMode: Never}";
    let as_json = json!({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": server.to_string(), "certificate-authority-data": STANDARD.encode(&pem)}}],
        "users": [{"name": "a", "user": {"token": token}}], "preferences": {}, "extensions": null});
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let parts = [
        write("first", format!("{head}{trusting}").as_bytes()),
        "missing".into(),
        write("second", logged_in.as_bytes()),
    ];

    let mut failures = Vec::new();
    for (form, kubeconfig) in [
        ("relative paths", write("clean", clean.as_bytes())),
        ("CRLF and a byte order mark", write("windows", format!("\u{feff}{clean}").replace('\n', "\r\n").as_bytes())),
        ("UTF-16, as PowerShell redirects it", write("powershell", &utf16)),
        ("JSON with tabs", write("json", format!("{as_json:#}").replace("  ", "\t").as_bytes())),
        ("a token file", write("file", format!("{head}{trusting}{}", user("tokenFile: token")).as_bytes())),
        (
            "a token file with CRLF",
            write("crlf", format!("{head}{trusting}{}", user("tokenFile: token-crlf")).as_bytes()),
        ),
        ("an exec plugin", write("exec", format!("{head}{trusting}{}", user(exec)).as_bytes())),
        (
            "a CA bundle",
            write("chain", format!("{head}{}{logged_in}", cluster("certificate-authority: bundle.crt")).as_bytes()),
        ),
        ("several files", std::env::join_paths(parts).unwrap()),
    ] {
        let flags = ["--namespace", &rig.namespace, "--cache-sync-timeout", "1m30s", "--leader-elect=false"];
        let program = Program::with(|command| command.env("KUBECONFIG", kubeconfig).args(flags));
        program.says("\n").await;
        if !program.log().contains("every cache has synced") {
            failures.push(format!("{form}: {}", program.log()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Starts the operator with these variables, and fails unless it reaches the cluster.
async fn connects(rig: &Rig, variables: &[(&str, &str)]) {
    let program =
        Program::with(|command| command.envs(variables.iter().copied()).args(["--namespace", &rig.namespace]));
    let outcome = async || {
        let log = program.log();
        (log.contains("every cache has synced") || log.contains("cannot ")).then_some(log)
    };
    let log = evenkeel_test::eventually("the start", outcome).await;
    assert!(log.contains("every cache has synced"), "{variables:?}: {log}");
}

#[tokio::test]
async fn the_environments_proxy_is_used_for_all_but_loopback() {
    let (rig, account, folder) = (rig().await, account().await, tempfile::tempdir().unwrap());
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), account.config().cluster_url.port_u16());
    let proxy = listener.local_addr().unwrap().to_string();
    // Only this proxy knows the name, and it takes no other.
    tokio::spawn(async move {
        while let Ok((caller, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut caller, mut head) = (BufReader::new(caller), String::new());
                while !head.ends_with("\r\n\r\n") && caller.read_line(&mut head).await? > 0 {}
                assert!(head.starts_with("CONNECT cluster.invalid:443 "), "{head}");
                caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut caller, &mut TcpStream::connect(("127.0.0.1", port.unwrap())).await?).await
            });
        }
    });
    let direct = account.kubeconfig().to_str().unwrap();
    connects(&rig, &[("KUBECONFIG", direct), ("HTTPS_PROXY", &proxy), ("NO_PROXY", "127.0.0.1")]).await;
    connects(&rig, &[("KUBECONFIG", direct), ("HTTPS_PROXY", "not a URL")]).await;

    let mut config: Value = json!(kube::config::Kubeconfig::read_from(direct).unwrap());
    let cluster = &mut config["clusters"][0]["cluster"];
    (cluster["server"], cluster["tls-server-name"]) = ("https://cluster.invalid".into(), "127.0.0.1".into());
    let remote = folder.path().join("remote");
    fs::write(&remote, config.to_string()).unwrap();
    let remote = remote.to_str().unwrap();
    connects(&rig, &[("KUBECONFIG", remote), ("https_proxy", &proxy), ("NO_PROXY", "10.0.0.0/8,.example.com")]).await;
}

#[tokio::test]
async fn in_a_pod_without_a_token_the_home_directorys_kubeconfig_is_used() {
    // Where the tests themselves run in a Pod, the operator would take that Pod's account.
    if Path::new("/var/run/secrets/kubernetes.io").exists() {
        return;
    }
    let (rig, home) = (rig().await, tempfile::tempdir().unwrap());
    let pod = [
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", "1"),
        ("HOME", home.path().to_str().unwrap()),
    ];
    let (_, error) = Program::with(|command| command.envs(pod)).end().await;
    assert!(error.contains("automountServiceAccountToken") && error.contains(".kube/config"), "{error}");

    fs::create_dir(home.path().join(".kube")).unwrap();
    fs::copy(account().await.kubeconfig(), home.path().join(".kube/config")).unwrap();
    connects(&rig, &pod).await;
}
