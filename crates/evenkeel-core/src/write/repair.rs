//! What stands between a valid intent and the stored object, and the patch that takes it away.
//!
//! The server merges an apply into what is stored, and then checks the result. That can fail though both are valid:
//!
//! - A map or a list that loses its last entry becomes a null. It is emptied by a patch first.
//! - Somebody has put something of theirs in the place of ours, and the two may not stand side by side: a port of the
//!   same name, or another sort of probe. Theirs is made ours in `managedFields`, so the apply removes it in the one
//!   step that puts ours back. The same goes for a default that no longer fits.

use super::{managed::applied_entry, writer::WriteOptions};
use crate::{
    model::{
        Error,
        json::{is_empty_collection, pointer_to},
    },
    object::difference::entries,
};
use serde_json::{Map, Value, json};

/// How the server says that two fields do not go together.
const EXCLUDING: [&str; 3] = ["may not", "may only", "cannot be both"];

/// What a refusal complains of. Paths have no positions, which are those of the merged object and not of ours.
pub(super) struct Obstacles<'a> {
    options: &'a WriteOptions,
    has_null: bool,
    /// Fields whose value must differ between the items of their list, such as `spec.ports.name`.
    clashes: Vec<String>,
    /// Fields that exclude a sibling, or whose members exclude each other, with what the server says of that.
    exclusions: Vec<(String, String)>,
}

