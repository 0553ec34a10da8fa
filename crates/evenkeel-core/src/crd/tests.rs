use super::*;
use crate::{
    model::Key,
    testing::seeds::{fuzz, fuzz_json},
};
use serde_json::{Value, json};

fn version(name: &str, storage: bool, spec: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"spec": spec}});
    json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": schema}})
}

fn crd(versions: &[Value]) -> Value {
    json!({"metadata": {"name": "a.b"}, "spec": {"scope": "Namespaced", "names": {"kind": "A"}, "versions": versions}})
}

fn with_field(field: Value) -> Value {
    let properties = if field.is_null() { json!({}) } else { json!({"f": field}) };
    crd(&[version("v1", true, json!({"type": "object", "properties": properties}))])
}

fn told(old: &Value, new: &Value) -> Vec<String> {
    hazards(Definition(old), Definition(new)).iter().map(ToString::to_string).collect()
}

/// The first of each pair takes more than the second.
fn narrowings() -> Vec<(Value, Value, &'static str)> {
    let typed = |name: &str, mut more: Value| {
        more["type"] = name.into();
        more
    };
    let [text, int, list, object] = ["string", "integer", "array", "object"].map(|name| move |more| typed(name, more));
    let none = || json!({});
    let member = || json!({"a": text(none())});
    vec![
        (text(none()), Value::Null, "f goes"),
        (typed("number", none()), int(none()), "f changes its type from number to integer"),
        (json!({"x-kubernetes-int-or-string": true}), text(none()), "from integer or string to string"),
        (json!({"x-kubernetes-preserve-unknown-fields": true}), text(none()), "from anything to string"),
        (text(json!({"nullable": true})), text(none()), "can no longer be null"),
        (text(json!({"enum": ["a", "b"]})), text(json!({"enum": ["a"]})), r#"no longer takes ["b"]"#),
        (text(none()), text(json!({"enum": ["a"]})), "is now limited"),
        (int(json!({"minimum": -1})), int(json!({"minimum": 0.0})), "minimum 0 in place of -1"),
        (int(json!({"maximum": 5})), int(json!({"maximum": 5, "exclusiveMaximum": true})), "exclusive"),
        (int(json!({"format": "int64"})), int(json!({"format": "int32"})), "new format"),
        (text(none()), text(json!({"maxLength": 5})), "maxLength 5 in place of none"),
        (list(json!({"minItems": 0})), list(json!({"minItems": 1})), "minItems"),
        (text(none()), text(json!({"pattern": "^a"})), "new pattern"),
        (text(none()), text(json!({"x-kubernetes-validations": [{"rule": "self != ''"}]})), "new rule"),
        (
            object(json!({"properties": member()})),
            object(json!({"properties": member(), "required": ["a"]})),
            "f.a is now required",
        ),
        (object(json!({"x-kubernetes-preserve-unknown-fields": true})), object(none()), "no longer keeps unknown"),
        (
            list(json!({"items": object(json!({"properties": member()}))})),
            list(json!({"items": object(none())})),
            "f[].a goes",
        ),
        (
            object(json!({"additionalProperties": text(none())})),
            object(json!({"additionalProperties": text(json!({"minLength": 1}))})),
            "f.* has the minLength",
        ),
        (object(json!({"x-kubernetes-embedded-resource": true})), object(none()), "no longer an embedded"),
        (
            object(json!({"properties": {"a": text(json!({"default": ""}))}, "required": ["a"]})),
            object(json!({"properties": member(), "required": ["a"]})),
            "has no default",
        ),
        (
            object(json!({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]})),
            object(json!({"oneOf": [{"required": ["a"]}]})),
            "new oneOf",
        ),
        (list(json!({"x-kubernetes-preserve-unknown-fields": true})), list(none()), "no longer keeps unknown"),
    ]
}

