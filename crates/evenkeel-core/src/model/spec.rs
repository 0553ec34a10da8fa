use super::{Key, Kind, Selector, alternative::Alternative, fields::Fields};
use std::{collections::BTreeSet, fmt, sync::Arc};

/// Which objects a cache holds, and how much of each. A feed has one too, with at most one namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheSpec {
    pub kind: Kind,
    /// `None` is all.
    pub namespaces: Option<Arc<BTreeSet<String>>>,
    pub labels: Selector,
    pub fields: Fields,
    /// If there are any, an object must also match one of them. The server is never told of them.
    pub alternatives: Vec<Alternative>,
    pub metadata_only: bool,
}

impl CacheSpec {
    /// Every object of the kind, whole.
    pub fn everything(kind: Kind) -> Self {
        let (labels, fields, alternatives) = Default::default();
        Self { kind, namespaces: None, labels, fields, alternatives, metadata_only: false }
    }

    /// One for each watch that it needs, sorted by namespace.
    pub fn feeds(&self) -> Vec<Self> {
        if !self.alternatives.is_empty() {
            return self.feeds_of_alternatives();
        }
        let Some(namespaces) = &self.namespaces else { return vec![self.clone()] };
        namespaces.iter().map(|name| self.in_namespace(Some(name))).collect()
    }

    /// The same, narrowed to one object.
    pub fn of_one(&self, key: &Key) -> Self {
        Self { fields: self.fields.clone().and_name(key.name()), ..self.in_namespace(key.namespace()) }
    }

    /// The same, in this namespace in place of its own. `None` is all.
    pub fn in_namespace(&self, namespace: Option<&str>) -> Self {
        let Self { kind, labels, fields, alternatives, metadata_only, .. } = self;
        let namespaces = namespace.map(|name| Arc::new([name.into()].into()));
        Self {
            kind: kind.clone(),
            namespaces,
            labels: labels.clone(),
            fields: fields.clone(),
            alternatives: alternatives.clone(),
            metadata_only: *metadata_only,
        }
    }

    /// A feed's namespace. `None` is all.
    pub fn namespace(&self) -> Option<&str> {
        self.namespaces.as_ref()?.first().map(String::as_str)
    }

    /// `None` asks for whatever the cache has, and is always covered.
    pub fn covers(&self, namespace: Option<&str>) -> bool {
        self.namespaces.as_ref().zip(namespace).is_none_or(|(cached, namespace)| cached.contains(namespace))
    }

    /// Whether it has every object in these namespaces. `None` is all.
    pub fn shows_all_in(&self, namespaces: Option<&BTreeSet<String>>) -> bool {
        let has_them = |cached: &Arc<BTreeSet<String>>| namespaces.is_some_and(|wanted| wanted.is_subset(cached));
        !self.is_selective() && self.namespaces.as_ref().is_none_or(has_them)
    }

    /// Whether an object can exist and yet read as absent.
    pub fn is_selective(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty() || !self.alternatives.is_empty()
    }

    /// Whether it takes such an object, as far as the key and the labels can tell.
    pub fn admits<'a>(&self, key: &Key, label: impl Fn(&str) -> Option<&'a str> + Copy) -> bool {
        self.labels.matches(label)
            && self.fields.admit(key)
            && (self.alternatives.is_empty() || self.alternatives.iter().any(|it| it.admits(key, label)))
    }
}

/// Names the cache in logs and metrics.
impl fmt::Display for CacheSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.api_version(), self.kind.plural())?;
        let Self { namespaces, labels, fields, .. } = self.clone();
        Alternative { namespaces, labels, fields }.fmt(f)?;
        self.alternatives.iter().try_for_each(|it| write!(f, " [{}]", it.to_string().trim_start()))?;
        f.write_str(if self.metadata_only { " (metadata)" } else { "" })
    }
}
