//! Talking to an operator's own servers, byte by byte.

use evenkeel::Handle;
use evenkeel_test::scrape;
use std::net::SocketAddr;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A free port on loopback.
pub fn loopback() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

/// [`scrape::get`], off the runtime that the server needs.
pub async fn get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || scrape::get(address, &path)).await.unwrap()
}

/// `None` if the server hangs up without an answer.
pub async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: &[u8]) -> Option<(u16, String)> {
    stream.write_all(request).await.ok()?;
    let mut response = Vec::new();
    let _ = stream.read_to_end(&mut response).await;
    scrape::parse(&response)
}

/// The sum of the series whose lines begin with `prefix`. There must be one.
pub fn metric(operator: &Handle, prefix: &str) -> f64 {
    let text = operator.metrics();
    scrape::sum(text.lines(), prefix).unwrap_or_else(|| panic!("no {prefix} in {text}"))
}
