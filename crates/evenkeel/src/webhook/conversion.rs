use crate::{
    client::opaque_debug,
    controller::outcome::Failure,
    model::{
        Error, Key, Kind, Object, Result,
        error::clip,
        json::without_nulls,
        kind::type_name,
        panic::contain,
        upstream::{
            CustomResourceDefinition,
            kube::{CustomResourceExt, core::crd::merge_crds},
        },
    },
    wire::decode::json_fault,
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{SeqAccess, Visitor},
};
use serde_json::{Value, json, value::RawValue};

type Read<Hub> = Box<dyn Fn(&RawValue) -> Result<Hub, Failure> + Send + Sync>;
type Write<Hub> = Box<dyn Fn(Hub) -> Result<Value, Failure> + Send + Sync>;
type Convert = Box<dyn Fn(&RawValue, &str, &str) -> Result<Value, Failure> + Send + Sync>;

/// A CRD with several versions, and the conversions between them, for
/// [`Operator::versions`](crate::Operator::versions).
///
/// Every conversion goes by way of `Hub`, which is also the stored version unless [`stored`](Self::stored) says
/// otherwise. A conversion may change labels and annotations; the rest of the metadata is kept whatever it does. It
/// should lose nothing on the way there and back, and must depend on the object alone.
#[must_use]
pub struct Versions<Hub> {
    forms: Vec<Form<Hub>>,
    stored: String,
}

struct Form<Hub> {
    api_version: String,
    crd: CustomResourceDefinition,
    read: Read<Hub>,
    write: Write<Hub>,
}

impl<Hub: Object + Serialize + CustomResourceExt> Versions<Hub> {
    /// The hub alone.
    pub fn new() -> Self {
        Self { forms: Vec::new(), stored: Hub::api_resource().version }.version::<Hub>(Ok, Ok)
    }

    /// Serves `V` too. A conversion that fails or panics fails the request that needed it.
    pub fn version<V: Object + Serialize + CustomResourceExt>(
        mut self,
        to_hub: fn(V) -> Result<Hub, Failure>,
        from_hub: fn(Hub) -> Result<V, Failure>,
    ) -> Self {
        let resource = V::api_resource();
        let kind = Kind::cluster(&resource.api_version, &resource.kind, &resource.plural);
        let read = move |raw: &RawValue| {
            let fault = |_| {
                format!(
                    "it does not decode as `{}`: {}",
                    type_name::<V>(),
                    json_fault::<V>(raw.get().as_bytes(), &kind)
                )
            };
            to_hub(serde_json::from_str(raw.get()).map_err(fault)?)
        };
        let write = move |hub| Ok(serde_json::to_value(from_hub(hub)?)?);
        self.forms.push(Form {
            api_version: resource.api_version,
            crd: V::crd(),
            read: Box::new(read),
            write: Box::new(write),
        });
        self
    }

    /// The version in which new and changed objects are stored.
    pub fn stored<V: CustomResourceExt>(mut self) -> Self {
        self.stored = V::api_resource().version;
        self
    }

    pub(crate) fn declare(self) -> Result<Converter> {
        let Self { forms, stored } = self;
        let fault = |fault: String| Error::misuse(format!("in `Versions::<{}>`: {fault}", type_name::<Hub>()));
        let mut earlier = Vec::new();
        for Form { api_version, crd, .. } in &forms {
            if earlier.contains(&api_version) || crd.metadata.name.as_deref() != Some(Hub::crd_name()) {
                return Err(fault(format!("{api_version} must be a further version of {}", Hub::crd_name())));
            }
            earlier.push(api_version);
        }
        let crd = merge_crds(forms.iter().map(|form| form.crd.clone()).collect(), &stored).map_err(|error| {
            fault(format!("{error}; give each version, the stored one too, the hub's kind and scope"))
        })?;
        let convert = move |object: &RawValue, from: &str, to: &str| {
            let form = |wanted: &str| {
                let unknown = || format!("this operator does not know {wanted:?}; add it with `.version(..)`");
                forms.iter().find(|form| form.api_version == wanted).ok_or_else(unknown)
            };
            (form(to)?.write)((form(from)?.read)(object)?)
        };
        Ok(Converter { name: Hub::crd_name(), crd, convert: Box::new(convert) })
    }
}

impl<Hub: Object + Serialize + CustomResourceExt> Default for Versions<Hub> {
    fn default() -> Self {
        Self::new()
    }
}

opaque_debug!(Versions);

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
    converted: &'a mut Vec<String>,
    fault: &'a mut Option<String>,
}

impl<'de> Visitor<'de> for Conversions<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut objects: A) -> Result<(), A::Error> {
        while self.fault.is_none()
            && let Some(object) = objects.next_element()?
        {
            match self.converter.convert(object, self.desired) {
                Ok(object) => self.converted.push(object.to_string()),
                Err(fault) => *self.fault = Some(fault),
            }
        }
        Ok(())
    }
}

/// [`Versions`], checked and without its types.
pub(crate) struct Converter {
    pub name: &'static str,
    /// Without the `conversion` that says where the webhook is.
    pub crd: CustomResourceDefinition,
    convert: Convert,
}

impl Converter {
    pub fn path(&self) -> String {
        format!("/convert/{}", self.name)
    }

    /// The `response` of a ConversionReview, as JSON.
    pub(super) fn answer(&self, Order { uid, desired, objects }: Order) -> String {
        let (mut converted, mut fault) = (Vec::new(), None);
        let conversions =
            Conversions { converter: self, desired: &desired, converted: &mut converted, fault: &mut fault };
        let read = serde_json::Deserializer::from_str(objects.get()).deserialize_seq(conversions);
        drop(objects);
        if let Some(message) = fault.or_else(|| read.err().map(|_| "the request's objects are not a list".into())) {
            tracing::error!("{message}");
            return json!({"uid": uid, "result": {"status": "Failure", "message": message}}).to_string();
        }
        let (uid, converted) = (json!(uid), converted.join(","));
        format!(r#"{{"uid":{uid},"result":{{"status":"Success"}},"convertedObjects":[{converted}]}}"#)
    }

    fn convert(&self, object: &RawValue, to: &str) -> Result<Value, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Original {
            api_version: String,
            #[serde(default)]
            metadata: serde_json::Map<String, Value>,
        }
        if object.get().len() > LARGEST_OBJECT {
            return Err(format!("one of {} is over the limit of {} MiB", self.name, LARGEST_OBJECT >> 20));
        }
        let Original { api_version: from, mut metadata } = serde_json::from_str(object.get())
            .map_err(|error| format!("one of {} cannot be read: {error}", self.name))?;
        let converted = match contain(|| (self.convert)(object, &from, to)) {
            Ok(result) => result.map_err(|failure| failure.to_string()),
            Err(panic) => Err(format!("the conversion panicked: {panic}")),
        };
        let mut converted = converted
            .map(without_nulls)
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
                match converted["metadata"].get(field) {
                    Some(values) => metadata.insert(field.into(), values.clone()),
                    None => metadata.remove(field),
                };
            }
        }
        (converted["apiVersion"], converted["metadata"]) = (to.into(), metadata.into());
        Ok(converted)
    }
}
