//! A made-up response.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use serde_json::json;

/// What [`Proxy::respond`](crate::Proxy::respond) answers in the server's place.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Option<Bytes>,
}

impl Reply {
    /// A reply with this code. Unless changed, it is `application/json`, and its body is the `Status` object with the
    /// reason that Kubernetes gives for the code.
    ///
    /// # Panics
    ///
    /// If `code` is not from 200 to 999.
    #[track_caller]
    pub fn status(code: u16) -> Self {
        match StatusCode::from_u16(code) {
            Ok(status) if !status.is_informational() => Self { status, headers: HeaderMap::new(), body: None },
            _ => panic!("{code} cannot be the status of a reply: use 200 to 999"),
        }
    }

    /// Adds a header. `Content-Type` takes the place of the default.
    ///
    /// # Panics
    ///
    /// If HTTP does not allow the name or the value.
    #[track_caller]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            panic!("the header {name:?} of a reply has a name or a value that HTTP does not allow");
        };
        self.headers.append(name, value);
        self
    }

    /// Sets the body, which is sent as it is.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: Some(body.into().into()), ..self }
    }

    pub(super) fn into_parts(self) -> (Response<()>, Bytes) {
        let mut head = Response::new(());
        *head.status_mut() = self.status;
        *head.headers_mut() = self.headers;
        head.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        (head, self.body.unwrap_or_else(|| status_object(self.status)))
    }
}

fn status_object(status: StatusCode) -> Bytes {
    let reason = match status.as_u16() {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        406 => "NotAcceptable",
        409 => "Conflict",
        410 => "Expired",
        413 => "RequestEntityTooLarge",
        415 => "UnsupportedMediaType",
        422 => "Invalid",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    };
    let object = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": if status.is_success() { "Success" } else { "Failure" },
        "message": format!("{status}, injected by the test proxy"),
        "reason": reason,
        "code": status.as_u16(),
    });
    object.to_string().into()
}
