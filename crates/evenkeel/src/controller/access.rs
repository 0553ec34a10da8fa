use crate::{
    client::opaque_debug,
    cluster::watch::check_namespaces,
    model::{
        Error, Kind, Object, Result,
        key::check_segment,
        upstream::{api::core::v1::ServiceAccount, kube::core::DynamicObject},
    },
};
use std::{collections::BTreeSet, marker::PhantomData};

/// One declared use of a kind. It gives the RBAC rules and, if it reads, starts a cache.
///
/// [`Controller::reads`](crate::Controller::reads), `owns` and `writes` are shorthands for it. Declarations add up, so
/// `reads::<T>()` beside [`patch`](Self::patch) allows those two and no more.
#[must_use]
pub struct Access<T> {
    mode: Mode,
    kind: Option<Kind>,
    namespaces: Option<BTreeSet<String>>,
    names: Option<BTreeSet<String>>,
    by_label: bool,
    object: PhantomData<fn() -> T>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mode {
    Read,
    Own,
    Write,
    ReadLive,
    ListLive,
    Create,
    Patch,
    Delete,
    /// A verb that only the server's RBAC looks at.
    OnRoles(&'static str),
    Events,
    Impersonate,
    /// Its kind is a wildcard.
    AnyKind,
    Subresource {
        name: String,
        verbs: Vec<String>,
    },
}

/// An [`Access`], checked and without its type.
#[derive(Clone)]
pub(crate) struct CheckedAccess {
    pub kind: Kind,
    pub mode: Mode,
    pub namespaces: Option<BTreeSet<String>>,
    pub names: Option<BTreeSet<String>>,
    pub by_label: bool,
    pub metadata_only: bool,
}

impl Access<DynamicObject> {
    /// Every use of every kind, for kinds that are known only at run time. Needs nearly all rights, so limit it by
    /// [`namespaces`](Self::namespaces) where you can.
    ///
    /// The first read or `own` of a kind that has no cache starts its watch, which stops about a minute after the last
    /// primary has ceased to depend on it. The run gives up its worker until that has synced. A kind that is missing or
    /// forbidden fails only the calls that need it, and wakes their runs when that changes.
    ///
    /// A child may be anywhere. It is held by reference where it can be, and otherwise [by label](Self::by_label). The
    /// primary records its kind, for [`Context::prune_all`](crate::Context::prune_all).
    pub fn any_kind() -> Self {
        Self::new(Mode::AnyKind).kind(&Kind::namespaced("*/*", "*", "*"))
    }
}

impl Access<ServiceAccount> {
    /// [`Remote::as_account`](crate::Remote::as_account), in the controller's own cluster. The operator can then do whatever
    /// those accounts can, so limit it by [`names`](Self::names) or [`namespaces`](Self::namespaces). Needs impersonate,
    /// and patch on the primary.
    pub fn impersonate() -> Self {
        Self::new(Mode::Impersonate)
    }
}

impl<T: Object> Access<T> {
    fn new(mode: Mode) -> Self {
        Self { mode, kind: None, namespaces: None, names: None, by_label: false, object: PhantomData }
    }

    /// Cached reads, which wake the runs that made them. Needs get, list and watch.
    pub fn read() -> Self {
        Self::new(Mode::Read)
    }

    /// As [`read`](Self::read), with `own`, `prune` and every write but `replace`. A change to a child wakes its owner.
    /// Needs create, patch and delete too.
    ///
    /// To own Roles or their bindings, see [`escalate`](Self::escalate) and [`bind`](Self::bind).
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

    /// `list` from the server. No cache, no wake-ups, and no right to get or watch.
    pub fn list_live() -> Self {
        Self::new(Mode::ListLive)
    }

    /// `create`. An `apply` that makes its object needs this beside [`patch`](Self::patch).
    pub fn create() -> Self {
        Self::new(Mode::Create)
    }

    /// `patch`, `edit`, and an `apply` to an object that exists.
    pub fn patch() -> Self {
        Self::new(Mode::Patch)
    }

    /// `delete`.
    pub fn delete() -> Self {
        Self::new(Mode::Delete)
    }

    /// `evict`, for Pods. Needs create on `pods/eviction`, and no right to delete.
    pub fn evict() -> Self {
        Self::subresource("eviction", &["create"])
    }

