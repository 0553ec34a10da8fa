use super::{gate::Pass, http::Body, request::PROTOBUF};
use crate::{
    env,
    model::{Error, ErrorKind, Result, error::chain},
};
use bytes::Bytes;
use evenkeel_core::object::{Encoding, malformed};
use http::{StatusCode, header};
use http_body_util::BodyExt;
use std::{collections::VecDeque, time::Duration};

/// A response whose body is still to be read.
pub(crate) struct Stream {
    pub encoding: Encoding,
    pub(super) status: StatusCode,
    pub(super) retry_after: Option<u64>,
    body: Body,
    /// How long it may be silent.
    timeout: Duration,
    /// Until the body has ended.
    pass: Option<Pass>,
    ahead: VecDeque<Result<Option<Bytes>>>,
}

impl Stream {
    pub(super) fn new(response: http::Response<Body>, timeout: Duration, pass: Option<Pass>) -> Self {
        let (head, body) = response.into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let encoding =
            if header(header::CONTENT_TYPE).starts_with(PROTOBUF) { Encoding::Protobuf } else { Encoding::Json };
        Self {
            encoding,
            status: head.status,
            retry_after: header(header::RETRY_AFTER).trim().parse().ok(),
            body,
            timeout,
            pass,
            ahead: VecDeque::new(),
        }
    }

    /// The next piece of the body, or `None` at its clean end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        match self.ahead.pop_front() {
            Some(chunk) => chunk,
            None => self.receive().await,
        }
    }

    /// Takes in the body, or about `limit` bytes of it. The request then no longer counts as in flight, since its
    /// caller may never read the rest.
    pub(super) async fn read_ahead(&mut self, mut limit: usize) {
        while limit > 0 {
            let chunk = self.receive().await;
            match &chunk {
                Ok(Some(bytes)) => limit = limit.saturating_sub(bytes.len()),
                _ => limit = 0,
            }
            self.ahead.push_back(chunk);
        }
        self.pass = None;
    }

    async fn receive(&mut self) -> Result<Option<Bytes>> {
        loop {
            let Ok(frame) = env::timeout(self.timeout, self.body.frame()).await else {
                let message = format!("the connection was silent for {:?}; check the network", self.timeout);
                return Err(Error::new(ErrorKind::Timeout, message));
            };
            let broke = |cause: tower::BoxError| {
                Error::new(ErrorKind::Unavailable, format!("the connection broke: {}", chain(&*cause)))
            };
            let Some(frame) = frame.transpose().map_err(broke)? else { return Ok(None) };
            if let Ok(data) = frame.into_data() {
                return Ok(Some(data));
            }
        }
    }

    pub(super) async fn collect(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(malformed(format_args!("it is over the limit of {} MiB", limit >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}
