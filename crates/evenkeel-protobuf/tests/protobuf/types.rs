//! The types that users read into, and the options.

use std::collections::BTreeMap;

use evenkeel_protobuf::Options;
use k8s_openapi::api::core::v1::Pod;
use kube::core::{DynamicObject, PartialObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::build::{Kind, POD, at, bytes, int, pod};

fn pod_json() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "web",
            "creationTimestamp": "2023-11-14T22:13:20Z",
            "labels": {"app": "web"},
            "managedFields": [{"manager": "me", "time": "1970-01-02T00:00:00Z", "fieldsV1": {"f:spec": {}}}],
        },
        "spec": {
            "volumes": [{"name": "v", "configMap": {"name": "settings", "defaultMode": 420}}],
            "containers": [{
                "name": "app",
                "args": ["-a", "-b"],
                "resources": {"limits": {"cpu": "500m"}},
                "livenessProbe": {"httpGet": {"port": "http"}},
            }],
            "restartPolicy": "Never",
            "securityContext": {"supplementalGroups": [1, 2, 3]},
        },
        "status": {"phase": "Running"},
    })
}

#[test]
fn the_usual_types_read_as_from_json() {
    let (wire, json) = (pod(), pod_json());
    assert_eq!(POD.read::<Value>(&wire).unwrap(), json);
    assert_eq!(POD.read::<Pod>(&wire).unwrap(), Pod::deserialize(&json).unwrap());
    assert_eq!(POD.read::<DynamicObject>(&wire).unwrap(), DynamicObject::deserialize(&json).unwrap());
    let partial = POD.read::<PartialObjectMeta<Pod>>(&wire).unwrap();
    assert_eq!(partial.metadata, Pod::deserialize(&json).unwrap().metadata);
    assert_eq!(partial.types.unwrap().kind, "Pod");
}

#[test]
fn a_narrow_type_reads_as_from_json() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Narrow<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
        spec: Option<Spec>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Metadata<'a> {
        name: &'a str,
        namespace: Option<Name>,
        labels: BTreeMap<Name, Name>,
    }
    #[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Name(String);
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        restart_policy: Policy,
        containers: (Container,),
    }
    #[derive(Debug, Deserialize, PartialEq)]
    enum Policy {
        Always,
        Never,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    struct Container {
        liveness_probe: Probe,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    enum Probe {
        HttpGet { port: Port },
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(untagged)]
    enum Port {
        Number(u16),
        Name(Name),
    }
    assert_eq!(POD.read::<Narrow<'_>>(&pod()).unwrap(), Narrow::deserialize(&pod_json()).unwrap());

    let two = at(&[2, 10, 1, 2, 2], &[]).repeat(2);
    let error = POD.read::<Narrow<'_>>(&at(&[2], &[two])).unwrap_err();
    assert_eq!(error.to_string(), "spec.containers: the list has more items than the type takes");
}

#[test]
fn a_nil_list_reads_as_none_or_as_empty() {
    #[derive(Deserialize)]
    struct Role<T> {
        rules: T,
    }
    let role = Kind("rbac.authorization.k8s.io/v1", "Role");
    assert_eq!(role.read::<Role<Option<Vec<Value>>>>(&[]).unwrap().rules, None);
    assert!(role.read::<Role<Vec<Value>>>(&[]).unwrap().rules.is_empty());
}

#[test]
fn a_part_that_the_type_skips_is_not_looked_into() {
    #[derive(Deserialize)]
    struct OnlyStatus {
        status: Value,
    }
    let wire = [bytes(2, [0xff; 20]), at(&[3], &[bytes(1, "Running")])].concat();
    assert_eq!(POD.read::<OnlyStatus>(&wire).unwrap().status, json!({"phase": "Running"}));
    assert!(POD.read::<Value>(&wire).is_err());
}

fn read(kind: Kind, wire: &[u8], managed_fields: bool, metadata_only: bool) -> Value {
    let options = Options { managed_fields, metadata_only, ..kind.options() };
    Value::deserialize(kind.message().deserializer(wire, options)).unwrap()
}

#[test]
fn the_options_leave_out_what_they_say() {
    for (managed_fields, metadata_only) in [(false, false), (false, true), (true, true)] {
        let mut expected = pod_json();
        if !managed_fields {
            expected["metadata"].as_object_mut().unwrap().remove("managedFields");
        }
        if metadata_only {
            expected.as_object_mut().unwrap().retain(|key, _| key != "spec" && key != "status");
        }
        assert_eq!(read(POD, &pod(), managed_fields, metadata_only), expected);
    }
}

#[test]
fn only_the_top_level_loses_its_managed_fields() {
    let wire = [at(&[1], &[bytes(17, [0xff])]), at(&[2, 1, 17], &[bytes(1, "me")])].concat();
    let template = read(Kind("v1", "PodTemplate"), &wire, false, false);
    assert_eq!(template["metadata"], json!({}));
    assert_eq!(template["template"]["metadata"], json!({"managedFields": [{"manager": "me"}]}));
}

#[test]
fn metadata_only_shows_no_nulls_and_minds_no_other_field() {
    let role = Kind("rbac.authorization.k8s.io/v1", "Role");
    let wire = [at(&[1], &[bytes(1, "a")]), int(60, 1)].concat();
    assert_eq!(read(role, &wire, true, true), json!({"apiVersion": role.0, "kind": "Role", "metadata": {"name": "a"}}));
    assert_eq!(read(role, &[], true, true), json!({"apiVersion": role.0, "kind": "Role"}));
}
