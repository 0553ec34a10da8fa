//! Requests that no API server would send.

use super::{Log, connect, gatekeeper, is_called, options, own_bundle, start};
use crate::{http::exchange, support::Rig};
use evenkeel_test::eventually;
use tokio::net::TcpStream;

#[tokio::test]
async fn malformed_oversized_and_slow_requests_are_refused_and_others_go_on() {
    const PATH: &str = "/validate/widgets.test.evenkeel.dev/gate";
    let rig = Rig::shared().await;
    let operator = start(&rig, gatekeeper(&rig), options(&rig)).await;
    let bundle = own_bundle(&rig).await;
    let send = async |request: String| {
        exchange(connect(&operator, "127.0.0.1", &bundle).await.unwrap(), request.as_bytes()).await
    };
    let head = |line: &str, length: usize| {
        format!("{line} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")
    };
    let post = |body: &str| head(&format!("POST {PATH}"), body.len()) + body;

    let deep = format!(
        r#"{{"request":{{"uid":"1","operation":"CREATE","object":{{"spec":{}{}}}}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    for (request, status, reason) in [
        (head("POST /elsewhere", 0), 404, "no such webhook"),
        (head(&format!("GET {PATH}"), 0), 405, "only POST"),
        (post("marked"), 400, "line 1, column 1"),
        (post(r#"{"request":{"uid":1}}"#), 400, "not a v1 review"),
        (post(r#"{"request":{"uid":"1","operation":"CREATE"}}"#), 200, "holds no object"),
        (post(&deep), 200, r#""allowed":false"#),
        // Too long even if it were all escapes.
        (head(&format!("POST {PATH}"), 6 * (8 << 20) + 1), 413, "limit of 8 MiB"),
    ] {
        let (code, body) = send(request).await.unwrap();
        assert!(code == status && body.contains(reason) && !body.contains("marked"), "{code} {body}");
    }

    let no_handshake = exchange(TcpStream::connect(operator.webhook_address().unwrap()).await.unwrap(), b"");
    let (no_handshake, half_a_head, half_a_body, only_announced, served) = tokio::join!(
        no_handshake,
        send("POST /".into()),
        send(head(&format!("POST {PATH}"), 2) + "{"),
        send(head(&format!("POST {PATH}"), (8 << 20) + 1)),
        is_called(&rig)
    );
    assert_eq!((no_handshake, half_a_head, half_a_body.unwrap().0, served), (None, None, 408, true));
    assert_eq!(only_announced.unwrap().0, 413);
}

#[tokio::test]
async fn a_refused_certificate_and_an_unknown_path_are_logged() {
    let (log, rig) = (Log::start(), Rig::shared().await);
    let operator = start(&rig, gatekeeper(&rig), options(&rig)).await;
    let bundle = own_bundle(&rig).await;
    connect(&operator, "another.name", &bundle).await.unwrap_err();
    let request = b"POST /renamed HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    exchange(connect(&operator, "127.0.0.1", &bundle).await.unwrap(), request).await.unwrap();
    for words in ["refused this server's certificate", "/renamed"] {
        let warns = |line: &str| line.contains("WARN") && line.contains(words);
        eventually(words, async || log.text().lines().any(warns).then_some(())).await;
    }
}
