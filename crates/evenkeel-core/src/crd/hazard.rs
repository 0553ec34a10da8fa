//! One change of a CRD that loses data or strands objects.

use serde_json::Value;
use std::fmt;

/// One step from a schema to one inside it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Field(String),
    Items,
    MapValues,
}

/// What stored objects would lose, or could no longer hold. Each says how the schema can keep it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Loss {
    /// Whatever is there. It has the old schema of the place.
    Everything(Value),
    /// Values of another type, which stay in their objects and fail to decode. It has the old schema too.
    Scalars(Value),
    /// Members other than those that the new schema names.
    UnknownMembers(Vec<String>),
    Nulls,
    /// Values that the enum no longer has. `None` is the old one of a field that had none.
    Choices {
        old: Option<Vec<Value>>,
        new: Vec<Value>,
    },
    /// Whole objects, or the way to read them.
    StoredVersion,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hazard {
    /// The version whose objects are at risk, and the one whose new schema puts them there.
    pub(super) versions: Option<(String, String)>,
    pub(super) path: Vec<Step>,
    pub(super) change: String,
    pub(super) loss: Option<Loss>,
}

impl Hazard {
    pub(super) fn of_the_whole(change: String, loss: Option<Loss>) -> Self {
        Self { versions: None, path: Vec::new(), change, loss }
    }

    /// The version at which objects must be read to tell whether any [uses](Self::is_used_by) what would be lost.
    pub fn version_to_read(&self) -> Option<&str> {
        self.versions.as_ref().filter(|_| self.loss.is_some()).map(|(old, _)| old.as_str())
    }

    /// Whether the server would prune stored values. Other changes leave them, and at worst refuse their objects.
    pub fn destroys_data(&self) -> bool {
        matches!(self.loss, Some(Loss::Everything(_) | Loss::UnknownMembers(_) | Loss::Nulls))
    }

    /// No part of the new CRD can be installed without it.
    pub fn forbids_the_install(&self) -> bool {
        self.loss == Some(Loss::StoredVersion)
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.versions.as_ref().map(|(old, new)| (printable(old), printable(new))) {
            Some((old, new)) if old == new => write!(f, "{old}: ")?,
            Some((old, new)) => write!(f, "{old}, once written as {new}: ")?,
            None => return f.write_str(&printable(&self.change)),
        }
        for (at, step) in self.path.iter().enumerate() {
            match step {
                Step::Field(name) => write!(f, "{}{}", if at == 0 { "" } else { "." }, name.escape_debug())?,
                Step::Items => f.write_str("[]")?,
                Step::MapValues => f.write_str(".*")?,
            }
        }
        write!(f, "{}{}", if self.path.is_empty() { "the object " } else { " " }, printable(&self.change))
    }
}

/// A file may have anything for a version or a type, and each hazard must stay on one line.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