#[test]
fn each_narrowing_is_named_and_its_reverse_is_no_hazard() {
    for (wide, narrow, words) in narrowings() {
        let (wide, narrow) = (with_field(wide), with_field(narrow));
        let found = told(&wide, &narrow);
        assert!(
            found.len() == 1 && found[0].starts_with("v1: spec.f") && found[0].contains(words),
            "{words}: {found:?}"
        );
        assert_eq!(told(&narrow, &wide), [""; 0], "{words}");
        assert_eq!(told(&narrow, &narrow), [""; 0], "{words}");
    }
}

#[test]
fn what_has_been_undone_is_no_longer_a_hazard() {
    let mut undone = 0;
    for (wide, narrow, words) in narrowings() {
        let (wide, mut narrow) = (with_field(wide), with_field(narrow));
        let hazard = hazards(Definition(&wide), Definition(&narrow)).remove(0);
        if hazard.version_to_read().is_some() {
            hazard.undo_in(&mut narrow);
            assert_eq!(told(&wide, &narrow), [""; 0], "{words}");
            undone += 1;
        }
    }
    assert_eq!(undone, 11);
}

#[test]
fn only_an_object_that_holds_what_would_be_lost_uses_it() {
    let hazard = |at: usize| {
        let (wide, narrow, _) = narrowings().remove(at);
        hazards(Definition(&with_field(wide)), Definition(&with_field(narrow))).remove(0)
    };
    for (at, unused, used) in [
        (4, json!("a"), Value::Null),
        (5, json!("a"), json!("b")),
        (15, json!({}), json!({"x": 1})),
        (16, json!([{}]), json!([{}, {"a": ""}])),
    ] {
        assert!(hazard(at).is_used_by(&json!({"spec": {"f": used}})), "{at}");
        assert!(!hazard(at).is_used_by(&json!({"spec": {"f": unused}})) && !hazard(at).is_used_by(&json!({})), "{at}");
    }
}

#[test]
fn a_new_list_type_is_a_hazard_either_way_and_a_default_excuses_a_required_field() {
    let [plain, set] =
        [json!({"type": "array"}), json!({"type": "array", "x-kubernetes-list-type": "set"})].map(with_field);
    assert_eq!(told(&plain, &set), ["v1: spec.f changes its x-kubernetes-list-type from atomic to set"]);
    assert_eq!(told(&set, &plain).len(), 1);
    let defaulted =
        json!({"type": "object", "required": ["a"], "properties": {"a": {"type": "string", "default": ""}}});
    assert_eq!(told(&with_field(json!({"type": "object"})), &with_field(defaulted)), [""; 0]);
}

#[test]
fn a_map_whose_values_lose_their_schema_loses_their_members() {
    let map = |values| with_field(json!({"type": "object", "additionalProperties": values}));
    let (typed, untyped) = (map(json!({"type": "object", "properties": {"a": {"type": "string"}}})), map(json!(true)));
    assert!(hazards(Definition(&typed), Definition(&untyped))[0].destroys_data());
}

#[test]
fn versions_scope_and_conversion_are_compared() {
    let spec = |name: &str| json!({"type": "object", "properties": {name: {"type": "string"}}});
    let (v1, v2) = (|storage| version("v1", storage, spec("old")), |storage| version("v2", storage, spec("new")));
    let converting = |mut crd: Value| {
        crd["spec"]["conversion"] = json!({"strategy": "Webhook"});
        crd
    };
    let (first, mut both, last) = (crd(&[v1(true)]), converting(crd(&[v1(false), v2(true)])), crd(&[v2(true)]));
    assert_eq!(told(&first, &both), [""; 0]);
    assert_eq!(
        told(&first, &crd(&[v1(false), v2(true)])),
        ["v1, once written as v2: spec.old goes, and its values with it"]
    );
    assert_eq!(told(&both, &last), ["v1 is no longer served, which breaks its clients"]);
    both["status"] = json!({"storedVersions": ["v1", "v2"]});
    assert!(told(&both, &last)[0].starts_with("the stored version v1 goes"));
    assert!(told(&both, &crd(&[v1(false), v2(true)]))[0].starts_with("the conversion webhook goes"));
    let mut everywhere = first.clone();
    everywhere["spec"]["scope"] = "Cluster".into();
    assert!(told(&first, &everywhere)[0].starts_with("the scope changes"));
}

