//! The seam to webhooks. The server makes no call itself: it stops, and starts the request again with the answer.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::Value;

use super::failure::Failure;
use super::json::{self, Json};

/// A review that the server wants to have posted to a webhook.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// A Service is named as `https://NAME.NAMESPACE.svc:PORT/PATH`.
    pub url: String,
    /// The authorities to trust, as PEM.
    pub ca_bundle: Vec<u8>,
    /// When to give up.
    pub timeout: Duration,
    /// An `AdmissionReview` or a `ConversionReview`, as JSON.
    pub review: Bytes,
}

/// The body of a webhook's successful response, or why there was none.
pub type Reply = Result<Bytes, String>;

/// Why a request got no further. Either way, it has changed nothing.
#[derive(Debug)]
pub enum Stop {
    Failed(Failure),
    Needs(Box<Call>),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// The calls that one request has had answered. If its object changes meanwhile, so does the review, and the webhook is
/// asked again, as by the real server.
#[derive(Debug, Default)]
pub struct Replies(pub Vec<(Call, Reply)>);

impl Replies {
    /// The `response` of the webhook that `config` names to `review`.
    pub fn ask(&self, config: &Value, timeout: Duration, review: &Value) -> Result<Result<Value, String>, Stop> {
        let service = &config["service"];
        let url = config["url"].as_str().map(str::to_owned).unwrap_or_else(|| {
            let port = service["port"].as_i64().unwrap_or(443);
            format!(
                "https://{}.{}.svc:{port}{}",
                service["name"].text(),
                service["namespace"].text(),
                service["path"].text()
            )
        });
        let ca_bundle = BASE64_STANDARD.decode(config["caBundle"].text()).unwrap_or_default();
        let call = Call { url, ca_bundle, timeout, review: json::encode(review).into() };
        let Some((_, reply)) = self.0.iter().find(|(made, _)| *made == call) else {
            return Err(Stop::Needs(Box::new(call)));
        };
        Ok(reply.clone().and_then(|body| {
            let mut answer: Value = serde_json::from_slice(&body).map_err(|error| error.to_string())?;
            let is_ours = answer["response"]["uid"] == review["request"]["uid"] && answer["kind"] == review["kind"];
            if is_ours { Ok(answer.remove(&["response"])) } else { Err("it answered another review".into()) }
        }))
    }
}
