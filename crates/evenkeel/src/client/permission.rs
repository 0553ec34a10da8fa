//! What a controller has declared that it may do, and what a run is told when it tries something else.

use crate::model::{Error, ErrorKind, Key, Kind, Result};
use std::collections::BTreeSet;

/// A use of a kind that needs a declaration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Permission {
    Get,
    List,
    Create,
    Patch,
    Replace,
    Delete,
    Own,
    Status,
    Subresource { name: String, verb: String },
    Events,
    Impersonate,
}

#[derive(Clone)]
pub(crate) struct Grant {
    pub kind: Kind,
    pub permission: Permission,
    /// `None` is any.
    pub names: Option<BTreeSet<String>>,
}

pub(crate) struct Grants {
    all: Vec<Grant>,
    has_names: bool,
    any_kind: bool,
}

impl Grants {
    pub fn new(all: Vec<Grant>, any_kind: bool) -> Self {
        Self { has_names: all.iter().any(|grant| grant.names.is_some()), all, any_kind }
    }

    /// Whether a declaration of this very kind allows it.
    pub fn declares(&self, kind: &Kind, needed: &Permission) -> bool {
        self.of(kind, needed).next().is_some()
    }

    fn allows_on_any_kind(&self, needed: &Permission) -> bool {
        self.any_kind && *needed != Permission::Impersonate
    }

    fn of<'a>(&'a self, kind: &'a Kind, needed: &'a Permission) -> impl Iterator<Item = &'a Grant> {
        self.all.iter().filter(move |grant| grant.permission.allows(needed) && grant.kind.same_endpoint(kind))
    }

    /// The error names the line to add. `type_name` is `None` for a dynamic type.
    pub fn check(
        &self,
        controller: &str,
        kind: &Kind,
        needed: &Permission,
        type_name: impl FnOnce() -> Option<String>,
    ) -> Result<()> {
        if self.declares(kind, needed) || self.allows_on_any_kind(needed) {
            return Ok(());
        }
        let (action, shorthand, access) = needed.wording();
        let line = match (type_name(), shorthand) {
            (Some(name), Some(shorthand)) => format!(".{shorthand}::<{name}>()"),
            (Some(name), None) => format!(".uses(Access::<{name}>::{access})"),
            (None, _) => format!(".uses(Access::<DynamicObject>::{access}.kind(&kind))"),
        };
        let message = format!("the controller {controller:?} may not {action} {kind:?}; add `{line}` to it");
        Err(Error::new(ErrorKind::Undeclared, message))
    }

    /// It comes after [`Grants::check`].
    #[inline]
    pub fn check_name(&self, controller: &str, kind: &Kind, needed: &Permission, key: &Key) -> Result<()> {
        let allows = |grant: &Grant| grant.names.as_ref().is_none_or(|names| names.contains(key.name()));
        if !self.has_names || self.allows_on_any_kind(needed) || self.of(kind, needed).any(allows) {
            return Ok(());
        }
        let (action, ..) = needed.wording();
        let remedy = match needed {
            Permission::Create => "a right that is limited to names allows no `create`, so use `apply`",
            _ => "add the name to its `.names(..)`",
        };
        let message = format!("the controller {controller:?} may not {action} {kind} {key}; {remedy}");
        Err(Error::new(ErrorKind::Undeclared, message))
    }
}

impl Permission {
    pub fn subresource(name: &str, verb: &str) -> Self {
        Self::Subresource { name: name.into(), verb: verb.into() }
    }

    /// What RBAC calls this write.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Replace => "update",
            _ => "patch",
        }
    }

    fn allows(&self, needed: &Self) -> bool {
        match (self, needed) {
            (Self::Subresource { name, verb }, Self::Subresource { name: wanted, .. }) if verb == "*" => name == wanted,
            _ => self == needed,
        }
    }

    /// What it is called, the `Controller`'s shorthand for it, and its `Access`.
    fn wording(&self) -> (String, Option<&'static str>, String) {
        let (action, shorthand, access) = match self {
            Self::Get | Self::List => ("read", Some("reads"), "read()"),
            Self::Create | Self::Patch | Self::Replace | Self::Delete => ("write", Some("writes"), "write()"),
            Self::Own => ("own", Some("owns"), "own()"),
            Self::Status => ("write the status of", None, r#"subresource("status", &["patch", "update"])"#),
            Self::Impersonate => ("impersonate", None, "impersonate()"),
            Self::Events => ("record Events on", None, "events()"),
            Self::Subresource { name, .. } if name == "eviction" => ("evict", None, "evict()"),
            Self::Subresource { name, .. } if name == "scale" => ("scale", None, "scale()"),
            Self::Subresource { name, verb } => {
                return (format!("{verb} the {name} of"), None, format!("subresource({name:?}, &[{verb:?}])"));
            }
        };
        (action.into(), shorthand, access.into())
    }
}