#[test]
fn a_checkpoint_of_format_1_counts_only_for_the_generation_that_made_it() {
    let recorded = r#"{"version":1,"uid":"u","generation":3,"namespace":"shop","name":"a"}"#;
    let crd = |generation| json!({"metadata": {"uid": "u", "generation": generation, "annotations": {MIGRATION_ANNOTATION: recorded}}});
    assert_eq!(Checkpoint::of(Definition(&crd(3))), Some(Key::new("shop", "a")));
    assert_eq!(Checkpoint::after(&Key::new("shop", "a"), Definition(&crd(3))).to_annotation(), recorded);
    assert_eq!(Checkpoint::of(Definition(&crd(4))), None);
}

#[test]
fn a_conversion_webhook_that_moves_or_goes_is_an_obstacle() {
    let converting = |config: Value| {
        let mut crd = with_field(Value::Null);
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"clientConfig": config}});
        crd
    };
    let [here, there] = ["platform", "shop-system"].map(|it| json!({"service": {"namespace": it, "name": "shop"}}));
    let installed = converting(json!({"service": here["service"], "caBundle": "AA=="}));
    let obstacle = |new: Value| obstacle_to_applying(Definition(&installed), Definition(&new));
    assert_eq!(obstacle(converting(here)), None);
    assert!(obstacle(converting(there)).unwrap().contains("platform/shop to the Service shop-system/shop"));
    assert!(obstacle(with_field(Value::Null)).unwrap().contains("kubectl patch crd a.b"));
}

#[test]
fn a_migration_retires_the_stored_versions_and_those_that_the_program_lacks() {
    let versions = |names: &[&str]| crd(&Vec::from_iter(names.iter().map(|it| version(it, *it == "v2", json!({})))));
    let (mut installed, ours) = (versions(&["v0", "v1", "v2", "v3"]), versions(&["v1", "v2", "v3"]));
    installed["status"] = json!({"storedVersions": ["v1", "v2"]});
    let naming = |names: [&str; 5]| json!({"metadata": {"managedFields": names.map(|name| json!({"apiVersion": format!("/{name}")}))}});
    let retirement = Retirement::by_migration(Definition(&installed), Definition(&ours));
    let (old, new) = (naming(["gone", "v0", "v1", "v2", "v3"]), naming(["v2", "v2", "v2", "v2", "v3"]));
    assert_eq!(retirement.patch_for(&old), new);
    assert!(retirement.is_named_by(&old) && !retirement.is_named_by(&new));
}

#[test]
fn without_a_conversion_each_new_version_must_take_what_is_stored() {
    let spec = |field: Value| json!({"type": "object", "properties": field});
    let (wide, narrow) = (json!({"n": {"type": "integer"}}), json!({"n": {"type": "integer", "maximum": 5}}));
    let v1 = |storage| version("v1", storage, spec(wide.clone()));
    let (old, lacking) = (crd(&[v1(true)]), crd(&[v1(true), version("v2", false, spec(json!({})))]));
    assert_eq!(told(&old, &lacking), ["v1, once written as v2: spec.n goes, and its values with it"]);
    assert_eq!(told(&lacking, &lacking), [""; 0]);
    let mut stricter = crd(&[v1(false), version("v2", true, spec(narrow))]);
    assert_eq!(told(&old, &stricter), ["v1, once written as v2: spec.n has the maximum 5 in place of none"]);
    stricter["spec"]["conversion"] = json!({"strategy": "Webhook"});
    assert!(obstacle_to_applying(Definition(&old), Definition(&stricter)).unwrap().contains("go on storing v1"));
}

#[test]
fn a_subresource_or_a_selectable_field_that_goes_is_named() {
    let (mut rich, plain) = (with_field(Value::Null), with_field(Value::Null));
    rich["spec"]["versions"][0]["subresources"] = json!({"status": {}, "scale": {}});
    rich["spec"]["versions"][0]["selectableFields"] = json!([{"jsonPath": ".spec.f"}]);
    assert_eq!((told(&rich, &plain).len(), told(&plain, &rich).len()), (3, 0));
}

