//! An [`Http`] for unit tests, which answers at once.

use super::http::{Body, Http, Unanswered};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http_body_util::{BodyExt, Full};

pub(crate) struct Mock<F>(pub F);

impl<F: Fn(&http::Uri) -> http::Response<Body> + Send + Sync> Http for Mock<F> {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>> {
        std::future::ready(Ok(self.0(request.uri()))).boxed()
    }

    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>> {
        std::future::ready(Ok(())).boxed()
    }
}

pub(crate) fn response(code: u16, body: &'static str) -> http::Response<Body> {
    http::Response::builder().status(code).body(Full::from(body).map_err(Into::into).boxed_unsync()).unwrap()
}
