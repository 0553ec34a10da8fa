use super::decoder::Decoder;
use crate::{
    env::Happening,
    model::{Kind, Object, panic::contain},
};
use evenkeel_core::{
    object::{Record, hot::Demand},
    store::query::Indexer,
    write::{Marks, OWNER_LABEL},
};
use std::{
    any::TypeId,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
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

type Values = dyn Fn(&Decoder, &Arc<Record>) -> Option<Vec<String>> + Send + Sync;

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
        let values = move |decoder: &Decoder, record: &Arc<Record>| {
            let object = decoder.read::<K>(record, Demand::Incidental).ok()?;
            let report = |message: &String| {
                let code = &format!("the index {name:?}");
                decoder.telemetry.emit(Happening::Panic { code, object: Some(&record.key), message });
            };
            contain(|| values(&object)).inspect_err(report).ok()
        };
        // It is made before any connection has salted the digests, and nobody outside chooses what goes into it.
        let id = BuildHasherDefault::<DefaultHasher>::default().hash_one((name, defined_at, TypeId::of::<K>()));
        Self { id, name, needs_body: !K::metadata_api(), values: Arc::new(values) }
    }

    /// By the UID of the controlling owner. Needs only heads.
    pub fn by_controller() -> Self {
        let values = |_: &Decoder, record: &Arc<Record>| {
            Some(record.controller().map(|owner| owner.uid.into()).into_iter().collect())
        };
        Self { id: 0, name: "controller", needs_body: false, values: Arc::new(values) }
    }

    /// The same, with the owners of those that this manager holds by label.
    pub fn by_owner(kind: &Kind, manager: &str) -> Self {
        let id = BuildHasherDefault::<DefaultHasher>::default().hash_one(("owner", manager));
        let (kind, manager) = (kind.clone(), manager.to_owned());
        let values = move |_: &Decoder, record: &Arc<Record>| {
            let proven = || Marks::on(record, &kind, &manager).ok()?.proven_uid;
            let by_label = || record.label(OWNER_LABEL).and_then(|_| proven());
            Some(record.controller().map(|owner| owner.uid.into()).or_else(by_label).into_iter().collect())
        };
        Self { id, name: "owner", needs_body: false, values: Arc::new(values) }
    }

    /// The index of the cache that this decoder belongs to.
    pub fn over(&self, decoder: &Arc<Decoder>) -> Indexer {
        let (values, decoder) = (self.values.clone(), decoder.clone());
        let values = Arc::new(move |record: &Arc<Record>| values(&decoder, record));
        Indexer { id: self.id, name: self.name, needs_body: self.needs_body, values }
    }
}
