pub(crate) use super::converter::Converter;
use super::{nulls, partial};
use crate::{
    client::opaque_debug,
    controller::outcome::Failure,
    model::{
        Error, Kind, Object, Result,
        kind::type_name,
        panic::contain,
        upstream::{
            CustomResourceDefinition,
            kube::{CustomResourceExt, core::crd::merge_crds},
        },
    },
};
use evenkeel_core::object::decode::json_fault;
use serde::Serialize;
use serde_json::{Value, json};

type Read<Hub> = Box<dyn Fn(&str) -> Result<Hub, Fault> + Send + Sync>;
/// Also takes the object as it came.
type Write<Hub> = Box<dyn Fn(Hub, &Value) -> Result<Value, Failure> + Send + Sync>;
type Partial = fn(Value, &str, &str) -> Result<Value, Failure>;

enum Fault {
    Undecodable(String),
    Failed(Failure),
}

/// A CRD with several versions, and the conversions between them, for
/// [`Operator::versions`](crate::Operator::versions).
///
/// Every conversion goes by way of `Hub`, which is also the stored version unless [`stored`](Self::stored) says
/// otherwise. A conversion may change labels and annotations; the rest of the metadata is kept whatever it does. It
/// should lose nothing on the way there and back, and must depend on the object alone. A `None` leaves its field out,
/// and a `null` in a map or in free-form JSON is kept.
///
/// For a server-side apply, the API server also converts objects from which it has taken fields, required ones too. The
/// conversions are then called several times with stand-ins in the gaps, such as `1` and `"1"`, and whatever differs
/// with the stand-ins is left out of the result. If they refuse those, give them [`partial`](Self::partial).
#[must_use]
pub struct Versions<Hub> {
    forms: Vec<Form<Hub>>,
    stored: String,
    partial: Option<Partial>,
}

struct Form<Hub> {
    api_version: String,
    version: String,
    crd: CustomResourceDefinition,
    schema: Value,
    read: Read<Hub>,
    write: Write<Hub>,
}

impl<Hub: Object + Serialize + CustomResourceExt> Versions<Hub> {
    /// The hub alone.
    pub fn new() -> Self {
        Self { forms: Vec::new(), stored: Hub::api_resource().version, partial: None }.version::<Hub>(Ok, Ok)
    }

    /// Serves `V` too. A conversion that fails or panics fails the request that needed it.
    pub fn version<V: Object + Serialize + CustomResourceExt>(
        mut self,
        to_hub: fn(V) -> Result<Hub, Failure>,
        from_hub: fn(Hub) -> Result<V, Failure>,
    ) -> Self {
        let resource = V::api_resource();
        let kind = Kind::cluster(&resource.api_version, &resource.kind, &resource.plural);
        let read = move |text: &str| {
            let undecodable = |_| {
                let fault = json_fault::<V>(text.as_bytes(), &kind);
                Fault::Undecodable(format!("it does not decode as `{}`: {fault}", type_name::<V>()))
            };
            to_hub(serde_json::from_str(text).map_err(undecodable)?).map_err(Fault::Failed)
        };
        let write = move |hub, original: &Value| Ok(nulls::to_lossless_json(&from_hub(hub)?, original)?);
        let crd = V::crd();
        self.forms.push(Form {
            api_version: resource.api_version,
            version: resource.version,
            schema: json!(crd.spec.versions.first().and_then(|only| only.schema.as_ref()?.open_api_v3_schema.as_ref())),
            crd,
            read: Box::new(read),
            write: Box::new(write),
        });
        self
    }

    /// Converts the objects that do not decode as their version's type, in place of the stand-ins.
    ///
    /// `convert` is given the object, its version and the wanted one, such as `"v1"` and `"v2"`. Neither need be the
    /// hub's. Any field may be missing, even `spec`. It must move each field that is there, and add none for those that
    /// are not. It need not set `apiVersion`, and the metadata is kept as for any conversion.
    pub fn partial(mut self, convert: fn(Value, &str, &str) -> Result<Value, Failure>) -> Self {
        self.partial = Some(convert);
        self
    }

    /// The version in which new and changed objects are stored.
    pub fn stored<V: CustomResourceExt>(mut self) -> Self {
        self.stored = V::api_resource().version;
        self
    }

    pub(crate) fn declare(self) -> Result<Converter> {
        let Self { forms, stored, .. } = &self;
        let fault = |fault: String| Error::misuse(format!("in `Versions::<{}>`: {fault}", type_name::<Hub>()));
        let mut earlier = Vec::new();
        for Form { api_version, crd, .. } in forms {
            if earlier.contains(&api_version) || crd.metadata.name.as_deref() != Some(Hub::crd_name()) {
                return Err(fault(format!("{api_version} must be a further version of {}", Hub::crd_name())));
            }
            earlier.push(api_version);
        }
        let crd = merge_crds(forms.iter().map(|form| form.crd.clone()).collect(), stored).map_err(|error| {
            fault(format!("{error}; give each version, the stored one too, the hub's kind and scope"))
        })?;
        Ok(Converter::new(Hub::crd_name(), crd, Box::new(move |object, from, to| self.convert(object, from, to))))
    }

    fn convert(&self, text: &str, from: &str, to: &str) -> Result<Value, Failure> {
        let form = |wanted: &str| {
            let unknown = || format!("this operator does not know {wanted:?}; add it with `.version(..)`");
            self.forms.iter().find(|form| form.api_version == wanted).ok_or_else(unknown)
        };
        let (from, to, object) = (form(from)?, form(to)?, serde_json::from_str::<Value>(text));
        let typed = |text: &str| {
            let original = object.as_ref().unwrap_or(&Value::Null);
            (to.write)((from.read)(text)?, original).map_err(Fault::Failed)
        };
        let undecodable = match typed(text) {
            Ok(converted) => return Ok(converted),
            Err(Fault::Failed(failure)) => return Err(failure),
            Err(Fault::Undecodable(fault)) => fault,
        };
        let Ok(object) = &object else { return Err(undecodable.into()) };
        if let Some(convert) = self.partial {
            return convert(object.clone(), &from.version, &to.version);
        }
        let with_stand_ins = |filled: &Value| contain(|| typed(&filled.to_string())).ok()?.ok();
        partial::convert(object, [&from.schema, &to.schema], with_stand_ins).ok_or_else(|| {
            format!("{undecodable}; mend the object, or if a server-side apply took fields out, add `.partial(..)`")
                .into()
        })
    }
}

impl<Hub: Object + Serialize + CustomResourceExt> Default for Versions<Hub> {
    fn default() -> Self {
        Self::new()
    }
}

opaque_debug!(Versions);
