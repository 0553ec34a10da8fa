//! Asking the API server whose a token is, and whether that user may read the metrics.

use super::verdicts::Verdict;
use crate::{
    env,
    model::{
        ErrorKind, Kind, Result,
        backoff::Retries,
        error::clip,
        upstream::api::{
            authentication::v1::{TokenReview, TokenReviewStatus, UserInfo},
            authorization::v1::{SubjectAccessReview, SubjectAccessReviewStatus},
        },
    },
    wire::{
        request::Request,
        transport::{Repeat, Transport},
    },
};
use evenkeel_core::{traffic::Sender, write::Reply};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::time::Duration;

pub(super) const PATH: &str = "/metrics";
/// For both reviews, with their retries.
const PATIENCE: Duration = Duration::from_secs(10);
/// All that the API server says when each of its authenticators has worked, and none knows the token.
const PLAINLY_UNKNOWN: &str = "invalid bearer token";

pub(super) enum Finding {
    Verdict(Verdict),
    /// An authenticator had an error. The token may have expired, or a webhook may be down: the answer is alike.
    Unproven,
    /// With the cause and the remedy, which never hold the token.
    Failed(String),
}

pub(super) async fn review(transport: &Transport, token: &str) -> Finding {
    // The guard bounds these. In the program's lane they would take its places, and use up its rate limit.
    let reviews = env::on_behalf_of(Sender::Probe, both(transport, token));
    match env::timeout(PATIENCE, reviews).await {
        Ok(finding) => finding.unwrap_or_else(Finding::Failed),
        Err(_) => Finding::Failed(format!("the API server gave no review within {PATIENCE:?}; check that it is up")),
    }
}

async fn both(transport: &Transport, token: &str) -> Result<Finding, String> {
    let status: TokenReviewStatus = ask(transport, Kind::of::<TokenReview>(), json!({"token": token})).await?;
    if status.authenticated != Some(true) {
        let is_plain = matches!(status.error.as_deref(), None | Some("" | PLAINLY_UNKNOWN));
        return Ok(if is_plain { Finding::Verdict(Verdict::Unknown) } else { Finding::Unproven });
    }
    let UserInfo { username, uid, groups, extra } = status.user.unwrap_or_default();
    let wish = json!({"verb": "get", "path": PATH});
    let spec = json!({"user": username, "uid": uid, "groups": groups, "extra": extra, "nonResourceAttributes": wish});
    let status: SubjectAccessReviewStatus = ask(transport, Kind::of::<SubjectAccessReview>(), spec).await?;
    let (user, error) = (username.unwrap_or_default(), status.evaluation_error.unwrap_or_default());
    let is_denied = status.denied == Some(true);
    if status.allowed && !is_denied {
        Ok(Finding::Verdict(Verdict::Allowed))
    } else if is_denied || error.is_empty() {
        tracing::debug!(user, "this user may not get {PATH}");
        Ok(Finding::Verdict(Verdict::Forbidden))
    } else {
        Err(format!("the API server cannot decide on {user:?}: {}; mend its authorizer", clip(error, 500)))
    }
}

async fn ask<T: DeserializeOwned>(transport: &Transport, kind: Kind, spec: Value) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Answer<T> {
        status: T,
    }
    let (request, plural) = (Request::review(&kind, spec), kind.plural());
    let reply = send(transport, &request).await;
    // Whatever has come back may quote the token, so none of its words are kept.
    let reply = reply.map_err(|error| match error.code() {
        None => error.to_string(),
        Some(code) if error.is(ErrorKind::Forbidden) => format!(
            "{request} (HTTP {code}); grant the operator `create` on {plural} with a ClusterRole \
             (its command `manifests --metrics-secure` prints what it needs)"
        ),
        Some(code) => format!("{request} (HTTP {code}); see the API server's log"),
    })?;
    let answer = serde_json::from_slice::<Answer<T>>(&reply.body).map(|answer| answer.status);
    answer.map_err(|_| format!("{request}: the answer is no review; look for a proxy in front of the API server"))
}

/// The retries are made here, since the transport's would log what the server has said.
async fn send(transport: &Transport, request: &Request) -> Result<Reply> {
    let mut retries = Retries::new(PATIENCE);
    loop {
        // A review changes nothing, so it needs no fence, and a standby asks too.
        let result = transport.call(request, Repeat::Never, None).await.result;
        match result.as_ref().err().and_then(|error| retries.after(error, env::now(), &mut env::random())) {
            Some(delay) => env::sleep(delay).await,
            None => return result,
        }
    }
}
