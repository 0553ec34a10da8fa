//! Users' data arrives whole.

use super::*;
use std::collections::BTreeSet;

/// Texts that JSON carries as they are, and that a YAML parser may refuse or change.
fn awkward_texts() -> Vec<String> {
    let alone = ['\u{7f}', '\u{85}', '\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}', '😀', '\u{10ffff}'];
    let controls = ('\u{80}'..='\u{9f}').collect();
    alone.into_iter().flat_map(|it| [format!("a{it}b"), format!("a {it} b")]).chain([controls]).collect()
}

fn with_values(rig: &Rig, name: &str, values: Value) -> Gadget {
    rig.gadget(name, GadgetSpec { values: Some(values), ..GadgetSpec::default() })
}

async fn owning_gadgets(rig: &Rig) -> Puppet {
    Puppet::start(rig, &["a"], |it| it.owns::<Gadget>().writes::<Gadget>()).await
}

#[tokio::test]
async fn own_stores_any_text_that_create_does() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    for (n, text) in awkward_texts().iter().enumerate() {
        assert_eq!(value(&run.create(rig.config_map(&format!("created-{n}"), text)).await.unwrap()), text);
        let owned = run.own(rig.config_map(&format!("owned-{n}"), text)).await;
        cases.expect("own", owned.as_deref().map(value).map_err(Error::code), Ok(text));
    }
    cases.finish();
}

#[tokio::test]
async fn apply_stores_any_key_that_create_does_in_a_free_form_field() {
    let (rig, mut cases) = (Rig::with_gadgets().await, Cases::default());
    for (n, key) in awkward_texts().into_iter().chain(["k".repeat(2000)]).enumerate() {
        let gadget = |verb| with_values(&rig, &format!("{verb}-{n}"), json!({&key: "1"}));
        let created = rig.other.create(gadget("create")).await.unwrap();
        assert_eq!(created.spec, gadget("create").spec);
        let is_whole = rig.other.apply(gadget("apply")).await.map(|applied| applied.spec == created.spec);
        let case = format!("{:?}", key.chars().take(5).collect::<String>());
        cases.expect(case, is_whole.map_err(|error| error.code()), Ok(true));
    }
    cases.finish();
}

#[tokio::test]
async fn a_null_in_a_free_form_field_is_stored_and_can_be_removed_again() {
    let (rig, mut cases) = (Rig::with_gadgets().await, Cases::default());
    let mut puppet = owning_gadgets(&rig).await;
    let run = puppet.next("a").await;
    let (plain, with_null) = (json!({"limits": {"memory": "1"}}), json!({"limits": {"memory": "1", "cpu": null}}));
    run.create(with_values(&rig, "edit", json!({}))).await.unwrap();
    for verb in ["apply", "own", "patch", "edit"] {
        for values in [&with_null, &plain, &with_null] {
            let gadget = with_values(&rig, verb, values.clone());
            let written = match verb {
                "apply" => run.apply(gadget).await,
                "own" => run.own(gadget).await,
                "patch" => run.patch(verb, Patch::apply(json!({"spec": {"values": values}}))).await,
                _ => run.edit(&run.get::<Gadget>(verb).await.unwrap().unwrap(), |it| it.spec = gadget.spec).await,
            };
            written.unwrap();
            cases.expect(verb, rig.stored::<Gadget>(verb).await.unwrap().spec.values.as_ref(), Some(values));
        }
    }
    cases.finish();
}

/// The server turns such a map into a null, and in a free-form field no schema objects to that.
#[tokio::test]
async fn a_free_form_map_that_loses_its_last_entry_does_not_become_a_null() {
    let (rig, mut cases) = (Rig::with_gadgets().await, Cases::default());
    for (name, last) in [("text", json!("1")), ("null", Value::Null)] {
        rig.other.apply(with_values(&rig, name, json!({"image": "app", "limits": {"cpu": last}}))).await.unwrap();
        let emptied = rig.other.apply(with_values(&rig, name, json!({"image": "app", "limits": {}}))).await.unwrap();
        let limits = emptied.spec.values.as_ref().unwrap().get("limits");
        cases.expect(name, limits.filter(|limits| **limits != json!({})), None);
    }
    cases.finish();
}

