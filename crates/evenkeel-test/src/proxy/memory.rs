//! A proxy's front in a simulation, where each request is a connection of its own.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel::simulation::{Body, Http, Unanswered};
use futures_util::{FutureExt, TryStreamExt, future::BoxFuture, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::Notify;

use super::relay::{Relay, broken};

impl Http for Relay {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>> {
        // A client cannot tell how far its request got before the connection broke.
        let unanswered = |error: io::Error| Unanswered { cause: error.to_string(), may_have_arrived: true };
        exchange(self.clone(), request).map(move |response| response.map_err(unanswered)).boxed()
    }

    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>> {
        std::future::ready(Ok(())).boxed()
    }
}

async fn exchange(relay: Relay, request: http::Request<Bytes>) -> io::Result<http::Response<Body>> {
    let sever = Arc::new(Notify::new());
    let response = unless_severed(&sever, relay.handle(request, sever.clone())).await?;
    Ok(response.map(|chunks| {
        let frames = stream::try_unfold((Box::pin(chunks), sever), |(mut chunks, sever)| async move {
            let chunk = unless_severed(&sever, chunks.try_next()).await?;
            Ok(chunk.map(|chunk| (Frame::data(chunk), (chunks, sever))))
        });
        StreamBody::new(frames).boxed_unsync()
    }))
}

async fn unless_severed<T>(sever: &Notify, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::select! {
        biased;
        () = sever.notified() => Err(broken()),
        result = work => result,
    }
}
