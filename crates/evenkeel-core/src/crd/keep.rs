//! Keeping, in a new schema, what stored objects use.

use super::{
    hazard::{Hazard, Loss, Step},
    schema::{PRESERVES, is_among},
};
use serde_json::Value;

impl Hazard {
    /// Whether this object holds something that the change would take from it.
    pub fn is_used_by(&self, object: &Value) -> bool {
        let is_lost = |value: &Value| match &self.loss {
            Some(Loss::Everything(_) | Loss::Scalars(_)) => true,
            Some(Loss::UnknownMembers(known)) => {
                value.as_object().is_some_and(|it| it.keys().any(|name| !known.contains(name)))
            }
            Some(Loss::Nulls) => value.is_null(),
            Some(Loss::Choices { new, .. }) => !value.is_null() && !is_among(value, new),
            Some(Loss::StoredVersion) | None => false,
        };
        holds_at(object, &self.path, &is_lost)
    }

    /// Takes this one change back out of the new CRD.
    pub fn undo_in(&self, crd: &mut Value) {
        let Some(((_, version), loss)) = self.versions.as_ref().zip(self.loss.as_ref()) else { return };
        let mut versions = crd.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten();
        let root = versions.find(|it| it["name"] == *version).and_then(|it| it.pointer_mut("/schema/openAPIV3Schema"));
        let Some(schema) = root.and_then(|root| self.path.iter().try_fold(root, inside)) else { return };
        match loss {
            Loss::Everything(old) | Loss::Scalars(old) => schema.clone_from(old),
            Loss::UnknownMembers(_) => set(schema, PRESERVES, Some(true.into())),
            Loss::Nulls => set(schema, "nullable", Some(true.into())),
            Loss::Choices { old, new } => {
                let both =
                    |old: &Vec<Value>| new.iter().chain(old.iter().filter(|it| !is_among(it, new))).cloned().collect();
                set(schema, "enum", old.as_ref().map(both));
            }
            Loss::StoredVersion => {}
        }
    }
}

fn holds_at(value: &Value, path: &[Step], test: &impl Fn(&Value) -> bool) -> bool {
    let Some((step, rest)) = path.split_first() else { return test(value) };
    match (step, value) {
        (Step::Field(name), _) => value.get(name).is_some_and(|member| holds_at(member, rest, test)),
        (Step::Items, Value::Array(items)) => items.iter().any(|item| holds_at(item, rest, test)),
        (Step::MapValues, Value::Object(members)) => members.values().any(|member| holds_at(member, rest, test)),
        _ => false,
    }
}

/// It is made if it is missing.
fn inside<'a>(schema: &'a mut Value, step: &Step) -> Option<&'a mut Value> {
    fn member<'a>(value: &'a mut Value, name: &str) -> Option<&'a mut Value> {
        Some(value.as_object_mut()?.entry(name).or_insert_with(|| Value::Object(Default::default())))
    }
    match step {
        Step::Field(name) => member(member(schema, "properties")?, name),
        Step::Items => member(schema, "items"),
        Step::MapValues => member(schema, "additionalProperties"),
    }
}

fn set(schema: &mut Value, name: &str, value: Option<Value>) {
    if let Some(members) = schema.as_object_mut() {
        members.remove(name);
        members.extend(value.map(|value| (name.into(), value)));
    }
}