#[test]
fn a_round_trip_may_respell_a_value_or_drop_an_empty_one_but_not_lose_one() {
    let before = json!({"metadata": {"a": 1}, "spec": {"time": "60s", "none": [], "list": [{"a": 1, "b": 2}]}});
    assert_eq!(first_lost_field(&before, &json!({"spec": {"time": "1m", "list": [{"a": 1, "b": 2}]}})), None);
    let lost = first_lost_field(&before, &json!({"spec": {"time": "1m", "list": [{"a": 1}]}}));
    assert_eq!(lost.as_deref(), Some("spec.list[0].b"));
}

/// Whether the parts that lead to other schemas have the forms that the server demands.
fn is_schema(schema: &Value) -> bool {
    let are_schemas = |members: &Value| members.as_object().is_some_and(|members| members.values().all(is_schema));
    schema.is_object()
        && schema.get("properties").is_none_or(are_schemas)
        && schema.get("items").is_none_or(is_schema)
        && schema.get("additionalProperties").is_none_or(|it| it.is_boolean() || is_schema(it))
}

#[test]
fn fuzzing_an_install_keeps_all_that_would_be_destroyed() {
    let samples = Vec::from_iter(narrowings().into_iter().map(|(wide, narrow, _)| [wide, narrow]));
    fuzz_json(&samples, |[old, new]| {
        if !is_schema(&old) || !is_schema(&new) {
            return;
        }
        let (old, mut new) = (with_field(old), with_field(new));
        assert_eq!(told(&old, &old), [""; 0]);
        let destructive = |new: &Value| {
            Vec::from_iter(hazards(Definition(&old), Definition(new)).into_iter().filter(Hazard::destroys_data))
        };
        destructive(&new).iter().for_each(|hazard| hazard.undo_in(&mut new));
        assert_eq!(destructive(&new), [], "from {old} to {new}");
    });
}

#[test]
fn fuzzing_each_hazard_of_any_two_files_is_one_line() {
    let spec =
        |kind: &str| json!({"type": "object", "properties": {"f": {"type": kind, "enum": [1], "nullable": true}}});
    let mut old = crd(&[
        version("v1", false, spec("number")),
        version("v2", true, spec("a\nb")),
        version("\n", false, json!({})),
    ]);
    (old["status"], old["spec"]["conversion"]) = (json!({"storedVersions": ["v1"]}), json!({"strategy": "Webhook"}));
    let new = crd(&[version("v2", false, spec("integer")), version("v3", true, json!({"type": "object"}))]);
    fuzz_json(&[[old, new, json!({"spec": {"f": 1}})]], |[old, mut new, object]| {
        for hazard in hazards(Definition(&old), Definition(&new)) {
            assert!(!hazard.to_string().contains('\n'), "{hazard}");
            assert!(!hazard.is_used_by(&object) || hazard.version_to_read().is_some(), "{hazard}");
            hazard.undo_in(&mut new);
        }
    });
}

#[test]
fn fuzzing_a_checkpoint_counts_for_one_generation() {
    let crd = |generation: i64, record: Value| json!({"metadata": {"uid": "u", "generation": generation, "annotations": {MIGRATION_ANNOTATION: record}}});
    fuzz(&[br#"{"version":1,"uid":"u","generation":3,"namespace":"shop","name":"a"}"#], |bytes| {
        let [present, later] = [3, 4].map(|generation| crd(generation, String::from_utf8_lossy(bytes).into()));
        let Some(key) = Checkpoint::of(Definition(&present)) else { return };
        assert_eq!(Checkpoint::of(Definition(&later)), None);
        let written = crd(3, Checkpoint::after(&key, Definition(&present)).to_annotation());
        assert_eq!(Checkpoint::of(Definition(&written)), Some(key));
    });
}
