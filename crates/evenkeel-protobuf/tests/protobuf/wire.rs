//! The parts that need no schema, and finding one.

use evenkeel_protobuf::{Envelope, Fields, Message, Wire, varint};
use proptest::prelude::*;

use crate::build::{self, at, bytes, int};

proptest! {
    #[test]
    fn a_varint_is_read_only_when_whole(value: u64, shift in 0..64u32) {
        let value = value >> shift;
        let wire = build::varint(value);
        prop_assert_eq!(varint(&[&wire[..], &[0xff]].concat()).unwrap(), Some((value, wire.len())));
        for end in 0..wire.len() {
            prop_assert_eq!(varint(&wire[..end]).unwrap(), None);
        }
        let field = int(1, value as i64);
        prop_assert_eq!(Fields::new(&field).next().unwrap().unwrap(), (1, Wire::Varint(value)));
    }
}

#[test]
fn a_varint_beyond_64_bits_is_an_error() {
    assert!(varint(&[0xff; 10]).is_err());
    assert!(varint(&[&[0xff; 9][..], &[2]].concat()).is_err());
}

#[test]
fn fields_come_in_order_with_the_rest() {
    let wire = [int(1, 300), bytes(200, "ab"), vec![0x19, 1, 0, 0, 0, 0, 0, 0, 0], vec![0x25, 0, 1, 0, 0]].concat();
    let mut fields = Fields::new(&wire);
    assert_eq!(fields.next().unwrap().unwrap(), (1, Wire::Varint(300)));
    assert_eq!(fields.rest(), &wire[3..]);
    let rest: Vec<_> = fields.map(Result::unwrap).collect();
    assert_eq!(rest, [(200, Wire::Bytes(b"ab")), (3, Wire::Fixed64(1)), (4, Wire::Fixed32(256))]);
}

#[test]
fn fields_end_after_an_error() {
    let huge_length = [vec![0x0a], build::varint(u64::MAX)].concat();
    for bad in [vec![0, 0], vec![0x0b], vec![0x0e], vec![0x0a, 9], vec![0x09], int(1 << 29, 0), huge_length] {
        let wire = [bad, int(1, 1)].concat();
        let results: Vec<_> = Fields::new(&wire).collect();
        assert!(matches!(results[..], [Err(_)]), "{wire:?} gave {results:?}");
    }
}

#[test]
fn an_envelope_opens_only_when_it_holds_plain_protobuf() {
    let head = [b"k8s\0".to_vec(), at(&[1], &[bytes(1, "v1"), bytes(2, "Pod")])].concat();
    let body = |rest: &[Vec<u8>]| [&head[..], &bytes(2, "object"), &rest.concat()].concat();
    let plain = body(&[bytes(3, ""), bytes(4, "")]);
    let envelope = Envelope::open(&plain).unwrap();
    assert_eq!((envelope.api_version, envelope.kind, envelope.object), ("v1", "Pod", &b"object"[..]));
    assert!(Envelope::open(&plain[4..]).is_err());
    assert!(Envelope::open(&head).is_err());
    for other in [bytes(3, "gzip"), bytes(4, "application/json"), bytes(5, "")] {
        assert!(Envelope::open(&body(&[other])).unwrap_err().is_unknown_field());
    }
}

#[test]
fn kinds_are_found_by_version_and_name() {
    assert!(Message::find("meta.k8s.io/v1", "PartialObjectMetadata").is_some());
    assert_ne!(Message::find("v1", "Event").unwrap(), Message::find("events.k8s.io/v1", "Event").unwrap());
    assert!(Message::find("v1", "Status").is_some());
    for (api_version, kind) in [("v1", "PodSpec"), ("v2", "Pod"), ("example.com/v1", "Pod"), ("", "")] {
        assert_eq!(Message::find(api_version, kind), None);
    }
}