#[tokio::test]
async fn a_none_or_an_explicit_null_on_a_typed_field_is_left_out() {
    let rig = Rig::with_gadgets().await;
    let stored_spec = async |name| {
        let stored = rig.other.get::<DynamicObject>(rig.key(name)).kind(&Kind::of::<Gadget>()).await;
        stored.unwrap().unwrap().data["spec"].clone()
    };
    rig.other.apply(with_values(&rig, "none", json!({"a": 1}))).await.unwrap();
    assert_eq!(stored_spec("none").await, json!({"values": {"a": 1}}));

    let spec = json!({"tolerations": null, "parts": {"counts": {"a": 1, "b": null}, "nested": null}});
    rig.other.patch::<Gadget>(rig.key("null"), Patch::apply(json!({"spec": spec}))).await.unwrap();
    assert_eq!(stored_spec("null").await, json!({"parts": {"counts": {"a": 1}}}));

    let data = Patch::apply(json!({"immutable": null, "data": {"value": "1", "other": null}}));
    assert_eq!(json!(rig.other.patch::<ConfigMap>(rig.key("d"), data).await.unwrap().data), json!({"value": "1"}));
}

/// A Gadget through a type that lacks each toleration's `effect`.
#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = Gadget)]
struct Narrow {
    metadata: evenkeel::kube::core::ObjectMeta,
    spec: NarrowSpec,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct NarrowSpec {
    tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Toleration {
    key: String,
    value: i64,
}

fn toleration(key: &str, value: i64, effect: &str) -> Value {
    json!({"key": key, "value": value, "effect": effect})
}

fn three() -> [Value; 3] {
    [toleration("a", 1, "A"), toleration("b", 2, "B"), toleration("c", 3, "C")]
}

/// Stores these tolerations and edits them through the narrow type. Gives the outcome, and what is then stored.
async fn edited(rig: &Rig, stored: &[Value], change: fn(&mut Vec<Toleration>)) -> (Result<(), ErrorKind>, Vec<Value>) {
    let (name, tolerations) = (fastrand::u64(..).to_string(), Some(stored.to_vec()));
    let created = rig.other.create(rig.gadget(&name, GadgetSpec { tolerations, ..GadgetSpec::default() })).await;
    assert_eq!(created.unwrap().spec.tolerations.as_deref(), Some(stored));
    let seen = rig.stored::<Narrow>(&name).await.unwrap();
    let result = outcome(rig.other.edit(&seen, |it| change(&mut it.spec.tolerations)).await);
    (result, rig.stored::<Gadget>(&name).await.unwrap().spec.tolerations.clone().unwrap())
}

#[tokio::test]
async fn unknown_fields_stay_on_their_item_when_one_is_edited_and_another_appended() {
    let (rig, [_, b, c]) = (Rig::with_gadgets().await, three());
    let found = edited(&rig, &three(), |list| {
        list[0].value = 9;
        list.push(Toleration { key: "d".into(), value: 4 });
    })
    .await;
    assert_eq!(found, (Ok(()), vec![toleration("a", 9, "A"), b, c, json!({"key": "d", "value": 4})]));
}

#[tokio::test]
async fn unknown_fields_stay_on_their_item_through_a_removal_and_a_reordering() {
    let (rig, [a, b, c]) = (Rig::with_gadgets().await, three());
    assert_eq!(edited(&rig, &three(), |list| drop(list.remove(0))).await, (Ok(()), vec![b.clone(), c.clone()]));
    assert_eq!(edited(&rig, &three(), |list| list.reverse()).await, (Ok(()), vec![c, b, a]));
}

#[tokio::test]
async fn an_edit_is_refused_where_it_is_unsure_which_item_has_the_unknown_fields() {
    let (rig, mut cases) = (Rig::with_gadgets().await, Cases::default());
    let similar = edited(&rig, &three(), |list| {
        list.remove(0);
        list.push(Toleration { key: "z".into(), value: 1 });
    })
    .await;
    cases.expect("a similar one is appended", similar, (Err(ErrorKind::Invalid), three().into()));
    let twins = [toleration("a", 1, "A"), toleration("a", 1, "B")];
    let found = edited(&rig, &twins, |list| drop(list.remove(0))).await;
    cases.expect("one of two that look equal is removed", found, (Err(ErrorKind::Invalid), twins.into()));
    cases.finish();
}

#[tokio::test]
async fn a_null_in_another_item_of_an_edited_list_survives() {
    let rig = Rig::with_gadgets().await;
    let other = json!({"key": "b", "value": 2, "effect": null});
    let found = edited(&rig, &[toleration("a", 1, "A"), other.clone()], |list| list[0].value = 9).await;
    assert_eq!(found, (Ok(()), vec![toleration("a", 9, "A"), other]));
}

#[tokio::test]
async fn apply_stores_any_number_and_any_key_with_a_meaning_in_yaml_that_create_does() {
    let (rig, mut cases) = (Rig::with_gadgets().await, Cases::default());
    let values = [
        json!({"big": 1e21, "small": 1e-7, "whole": 2.0, "max": i64::MAX, "min": i64::MIN}),
        json!({"<<": {"a": 1}, "~": "~", "no": "no", "": "", "? ": "!!binary x", "*a": "&a"}),
        json!({"text": "\0\u{8}\u{c}\u{1b}\t\r\n \u{a0}\\u0085 \\\u{85}", "list": [null, [null], {"a": null}]}),
    ];
    for (n, values) in values.into_iter().enumerate() {
        let spec = GadgetSpec { values: Some(values), ..GadgetSpec::default() };
        let created = rig.other.create(rig.gadget(&format!("create-{n}"), spec.clone())).await.unwrap();
        let applied = rig.other.apply(rig.gadget(&format!("apply-{n}"), spec)).await;
        cases.expect(n, applied.as_ref().map(|it| &it.spec).map_err(Error::to_string), Ok(&created.spec));
    }
    cases.finish();
}

/// A Gadget through a type that sorts the tolerations, and lacks their `effect`.
#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = Gadget)]
struct Sorted {
    metadata: evenkeel::kube::core::ObjectMeta,
    spec: SortedSpec,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct SortedSpec {
    tolerations: BTreeSet<KeyOnly>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct KeyOnly {
    key: String,
}

#[tokio::test]
async fn an_edit_through_a_type_that_sorts_a_list_removes_the_item_that_it_means() {
    let (rig, mut cases) = (Rig::with_gadgets().await, Cases::default());
    let with_effects = vec![json!({"key": "b", "effect": "B"}), json!({"key": "a", "effect": "A"})];
    for (name, stored) in [("all-modelled", keyed(&["b", "a"])), ("with-effects", with_effects)] {
        rig.other.create(with_tolerations(&rig, name, stored.clone())).await.unwrap();
        let seen = rig.stored::<Sorted>(name).await.unwrap();
        let result = rig.other.edit(&seen, |it| it.spec.tolerations.retain(|it| it.key != "a")).await;
        let wanted = if result.is_ok() { &stored[..1] } else { &stored[..] };
        cases.expect(name, &stored_tolerations(&rig, name).await[..], wanted);
    }
    cases.finish();
}

#[tokio::test]
async fn an_item_whose_key_is_edited_while_another_is_appended_keeps_its_unknown_fields_or_is_refused() {
    let rig = Rig::with_gadgets().await;
    rig.other.create(with_tolerations(&rig, "g", vec![json!({"key": "a", "effect": "A"})])).await.unwrap();
    let seen = rig.stored::<Sorted>("g").await.unwrap();
    let edited = ["a2", "z"].map(|key| KeyOnly { key: key.into() }).into();
    let result = outcome(rig.other.edit(&seen, |it| it.spec.tolerations = edited).await);
    let stored = stored_tolerations(&rig, "g").await;
    assert_eq!(stored[0]["effect"], "A", "{result:?} left {stored:?}");
}

#[tokio::test]
async fn a_null_is_kept_in_a_free_form_field_that_the_crd_has_gained_since_the_first_apply() {
    let rig = Rig::shared().await;
    let (kind, mut definition) = rig.loose_kind();
    let mut install = async |properties: Value| {
        let spec = json!({"type": "object", "properties": properties});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        definition.spec.versions[0].schema = typed(schema);
        rig.cluster.install_crd(definition.clone()).await.unwrap();
        until("the schema to be published", async || {
            let request = http::Request::get(format!("/openapi/v3/apis/{}", kind.api_version()));
            let document = rig.other.kube().request_text(request.body(Vec::new()).unwrap()).await.unwrap_or_default();
            properties.as_object().unwrap().keys().all(|name| document.contains(name))
        })
        .await;
    };
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let apply = async |field: &str| {
        let blob = rig.dynamic(&field.to_lowercase(), json!({"spec": {field: {"cpu": null, "memory": 1}}}));
        let applied =
            eventually("the field to be served", async || rig.other.apply(blob.clone()).kind(&kind).await.ok());
        assert_eq!(applied.await.data["spec"], blob.data["spec"]);
    };
    install(json!({"firstValues": free})).await;
    apply("firstValues").await;
    install(json!({"firstValues": free, "laterValues": free})).await;
    apply("laterValues").await;
}