    /// `scale`. Needs patch on the `scale` subresource, and no right to change anything else.
    pub fn scale() -> Self {
        Self::subresource("scale", &["patch"])
    }

    /// [`Context::event_on`](crate::Context::event_on). Needs create and patch on the Events in the kind's namespaces.
    pub fn events() -> Self {
        Self::new(Mode::Events)
    }

    /// For a Role or a ClusterRole: lets the operator write rules into it that the operator does not hold itself.
    ///
    /// The server refuses that otherwise, since the operator could then give itself any right. So prefer to declare the
    /// same rights for the operator, and else limit this by [`names`](Self::names) or [`namespaces`](Self::namespaces).
    pub fn escalate() -> Self {
        Self::new(Mode::OnRoles("escalate"))
    }

    /// For a Role or a ClusterRole: lets the operator make bindings to it though it does not hold all of its rights.
    ///
    /// Declare it on the role's kind, and not on the binding's. Without [`names`](Self::names), the operator could bind
    /// `cluster-admin` to itself.
    pub fn bind() -> Self {
        Self::new(Mode::OnRoles("bind"))
    }

    /// These verbs on a subresource, such as `("log", &["get"])`.
    ///
    /// `"status"` allows [`Write::status`](crate::Write::status). On any other, `patch` and `update` allow
    /// [`Write::subresource`](crate::Write::subresource), and `create` allows [`Subresource`](crate::Subresource). The rest
    /// is reached through [`Client::kube`](crate::Client::kube).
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

    /// Only the objects of these names. Each that is cached has a watch of its own, and a list shows no others. A
    /// `Watch` of the kind decides for itself what is cached and read.
    ///
    /// The server cannot limit a `create` by name, so make such an object by `apply` or `own`.
    pub fn names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.names.get_or_insert_default().extend(names.into_iter().map(Into::into));
        self
    }

    /// For [`own`](Self::own): allows children that an owner reference cannot hold, because they are in another namespace
    /// than the primary or in none.
    ///
    /// Such a child names its owner in a label and an annotation. Before the first is made, the primary gets a finalizer,
    /// which deletes them. `prune` and `list().owned()` then cover every cached namespace. A change to such a child
    /// wakes its owner if the last run owned or read it. Needs patch on the primary too.
    pub fn by_label(mut self) -> Self {
        self.by_label = true;
        self
    }

    pub(crate) fn check(self) -> Result<CheckedAccess> {
        let kind = Kind::resolve::<T>(self.kind.as_ref())?;
        check_namespaces(&kind, self.namespaces.as_ref())?;
        self.names.iter().flatten().try_for_each(|name| check_segment("name", name))?;
        if let Mode::Subresource { name, .. } = &self.mode {
            check_segment("subresource", name)?;
        }
        if let Some(fault) = self.fault(&kind) {
            return Err(Error::misuse(format!("in an `Access` to {kind}: {fault}")));
        }
        let Self { mode, namespaces, names, by_label, .. } = self;
        Ok(CheckedAccess { kind, mode, namespaces, names, by_label, metadata_only: T::metadata_api() })
    }

    fn fault(&self, kind: &Kind) -> Option<String> {
        let is_role = kind.group() == "rbac.authorization.k8s.io" && kind.plural().ends_with("roles");
        let fault = match (&self.mode, &self.names) {
            (_, Some(names)) if names.is_empty() => "`.names(..)` names none; leave it out to mean all",
            (Mode::AnyKind, Some(_)) => "`any_kind` cannot be limited to names; remove `.names(..)`",
            (Mode::AnyKind, _) if kind.plural() != "*" => "`any_kind` has no kind; remove `.kind(..)`",
            (Mode::ListLive, Some(_)) => "a list cannot be limited to names; use `Access::read_live()`, and get each",
            (Mode::Events, Some(_)) => "Events cannot be limited to the names of their objects; remove `.names(..)`",
            (mode, _) if self.by_label && *mode != Mode::Own => "`.by_label()` is for children; use `Access::own()`",
            (Mode::OnRoles(_), _) if !is_role => {
                "`escalate` and `bind` are rights on a Role or a ClusterRole; name that"
            }
            (Mode::Subresource { name, verbs }, _) if verbs.is_empty() => {
                return Some(format!("the subresource {name:?} of {kind} needs at least one verb"));
            }
            _ => return None,
        };
        Some(fault.into())
    }
}

opaque_debug!(Access);
