//! Indexes, and the queries that use them.

use super::{Record, memo::Decoder};
use crate::model::{HashMap, HashSet, Key, Object, Selector, digest, panic::contain};
use std::{
    any::TypeId,
    fmt,
    hash::{Hash, Hasher},
    panic::Location,
    sync::Arc,
};

/// A way to find cached objects by values computed from them.
///
/// Declare it with [`Watch::index`](crate::Watch::index) and look up with [`List::index`](crate::List::index).
/// The function must depend on the object alone, and be quick. An object that it cannot be computed for, because the
/// object does not decode or the function panics, is found under every value, so that it never reads as absent.
///
/// ```
/// use evenkeel::{Index, k8s_openapi::api::core::v1::Pod};
///
/// static BY_NODE: Index<Pod> = Index::new("node", |pod| pod.spec.iter().flat_map(|spec| spec.node_name.clone()).collect());
/// ```
pub struct Index<K> {
    name: &'static str,
    values: fn(&K) -> Vec<String>,
    /// Tells apart two indexes of one name, which function pointers cannot.
    defined_at: &'static Location<'static>,
}

impl<K> Index<K> {
    /// An index under which each object is found by each of its `values`.
    #[track_caller]
    pub const fn new(name: &'static str, values: fn(&K) -> Vec<String>) -> Self {
        Self { name, values, defined_at: Location::caller() }
    }
}

impl<K> fmt::Debug for Index<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.name).finish()
    }
}

type Values = dyn Fn(&Decoder, &Record) -> Option<Vec<String>> + Send + Sync;

/// An [`Index`] without its type.
#[derive(Clone)]
pub(crate) struct AnyIndex {
    pub id: u64,
    pub name: &'static str,
    pub needs_body: bool,
    values: Arc<Values>,
}

impl AnyIndex {
    pub fn of<K: Object>(&Index { name, values, defined_at }: &Index<K>) -> Self {
        let values = move |decoder: &Decoder, record: &Record| {
            let object = decoder.read::<K>(record).ok()?;
            let report = |panic: &String| tracing::error!("the index {name:?} panicked on {}: {panic}", record.key);
            contain(|| values(&object)).inspect_err(report).ok()
        };
        Self {
            id: digest((name, defined_at, TypeId::of::<K>())),
            name,
            needs_body: !K::metadata_api(),
            values: Arc::new(values),
        }
    }

    /// By the UID of the controlling owner. Needs only heads.
    pub fn by_controller() -> Self {
        let values = |_: &Decoder, record: &Record| {
            Some(record.controller().map(|owner| owner.uid.into()).into_iter().collect())
        };
        Self { id: 0, name: "controller", needs_body: false, values: Arc::new(values) }
    }
}

/// One value of one index.
#[derive(Clone)]
pub(crate) struct Lookup {
    pub index: AnyIndex,
    pub value: String,
    pub decoder: Arc<Decoder>,
}

impl Lookup {
    /// All of the record's values in this index. `None` if they cannot be computed.
    pub fn values(&self, record: &Record) -> Option<Vec<String>> {
        (self.index.values)(&self.decoder, record)
    }

    pub fn matches(&self, record: &Record) -> bool {
        self.values(record).is_none_or(|values| values.contains(&self.value))
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        (self.index.id, &self.value) == (other.index.id, &other.value)
    }
}

impl Eq for Lookup {}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.index.id, &self.value).hash(state);
    }
}

/// What a list asks for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub namespace: Option<String>,
    pub labels: Selector,
    pub lookups: Vec<Lookup>,
}

impl Query {
    pub fn matches(&self, record: &Record) -> bool {
        self.matches_head(record) && self.lookups.iter().all(|lookup| lookup.matches(record))
    }

    pub fn matches_head(&self, record: &Record) -> bool {
        (self.namespace.is_none() || self.namespace.as_deref() == record.key.namespace())
            && record.matches(&self.labels)
    }
}

/// The contents of one index. A change only marks its key, and the next lookup does the work, so the watch never
/// decodes and never calls the user's code.
pub(super) struct IndexTable {
    lookup: Lookup,
    /// `None` stands for values that could not be computed.
    values: HashMap<Key, Vec<Option<String>>>,
    keys: HashMap<Option<String>, HashSet<Key>>,
    pending: HashSet<Key>,
    queue: Vec<Key>,
}

impl IndexTable {
    pub fn new(lookup: &Lookup, keys: impl Iterator<Item = Key>) -> Self {
        let queue: Vec<Key> = keys.collect();
        let pending = queue.iter().cloned().collect();
        Self { lookup: lookup.clone(), values: HashMap::default(), keys: HashMap::default(), pending, queue }
    }

    pub fn changed(&mut self, key: &Key) {
        if self.pending.insert(key.clone()) {
            self.queue.push(key.clone());
        }
    }

    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    /// Works off at most `most` changes, and says whether that was all.
    pub fn catch_up<'a>(&mut self, most: usize, shown: impl Fn(&Key) -> Option<&'a Arc<Record>>) -> bool {
        for key in self.queue.split_off(self.queue.len().saturating_sub(most)) {
            self.pending.remove(&key);
            for value in self.values.remove(&key).unwrap_or_default() {
                if self.keys.get_mut(&value).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
                    self.keys.remove(&value);
                }
            }
            let Some(record) = shown(&key) else { continue };
            let values: Vec<_> =
                self.lookup.values(record).map_or(vec![None], |values| values.into_iter().map(Some).collect());
            for value in &values {
                self.keys.entry(value.clone()).or_default().insert(key.clone());
            }
            self.values.insert(key, values);
        }
        self.queue.is_empty()
    }

    pub fn find(&self, value: &str) -> impl Iterator<Item = &Key> {
        [self.keys.get(&Some(value.to_owned())), self.keys.get(&None)].into_iter().flatten().flatten()
    }
}
