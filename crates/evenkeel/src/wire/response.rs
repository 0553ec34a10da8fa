//! Building the responses of evenkeel's own servers.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::Full;

pub(crate) type Response = http::Response<Full<Bytes>>;

pub(crate) fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn text(status: StatusCode, body: impl std::fmt::Display) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{body}\n"))
}
