//! Corrupt responses never panic, and how they are chunked never matters.

use super::events::Events;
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
        let _ = decode::decode::<Pod>(bytes, format, (&kind, &head.key), extent);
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

#[test]
fn watch_frames() {
    let objects = |encoding, bytes: &[u8], chunk| {
        let (mut events, mut found) = (Events::new(encoding), Vec::new());
        for chunk in bytes.chunks(chunk) {
            events.push(chunk).ok()?;
            while let Some((_, object)) = events.next().ok()? {
                found.push(object.to_vec());
            }
        }
        Some(found)
    };
    let types = field(1, &[&field(1, &[b"v1"]), &field(2, &[b"Pod"])]);
    let event =
        [field(1, &[b"ADDED"]), field(2, &[&field(1, &[b"k8s\0", &types, &field(2, &[&protobuf()])])])].concat();
    let frames = [&(event.len() as u32).to_be_bytes()[..], &event].concat().repeat(2);
    let lines = br#"{"type":"ADDED","object":{"metadata":{"name":"a\n"}}}
"#
    .repeat(2);
    for (encoding, sample) in [(Encoding::Protobuf, frames), (Encoding::Json, lines)] {
        assert_eq!(objects(encoding, &sample, 5).unwrap().len(), 2);
        fuzz(&[&sample], |bytes| assert_eq!(objects(encoding, bytes, 7), objects(encoding, bytes, usize::MAX)));
    }
}
