//! Corrupt responses and kubeconfigs never panic, and how a response is chunked never matters.

use super::{events::Events, status::Refusal, untrusted};
use crate::model::{Kind, upstream::api::core::v1::Pod};
use evenkeel_core::{
    object::{
        Encoding,
        decode::{self, Extent, Format},
        head::{Scan, scan_json, scan_protobuf},
    },
    testing::seeds::fuzz,
};
use serde_json::Value;

const JSON: &[u8] = br#"{"kind":"Pod","metadata":{"name":"a","namespace":"b","uid":"u","resourceVersion":"7",
"generateName":"a-","labels":{"k":"v"},"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"{}"},
"ownerReferences":[{"apiVersion":"apps/v1","kind":"K","name":"o","uid":"p","controller":true}],
"managedFields":[{"manager":"m"}]},"spec":{"containers":[{"name":"c"}]}}"#;

fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let (tag, length) = (u16::from(number) << 3 | 2, content.len() as u16);
    let varint = |n: u16| if n < 0x80 { vec![n as u8] } else { vec![n as u8 | 0x80, (n >> 7) as u8] };
    [varint(tag), varint(length), content].concat()
}

fn protobuf() -> Vec<u8> {
    let pair = |number, key: &[u8], value: &[u8]| field(number, &[&field(1, &[key]), &field(2, &[value])]);
    let metadata = [
        field(1, &[b"a"]),
        field(3, &[b"b"]),
        field(6, &[b"7"]),
        field(8, &[b"\x08\x01"]),
        pair(11, b"k", b"v"),
        pair(12, b"kubectl.kubernetes.io/last-applied-configuration", b"{}"),
        field(13, &[&field(1, &[b"K"]), &field(3, &[b"o"]), &field(4, &[b"p"]), b"\x30\x01"]),
        field(17, &[&field(1, &[b"m"]), &field(7, &[&field(1, &[b"{}"])])]),
    ];
    let container = field(2, &[&field(1, &[b"c"]), &field(8, &[&pair(1, b"cpu", &field(1, &[b"1"]))])]);
    [field(1, &[&metadata.concat()]), field(2, &[&container])].concat()
}

fn read(scan: &Scan, bytes: &[u8], format: &Format) {
    let (kind, head) = (Kind::of::<Pod>(), &scan.head);
    let _ = (head.uid(), head.controller(), head.labels().count());
    for extent in [Extent::Metadata, Extent::WithoutManagedFields, Extent::Everything] {
        // `decode` turns a panic into an error.
        let fault = decode::decode::<Pod>(bytes, format, (&kind, &head.key), extent).err();
        assert!(fault.is_none_or(|fault| !fault.to_string().contains("`Deserialize` panicked")));
    }
    let _ = decode::decode::<Value>(bytes, format, (&kind, &head.key), Extent::Everything);
}

#[test]
fn heads_and_objects_in_json() {
    assert_eq!(scan_json(JSON).unwrap().head.controller().unwrap().name, "o");
    fuzz(&[JSON], |bytes| {
        let _ = decode::metadata_alone(bytes, Encoding::Json);
        if let Ok(scan) = scan_json(bytes) {
            let managed_fields = scan.managed_fields.start as u32..scan.managed_fields.end as u32;
            read(&scan, bytes, &Format::Json { managed_fields });
        }
    });
}

#[test]
fn heads_and_objects_in_protobuf() {
    let message = decode::message(&Kind::of::<Pod>(), false).unwrap();
    assert!(message.check(&protobuf()).is_ok() && scan_protobuf(&protobuf()).unwrap().head.controller().is_some());
    fuzz(&[&protobuf()], |bytes| {
        let _ = (decode::metadata_alone(bytes, Encoding::Protobuf), message.check(bytes));
        let _ = scan_protobuf(bytes).map(|scan| read(&scan, bytes, &Format::Protobuf(message)));
    });
}

