//! Answering a ConversionReview.

use super::body::Size;
use crate::{
    controller::outcome::Failure,
    model::{Key, error::clip, panic::contain, upstream::CustomResourceDefinition},
};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::{Value, json, value::RawValue};

/// Takes an object's JSON, its API version, and the wanted one.
type Convert = Box<dyn Fn(&str, &str, &str) -> Result<Value, Failure> + Send + Sync>;

/// The API server takes objects of up to 3 MiB.
const LARGEST_OBJECT: usize = 8 << 20;

/// The `request` of a ConversionReview.
#[derive(Deserialize)]
pub(super) struct Order {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Box<RawValue>,
}

/// Converts an array's items one at a time, since a whole list of `Value`s takes many times its size as text.
struct Conversions<'a> {
    converter: &'a Converter,
    desired: &'a str,
}

impl<'de> Visitor<'de> for Conversions<'_> {
    /// The converted objects with commas between them, or the first one's fault.
    type Value = Result<String, String>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut objects: A) -> Result<Self::Value, A::Error> {
        let mut converted = Vec::new();
        while let Some(object) = objects.next_element()? {
            match self.converter.convert(object, self.desired) {
                Ok(object) => converted.push(object.to_string()),
                Err(fault) => {
                    // serde refuses a list that is not read to its end.
                    while objects.next_element::<IgnoredAny>()?.is_some() {}
                    return Ok(Err(fault));
                }
            }
        }
        Ok(Ok(converted.join(",")))
    }
}

/// [`Versions`](crate::Versions), checked and without its types.
pub(crate) struct Converter {
    pub name: &'static str,
    /// Without the `conversion` that says where the webhook is.
    pub crd: CustomResourceDefinition,
    convert: Convert,
}

impl Converter {
    pub(super) fn new(name: &'static str, crd: CustomResourceDefinition, convert: Convert) -> Self {
        Self { name, crd, convert }
    }

    pub fn path(&self) -> String {
        format!("/convert/{}", self.name)
    }

    /// The `response` of a ConversionReview, as JSON. The error is one that reports a failure.
    pub(super) fn answer(&self, Order { uid, desired, objects }: Order) -> Result<String, String> {
        let conversions = Conversions { converter: self, desired: &desired };
        let read = serde_json::Deserializer::from_str(objects.get()).deserialize_seq(conversions);
        drop(objects);
        match read.unwrap_or_else(|_| Err("the request's objects are not a list".into())) {
            Ok(converted) => Ok(format!(
                r#"{{"uid":{},"result":{{"status":"Success"}},"convertedObjects":[{converted}]}}"#,
                json!(uid)
            )),
            Err(message) => {
                tracing::error!("{message}");
                Err(json!({"uid": uid, "result": {"status": "Failure", "message": message}}).to_string())
            }
        }
    }

    fn convert(&self, object: &RawValue, to: &str) -> Result<Value, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Original {
            api_version: String,
            #[serde(default)]
            metadata: serde_json::Map<String, Value>,
        }
        if Size::default().of(object.get().as_bytes()) > LARGEST_OBJECT {
            return Err(format!("one of {} is over the limit of {} MiB", self.name, LARGEST_OBJECT >> 20));
        }
        let Original { api_version: from, mut metadata } = serde_json::from_str(object.get())
            .map_err(|error| format!("one of {} cannot be read: {error}", self.name))?;
        let converted = match contain(|| (self.convert)(object.get(), &from, to)) {
            Ok(result) => result.map_err(|failure| failure.to_string()),
            Err(panic) => Err(format!("the conversion panicked: {panic}")),
        };
        let mut converted = converted
            .and_then(|converted| match converted {
                Value::Object(_) => Ok(converted),
                _ => Err("the result is not a JSON object".into()),
            })
            .map_err(|fault| {
                let part = |name: &str| metadata.get(name).and_then(Value::as_str).unwrap_or_default();
                let key = Key::from_parts(part("namespace"), part("name"));
                clip(format!("cannot convert {} {key} from {from} to {to}: {fault}", self.name), 2000)
            })?;
        // A conversion that builds its result from nothing, and so loses the name, did not mean to lose these either.
        if converted["metadata"]["name"] == metadata.get("name").cloned().unwrap_or_default() {
            for field in ["labels", "annotations"] {
                match converted["metadata"].get(field).filter(|values| !values.is_null()) {
                    Some(values) => metadata.insert(field.into(), values.clone()),
                    None => metadata.remove(field),
                };
            }
        }
        (converted["apiVersion"], converted["metadata"]) = (to.into(), metadata.into());
        Ok(converted)
    }
}
