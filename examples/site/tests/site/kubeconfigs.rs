//! Kubeconfigs and flags as people really save and type them.

use crate::{
    process::Program,
    support::{Rig, account},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use std::{fs, os::unix::fs::PermissionsExt};

#[tokio::test]
async fn each_usual_form_works_like_the_clean_one() {
    let (rig, account, folder) = (Rig::new().await, account().await, tempfile::tempdir().unwrap());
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
