use super::host::{Outgoing, Verb};
use crate::{model::Version, object::Record};
use serde_json::{Map, Value, json};

/// The conditions of a write.
#[derive(Clone, Debug, Default)]
pub struct Preconditions {
    pub uid: Option<String>,
    pub version: Option<Version>,
}

impl Preconditions {
    pub fn of(record: &Record) -> Self {
        Self { uid: Some(record.uid().into()), version: Some(record.version.clone()) }
    }

    /// No object has version 1, and a missing one ignores the condition. So a write under this can only create.
    pub fn absence() -> Self {
        Self { uid: None, version: Some(Version::numbered(1)) }
    }

    /// Takes out those that the caller put in an object's metadata.
    pub fn take_from(object: &mut Value) -> Self {
        let mut take = |name| match metadata(object)?.remove(name)? {
            Value::String(text) if !text.is_empty() => Some(text),
            _ => None,
        };
        Self { uid: take("uid"), version: take("resourceVersion").as_deref().map(Version::parse) }
    }

    /// Takes out those that a JSON patch states, by setting them.
    pub fn take_from_operations(operations: &mut Vec<Value>) -> Self {
        let mut take = |path: &str| {
            let sets_it = |it: &mut Value| {
                (it["op"] == "add" || it["op"] == "replace")
                    && it["path"] == path
                    && it["value"].as_str().is_some_and(|text| !text.is_empty())
            };
            operations.extract_if(.., sets_it).last()?["value"].as_str().map(String::from)
        };
        Self { uid: take("/metadata/uid"), version: take("/metadata/resourceVersion").as_deref().map(Version::parse) }
    }

    pub fn stated_in(request: &Outgoing) -> Self {
        Self::take_from_request(&mut request.clone())
    }

    fn take_from_request(Outgoing { verb, body, .. }: &mut Outgoing) -> Self {
        let take_from = |options: Option<&mut Value>| {
            let stated = options.and_then(Value::as_object_mut).and_then(|options| options.remove("preconditions"));
            Self::take_from(&mut json!({"metadata": stated}))
        };
        match body {
            _ if *verb == Verb::Delete => take_from(Some(body)),
            _ if body["kind"] == "Eviction" => take_from(body.get_mut("deleteOptions")),
            Value::Array(operations) => Self::take_from_operations(operations),
            _ => Self::take_from(body),
        }
    }

    /// These, and where they say nothing, the others.
    pub fn or(&self, others: Self) -> Self {
        Self { uid: self.uid.clone().or(others.uid), version: self.version.clone().or(others.version) }
    }

    pub fn are_met_by(&self, record: &Record) -> bool {
        self.uid.as_ref().is_none_or(|uid| uid == record.uid())
            && self.version.as_ref().is_none_or(|version| *version == record.version)
    }

    /// The metadata fields that state them.
    pub fn fields(&self) -> impl Iterator<Item = (String, Value)> + use<> {
        let uid = self.uid.clone().filter(|uid| !uid.is_empty()).map(|uid| ("uid", uid));
        let version = self.version.as_ref().map(|version| ("resourceVersion", version.to_string()));
        uid.into_iter().chain(version).map(|(name, text)| (name.into(), text.into()))
    }

    pub fn put_in(&self, mut object: Value) -> Value {
        if (self.uid.is_some() || self.version.is_some())
            && let Some(metadata) = ensure_metadata(&mut object)
        {
            metadata.extend(self.fields());
        }
        object
    }
}

impl Outgoing {
    pub fn unconditional(&self) -> Self {
        let mut request = self.clone();
        Preconditions::take_from_request(&mut request);
        request
    }
}

pub(super) fn metadata(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object.get_mut("metadata")?.as_object_mut()
}

/// `None` if `object` or its metadata is something other than a JSON object.
pub(super) fn ensure_metadata(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object.as_object_mut()?.entry("metadata").or_insert_with(|| Map::new().into()).as_object_mut()
}