impl<'a> Obstacles<'a> {
    pub fn of(refusal: &Error, options: &'a WriteOptions) -> Self {
        let mut obstacles = Self { options, has_null: false, clashes: Vec::new(), exclusions: Vec::new() };
        // Only force takes what is somebody else's, and a subresource cannot change `managedFields`.
        let may_take = options.force && options.subresource().is_none();
        for fault in refusal.causes() {
            let is_about_items = fault.field.contains(']');
            let field: String = fault.field.split(['[', ']']).step_by(2).collect();
            match fault.reason.as_str() {
                _ if fault.message.contains(r#""null""#) => obstacles.has_null = true,
                _ if !may_take => {}
                "FieldValueDuplicate" | "FieldValueRequired" if is_about_items => obstacles.clashes.push(field),
                _ if EXCLUDING.iter().any(|words| fault.message.contains(words)) => {
                    obstacles.exclusions.push((field, fault.message.clone()));
                }
                _ => {}
            }
        }
        obstacles
    }

    pub fn is_empty(&self) -> bool {
        !self.has_null && self.clashes.is_empty() && self.exclusions.is_empty()
    }

    /// The operations of a JSON patch. There are none if the fault is the intent's own.
    pub fn removal(&self, intent: &Value, stored: &Value) -> Vec<Value> {
        let ours = applied_entry(stored, &self.options.manager, self.options.status);
        let mut operations = Vec::new();
        if let Some(ours) = ours.filter(|_| self.has_null) {
            walk(&Place::root(&ours["fieldsV1"], intent, stored), &mut |place| {
                if is_empty_collection(place.intent) && is_wholly_owned(place) {
                    operations.push(json!({"op": "replace", "path": place.pointer, "value": place.intent}));
                }
            });
        }
        let mut taken = Vec::new();
        for entry in entries(stored).filter(|entry| Some(*entry) != ours) {
            walk(&Place::root(&entry["fieldsV1"], intent, stored), &mut |place| {
                let rivals = self.clashing_items(place).into_iter().chain(self.excluded_members(place));
                taken.extend(rivals.map(|name| [&place.steps[..], &[name]].concat()));
            });
        }
        let defaults = self.excluded_defaults(intent, stored);
        if !taken.is_empty() || !defaults.is_empty() {
            let value = self.with_ownership_of(&taken, defaults, intent, stored);
            operations.push(json!({"op": "replace", "path": "/metadata/managedFields", "value": value}));
        }
        operations
    }

    /// The excluded objects that are nobody's, such as a default `rollingUpdate`. Each is a set of fields from the root.
    fn excluded_defaults(&self, intent: &Value, stored: &Value) -> Vec<Value> {
        let unowned = |(field, _): &(String, String)| {
            let value_in = |object| field.split('.').fold(object, |value: &Value, member| &value[member]);
            let steps: Vec<String> = field.split('.').map(|member| format!("f:{member}")).collect();
            let owns = |entry: &Value| !steps.iter().fold(&entry["fieldsV1"], |fields, step| &fields[step]).is_null();
            (value_in(stored).is_object() && value_in(intent).is_null() && !entries(stored).any(owns))
                .then(|| steps.iter().rev().fold(all_fields(value_in(stored)), |inner, step| json!({step: inner})))
        };
        self.exclusions.iter().filter_map(unowned).collect()
    }

    /// Items that the intent lacks, and that have the same value as one of its own where that is not allowed.
    fn clashing_items<'v>(&self, place: &Place<'v>) -> Vec<&'v str> {
        let members = self.clashes.iter().filter_map(|clash| clash.strip_prefix(&place.field)?.strip_prefix('.'));
        let members: Vec<&str> = members.collect();
        let clashes = |theirs: &Value| {
            let mut ours = place.intent.as_array().into_iter().flatten();
            ours.any(|ours| members.iter().any(|member| ours[member] == theirs[member]))
        };
        let is_rival = |name: &&str| {
            item_named(place.intent, name).is_none()
                && item_named(place.stored, name).is_some_and(|(_, it)| clashes(it))
        };
        names(place.fields).filter(is_rival).collect()
    }

    /// Members that have come where one of the intent's has gone, and that the server names or could be meaning.
    fn excluded_members<'v>(&self, place: &Place<'v>) -> Vec<&'v str> {
        let Some(intent) = place.intent.as_object() else { return Vec::new() };
        // The server capitalises a few.
        let said_of = |field: &str| self.exclusions.iter().find(|(named, _)| named.eq_ignore_ascii_case(field));
        let is_named = |member: &str| said_of(&format!("{}.{member}", place.field)).is_some();
        let said_of_all = said_of(&place.field).map_or("", |(_, message)| message);
        let missing: Vec<&String> = intent.keys().filter(|ours| place.stored.get(ours).is_none()).collect();
        let is_rival = |name: &&str| {
            let Some(theirs) = name.strip_prefix("f:").filter(|theirs| !intent.contains_key(*theirs)) else {
                return false;
            };
            // The alternatives of a union are objects, but for the `value` of a variable.
            let is_alternative = place.stored[theirs].is_object() || theirs == "value";
            let is_meant = |ours: &&String| {
                let are_both_said = said_of_all.contains(&format!("{ours} and {theirs}"))
                    || said_of_all.contains(&format!("{theirs} and {ours}"));
                are_both_said || (is_alternative && (is_named(ours) || said_of_all.contains("more than one")))
            };
            is_named(theirs) || missing.iter().any(is_meant)
        };
        names(place.fields).filter(is_rival).collect()
    }

    /// The object's `managedFields`, with these fields moved from whoever has them to our own entry.
    fn with_ownership_of(
        &self,
        taken: &[Vec<&str>],
        defaults: Vec<Value>,
        intent: &Value,
        stored: &Value,
    ) -> Vec<Value> {
        let ours = applied_entry(stored, &self.options.manager, false);
        let mut others: Vec<Value> = entries(stored).filter(|entry| Some(*entry) != ours).cloned().collect();
        let mut ours = ours.cloned().unwrap_or_else(|| {
            let (manager, api_version) = (&self.options.manager, &intent["apiVersion"]);
            json!({"manager": manager, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"})
        });
        for steps in taken {
            for other in &mut others {
                if let Some(fields) = take_fields(&mut other["fieldsV1"], steps) {
                    let nested = steps.iter().rev().fold(fields, |inner, step| json!({*step: inner}));
                    add_fields(&mut ours["fieldsV1"], nested);
                }
            }
        }
        defaults.into_iter().for_each(|fields| add_fields(&mut ours["fieldsV1"], fields));
        others.retain(|other| !is_empty_collection(&other["fieldsV1"]));
        others.push(ours);
        others
    }
}

/// Whether the server has stored a null where the intent has an empty map or list.
pub(super) fn has_null_for_empty(intent: &Value, stored: &Value) -> bool {
    match (intent, stored) {
        (_, Value::Null) => is_empty_collection(intent),
        (Value::Object(members), _) => {
            members.iter().any(|(name, member)| stored.get(name).is_some_and(|it| has_null_for_empty(member, it)))
        }
        (Value::Array(ours), Value::Array(items)) if ours.len() == items.len() => {
            ours.iter().zip(items).any(|(ours, item)| has_null_for_empty(ours, item))
        }
        _ => false,
    }
}

/// One place in one manager's fields, in the intent and in the stored object.
struct Place<'v> {
    fields: &'v Value,
    intent: &'v Value,
    stored: &'v Value,
    /// The way here in the manager's fields, in a refusal, and in the stored object.
    steps: Vec<&'v str>,
    field: String,
    pointer: String,
}

