use super::{lineage::Lineage, macros::opaque_debug, permission::Permission, read::not_cached, scope::Scope};
use crate::{
    cluster::{Listener, decoder::Decoder},
    model::{Error, HashMap, Key, Kind, Object, Result},
};
use evenkeel_core::{
    object::{Record, hot::Demand},
    store::Step,
};
use futures_util::Stream;
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

/// A stream of the changes to a cached kind.
///
/// It never holds up the watch. While its reader is slow, the changes to one key merge into one, so it takes no more
/// room than the keys do. A new UID is a deletion and then a creation. It yields an error only if it cannot start,
/// and then ends; otherwise it never ends. It keeps its client's watches running.
///
/// When an operator begins to serve a namespace, the objects there appear. When it ceases to, nothing is told.
#[must_use = "streams do nothing unless polled"]
pub struct Changes<K> {
    client: Arc<Lineage>,
    subscription: Result<(Arc<Backlog>, Arc<Decoder>), Option<Error>>,
    object: PhantomData<fn() -> K>,
}

/// One change to one object.
pub struct Change<K> {
    step: Step,
    decoder: Arc<Decoder>,
    object: PhantomData<fn() -> K>,
}

#[derive(Default)]
struct Backlog(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    oldest_first: BTreeMap<u64, Step>,
    /// Where each key's latest step is.
    latest: HashMap<Key, u64>,
    count: u64,
    reader: Option<Waker>,
}

impl Listener for Backlog {
    fn changed(&self, step: &Step) {
        let pending = &mut *self.0.lock();
        // A deletion is kept apart from the creation that follows it.
        let earlier = pending.latest.get(&step.key).and_then(|at| Some((*at, pending.oldest_first.get_mut(at)?)));
        match earlier.filter(|(_, earlier)| earlier.after.is_some()) {
            Some((at, earlier)) if earlier.before.is_none() && step.after.is_none() => {
                pending.oldest_first.remove(&at);
                pending.latest.remove(&step.key);
            }
            Some((_, earlier)) => {
                (earlier.after, earlier.relisted) = (step.after.clone(), earlier.relisted || step.relisted)
            }
            None => {
                pending.count += 1;
                pending.oldest_first.insert(pending.count, step.clone());
                pending.latest.insert(step.key.clone(), pending.count);
            }
        }
        if let Some(reader) = pending.reader.take() {
            crate::env::note_wake_up();
            reader.wake();
        }
    }
}

impl<K: Object> Changes<K> {
    pub(super) fn new(client: Arc<Lineage>, kind: Option<&Kind>) -> Self {
        let scope = Scope::of(client.present());
        let subscribe = || {
            let resolved = scope.resolve::<K>(kind, &Permission::List)?;
            let cache = &resolved.used.ok_or_else(|| not_cached(&resolved.kind, "follow its changes"))?.cache;
            if cache.spec.metadata_only && !K::metadata_api() {
                let kind = &resolved.kind;
                let message =
                    format!("{kind} is cached by metadata alone; follow `changes::<PartialObjectMeta<{kind}>>()`");
                return Err(Error::misuse(message));
            }
            let backlog = Arc::new(Backlog::default());
            client.listen(cache.id, &(Arc::downgrade(&backlog) as _), |_| ());
            Ok((backlog, cache.decoder.clone()))
        };
        Self { subscription: subscribe().map_err(Some), client, object: PhantomData }
    }

    /// The kind, for a dynamic type. The stream starts from this call.
    pub fn kind(self, kind: &Kind) -> Self {
        Self::new(self.client, Some(kind))
    }
}

impl<K: Object> Stream for Changes<K> {
    type Item = Result<Change<K>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let (backlog, decoder) = match &mut self.subscription {
            Ok(subscription) => subscription,
            Err(error) => return Poll::Ready(error.take().map(Err)),
        };
        let mut pending = backlog.0.lock();
        let Some((at, step)) = pending.oldest_first.pop_first() else {
            pending.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        if pending.latest.get(&step.key) == Some(&at) {
            pending.latest.remove(&step.key);
        }
        Poll::Ready(Some(Ok(Change { step, decoder: decoder.clone(), object: PhantomData })))
    }
}

impl<K: Object> Change<K> {
    /// The object's key.
    pub fn key(&self) -> &Key {
        &self.step.key
    }

    /// The object before the change, or `None` if it was created or entered the selectors. Decodes it.
    pub fn before(&self) -> Result<Option<Arc<K>>, Error> {
        self.decode(self.step.before.as_ref())
    }

    /// The object after the change, or `None` if it was deleted or left the selectors. Decodes it.
    pub fn after(&self) -> Result<Option<Arc<K>>, Error> {
        self.decode(self.step.after.as_ref())
    }

    /// Whether a relist found this change, or a part of it. States in between were then never seen.
    pub fn is_from_relist(&self) -> bool {
        self.step.relisted
    }

    fn decode(&self, record: Option<&Arc<Record>>) -> Result<Option<Arc<K>>> {
        record.map(|record| self.decoder.read(record, Demand::Incidental)).transpose()
    }
}

opaque_debug!(Changes, Change);
