//! Calling a webhook with no server, for the test kit. A `request` is that field of a review.

use super::{
    admission::{Admission, AnyAdmission},
    body::parse,
    conversion::Versions,
    declared::Webhooks,
    review::Review,
    routes::Routes,
    verdict::Verdict,
};
use crate::{
    client::{
        Client,
        lineage::Lineage,
        state::{ClientState, Layout},
    },
    cluster::{Connection, connection::Connecting},
    env::Telemetry,
    model::{Error, Kind, Object, Result, upstream::kube::CustomResourceExt},
    wire::{config::ConfigSource, http::Http},
};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::sync::Arc;

/// A client with no caches, whose requests go to `http`.
pub async fn client_over(http: Arc<dyn Http>) -> Result<Client> {
    let connecting = Connecting { source: ConfigSource::InMemory(http), ..Connecting::default() };
    let connection = Connection::open(connecting, Telemetry::default()).await?;
    Ok(Client(Lineage::fixed(ClientState::new(&connection, "webhook".into()), Layout::default())))
}

/// What a handler would be given. It fails if the object does not decode.
pub fn review<K: Object<DynamicType = ()>>(request: &Value, client: Client) -> Result<Review<K>> {
    Review::new(read(request)?, &Kind::of::<K>(), client).map_err(Error::invalid)
}

/// Posts `request` to the route of `admission`. It fails where the API server would apply the failure policy.
pub async fn admit<K: Object>(admission: Admission<K>, request: &Value, client: Client) -> Result<Verdict> {
    let hook = admission.declare()?;
    if !is_asked(&hook, request) {
        return Ok(Verdict::allow());
    }
    let context = format!("the webhook {:?} failed", hook.name);
    let call = http::Request::post(hook.path()).body(Full::new(Bytes::from(body_of(request))));
    let call = call.map_err(|error| Error::invalid(error.to_string()).during(&context))?;
    let routes = Routes::new(Arc::new(Webhooks { admissions: vec![hook], conversions: Vec::new() }), client);
    let (head, body) = routes.answer(call).await.into_parts();
    let Ok(body) = body.collect().await.map(|body| body.to_bytes());
    match serde_json::from_slice::<Value>(&body) {
        Ok(review) if head.status.is_success() => Ok(Verdict::from_response(&review["response"])),
        _ => Err(Error::invalid(String::from_utf8_lossy(&body).trim_end()).during(context)),
    }
}

/// The JSON patch of a verdict's edit, if that changes something.
pub fn patch_of(verdict: &Verdict) -> Result<Option<Vec<u8>>> {
    verdict.patch()
}

/// The `response` to a ConversionReview, as JSON.
pub fn convert<Hub>(versions: Versions<Hub>, request: &Value) -> Result<String>
where
    Hub: Object + Serialize + CustomResourceExt,
{
    Ok(versions.declare()?.answer(read(request)?).unwrap_or_else(|failure| failure))
}

/// The API server's part, as far as it needs no cluster.
fn is_asked(hook: &AnyAdmission, request: &Value) -> bool {
    let mut objects = [&request["object"], &request["oldObject"]].into_iter().filter(|object| !object.is_null());
    hook.operations.iter().any(|operation| request["operation"] == operation.name())
        && request["subResource"].as_str() == hook.subresource.as_deref()
        && objects.any(|object| hook.labels.matches(|key| object["metadata"]["labels"][key].as_str()))
}

fn body_of(request: &Value) -> Vec<u8> {
    json!({"request": request}).to_string().into()
}

fn read<T: DeserializeOwned>(request: &Value) -> Result<T> {
    parse(body_of(request)).map_err(|refusal| Error::invalid(refusal.reason))
}
