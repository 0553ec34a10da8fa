//! One object through a conversion webhook.

use evenkeel::{Object, Versions, simulation};
use kube::CustomResourceExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::{Context, Error, Result};

/// Converts `object` to `version`, such as `"v2"` or `"example.com/v2"`, by the code that answers the API server. It
/// needs no cluster and no runtime.
///
/// `object` is typed or JSON, and its `apiVersion` says which version it has. `T` is the wanted version's type, or a
/// `serde_json::Value` to see exactly what the server would get. So JSON can show what becomes of a partial object.
/// The server's own pruning and defaults are not applied.
///
/// # Errors
///
/// If `versions` is declared wrongly or lacks either version, if a conversion fails or panics, or if the result is not
/// a `T`.
pub fn convert<Hub, T>(versions: Versions<Hub>, object: impl Serialize, version: &str) -> Result<T>
where
    Hub: Object + Serialize + CustomResourceExt,
    T: DeserializeOwned,
{
    let action = &format!("convert one of {} to {version}", Hub::crd_name());
    let group = Hub::api_resource().group;
    let request = json!({
        "uid": "direct",
        "desiredAPIVersion": if version.contains('/') { version.into() } else { format!("{group}/{version}") },
        "objects": [serde_json::to_value(object).or_cannot(action)?],
    });
    let response = simulation::convert(versions, &request).or_cannot(action)?;
    let response: Value = serde_json::from_str(&response).or_cannot(action)?;
    match response["result"]["message"].as_str() {
        Some(fault) => Err(Error::new(fault)),
        None => T::deserialize(&response["convertedObjects"][0]).or_cannot(action),
    }
}