/// The first byte chooses among kinds that have every special type of the tables between them.
#[test]
fn other_objects_in_protobuf_decode_if_they_pass_the_check() {
    let kinds = [
        ("v1", "Pod"),
        ("v1", "Secret"),
        ("v1", "Service"),
        ("v1", "Node"),
        ("apps/v1", "Deployment"),
        ("apps/v1", "ControllerRevision"),
        ("events.k8s.io/v1", "Event"),
        ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ];
    let kinds = kinds.map(|(api_version, name)| Kind::namespaced(api_version, name, "any"));
    let samples = Vec::from_iter((0..8).map(|kind| [vec![kind], protobuf()].concat()));
    fuzz(&Vec::from_iter(samples.iter().map(Vec::as_slice)), |bytes| {
        let Some((kind, bytes)) = bytes.split_first() else { return };
        let kind = &kinds[usize::from(*kind) % kinds.len()];
        let message = decode::message(kind, false).unwrap();
        let read = decode::decode::<Value>(bytes, &Format::Protobuf(message), (kind, &"a".into()), Extent::Everything);
        match (message.check(bytes), read) {
            (Ok(_), Err(error)) => assert!(error.to_string().contains("embedded JSON"), "{error}"),
            (Err(error), Ok(_)) => panic!("only the check fails: {error}"),
            _ => {}
        }
    });
}

fn watch_frames(encoding: Encoding, event: &[u8]) {
    let objects = |bytes: &[u8], chunk| {
        let (mut events, mut found) = (Events::new(encoding), Vec::new());
        for chunk in bytes.chunks(chunk) {
            events.push(chunk).ok()?;
            while let Some((_, object)) = events.next().ok()? {
                found.push(object.to_vec());
            }
        }
        Some(found)
    };
    assert_eq!(objects(&event.repeat(2), 5).unwrap().len(), 2);
    fuzz(&[&event.repeat(2)], |bytes| assert_eq!(objects(bytes, 7), objects(bytes, usize::MAX)));
}

fn envelope(kind: &[u8], object: &[u8]) -> Vec<u8> {
    [&b"k8s\0"[..], &field(1, &[&field(1, &[b"v1"]), &field(2, &[kind])]), &field(2, &[object])].concat()
}

#[test]
fn watch_frames_in_protobuf() {
    let event = [field(1, &[b"ADDED"]), field(2, &[&field(1, &[&envelope(b"Pod", &protobuf())])])].concat();
    watch_frames(Encoding::Protobuf, &[&(event.len() as u32).to_be_bytes()[..], &event].concat());
}

#[test]
fn watch_frames_in_json() {
    watch_frames(Encoding::Json, concat!(r#"{"type":"ADDED","object":{"metadata":{"name":"a\n"}}}"#, "\n").as_bytes());
}

#[test]
fn refusals_make_short_errors() {
    let json =
        br#"{"message":"a is invalid","reason":"Invalid","code":422,"details":{"name":"n/a","retryAfterSeconds":1,
        "causes":[{"reason":"FieldValueInvalid","message":"Invalid value: \"x\": too long","field":"data[k]"}]}}"#;
    let protobuf =
        envelope(b"Status", &[&field(3, &[b"gone"])[..], &field(4, &[b"Expired"]), b"\x30\x9a\x03"].concat());
    fuzz(&[json, &protobuf], |body| {
        let encoding = if body.starts_with(b"k8s") { Encoding::Protobuf } else { Encoding::Json };
        for holds_secrets in [false, true] {
            let refusal = Refusal { code: None, retry_after: None, encoding, body, holds_secrets, subject: Some("a") };
            assert!(refusal.into_error().to_string().chars().count() < 2500);
        }
    });
}

#[test]
fn kubeconfigs_in_secrets_name_no_program_and_no_file() {
    let sample = |user: &str| {
        format!(
            "current-context: a\ncontexts: [{{name: a, context: {{cluster: &b b, user: c}}}}]\nclusters:\n- name: *b\n  \
             cluster: {{server: 'https://127.0.0.1:1', certificate-authority: ''}}\nusers:\n- name: c\n  user: {user}\n\
             ---\nusers: [{{name: d, user: {{exec: {{command: e}}, client-key: f}}}}]\n"
        )
    };
    let [good, bad] = ["{token: t}", "{tokenFile: t}"].map(sample);
    assert!(untrusted::read(good.as_bytes()).is_ok());
    fuzz(&[good.as_bytes(), bad.as_bytes()], |bytes| match untrusted::read(bytes) {
        Ok(config) => assert!(untrusted::is_inline(&config)),
        Err(fault) => assert!(fault.chars().count() < 400, "{fault}"),
    });
}
