//! What errors say, and what they must not.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::build::{Kind, POD, REVISION, SECRET, at, bytes, int, pair};

fn all_say(wire: &[u8], unknown_field: bool, expected: &str) {
    for error in [POD.message().check(wire).err(), POD.read::<Value>(wire).err(), POD.read::<Pod>(wire).err()] {
        let error = error.expect(expected);
        assert_eq!((error.to_string().as_str(), error.is_unknown_field()), (expected, unknown_field));
    }
}

#[test]
fn an_unknown_field_is_an_error_wherever_it_is() {
    let unknown = [int(99, 0)];
    for (path, name) in [
        (&[][..], ""),
        (&[1, 8], "metadata.creationTimestamp: "),
        (&[1, 11], "metadata.labels: "),
        (&[1, 17, 7], "metadata.managedFields[0].fieldsV1: "),
        (&[2, 1, 2], "spec.volumes[0]: "),
        (&[2, 2, 8, 1, 2], "spec.containers[0].resources.limits: "),
        (&[2, 2, 10, 1, 2, 2], "spec.containers[0].livenessProbe.httpGet.port: "),
    ] {
        all_say(&at(path, &unknown), true, &format!("{name}unknown field number 99"));
    }
    all_say(&at(&[2], &[bytes(2, ""), at(&[2], &unknown)]), true, "spec.containers[1]: unknown field number 99");
    all_say(&at(&[1], &[bytes(15, "")]), true, "metadata: unknown field number 15");
}

#[test]
fn corruption_is_not_an_unknown_field() {
    all_say(&at(&[1], &[int(1, 1)]), false, "metadata.name: wrong wire type");
    all_say(&at(&[1], &[bytes(7, "")]), false, "metadata.generation: wrong wire type");
    all_say(&bytes(1, [0x0a, 5]), false, "metadata: the bytes end inside a field");
    all_say(&at(&[3], &[bytes(1, "a"), bytes(1, "b")]), false, "status.phase: the field appears in two places");
    let scattered = at(&[1], &[bytes(14, "a"), bytes(1, "web"), bytes(14, "b")]);
    all_say(&scattered, false, "metadata.finalizers: the field appears in two places");
}

#[derive(Deserialize)]
struct Data<T> {
    #[serde(rename = "data", alias = "type", alias = "revision", alias = "stringData")]
    _data: T,
}

fn refusal<T: DeserializeOwned>(kind: Kind, wire: &[u8]) -> String {
    let error = kind.read::<Data<T>>(wire).err().unwrap();
    assert_eq!(format!("{error:?}"), format!("Error({:?})", error.to_string()));
    error.to_string()
}

#[test]
fn no_error_quotes_the_object() {
    #[derive(Deserialize)]
    enum Choice {
        Opaque,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Closed {}
    #[derive(Deserialize)]
    #[serde(try_from = "String")]
    struct Quoting;
    impl TryFrom<String> for Quoting {
        type Error = String;
        fn try_from(text: String) -> Result<Self, String> {
            Err(text)
        }
    }

    let text = bytes(3, "hunter2");
    assert_eq!(refusal::<bool>(SECRET, &text), "type: invalid type: a string, expected a boolean");
    assert_eq!(refusal::<char>(SECRET, &text), "type: invalid value: a string, expected a character");
    assert_eq!(refusal::<Choice>(SECRET, &text), r#"type: unknown variant, expected one of ["Opaque"]"#);
    assert_eq!(refusal::<Quoting>(SECRET, &text), "type: the type rejected the value");
    assert_eq!(refusal::<u8>(REVISION, &int(3, 4242)), "revision: invalid value: a number, expected u8");

    let map = pair(4, "hunter2", "hunter2");
    assert_eq!(refusal::<Closed>(SECRET, &map), "stringData: the type denies this field, and takes only []");
    assert_eq!(refusal::<BTreeMap<String, IpAddr>>(SECRET, &map), "stringData: the type rejected the value");

    let raw = at(&[2], &[bytes(1, r#""hunter2""#)]);
    assert_eq!(refusal::<u8>(REVISION, &raw), "data: embedded JSON does not fit the type at line 1 column 9");
}
