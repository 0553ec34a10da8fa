use super::index::{AnyIndex, Index};
use crate::model::{
    CacheSpec, Error, Freshness, Kind, Labels, Object, Result, alternative::Alternative, fields::Fields,
    kind::type_name, labels::is_dns_label,
};
use std::{collections::BTreeSet, fmt, marker::PhantomData};

/// How a kind is cached.
///
/// Watches that are equal in resource, API version, namespaces, selectors and [`metadata_only`](Self::metadata_only)
/// share one cache, whatever their Rust types. There are no transforms: objects are kept packed, and a reader that
/// needs little reads through a narrower type. A fault in a `Watch` is reported when its client or operator starts.
#[must_use]
pub struct Watch<K> {
    kind: Option<Kind>,
    /// An object may match any of them.
    parts: Vec<Part>,
    /// That of a watch that it was joined with.
    other_kind: Option<Kind>,
    metadata_only: bool,
    optional: bool,
    first_list: Freshness,
    indexes: Vec<AnyIndex>,
    object: PhantomData<fn() -> K>,
}

struct Part {
    namespaces: Option<BTreeSet<String>>,
    labels: Labels,
    fields: Vec<String>,
}

impl Part {
    fn check(self, kind: &Kind) -> Result<Alternative> {
        check_namespaces(kind, self.namespaces.as_ref())?;
        let (labels, fields) = (self.labels.into_selector()?, Fields::parse(&self.fields.join(","))?);
        Ok(Alternative { namespaces: self.namespaces.map(Into::into), labels, fields })
    }
}

impl<K: Object> Watch<K> {
    /// Every object of the kind, in every namespace. If `K` is `PartialObjectMeta`, by metadata alone.
    pub fn new() -> Self {
        Self {
            kind: None,
            other_kind: None,
            parts: vec![Part { namespaces: None, labels: Labels::everything(), fields: Vec::new() }],
            metadata_only: K::metadata_api(),
            optional: false,
            first_list: Freshness::Latest,
            indexes: Vec::new(),
            object: PhantomData,
        }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.kind = Some(kind.clone());
        self
    }

    /// Only these namespaces. Each has a watch of its own, so Roles are enough, and a fault in one spares the others.
    pub fn namespaces(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        self.parts.iter_mut().for_each(|part| part.namespaces.get_or_insert_default().extend(names.clone()));
        self
    }

    /// Only objects with these labels. Any other object reads as absent. Several calls must all match.
    pub fn labels(mut self, labels: impl Into<Labels>) -> Self {
        let labels = labels.into();
        self.parts.iter_mut().for_each(|part| part.labels = part.labels.clone().and(labels.clone()));
        self
    }

    /// Only objects that match this field selector, such as `spec.nodeName=a`. Several calls must all match.
    pub fn fields(mut self, fields: impl Into<String>) -> Self {
        let fields = fields.into();
        self.parts.iter_mut().for_each(|part| part.fields.push(fields.clone()));
        self
    }

    /// Also the objects that `other` selects. They are read as one cache, in which an object that passes from one to the
    /// other is never missing. What is called after this applies to both.
    ///
    /// `metadata_only`, `optional` and indexes hold for the whole if either has them, and `first_list` is this one's.
    ///
    /// Where the two share a namespace and neither includes the other, the server sends all that their selectors have in
    /// common, and the rest is dropped on arrival. There they may differ in no field but the name.
    pub fn or(mut self, mut other: Self) -> Self {
        self.kind = self.kind.or(other.kind.clone());
        let differs = |kind: &Kind| self.kind.as_ref().is_some_and(|own| !own.same_endpoint(kind));
        self.other_kind = other.kind.filter(differs).or(other.other_kind).or(self.other_kind);
        self.parts.append(&mut other.parts);
        self.metadata_only |= other.metadata_only;
        self.optional |= other.optional;
        self.indexes.append(&mut other.indexes);
        self
    }

    /// Keeps metadata alone, and drops the copy of the body that kubectl leaves in an annotation.
    ///
    /// Readers need no change. A read of the whole object fetches the body, once however many ask together, and
    /// keeps it in the hot set until its version changes. A read as `PartialObjectMeta` fetches nothing.
    pub fn metadata_only(mut self) -> Self {
        self.metadata_only = true;
        self
    }

