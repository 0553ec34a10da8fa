//! Each special type and zero value, against what Go's `encoding/json` writes.

use k8s_openapi::jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::build::{Kind, POD, REVISION, SECRET, at, bytes, int, pair, varint};

#[test]
fn zero_is_omitted_only_with_omitempty_and_no_pointer() {
    let container = at(&[2], &[bytes(1, ""), bytes(2, ""), bytes(8, ""), int(16, 0)]);
    let spec = at(&[2], &[container, bytes(3, ""), int(4, 0), int(11, 0), bytes(14, ""), int(21, 0), bytes(29, "")]);
    let metadata = at(&[1], &[bytes(1, ""), int(7, 0), bytes(8, "")]);
    let expected = json!({"metadata": {}, "spec": {
        "containers": [{"name": "", "resources": {}}],
        "terminationGracePeriodSeconds": 0,
        "securityContext": {},
        "automountServiceAccountToken": false,
        "runtimeClassName": "",
    }});
    assert_eq!(POD.json(&[metadata, spec].concat()), expected);
}

#[test]
fn nil_without_omitempty_is_null() {
    assert_eq!(POD.json(&bytes(2, "")), json!({"spec": {"containers": null}}));
    assert_eq!(Kind("apps/v1", "Deployment").json(&bytes(2, "")), json!({"spec": {"selector": null}}));
    let request = Kind("certificates.k8s.io/v1", "CertificateSigningRequest");
    assert_eq!(request.json(&bytes(2, "")), json!({"spec": {"request": null}}));
    assert_eq!(request.json(&at(&[2], &[bytes(1, "")])), json!({"spec": {"request": ""}}));
    assert_eq!(Kind("v1", "PodList").json(&[]), json!({"items": []}));
}

#[test]
fn the_zero_time_is_null_and_the_epoch_is_not() {
    let epoch = [int(1, 0), int(2, 0)];
    let event = [bytes(6, ""), at(&[7], &epoch), bytes(10, "")].concat();
    let expected = json!({"firstTimestamp": null, "lastTimestamp": "1970-01-01T00:00:00Z", "eventTime": null});
    assert_eq!(Kind("v1", "Event").json(&event), expected);
    assert_eq!(POD.json(&at(&[1, 8], &epoch))["metadata"]["creationTimestamp"], "1970-01-01T00:00:00Z");
}

fn times(seconds: i64, nanos: i64) -> (Value, Value) {
    let time = [int(1, seconds), int(2, nanos)];
    let mut event = Kind("v1", "Event").json(&[at(&[6], &time), at(&[10], &time)].concat());
    (event["firstTimestamp"].take(), event["eventTime"].take())
}

proptest! {
    #[test]
    fn times_agree_with_jiff(seconds in -62_135_596_799..253_402_200_000i64, nanos in 0..1_000_000_000i64) {
        let whole = Timestamp::from_second(seconds).unwrap().to_string();
        let micro = whole.replace('Z', &format!(".{:06}Z", nanos / 1000));
        prop_assert_eq!(times(seconds, nanos), (whole.into(), micro.into()));
    }
}

#[test]
fn times_at_the_edges() {
    assert_eq!(times(951_868_799, 0), (json!("2000-02-29T23:59:59Z"), json!("2000-02-29T23:59:59.000000Z")));
    assert_eq!(times(253_402_300_800, 0).0, "10000-01-01T00:00:00Z");
    assert_eq!(times(-62_167_219_201, 0).0, "-0001-12-31T23:59:59Z");
    assert_eq!(times(i64::MAX, 0).0, "292277026596-12-04T15:30:07Z");
    assert_eq!(times(i64::MIN, 0).0, "-292277022657-01-27T08:29:52Z");
}

#[test]
fn quantities_are_strings() {
    let pod = at(&[2], &[pair(32, "cpu", bytes(1, "1500m")), pair(32, "none", "")]);
    assert_eq!(POD.json(&pod)["spec"]["overhead"], json!({"cpu": "1500m", "none": "0"}));
}

