//! Creates and updates, and the path to the store that patches share with them.

use http::Method;
use serde_json::{Value, json};

use super::admission::Operation;
use super::{Exchange, Result, convert, invalid_option, validation};
use crate::simulated::model::failure::{Cause, Failure};
use crate::simulated::model::json::{self, Json};
use crate::simulated::model::shared::Shared;
use crate::simulated::model::{names, time};
use crate::simulated::ownership::{Author, equal_but_for_times};
use crate::simulated::schema::validate;
use crate::simulated::state::deletion;
use crate::simulated::state::store::revision_of;

/// What etcd takes in one request.
const LARGEST_OBJECT: usize = 3 << 19;
const SYSTEM_FIELDS: [&str; 5] =
    ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"];

impl Exchange<'_> {
    pub(super) fn create(&mut self) -> Result<(u16, Shared)> {
        let mut object = self.request.object()?;
        self.decode(&mut object, Failure::bad_request)?;
        self.check_identity(&mut object)?;
        SYSTEM_FIELDS.iter().for_each(|field| object.set_meta(field, Value::Null));
        self.track(&self.kind.blank, &mut object)?;
        self.insert(object)
    }

    pub(super) fn update(&mut self) -> Result<(u16, Shared)> {
        let mut new = self.request.object()?;
        self.decode(&mut new, Failure::bad_request)?;
        self.check_identity(&mut new)?;
        let live = self.live()?;
        if live.is_none() && !(self.kind.is_created_by_update() && self.target.subresource.is_empty()) {
            return Err(self.not_found().into());
        }
        let old = live.as_deref().unwrap_or(&self.kind.blank);
        self.check_precondition("uid", new.meta("uid"), old)?;
        self.track(old, &mut new)?;
        match live {
            Some(old) => Ok((200, self.replace(&old, new)?)),
            None => self.insert_instead(new),
        }
    }

    /// Decodes a body, or what a patch made. `refuse` makes the failure, which differs between the two.
    pub(super) fn decode(&mut self, object: &mut Value, refuse: impl Fn(String) -> Failure) -> Result<(), Failure> {
        let kind = self.kind;
        for (field, wanted) in [("apiVersion", &kind.api_version), ("kind", &kind.name)] {
            if kind.custom.is_none() && object[field].text().is_empty() {
                object.set(&[field], wanted.as_str());
            } else if object[field] != *wanted {
                return Err(refuse(format!("the {field} in the data ({}) is not {wanted}", object[field])));
            }
        }
        // An empty list clears the entries as `[{}]` does, but decoding would drop it.
        if kind.custom.is_none() && object.meta("managedFields").as_array().is_some_and(Vec::is_empty) {
            object.set_meta("managedFields", json!([{}]));
        }
        let mut unknown = Vec::new();
        kind.conform(object, &mut unknown).map_err(&refuse)?;
        kind.default(object);
        let complaints: Vec<_> = unknown.iter().map(|field| format!("unknown field {field:?}")).collect();
        match self.request.param("fieldValidation") {
            "Strict" if !unknown.is_empty() => {
                return Err(refuse(format!("strict decoding error: {}", complaints.join(", "))));
            }
            "" | "Warn" | "Strict" => self.warnings.extend(complaints),
            "Ignore" => {}
            _ => {
                return Err(invalid_option(Cause::new(
                    "FieldValueNotSupported",
                    "fieldValidation",
                    "Unsupported value",
                )));
            }
        }
        Ok(())
    }

    /// The object must be the one that the URL names.
    pub(super) fn check_identity(&self, object: &mut Value) -> Result<(), Failure> {
        let (namespace, name) = (&self.target.namespace, &self.target.name);
        if self.kind.namespaced && object.meta("namespace").as_str().is_some_and(|sent| sent != namespace) {
            let message = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(Failure::bad_request(message));
        }
        object.set_meta("namespace", self.kind.namespaced.then_some(namespace.as_str()));
        if !name.is_empty() && object.meta("name") != name {
            let sent = object.meta("name").text();
            return Err(Failure::bad_request(format!(
                "the name of the object ({sent}) does not match the name on the URL ({name})"
            )));
        }
        Ok(())
    }

    /// `field` is `uid` or `resourceVersion`.
    pub(super) fn check_precondition(&self, field: &str, wanted: &Value, object: &Value) -> Result<(), Failure> {
        if wanted.is_null() || wanted == object.meta(field) {
            return Ok(());
        }
        let why = format!("Precondition failed: {field} in precondition: {wanted}, in object: {}", object.meta(field));
        Err(Failure::conflict(&self.kind.resource, object.meta("name").text(), why))
    }

    /// Has the author of this request do `work`.
    pub(super) fn as_author<T>(&self, work: impl FnOnce(Author) -> Result<T>) -> Result<T> {
        let manager = match self.request.param("fieldManager") {
            "" => &self.request.agent,
            long if long.len() > 128 => {
                return Err(invalid_option(Cause::new("FieldValueTooLong", "fieldManager", "Too long")).into());
            }
            named => named,
        };
        let subresource = if self.target.subresource == "finalize" { "" } else { &self.target.subresource };
        let versions = &convert::Converter { kind: self.kind, replies: self.replies };
        // The entry of a scale has no time.
        let time = if subresource == "scale" { String::new() } else { time::format(self.now) };
        work(Author { versions, ..self.kind.author(manager, subresource, time) })
    }

    /// Writes the `managedFields` of `new`.
    pub(super) fn track(&self, old: &Value, new: &mut Value) -> Result<()> {
        // Such a write can still succeed, if the wrong value is in a part that its subresource ignores.
        if self.kind.custom.is_some() && !validate::is_well_typed(&self.kind.schema, new) {
            new.set_meta("managedFields", Value::Null);
            return Ok(());
        }
        self.as_author(|author| author.update(old, new))
    }

    /// Creates what an update or an apply did not find. The version that it names is ignored.
    pub(super) fn insert_instead(&mut self, mut object: Value) -> Result<(u16, Shared)> {
        self.authorize_also("create")?;
        SYSTEM_FIELDS.iter().for_each(|field| object.set_meta(field, Value::Null));
        self.insert(object)
    }

    fn insert(&mut self, mut object: Value) -> Result<(u16, Shared)> {
        self.check_room(object.meta("name").text())?;
        self.mutate(Operation::Create, None, &mut object)?;
        if let (None, Some(prefix)) = (object.meta("name").as_str(), object.meta("generateName").as_str()) {
            object.set_meta("name", names::generate(prefix, &mut self.random));
        }
        object.set_meta("uid", names::uuid(&mut self.random));
        object.set_meta("creationTimestamp", time::format(self.now));
        self.kind.prepare_new(&mut object);
        self.validate(None, &object)?;
        self.admit(Operation::Create, None, Some(&object))?;
        if revision_of(&object) != 0 && !self.dry_run && self.request.method == Method::POST {
            return Err(Failure::unclassified("resourceVersion should not be set on objects to be created").into());
        }
        if self.state.store.get(&self.kind.place_of(&object)).is_some() {
            return Err(Failure::already_exists(&self.kind.resource, object.meta("name").text()).into());
        }
        Ok((201, self.commit(object)?))
    }

    /// Puts `new` in the place of `old`. Both are in the request's version.
    pub(super) fn replace(&mut self, old: &Value, mut new: Value) -> Result<Shared> {
        // The webhooks of a scale see the Scale, and have had their say.
        let is_reviewed = self.target.subresource != "scale";
        if is_reviewed {
            self.mutate(Operation::Update, Some(old), &mut new)?;
        }
        self.check_version(old, &new)?;
        new.copy_from(old, &["metadata", "resourceVersion"]);
        self.kind.prepare_change(&self.target.subresource, old, &mut new);
        for field in SYSTEM_FIELDS {
            let is_forced = field.ends_with("Timestamp") && !old.meta(field).is_null();
            if is_forced || new.meta(field).is_null() {
                new.copy_from(old, &["metadata", field]);
            }
        }
        self.validate(Some(old), &new)?;
        if equal_but_for_times(old, &new) && !self.looks_changed {
            new.copy_from(old, &["metadata", "managedFields"]);
        }
        if is_reviewed {
            self.admit(Operation::Update, Some(old), Some(&new))?;
        }
        if deletion::is_released(self.kind, old, &new) {
            if !self.dry_run {
                self.state.store.remove(&self.kind.place_of(old));
            }
            return Ok(new.into());
        }
        self.commit(new)
    }

    fn check_version(&self, old: &Value, new: &Value) -> Result<(), Failure> {
        let (kind, sent) = (self.kind, new.meta("resourceVersion").text());
        match sent.parse::<u64>().or_else(|error| if sent.is_empty() { Ok(0) } else { Err(error) }) {
            Err(error) => Err(Failure::unclassified(format!("resourceVersion: {error}"))),
            Ok(0) if kind.needs_version() => {
                Err(self
                    .invalid(old, &[Cause::invalid("metadata.resourceVersion", "0: must be specified for an update")]))
            }
            Ok(version) if version == 0 || version == revision_of(old) => Ok(()),
            Ok(_) => Err(Failure::conflict(
                &kind.resource,
                &self.target.name,
                "the object has been modified; please apply your changes to the latest version and try again",
            )),
        }
    }

    fn validate(&mut self, old: Option<&Value>, new: &Value) -> Result<(), Failure> {
        let causes = validation::check(self.kind, old, new, self.warnings);
        if causes.is_empty() { Ok(()) } else { Err(self.invalid(new, &causes)) }
    }

    /// Stores `object`, and returns it as it is read back.
    fn commit(&mut self, object: Value) -> Result<Shared> {
        if self.dry_run {
            return Ok(object.into());
        }
        let place = self.kind.place_of(&object);
        let stored = convert::for_storage(self.kind, object, self.replies)?;
        // The last call of a webhook comes before the write.
        let is_converted = stored["apiVersion"] != self.kind.api_version;
        let convert = || convert::to_version(self.kind, stored.clone(), &self.kind.api_version, self.replies);
        let converted = is_converted.then(convert).transpose()?;
        let is_tidy = !self.is_untidy && !self.state.store.untidy.contains(&place);
        if let Some(same) = self.state.store.get(&place).filter(|old| is_tidy && ***old == stored) {
            return Ok(converted.map_or_else(|| same.clone(), Shared::from));
        }
        // Few requests are large enough for the object to be worth measuring.
        if self.request.body.len() > 1 << 14 && json::encode(&stored).len() > LARGEST_OBJECT {
            return Err(Failure::unclassified("etcdserver: request is too large").into());
        }
        let stored = self.state.store.put(&place, stored);
        self.state.store.untidy.extend(self.is_untidy.then_some(place));
        let Some(mut answer) = converted else { return Ok(stored) };
        answer.copy_from(&stored, &["metadata", "resourceVersion"]);
        Ok(answer.into())
    }
}
