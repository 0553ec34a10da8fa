//! Each limit on a file, a Secret or an annotation, tried at and past it in a process with a cap on its memory.

use crate::{
    env,
    model::{Kind, upstream::jiff::Timestamp},
    operator::cli::documents,
    simulation::{Simulation, dial},
    webhook::certificate::Files,
    wire::{response::text, server::Server, untrusted},
};
use evenkeel_core::{
    object::Record,
    write::{child_scopes, children_finalizer},
};
use serde_json::json;
use std::{process::Command, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

/// In KiB. macOS takes the setting and does not enforce it.
const MEMORY: &str = "700000";
const MIB: usize = 1 << 20;

/// Runs the calling test again in a capped process, and there calls `test`.
fn capped(test: impl FnOnce()) {
    const IS_CAPPED: &str = "EVENKEEL_TEST_IS_CAPPED";
    if std::env::var_os(IS_CAPPED).is_some() {
        return test();
    }
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"ulimit -d "$0" && exec "$@""#, MEMORY]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(IS_CAPPED, "1");
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

#[track_caller]
fn refused<T>(result: Result<T, impl ToString>, words: &str) {
    let fault = result.err().expect("it is accepted").to_string();
    assert!(fault.contains(words), "{fault}");
}

#[test]
fn a_file_of_json_has_a_million_values() {
    capped(|| {
        // No value takes more memory than a map of one member.
        let maps = |count: usize| {
            let nest = format!("{}0{},", r#"{"\"":"#.repeat(50), "}".repeat(50));
            format!(r#"{{"apiVersion":"v1","kind":"K","metadata":{{"name":"a"}},"a":[{}0]}}"#, nest.repeat(count / 101))
        };
        assert!(documents::parse(&maps(999_980)).is_ok());
        for count in [1_000_100, 4_000_000] {
            refused(documents::parse(&maps(count)), "over 1000000 keys and values");
        }
    });
}

#[test]
fn a_file_of_yaml_has_a_million_values_in_all_its_documents() {
    capped(|| {
        let nest = format!("{}0{},", "{a: ".repeat(50), "}".repeat(50));
        let document = format!("--- [{}]\n", nest.repeat(1000));
        refused(documents::parse(&document.repeat(30)), "over 1000000 keys and values");
    });
}

#[test]
fn a_list_cannot_multiply_a_long_type() {
    capped(|| {
        let items = vec![json!({"metadata": {"name": "a"}}); 1000];
        let list = json!({"apiVersion": "v".repeat(MIB), "kind": "PodList", "items": items});
        refused(documents::parse(&list.to_string()), "apiVersion of over 320 bytes");
    });
}

#[test]
fn a_kubeconfig_in_a_secret_has_a_mebibyte_and_cannot_grow_by_aliases() {
    capped(|| {
        refused(untrusted::read(&vec![b'#'; MIB]), "has no current-context");
        refused(untrusted::read(&vec![b'#'; MIB + 1]), "over the limit of 1 MiB");
        let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        let copies = format!("a: &a {}\nb: [{}]", "x".repeat(MIB / 2), "*a,".repeat(10_000));
        for text in [format!("a0: &a0 x\n{laughs}"), copies, format!("a:\n{}", "- ".repeat(100_000))] {
            refused(untrusted::read(text.as_bytes()), "too deep or too large");
        }
    });
}

#[test]
fn a_record_of_places_cannot_multiply_a_long_name() {
    capped(|| {
        let kind = Kind::namespaced("v1", "K", "ks");
        let lists = |length: usize| {
            let (namespaces, names) = (Vec::from_iter((0..20_000).map(|n| format!("{n:x}"))), ["a".repeat(length)]);
            let place = json!({"apiVersion": "v1", "kind": "K", "plural": "ks", "namespaced": true, "namespaces": namespaces, "names": names});
            let record = json!({"format": 1, "places": [place]}).to_string();
            assert!(record.len() < 256 << 10, "the API server would refuse it");
            let primary = json!({"metadata": {"name": "a", "annotations": {children_finalizer("m"): record}}});
            let primary = Record::from_json(primary.to_string().into_bytes(), &kind).unwrap();
            child_scopes(&primary, &kind, "m", &[]).map(|places| places[0].lists().len())
        };
        assert_eq!(lists(1024).unwrap(), 20_000);
        refused(lists(80_000), "a name of over 1024 bytes");
    });
}

#[test]
fn a_certificate_has_a_mebibyte() {
    capped(|| {
        let directory = tempfile::tempdir().unwrap();
        std::fs::File::create(directory.path().join("tls.crt")).unwrap().set_len(1 << 30).unwrap();
        refused(
            Files::load("metrics", directory.path(), &Default::default()),
            "tls.crt: it is over the limit of 1 MiB",
        );
    });
}

/// In memory, since the system may allow a test no more sockets than the server takes.
#[test]
fn a_port_takes_1024_connections_and_drops_a_silent_one_after_ten_seconds() {
    let wait_behind = async |silent: usize| {
        let server = Server::bind("metrics", ([127, 0, 0, 1], 0).into()).unwrap();
        let (port, began) = (server.address.port(), env::now());
        tokio::spawn(server.serve(None, CancellationToken::new(), async |_| text(http::StatusCode::OK, "")));
        let _silent = Vec::from_iter((0..silent).map(|_| dial(port).unwrap()));
        let mut caller = dial(port).unwrap();
        caller.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        caller.read_u8().await.unwrap();
        env::now() - began
    };
    capped(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let _simulation = Simulation::enter(0, Timestamp::UNIX_EPOCH, |_| unreachable!());
            assert_eq!((wait_behind(1023).await, wait_behind(1024).await.as_secs()), (Duration::ZERO, 10));
        });
    });
}
