//! Reading an operator's own servers, for evenkeel's tests and its demo. This is no part of the API.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

/// The status and the body. `None` if nothing answers. It blocks, so the server must run on another thread.
pub fn get(address: impl ToSocketAddrs, path: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").as_bytes()).ok()?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response).ok()?;
    parse(&response)
}

/// The status and the body of a response that is not chunked.
pub fn parse(response: &[u8]) -> Option<(u16, String)> {
    let (head, body) = str::from_utf8(response).ok()?.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}

/// The sum of the series whose lines begin with `prefix`. `None` if there is none.
pub fn sum<'a>(lines: impl IntoIterator<Item = &'a str>, prefix: &str) -> Option<f64> {
    let series = lines.into_iter().filter(|line| line.starts_with(prefix));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|a, b| a + b)
}
