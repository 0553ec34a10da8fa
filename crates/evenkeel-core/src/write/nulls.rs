//! Which nulls are values.
//!
//! In a free-form field a null means something: to a Helm chart, "remove this default". Anywhere else the server would
//! refuse it or put a default in its place, so it leaves the field out.

use super::{host::Host, intent::Intent, writer::Writer};
use crate::{
    model::{
        Kind,
        json::{has_null, without_nulls},
    },
    object::decode::is_built_in,
};
use serde_json::Value;

const FREE_FORM: &str = "x-kubernetes-preserve-unknown-fields";

/// The kind's schema in the OpenAPI document of its group and version.
pub fn schema_of(document: &Value, kind: &Kind) -> Option<Value> {
    let describes_it = |schema: &&Value| {
        let mut kinds = schema["x-kubernetes-group-version-kind"].as_array().into_iter().flatten();
        kinds.any(|it| it["group"] == kind.group() && it["version"] == kind.version() && it["kind"] == kind.name())
    };
    document["components"]["schemas"].as_object()?.values().find(describes_it).cloned()
}

fn keep_free_form_nulls(value: &mut Value, schema: &Value) {
    let takes_anything = schema[FREE_FORM] == true || schema["additionalProperties"] == true;
    match value {
        Value::Object(members) => members.retain(|name, member| {
            let entry = Some(&schema["additionalProperties"]).filter(|entry| entry.is_object());
            let described = schema["properties"].get(name);
            // The schema may be a little old, and not know of a free-form field that has just been added.
            if described.or(entry).is_none() {
                return takes_anything || !member.is_null();
            }
            keep_free_form_nulls(member, described.or(entry).unwrap_or(&Value::Null));
            let takes_null = |entry: &Value| entry[FREE_FORM] == true && entry["nullable"] == true;
            !member.is_null() || (described.is_none() && entry.is_some_and(takes_null))
        }),
        Value::Array(_) if takes_anything && schema["items"].is_null() => {}
        Value::Array(items) => items.iter_mut().for_each(|item| keep_free_form_nulls(item, &schema["items"])),
        _ => {}
    }
}

impl<H: Host> Writer<'_, H> {
    /// Says whether some are left only because there is no schema, as just after a CRD has been made.
    pub(super) async fn drop_meaningless_nulls(&self, object: &mut Value) -> bool {
        if !has_null(object) {
            return false;
        }
        if is_built_in(self.kind) {
            *object = without_nulls(object.take());
            return false;
        }
        let Some(schema) = self.host.schema().await else { return true };
        keep_free_form_nulls(object, &schema);
        false
    }

    pub(super) async fn check_nulls(&self, intent: &mut Intent) {
        intent.has_unchecked_nulls = self.drop_meaningless_nulls(&mut intent.object).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_null_stays_only_where_the_schema_takes_anything() {
        let free = json!({"type": "object", FREE_FORM: true, "nullable": true, "properties": {"known": {}}});
        let schema = json!({"properties": {"values": free, "unset": free, "list": {"items": free}, "typed": {}}});
        let mut object = json!({
            "values": {"a": {"b": null}, "c": null, "known": null},
            "unset": null,
            "list": [{"d": null}],
            "typed": {"e": null},
        });
        keep_free_form_nulls(&mut object, &schema);
        assert_eq!(object, json!({"values": {"a": {"b": null}, "c": null}, "list": [{"d": null}], "typed": {}}));
    }

    #[test]
    fn fuzzing_no_schema_takes_anything_but_nulls() {
        let free = json!({FREE_FORM: true, "nullable": true});
        let schema = json!({"properties": {"a": {"items": free}, "b": {"additionalProperties": free}}});
        let object = json!({"a": [{"c": null}, null], "b": {"d": null, "e": 1}, "f": null});
        crate::testing::seeds::fuzz_json(&[[schema, object]], |[schema, object]| {
            let mut kept = object.clone();
            keep_free_form_nulls(&mut kept, &schema);
            assert_eq!(without_nulls(kept), without_nulls(object));
        });
    }
}
