//! What anybody may write into an object's metadata, and what the server says of it.

use super::{Marks, WriteOptions, child_scopes, children_finalizer, repair::Obstacles};
use crate::{
    model::{Error, ErrorKind, error::ServerFault},
    object::Record,
    testing::{
        fixtures::kind,
        seeds::{fuzz, fuzz_json},
    },
};
use serde_json::{Value, json};

#[test]
fn places_are_written_as_they_are_read_and_a_reference_never_leaves_the_namespace() {
    let read = |record: &str| {
        let metadata = json!({"name": "a", "namespace": "shop", "annotations": {children_finalizer("m"): record}});
        let primary = Record::from_json(json!({"metadata": metadata}).to_string().into_bytes(), &kind()).unwrap();
        child_scopes(&primary, &kind(), "m", &[])
    };
    let sample = json!({"format": 1, "places": [
        {"apiVersion": "v1", "kind": "K", "plural": "ks", "namespaced": true, "namespaces": ["shop"], "byReference": true},
        {"apiVersion": "g/v1", "kind": "K", "plural": "ks", "namespaced": false, "names": ["a", "b"],
            "cluster": {"secret": [["fleet", "east"], "value"]}, "account": ["shop", "deployer"]},
    ]});
    assert_eq!(read(&sample.to_string()).unwrap().len(), 2);
    fuzz(&[sample.to_string().as_bytes()], |bytes| {
        let Ok(places) = read(&String::from_utf8_lossy(bytes)) else { return };
        assert_eq!(read(&json!({"format": 1, "places": places}).to_string()).unwrap(), places);
        for place in &places {
            assert!(place.includes(place));
            let stays = place.lists().iter().all(|list| list.namespace() == Some("shop"));
            assert!(!place.by_reference || (stays && place.destination.is_home()), "{place:?}");
        }
    });
}

#[test]
fn only_our_own_apply_proves_a_child_by_label() {
    let mark = json!({"format": 1, "group": "g", "kind": "K", "namespace": "n", "name": "o", "uid": "u", "child": "a"});
    let fields = json!({"f:metadata": {"f:annotations": {"f:evenkeel.dev/owner": {}}, "f:labels": {"f:evenkeel.dev/owner-uid": {}}}});
    let sample = json!({"metadata": {
        "name": "a", "labels": {"evenkeel.dev/owner-uid": "u"}, "annotations": {"evenkeel.dev/owner": mark.to_string()},
        "managedFields": [{"manager": "m", "operation": "Apply", "fieldsV1": fields}],
    }});
    let read = |bytes: &[u8]| Marks::on(&*Record::from_json(bytes.into(), &kind())?, &kind(), "m");
    assert_eq!(read(sample.to_string().as_bytes()).unwrap().proven_uid.as_deref(), Some("u"));
    fuzz(&[sample.to_string().as_bytes()], |bytes| {
        let (Ok(marks), Ok(object)) = (read(bytes), serde_json::from_slice::<Value>(bytes)) else { return };
        let Some(uid) = marks.proven_uid else { return };
        let entries = object["metadata"]["managedFields"].as_array().unwrap();
        assert!(entries.iter().any(|entry| entry["manager"] == "m" && entry["operation"] == "Apply"), "{object}");
        let by_annotation = marks.owner.is_some_and(|owner| owner.uid == uid);
        assert!(by_annotation || object["metadata"]["labels"]["evenkeel.dev/owner-uid"] == uid, "{object}");
    });
}

#[test]
fn a_repair_only_empties_what_is_there_or_changes_owners() {
    let causes = json!([
        {"reason": "FieldValueDuplicate", "field": "spec.ports[1].name"},
        {"message": "may not be specified", "field": "spec.rolling"},
        {"message": "may not specify more than one", "field": "spec.probe"},
        {"message": "\"null\""},
    ]);
    let intent =
        json!({"apiVersion": "v1", "spec": {"ports": [{"port": 1, "name": "a"}], "probe": {"tcp": {}}, "map": {}}});
    let theirs = json!({"f:ports": {r#"k:{"port":2}"#: {".": {}, "f:name": {}}}, "f:probe": {"f:exec": {}}});
    let entries = json!([
        {"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsV1": {"f:spec": {"f:map": {"f:k": {}}}}},
        {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsV1": {"f:spec": theirs}},
        "no entry",
    ]);
    let spec =
        json!({"ports": [{"port": 2, "name": "a"}], "probe": {"exec": {}}, "rolling": {"a": 1}, "map": {"k": 1}});
    let stored = json!({"metadata": {"managedFields": entries}, "spec": spec});
    let options = WriteOptions { manager: "m".into(), force: true, ..WriteOptions::default() };
    fuzz_json(&[[causes, intent, stored]], |[causes, intent, stored]| {
        let Ok(causes) = serde_json::from_value(causes) else { return };
        let fault = ServerFault { code: 422, retry_after: None, causes, denied: false };
        let refusal = Error::from_server(ErrorKind::Invalid, String::new(), fault);
        for operation in Obstacles::of(&refusal, &options).removal(&intent, &stored) {
            let (path, value) = (operation["path"].as_str().unwrap(), &operation["value"]);
            let empties = stored.pointer(path).is_some() && (*value == json!({}) || *value == json!([]));
            assert!(empties || path == "/metadata/managedFields", "{operation} on {stored}");
        }
    });
}