#[test]
fn int_or_string_goes_by_its_type() {
    for (which, number, text, expected) in
        [(0, 0, "", json!(0)), (0, -8, "x", json!(-8)), (1, 8, "http", json!("http")), (1, 0, "", json!(""))]
    {
        let service = at(&[2, 1, 4], &[int(1, which), int(2, number), bytes(3, text)]);
        assert_eq!(Kind("v1", "Service").json(&service)["spec"]["ports"][0]["targetPort"], expected);
    }
}

#[test]
fn bytes_are_base64() {
    let secret = [pair(2, "a", [0xfb, 0xff]), pair(2, "empty", ""), at(&[2], &[bytes(1, "nil")])].concat();
    assert_eq!(SECRET.json(&secret), json!({"data": {"a": "+/8=", "empty": "", "nil": null}}));
}

#[test]
fn each_byte_that_is_not_utf8_is_replaced() {
    assert_eq!(SECRET.json(&bytes(3, b"a\xe2\x82z")), json!({"type": "a\u{fffd}\u{fffd}z"}));
}

#[test]
fn raw_extensions_are_json() {
    let raw = r#"{"a": [1.5, null, "\u00e9"]}"#;
    assert_eq!(REVISION.json(&at(&[2], &[bytes(1, raw)])), json!({"data": {"a": [1.5, null, "é"]}}));
    assert_eq!(REVISION.json(&bytes(2, "")), json!({"data": null}));
    assert!(REVISION.read::<Value>(&at(&[2], &[bytes(1, "{} x")])).is_err());
    assert!(REVISION.message().check(&at(&[2], &[bytes(1, b"\xd9\xd9\xf7\xa0")])).unwrap_err().is_unknown_field());
}

#[test]
fn wrapped_lists_are_plain_lists() {
    let review = at(&[3, 2], &[pair(4, "a", [bytes(1, "x"), bytes(1, "")].concat()), pair(4, "b", "")]);
    let review = Kind("authentication.k8s.io/v1", "TokenReview").json(&review);
    assert_eq!(review["status"]["user"]["extra"], json!({"a": ["x", ""], "b": []}));
    let resources = Kind("v1", "APIResourceList").json(&at(&[2, 4], &[bytes(1, "get")]));
    assert_eq!(resources["resources"][0]["verbs"], json!(["get"]));
}

#[test]
fn numbers_repeat_packed_or_not() {
    let packed = bytes(4, [varint(0), varint(300), varint(u64::MAX)].concat());
    let pod = at(&[2, 14], &[int(4, 7), packed, bytes(4, ""), int(4, i64::MAX)]);
    assert_eq!(POD.json(&pod)["spec"]["securityContext"]["supplementalGroups"], json!([7, 0, 300, -1, i64::MAX]));
}

#[test]
fn inline_structs_join_their_parent() {
    let rule = at(&[2], &[at(&[2], &[bytes(3, "pods"), bytes(4, "*")]), bytes(1, "CREATE")]);
    let binding = at(&[2, 3, 3], &[rule, bytes(1, "web")]);
    let binding = Kind("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding").json(&binding);
    let expected = json!([{"resourceNames": ["web"], "operations": ["CREATE"], "resources": ["pods"], "scope": "*"}]);
    assert_eq!(binding["spec"]["matchResources"]["resourceRules"], expected);
}

#[test]
fn claim_templates_have_their_type() {
    let set = Kind("apps/v1", "StatefulSet");
    let expected = json!([{"apiVersion": "v1", "kind": "PersistentVolumeClaim"}]);
    assert_eq!(set.json(&at(&[2, 4], &[]))["spec"]["volumeClaimTemplates"], expected);
    assert!(set.message().check(&at(&[2, 4], &[bytes(4, "")])).unwrap_err().is_unknown_field());
}

#[test]
fn a_field_that_only_older_servers_send_is_read() {
    let pod = at(&[2, 39, 2], &[bytes(1, "gpu")]);
    assert_eq!(POD.json(&pod)["spec"]["resourceClaims"], json!([{"source": {"resourceClaimName": "gpu"}}]));
}
