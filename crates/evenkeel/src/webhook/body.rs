//! Receiving a review, within the bounds on memory and time.

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body;
use serde::{Deserialize, de::DeserializeOwned};
use std::{fmt::Display, sync::Arc, time::Duration};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For all the requests that are being read or answered, in bytes as they arrive.
const ROOM: usize = 256 << 20;
const SLOWEST_BODY: Duration = Duration::from_secs(10);
/// Go writes `<` as `\u003c`.
const LONGEST_ESCAPE: usize = 6;

/// The body of a call: from a connection, or whole from a test.
pub(crate) trait Payload: Body<Data = Bytes, Error: Display + Send> + Send + Unpin {}

impl<B: Body<Data = Bytes, Error: Display + Send> + Send + Unpin> Payload for B {}

/// Why a call gets an HTTP error. That, unlike a denial, lets the API server apply the webhook's failure policy.
pub(super) struct Refusal {
    pub status: StatusCode,
    pub reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }
}

/// Measures JSON with each escape as one byte. That is nearer to what the server stores, and to what decoding takes.
#[derive(Default)]
pub(super) struct Size {
    /// Where the search for escapes goes on.
    scanned: usize,
    saved: usize,
}

impl Size {
    /// `text` may have grown since the last call.
    pub fn of(&mut self, text: &[u8]) -> usize {
        while let Some(offset) = memchr::memchr(b'\\', &text[self.scanned..]) {
            let at = self.scanned + offset;
            let length = if text.get(at + 1) == Some(&b'u') { LONGEST_ESCAPE } else { 2 };
            if at + length > text.len() {
                self.scanned = at;
                return at + 1 - self.saved;
            }
            (self.scanned, self.saved) = (at + length, self.saved + length - 1);
        }
        self.scanned = text.len();
        text.len() - self.saved
    }
}

pub(super) struct Room(Arc<Semaphore>);

/// A request's part of the [`Room`], which is free again when this is dropped.
pub(super) type Share = OwnedSemaphorePermit;

impl Room {
    pub fn new() -> Self {
        Self(Semaphore::new(ROOM).into())
    }

    /// `limit` is a [`Size`].
    pub async fn receive(&self, request: Request<impl Payload>, limit: usize) -> Result<(Vec<u8>, Share), Refusal> {
        let too_large = || {
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over the limit of {} MiB", limit >> 20))
        };
        if request.method() != Method::POST {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "a webhook takes only POST"));
        }
        let announced = request.body().size_hint().lower();
        if announced > ROOM.min(limit * LONGEST_ESCAPE) as u64 {
            return Err(too_large());
        }
        let broken = |error| Refusal::new(StatusCode::BAD_REQUEST, format!("the request broke off: {error}"));
        let receive = async {
            let (mut body, mut bytes, mut size) = (request.into_body(), Vec::new(), Size::default());
            let mut share = self.take(0)?;
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(broken)?.into_data().unwrap_or_default();
                share.merge(self.take(data.len())?);
                bytes.extend_from_slice(&data);
                if size.of(&bytes) > limit {
                    return Err(too_large());
                }
            }
            Ok((bytes, share))
        };
        match crate::env::timeout(SLOWEST_BODY, receive).await {
            Ok(received) => received,
            // Only its escapes could have brought it under the limit, and they have not come.
            Err(_) if announced > limit as u64 => Err(too_large()),
            Err(_) => {
                let late = format!("the request did not arrive within {SLOWEST_BODY:?}");
                Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, late))
            }
        }
    }

    fn take(&self, bytes: usize) -> Result<Share, Refusal> {
        self.0.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
            let reason = format!("the requests under way are over the limit of {} MiB in all; try again", ROOM >> 20);
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
        })
    }
}

/// The review's `request`.
pub(super) fn parse<T: DeserializeOwned>(body: Vec<u8>) -> Result<T, Refusal> {
    #[derive(Deserialize)]
    struct Review<T> {
        request: T,
    }
    // serde's own message may quote the body.
    serde_json::from_slice(&body).map(|review: Review<T>| review.request).map_err(|error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        Refusal::new(StatusCode::BAD_REQUEST, format!("the body is not a v1 review with a request; see {place}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_counts_as_one_byte_wherever_the_text_is_cut() {
        let text = br#"a\u003c\\u\"\n"#;
        for cut in 0..text.len() {
            let mut size = Size::default();
            assert!(size.of(&text[..cut]) <= 6);
            assert_eq!(size.of(text), 6, "cut at {cut}");
        }
    }

    #[test]
    fn fuzzing_chunking_never_changes_a_size() {
        evenkeel_core::testing::seeds::fuzz(&[br#"{"a\u003c\\u\"\n":1}"#], |text| {
            let mut size = Size::default();
            let in_parts = (0..=text.len())
                .step_by(3)
                .chain([text.len()])
                .map(|end| size.of(&text[..end]))
                .fold(0, |_, last| last);
            assert_eq!(in_parts, Size::default().of(text));
        });
    }
}
