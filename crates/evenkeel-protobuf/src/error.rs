//! The error, which says where and what but never shows the object's content.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Expected, Unexpected};

/// Why bytes could not be read.
///
/// The text names the path of the field. It never quotes a value or a map key, because the object may be a
/// Secret. For the same reason it drops the message that a `Deserialize` passes to [`de::Error::custom`].
pub struct Error(Box<Inner>);

struct Inner {
    what: Cow<'static, str>,
    unknown_field: bool,
    /// Innermost first.
    path: Vec<Step>,
}

enum Step {
    Field(&'static str),
    Index(usize),
}

impl Error {
    /// Whether the object holds something that the tables lack, as from a newer server. Its JSON can be read.
    pub fn is_unknown_field(&self) -> bool {
        self.0.unknown_field
    }

    #[cold]
    pub(crate) fn new(what: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Inner { what: what.into(), unknown_field: false, path: Vec::new() }))
    }

    #[cold]
    pub(crate) fn unknown(number: u32) -> Self {
        Self::unsupported(format!("unknown field number {number}"))
    }

    /// Not corrupt, but only readable as JSON.
    #[cold]
    pub(crate) fn unsupported(what: impl Into<Cow<'static, str>>) -> Self {
        let mut error = Self::new(what);
        error.0.unknown_field = true;
        error
    }

    #[cold]
    pub(crate) fn wire_type() -> Self {
        Self::new("wrong wire type")
    }

    /// Protobuf would merge the parts. The server never sends them so, and merging could not be done in one pass.
    #[cold]
    pub(crate) fn twice() -> Self {
        Self::new("the field appears in two places")
    }

    /// serde_json's own text may quote values.
    #[cold]
    pub(crate) fn json(error: &serde_json::Error) -> Self {
        let what = if error.is_data() { "does not fit the type" } else { "is malformed or nested too deep" };
        Self::new(format!("embedded JSON {what} at line {} column {}", error.line(), error.column()))
    }

    /// Inline structs have no name, and add no step.
    #[cold]
    pub(crate) fn within(mut self, field: &'static str) -> Self {
        if !field.is_empty() {
            self.0.path.push(Step::Field(field));
        }
        self
    }

    #[cold]
    pub(crate) fn at(mut self, index: usize) -> Self {
        self.0.path.push(Step::Index(index));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.path.iter().rev().enumerate() {
            match step {
                Step::Field(name) if position == 0 => f.write_str(name)?,
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.0.path.is_empty() { "" } else { ": " }, self.0.what)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(&self.to_string()).finish()
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::new("the type rejected the value")
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("invalid type: {}, expected {expected}", category(found)))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("invalid value: {}, expected {expected}", category(found)))
    }

    fn invalid_length(_: usize, expected: &dyn Expected) -> Self {
        Self::new(format!("invalid length, expected {expected}"))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::new(format!("unknown variant, expected one of {expected:?}"))
    }

    fn unknown_field(_: &str, expected: &'static [&'static str]) -> Self {
        Self::new(format!("the type denies this field, and takes only {expected:?}"))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("missing field `{field}`"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::new(format!("duplicate field `{field}`"))
    }
}

fn category(found: Unexpected<'_>) -> &'static str {
    match found {
        Unexpected::Bool(_) => "a boolean",
        Unexpected::Unsigned(_) | Unexpected::Signed(_) | Unexpected::Float(_) => "a number",
        Unexpected::Char(_) | Unexpected::Str(_) | Unexpected::UnitVariant => "a string",
        Unexpected::Unit => "null",
        Unexpected::Seq => "a list",
        Unexpected::Map => "an object",
        _ => "a value",
    }
}
