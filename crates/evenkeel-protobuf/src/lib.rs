//! Reads Kubernetes protobuf as a serde [`Deserializer`] that presents what the API server's JSON for the
//! same object would. Any type that reads the JSON therefore reads the protobuf.
//!
//! This crate is a part of evenkeel. **Its API is not stable**, and may change in any release.
//!
//! ```
//! use evenkeel_protobuf::{Envelope, Message, Options};
//! use serde::Deserialize;
//!
//! let body = b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x07\x0a\x05\x0a\x03web";
//! let Envelope { api_version, kind, object } = Envelope::open(body)?;
//! let message = Message::find(api_version, kind).expect("a built-in kind");
//! message.check(object)?;
//!
//! let options = Options { api_version, kind, managed_fields: true, metadata_only: false };
//! let value = serde_json::Value::deserialize(message.deserializer(object, options))?;
//! assert_eq!(value, serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}}));
//! # Ok::<(), evenkeel_protobuf::Error>(())
//! ```

#![forbid(unsafe_code)]

mod check;
mod entries;
mod envelope;
mod error;
mod items;
mod message;
mod root;
mod schema;
mod special;
#[rustfmt::skip]
#[allow(non_upper_case_globals)]
mod tables;
mod text;
mod value;
mod wire;

pub use envelope::Envelope;
pub use error::Error;
pub use message::Message;
pub use root::{Deserializer, Options};
pub use wire::{Fields, Wire, take_varint, varint};
