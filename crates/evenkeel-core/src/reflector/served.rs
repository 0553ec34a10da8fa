//! Whether a 404 means that the kind's objects are gone.
//!
//! It may as well come from a gateway, or from a version that is no longer served. So it proves nothing by itself.

/// What the server says of a kind, when it is asked in other ways.
#[derive(Clone, Copy, Debug)]
pub struct Served {
    pub discovery: Discovery,
    pub definition: Definition,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Discovery {
    /// The kind is there, at some version.
    Has,
    /// Proper answers, none of which has it.
    Lacks,
    Unclear,
}

/// The kind's CRD.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Definition {
    Exists,
    Missing,
    /// Most operators may not read it.
    Unknown,
}

impl Served {
    /// A CRD that serves no version is in no discovery, and keeps its objects. One that is deleted takes its objects
    /// first, which the watch shows. So without a look at the CRD, only a store that is empty already counts as gone.
    pub fn proves_gone(self, store_is_empty: bool) -> bool {
        match self.definition {
            _ if self.discovery != Discovery::Lacks => false,
            Definition::Exists => false,
            Definition::Missing => true,
            Definition::Unknown => store_is_empty,
        }
    }

    /// Discovery follows the deletion of a CRD after a moment.
    pub(super) fn may_be_settling(self) -> bool {
        self.definition == Definition::Missing && self.discovery != Discovery::Lacks
    }
}
