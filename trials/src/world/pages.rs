//! Answers that come from something other than the API server's storage.

use crate::model::dice::Dice;
use bytes::Bytes;
use fastrand::Rng;
use http::{Response, header};
use serde_json::json;

const REFUSALS: [(u16, &str); 10] = [
    (400, "BadRequest"),
    (401, "Unauthorized"),
    (403, "Forbidden"),
    (404, "NotFound"),
    (406, "NotAcceptable"),
    (409, "Conflict"),
    (410, "Expired"),
    (413, "RequestEntityTooLarge"),
    (422, "Invalid"),
    (429, "TooManyRequests"),
];
const BREAKDOWNS: [(u16, &str); 3] = [(500, "InternalError"), (503, "ServiceUnavailable"), (504, "Timeout")];

/// For a request that has had no effect.
pub fn refusal(random: &mut Rng) -> Response<Bytes> {
    if random.one_in(4) { status(random.pick(&BREAKDOWNS)) } else { status(random.pick(&REFUSALS)) }
}

/// For a request that the server has carried out.
pub fn breakdown(random: &mut Rng) -> Response<Bytes> {
    match random.u8(..4) {
        0 => page(502, "text/html", "<html>Bad Gateway</html>"),
        1 => page(200, "text/html", "<html>Please log in</html>"),
        _ => status(random.pick(&BREAKDOWNS)),
    }
}

pub fn gateway_page(random: &mut Rng) -> Response<Bytes> {
    match random.u8(..6) {
        0 => page(502, "text/html", "<html>Bad Gateway</html>"),
        1 => page(200, "text/html", "<html>Please log in</html>"),
        2 => page(200, "application/json", "{}"),
        _ => page(404, "text/plain", "404 page not found\n"),
    }
}

fn status((code, reason): (u16, &str)) -> Response<Bytes> {
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "injected", "reason": reason, "code": code,
    });
    page(code, "application/json", status.to_string())
}

fn page(code: u16, media: &str, body: impl Into<Bytes>) -> Response<Bytes> {
    Response::builder().status(code).header(header::CONTENT_TYPE, media).body(body.into()).expect("the code is valid")
}
