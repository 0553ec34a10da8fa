//! Talking to an operator's own servers, byte by byte.

use evenkeel::Handle;
use std::net::SocketAddr;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

/// A free port on loopback.
pub fn loopback() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

/// The status and the body. `None` if nothing listens.
pub async fn get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    exchange(TcpStream::connect(address).await.ok()?, request.as_bytes()).await
}

/// `None` if the server hangs up without an answer.
pub async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: &[u8]) -> Option<(u16, String)> {
    stream.write_all(request).await.ok()?;
    let mut response = Vec::new();
    let _ = stream.read_to_end(&mut response).await;
    let (head, body) = str::from_utf8(&response).unwrap().split_once("\r\n\r\n")?;
    Some((head[9..12].parse().unwrap(), body.into()))
}

/// The sum of the series whose lines begin with `prefix`. There must be one.
pub fn metric(operator: &Handle, prefix: &str) -> f64 {
    let text = operator.metrics();
    evenkeel_test::scrape::sum(text.lines(), prefix).unwrap_or_else(|| panic!("no {prefix} in {text}"))
}