impl<'v> Place<'v> {
    fn root(fields: &'v Value, intent: &'v Value, stored: &'v Value) -> Self {
        Self { fields, intent, stored, steps: Vec::new(), field: String::new(), pointer: String::new() }
    }

    fn child(&self, name: &'v str) -> Option<Self> {
        let (intent, stored, field, pointer) = match name.strip_prefix("f:") {
            Some(member) => {
                let field = if self.field.is_empty() { member.into() } else { format!("{}.{member}", self.field) };
                (self.intent.get(member)?, self.stored.get(member)?, field, pointer_to(&self.pointer, member))
            }
            None => {
                let (at, stored) = item_named(self.stored, name)?;
                (item_named(self.intent, name)?.1, stored, self.field.clone(), format!("{}/{at}", self.pointer))
            }
        };
        let steps = [&self.steps[..], &[name]].concat();
        Some(Self { fields: &self.fields[name], intent, stored, steps, field, pointer })
    }
}

/// Visits each place that all three have.
fn walk<'v>(place: &Place<'v>, visit: &mut impl FnMut(&Place<'v>)) {
    visit(place);
    names(place.fields).filter_map(|name| place.child(name)).for_each(|child| walk(&child, visit));
}

fn names(fields: &Value) -> impl Iterator<Item = &str> {
    fields.as_object().into_iter().flat_map(Map::keys).map(String::as_str).filter(|name| *name != ".")
}

/// The item that a `k:` name stands for. An intent may leave out a key that has a default, such as a port's protocol.
fn item_named<'v>(list: &'v Value, name: &str) -> Option<(usize, &'v Value)> {
    let key: Map<String, Value> = serde_json::from_str(name.strip_prefix("k:")?).ok()?;
    let may_be_default = |member: &str, value: &Value| member != "protocol" || value == "TCP";
    let has_key = |item: &Value| {
        key.iter()
            .all(|(member, value)| item.get(member).map_or_else(|| may_be_default(member, value), |it| it == value))
    };
    list.as_array()?.iter().enumerate().find(|(_, item)| has_key(item))
}

/// Whether the stored map or list has entries, and all of them are the manager's.
fn is_wholly_owned(place: &Place<'_>) -> bool {
    let entries = place.stored.as_object().map(Map::len).or(place.stored.as_array().map(Vec::len));
    entries.is_some_and(|entries| entries > 0 && entries == names(place.fields).count())
}

/// Takes out what lies at the end of `steps`, and the parents that held nothing else.
fn take_fields(fields: &mut Value, steps: &[&str]) -> Option<Value> {
    let (fields, (step, rest)) = (fields.as_object_mut()?, steps.split_first()?);
    if rest.is_empty() {
        return fields.remove(*step);
    }
    let taken = take_fields(fields.get_mut(*step)?, rest)?;
    fields.retain(|name, inner| name != step || !is_empty_collection(inner));
    Some(taken)
}

fn add_fields(fields: &mut Value, more: Value) {
    match (fields.as_object_mut(), more) {
        (Some(fields), Value::Object(more)) => {
            more.into_iter().for_each(|(name, inner)| add_fields(fields.entry(name).or_insert(Value::Null), inner));
        }
        (_, more) => *fields = more,
    }
}

/// The set of fields that owns all of a value.
pub(crate) fn all_fields(value: &Value) -> Value {
    let Some(members) = value.as_object() else { return json!({}) };
    let members = members.iter().map(|(name, member)| (format!("f:{name}"), all_fields(member)));
    Value::Object(members.chain([(".".into(), json!({}))]).collect())
}