    /// Starts without the kind if the server does not serve it, and follows its CRD as it comes and goes.
    ///
    /// While discovery shows that the kind does not exist at any version, it reads as empty. While it has never loaded
    /// for another reason, such as a missing permission or a gateway's 404, reads fail with
    /// [`NotSynced`](crate::ErrorKind::NotSynced).
    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    /// How new the first list must be. The default, `Latest`, ensures that a restarted operator never acts on a past
    /// that it had already left. `Any` is cheaper for the server. Of readers that share a cache, the strictest decides.
    pub fn first_list(mut self, freshness: Freshness) -> Self {
        self.first_list = freshness;
        self
    }

    /// Adds an index. On a `metadata_only` watch, `V` must be `PartialObjectMeta<_>`.
    pub fn index<V: Object>(mut self, index: &Index<V>) -> Self {
        self.indexes.push(AnyIndex::of(index));
        self
    }

    pub(crate) fn check(self) -> Result<CheckedWatch> {
        let kind = Kind::resolve::<K>(self.kind.as_ref())?;
        let checked = || {
            if let Some(index) = self.indexes.iter().find(|index| index.needs_body && self.metadata_only) {
                return Err(Error::misuse(format!(
                    "the index {:?} reads bodies, which a `metadata_only` cache lacks; make it an `Index<PartialObjectMeta<{}>>`",
                    index.name,
                    kind.name()
                )));
            }
            if let Some(other) = &self.other_kind {
                return Err(Error::misuse(format!("`or` joins {kind:?} with {other:?}; cache each kind by itself")));
            }
            if self.first_list == Freshness::Cached {
                return Err(Error::misuse("a first list cannot come from the cache; use `Freshness::Any` or `Latest`"));
            }
            let alternatives = self.parts.into_iter().map(|part| part.check(&kind)).collect::<Result<_>>()?;
            let all = CacheSpec { metadata_only: self.metadata_only, ..CacheSpec::everything(kind.clone()) };
            let spec = all.of_any(alternatives)?;
            Ok(CheckedWatch {
                spec,
                optional: self.optional,
                first_list: self.first_list,
                indexes: self.indexes,
                is_by_names: false,
            })
        };
        checked().map_err(|error| error.during(format_args!("in `Watch::<{}>`", type_name::<K>())))
    }
}

pub(crate) fn check_namespaces(kind: &Kind, namespaces: Option<&BTreeSet<String>>) -> Result<()> {
    let Some(namespaces) = namespaces else { return Ok(()) };
    if !kind.is_namespaced() {
        return Err(Error::misuse(format!("{kind} is cluster-scoped; remove `.namespaces(..)`")));
    }
    if namespaces.is_empty() {
        return Err(Error::misuse("`.namespaces(..)` names none; leave it out to mean all"));
    }
    namespaces.iter().try_for_each(|name| check_namespace(name))
}

pub(crate) fn check_namespace(name: &str) -> Result<()> {
    let fault = || Error::invalid(format!("{name:?} cannot be a namespace; use at most 63 of a-z, 0-9 and '-'"));
    is_dns_label(name).then_some(()).ok_or_else(fault)
}

impl<K: Object> Default for Watch<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for Watch<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Watch<{}>", type_name::<K>())
    }
}

/// A [`Watch`], checked and without its type.
#[derive(Clone)]
pub(crate) struct CheckedWatch {
    pub spec: CacheSpec,
    pub optional: bool,
    pub first_list: Freshness,
    pub indexes: Vec<AnyIndex>,
    /// It comes from rights to some names. Any other name is not absent, but uncached.
    pub is_by_names: bool,
}

impl CheckedWatch {
    /// What a declaration such as `reads` caches when no `Watch` says otherwise.
    pub fn implied(spec: CacheSpec) -> Self {
        Self { spec, optional: false, first_list: Freshness::Latest, indexes: Vec::new(), is_by_names: false }
    }

    /// Adds this to one reader's watches. A reader has one cache for a kind, so that what wakes it is what it reads.
    pub fn merge_into(self, watches: &mut Vec<CheckedWatch>) -> Result<()> {
        match watches.iter_mut().find(|watch| watch.spec.kind.same_endpoint(&self.spec.kind)) {
            None => watches.push(self),
            Some(watch) if watch.spec == self.spec => {
                watch.optional &= self.optional;
                watch.first_list = watch.first_list.clone().strictest(self.first_list);
                watch.indexes.extend(self.indexes);
            }
            Some(watch) => {
                let (kind, first, second) = (&self.spec.kind, &watch.spec, &self.spec);
                return Err(Error::misuse(format!(
                    "{kind} is cached in two ways, as `{first}` and as `{second}`; keep one, or join them with `.or(..)`"
                )));
            }
        }
        Ok(())
    }
}
