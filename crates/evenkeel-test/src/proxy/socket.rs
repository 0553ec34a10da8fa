//! A proxy's front on a loopback port.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::TryStreamExt;
use http::Uri;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, oneshot};

use super::relay::Relay;
use crate::error::{Context, Result};

/// Serves on a thread of its own. Dropping it closes every connection.
pub(super) struct Socket {
    pub(super) url: Uri,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Socket {
    /// Blocks.
    pub(super) fn listen(relay: Relay) -> Result<Self> {
        let action = "start a proxy on 127.0.0.1";
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().or_cannot(action)?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).or_cannot(action)?;
        let url = format!("http://{}", listener.local_addr().or_cannot(action)?).parse().or_cannot(action)?;
        let (stop, stopped) = oneshot::channel();
        runtime.spawn(accept(listener, relay));
        let thread = std::thread::Builder::new().name("evenkeel-proxy".to_owned());
        let thread = thread.spawn(move || runtime.block_on(stopped).unwrap_or_default()).or_cannot(action)?;
        Ok(Self { url, thread: Some((stop, thread)) })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, relay: Relay) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(serve(socket, relay.clone()))),
            // Out of descriptors, most likely. Others may close.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn serve(socket: TcpStream, relay: Relay) {
    let _ = socket.set_nodelay(true);
    let sever = Arc::new(Notify::new());
    // An error makes hyper close the connection with no response.
    let service = service_fn(|request: http::Request<Incoming>| {
        let (relay, sever) = (relay.clone(), sever.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
            let response = relay.handle(http::Request::from_parts(head, body), sever).await?;
            io::Result::Ok(response.map(|chunks| StreamBody::new(chunks.map_ok(Frame::data))))
        }
    });
    tokio::select! {
        biased;
        () = sever.notified() => {}
        _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service) => {}
    }
}
