use super::{cache::Cache, decoder::Decoder};
use crate::{
    env::Happening,
    model::{Error, ErrorKind, Kind, Object, Result, panic::contain},
};
use evenkeel_core::{
    journal::{Aspect, Look, Viewer},
    object::Record,
};
use std::{
    any::TypeId,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

/// The part of an object that a reader needs.
///
/// Read it with [`List::view`](crate::List::view) or [`Get::view`](crate::Get::view). It needs no declaration. A run
/// that has read a view is woken only when a value changes, or an object comes or goes. The value is computed once for
/// each version of an object, unless two threads ask at the same moment, and is kept until the version changes. It does
/// not count against the hot set's budget, so keep it small.
///
/// The function must depend on the object alone, and be quick. If it panics, the object counts as
/// [`Undecodable`](crate::ErrorKind::Undecodable). On a `metadata_only` cache, a view of more than `PartialObjectMeta`
/// fetches the body, is kept only for as long as the hot set keeps that, and wakes its readers for any change to the object.
///
/// ```
/// use evenkeel::{View, k8s_openapi::api::core::v1::Node, kube::ResourceExt};
///
/// static ZONE: View<Node, Option<String>> = View::new("zone", |node| node.labels().get("zone").cloned());
/// ```
pub struct View<K, V> {
    name: &'static str,
    value: fn(&K) -> V,
}

impl<K, V> View<K, V> {
    /// A view that shows `value` of each object. The name appears in errors and on the debug page.
    pub const fn new(name: &'static str, value: fn(&K) -> V) -> Self {
        Self { name, value }
    }
}

impl<K, V> fmt::Debug for View<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("View").field(&self.name).finish()
    }
}

/// A [`View`] that is ready for use.
pub(crate) struct Lens<K, V> {
    id: u64,
    name: &'static str,
    value: fn(&K) -> V,
}

impl<K: Object, V: PartialEq + Send + Sync + 'static> Lens<K, V> {
    pub fn of(&View { name, value }: &View<K, V>) -> Self {
        // Equal addresses mean equal values. One function may have two, and is then merely computed twice.
        let id =
            BuildHasherDefault::<DefaultHasher>::default().hash_one((name, value as usize, TypeId::of::<(K, V)>()));
        Self { id, name, value }
    }

    /// `decoder` is that of the kind's cache, if it has one.
    pub fn show(&self, record: &Record, kind: &Kind, decoder: Option<&Decoder>) -> Result<Arc<V>> {
        if let Some(value) = record.memo().view(self.id) {
            return Ok(value);
        }
        let object = match (record.memo().peek::<K>(), decoder) {
            (Some(object), _) => object,
            (None, Some(decoder)) => Arc::new(decoder.decode(record)?),
            (None, None) => Arc::new(record.decode_object(kind)?),
        };
        let compute = self.value;
        let value =
            contain(move || Arc::new(compute(&object))).map_err(|panic| self.panicked(record, kind, decoder, panic))?;
        record.memo().keep_view(self.id, &value);
        Ok(value)
    }

    fn panicked(&self, record: &Record, kind: &Kind, decoder: Option<&Decoder>, panic: String) -> Error {
        let code = &format!("the view {:?}", self.name);
        let message = if kind.is_core("secrets") { "its message may quote the Secret" } else { &panic };
        if let Some(decoder) = decoder.filter(|_| record.memo().first_failure()) {
            decoder.telemetry.emit(Happening::Panic { code, object: Some(&record.key), message });
        }
        let message = format!("{code} panicked on {kind} {}: {message}; mend the view or the object", record.key);
        Error::new(ErrorKind::Undecodable, message)
    }

    pub fn look(&self) -> Look {
        Look::Glimpse(Some(self.id))
    }

    /// What a run that reads it from this cache is to be woken for.
    pub fn aspect(&self, cache: &Cache) -> Aspect {
        if cache.spec.metadata_only && !K::metadata_api() {
            return Aspect::Whole;
        }
        let (lens, kind, decoder) = (Self { ..*self }, cache.kind().clone(), cache.decoder.clone());
        let differs = move |before: &Record, after: &Record| {
            let [before, after] = [before, after].map(|state| lens.show(state, &kind, Some(&decoder)).ok());
            // Comparing values and dropping them is the user's code too.
            contain(move || before.is_none() || before != after).unwrap_or(true)
        };
        Aspect::View(Viewer { id: self.id, name: self.name, differs: Arc::new(differs) })
    }
}
