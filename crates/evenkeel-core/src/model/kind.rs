use super::{
    Error, Key, Result,
    key::check_segment,
    upstream::{k8s_openapi, kube_core},
};
use serde::de::DeserializeOwned;
use std::{fmt, sync::Arc};

mod sealed {
    pub trait Scope {
        const NAMESPACED: bool;
    }

    /// `()` for a type that knows its kind.
    pub trait Describe: Sized {
        fn unit() -> Option<Self>;
    }
}

impl sealed::Scope for k8s_openapi::NamespaceResourceScope {
    const NAMESPACED: bool = true;
}

impl sealed::Scope for k8s_openapi::ClusterResourceScope {
    const NAMESPACED: bool = false;
}

impl sealed::Scope for kube_core::DynamicResourceScope {
    // Never read: a dynamic type is always given a `Kind`.
    const NAMESPACED: bool = true;
}

impl sealed::Describe for () {
    fn unit() -> Option<()> {
        Some(())
    }
}

impl sealed::Describe for kube_core::ApiResource {
    fn unit() -> Option<Self> {
        None
    }
}

/// A Rust type that objects can be read into.
///
/// It is implemented for the types of `k8s-openapi`, derived custom resources, `PartialObjectMeta`, `DynamicObject`,
/// and any narrower type of your own that implements `kube::Resource` and `Deserialize`. A dynamic type must be given
/// its [`Kind`] on each call and declaration.
pub trait Object:
    kube_core::Resource<Scope: sealed::Scope, DynamicType: sealed::Describe> + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: kube_core::Resource<Scope: sealed::Scope, DynamicType: sealed::Describe>
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// A kind at one API version, with its plural and its scope.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kind(Arc<Names>);

#[derive(PartialEq, Eq, Hash)]
struct Names {
    api_version: String,
    group: String,
    version: String,
    name: String,
    plural: String,
    namespaced: bool,
}

impl Kind {
    /// The kind of a static type.
    pub fn of<K: Object<DynamicType = ()>>() -> Self {
        Self::describe::<K>(&())
    }

    /// A namespaced kind, such as `("apps/v1", "Deployment", "deployments")`.
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self::new(api_version, kind, plural, true)
    }

    /// A cluster-scoped kind, such as `("v1", "Node", "nodes")`.
    pub fn cluster(api_version: &str, kind: &str, plural: &str) -> Self {
        Self::new(api_version, kind, plural, false)
    }

    #[doc(hidden)]
    pub fn new(api_version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        let (group, version) = split_api_version(api_version);
        Self(Arc::new(Names {
            api_version: api_version.into(),
            group: group.into(),
            version: version.into(),
            name: kind.into(),
            plural: plural.into(),
            namespaced,
        }))
    }

    fn describe<K: Object>(unit: &K::DynamicType) -> Self {
        Self::new(&K::api_version(unit), &K::kind(unit), &K::plural(unit), <K::Scope as sealed::Scope>::NAMESPACED)
    }

    /// The kind that a call or a declaration means: the one that it was given, or else its type's.
    #[doc(hidden)]
    pub fn resolve<K: Object>(given: Option<&Kind>) -> Result<Self> {
        match (given, <K::DynamicType as sealed::Describe>::unit()) {
            (Some(kind), _) => kind.check().map(|()| kind.clone()),
            (None, Some(unit)) => Ok(Self::describe::<K>(&unit)),
            (None, None) => {
                Err(Error::misuse(format!("`{}` does not know its kind; add `.kind(&kind)`", type_name::<K>())))
            }
        }
    }

    /// Whether [`Kind::resolve`] would give this resource and version. Does not allocate.
    #[doc(hidden)]
    pub fn is_meant_by<K: Object>(&self, given: Option<&Kind>) -> bool {
        match (given, <K::DynamicType as sealed::Describe>::unit()) {
            (Some(kind), _) => self.same_endpoint(kind),
            (None, Some(unit)) => {
                K::plural(&unit) == self.plural()
                    && K::group(&unit) == self.group()
                    && K::version(&unit) == self.version()
            }
            (None, None) => false,
        }
    }

    fn check(&self) -> Result<()> {
        if !self.group().is_empty() {
            check_segment("API group", self.group())?;
        }
        check_segment("API version", self.version())?;
        check_segment("kind", self.name())?;
        check_segment("plural", self.plural())
    }

    /// The group and version, as in an object's `apiVersion`.
    pub fn api_version(&self) -> &str {
        &self.0.api_version
    }

    /// The API group. The core group is empty.
    pub fn group(&self) -> &str {
        &self.0.group
    }

    /// The version within the group, such as `v1`.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// The name, as in an object's `kind`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The resource's name in URLs and RBAC rules.
    pub fn plural(&self) -> &str {
        &self.0.plural
    }

    /// Whether objects of this kind live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }

    /// The same stored objects, perhaps at another API version.
    #[doc(hidden)]
    pub fn same_resource(&self, other: &Kind) -> bool {
        self.plural() == other.plural() && self.group() == other.group()
    }

    #[doc(hidden)]
    pub fn same_endpoint(&self, other: &Kind) -> bool {
        self.same_resource(other) && self.version() == other.version()
    }

    #[doc(hidden)]
    pub fn is_core(&self, plural: &str) -> bool {
        self.group().is_empty() && self.plural() == plural
    }

    /// Completes a key for this kind. A bare name takes `namespace`.
    #[doc(hidden)]
    pub fn locate(&self, key: Key, namespace: Option<&str>) -> Result<Key> {
        key.check().map_err(|error| error.during(self))?;
        match (self.is_namespaced(), key.namespace(), namespace) {
            (true, Some(_), _) | (false, None, _) => Ok(key),
            (true, None, Some(namespace)) => Ok(Key::from_parts(namespace, key.name())),
            (true, None, None) => Err(Error::misuse(format!(
                "{self} {key} needs a namespace; use `Key::new(namespace, name)`, or set `metadata.namespace`"
            ))),
            (false, Some(_), _) => {
                Err(Error::misuse(format!("{self} is cluster-scoped, but {key} has a namespace; give the name alone")))
            }
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.api_version(), self.name())
    }
}

/// Whether an object has been deleted, and is held only by its finalizers or a grace period.
pub fn is_terminating(object: &Arc<impl Object>) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// The group and the version.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// A type's name as its user would write it, without module paths.
pub fn type_name<K>() -> String {
    let parts = std::any::type_name::<K>().split_inclusive(['<', ',']);
    parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
}
