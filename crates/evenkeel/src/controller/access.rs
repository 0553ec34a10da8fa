use crate::{
    client::opaque_debug,
    cluster::watch::check_namespaces,
    model::{Error, Kind, Object, Result, key::check_segment},
};
use std::{collections::BTreeSet, marker::PhantomData};

/// One declared use of a kind. It gives the RBAC rules and, if it reads, starts a cache.
///
/// [`Controller::reads`](crate::Controller::reads), `owns` and `writes` are shorthands for it.
#[must_use]
pub struct Access<T> {
    mode: Mode,
    kind: Option<Kind>,
    namespaces: Option<BTreeSet<String>>,
    object: PhantomData<fn() -> T>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mode {
    Read,
    Own,
    Write,
    ReadLive,
    Subresource { name: String, verbs: Vec<String> },
}

/// An [`Access`], checked and without its type.
#[derive(Clone)]
pub(crate) struct CheckedAccess {
    pub kind: Kind,
    pub mode: Mode,
    pub namespaces: Option<BTreeSet<String>>,
    pub metadata_only: bool,
}

impl<T: Object> Access<T> {
    fn new(mode: Mode) -> Self {
        Self { mode, kind: None, namespaces: None, object: PhantomData }
    }

    /// Cached reads, which wake the runs that made them. Needs get, list and watch.
    pub fn read() -> Self {
        Self::new(Mode::Read)
    }

    /// As [`read`](Self::read), with `own`, `prune` and every write but `replace`. A change to a child wakes its owner.
    /// Needs create, patch and delete too.
    pub fn own() -> Self {
        Self::new(Mode::Own)
    }

    /// Every write, and `get`. It starts no cache. Needs get, create, update, patch and delete.
    pub fn write() -> Self {
        Self::new(Mode::Write)
    }

    /// `get` from the server. No cache, no wake-ups, and no right to list or watch.
    pub fn read_live() -> Self {
        Self::new(Mode::ReadLive)
    }

    /// These verbs on a subresource, such as `("log", &["get"])`. `"status"` also allows
    /// [`Write::status`](crate::Write::status); any other is reached through [`Client::kube`](crate::Client::kube).
    pub fn subresource(name: &str, verbs: &[&str]) -> Self {
        Self::new(Mode::Subresource { name: name.into(), verbs: verbs.iter().map(|verb| (*verb).into()).collect() })
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.kind = Some(kind.clone());
        self
    }

    /// Only in these namespaces. A `Watch` of the kind that names its own namespaces decides what is cached.
    pub fn namespaces(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.namespaces.get_or_insert_default().extend(names.into_iter().map(Into::into));
        self
    }

    pub(crate) fn check(self) -> Result<CheckedAccess> {
        let kind = Kind::resolve::<T>(self.kind.as_ref())?;
        check_namespaces(&kind, self.namespaces.as_ref())?;
        if let Mode::Subresource { name, verbs } = &self.mode {
            check_segment("subresource", name)?;
            if verbs.is_empty() {
                return Err(Error::misuse(format!("the subresource {name:?} of {kind} needs at least one verb")));
            }
        }
        Ok(CheckedAccess { kind, mode: self.mode, namespaces: self.namespaces, metadata_only: T::metadata_api() })
    }
}

opaque_debug!(Access);
