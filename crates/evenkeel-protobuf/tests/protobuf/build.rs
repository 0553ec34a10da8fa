//! Builds wire bytes by hand, and reads them back.

use evenkeel_protobuf::{Error, Message, Options};
use serde::Deserialize;
use serde_json::Value;

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
    out
}

pub fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value as u64)].concat()
}

pub fn bytes(number: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&varint(number << 3 | 2), &varint(content.len() as u64), content].concat()
}

/// `fields` inside messages with the numbers of `path`, outermost first.
pub fn at(path: &[u64], fields: &[Vec<u8>]) -> Vec<u8> {
    path.iter().rev().fold(fields.concat(), |inner, &number| bytes(number, inner))
}

pub fn pair(number: u64, key: &str, value: impl AsRef<[u8]>) -> Vec<u8> {
    at(&[number], &[bytes(1, key), bytes(2, value)])
}

#[derive(Clone, Copy)]
pub struct Kind(pub &'static str, pub &'static str);

pub const POD: Kind = Kind("v1", "Pod");
pub const SECRET: Kind = Kind("v1", "Secret");
pub const REVISION: Kind = Kind("apps/v1", "ControllerRevision");

pub fn everything<'a>(api_version: &'a str, kind: &'a str) -> Options<'a> {
    Options { api_version, kind, managed_fields: true, metadata_only: false }
}

impl Kind {
    pub fn message(self) -> Message {
        Message::find(self.0, self.1).unwrap()
    }

    pub fn options(self) -> Options<'static> {
        everything(self.0, self.1)
    }

    pub fn read<'de, T: Deserialize<'de>>(self, bytes: &'de [u8]) -> Result<T, Error> {
        T::deserialize(self.message().deserializer(bytes, self.options()))
    }

    /// The JSON of an object that passes `check`, without apiVersion and kind.
    pub fn json(self, bytes: &[u8]) -> Value {
        self.message().check(bytes).unwrap();
        let mut object: serde_json::Map<String, Value> = self.read(bytes).unwrap();
        assert_eq!(object.remove("apiVersion").unwrap(), self.0);
        assert_eq!(object.remove("kind").unwrap(), self.1);
        object.into()
    }
}

/// A Pod with one of most things.
pub fn pod() -> Vec<u8> {
    let managed = at(&[17], &[bytes(1, "me"), at(&[4], &[int(1, 86_400)]), at(&[7], &[bytes(1, r#"{"f:spec":{}}"#)])]);
    let container = at(
        &[2],
        &[
            bytes(1, "app"),
            bytes(4, "-a"),
            bytes(4, "-b"),
            at(&[8], &[pair(1, "cpu", bytes(1, "500m"))]),
            at(&[10, 1, 2, 2], &[int(1, 1), int(2, 0), bytes(3, "http")]),
        ],
    );
    let volume = at(&[1], &[bytes(1, "v"), at(&[2, 19], &[at(&[1], &[bytes(1, "settings")]), int(3, 420)])]);
    [
        at(&[1], &[bytes(1, "web"), at(&[8], &[int(1, 1_700_000_000)]), pair(11, "app", "web"), managed]),
        at(&[2], &[volume, container, bytes(3, "Never"), at(&[14], &[bytes(4, [1, 2]), int(4, 3)])]),
        at(&[3], &[bytes(1, "Running")]),
    ]
    .concat()
}

/// The path of each place where two values differ, with both sides.
pub fn differences(path: &str, ours: Option<&Value>, theirs: Option<&Value>) -> Vec<String> {
    match (ours, theirs) {
        _ if ours == theirs => Vec::new(),
        (Some(Value::Object(a)), Some(Value::Object(b))) => {
            let keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
            keys.flat_map(|key| differences(&format!("{path}.{key}"), a.get(key), b.get(key))).collect()
        }
        (Some(Value::Array(a)), Some(Value::Array(b))) => {
            (0..a.len().max(b.len())).flat_map(|i| differences(&format!("{path}[{i}]"), a.get(i), b.get(i))).collect()
        }
        _ => vec![format!("{path}: protobuf has {ours:?}, JSON has {theirs:?}")],
    }
}
