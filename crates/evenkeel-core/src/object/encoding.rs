use crate::model::{Error, ErrorKind};

/// How a response is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Protobuf,
}

pub fn malformed(fault: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the response is malformed ({fault}); check any proxy in between"))
}
