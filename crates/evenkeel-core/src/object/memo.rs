//! What has been made from one record: decoded objects, a fetched body, and views.
//!
//! They hang from the record, so they go when its version changes.

use crate::model::panic::contain;
use parking_lot::Mutex;
use std::{
    any::Any,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// The lock guards only the chain. A value is never made or dropped under it.
#[derive(Default)]
pub struct Memo(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    first: Chain,
    usage: Usage,
    has_failed: bool,
}

/// How much a record has been read of late.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub reads: u8,
    /// How many sweeps have passed since the last read that found something here.
    pub idle_rounds: u8,
    /// The round of the last read that did not.
    pub missed_in: u16,
    /// The hot set knows of the record.
    pub is_enlisted: bool,
}

/// A record, to those who know only of its memo.
pub(super) type Holder = dyn AsRef<Memo> + Send + Sync;

type Chain = Option<Box<Link>>;

struct Link {
    /// `None` for the object itself, which its type tells from other decodings.
    view: Option<u64>,
    value: Arc<dyn Any + Send + Sync>,
    charge: Option<Charge>,
    next: Chain,
}

/// What a hot set holds.
#[derive(Default)]
pub(super) struct Account {
    pub bytes: AtomicUsize,
    /// The records that have taken over charged values from another copy, and that the hot set has yet to enlist.
    pub heirs: Mutex<Vec<Weak<Holder>>>,
}

/// Bytes that count against a budget for as long as this lives.
pub(super) struct Charge {
    bytes: usize,
    account: Arc<Account>,
}

impl Charge {
    pub fn new(bytes: usize, account: &Arc<Account>) -> Self {
        account.bytes.fetch_add(bytes, Relaxed);
        Self { bytes, account: account.clone() }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl Contents {
    fn links(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.first.as_deref(), |link| link.next.as_deref())
    }

    #[inline]
    fn find<T: Any + Send + Sync>(&self, view: Option<u64>) -> Option<Arc<T>> {
        let link = self.links().find(|link| link.view == view && link.value.is::<T>())?;
        link.value.clone().downcast().ok()
    }
}

impl Memo {
    /// The object as a `T`. It counts as a read.
    #[inline]
    pub fn read<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let mut contents = self.0.lock();
        let value = contents.find(None)?;
        (contents.usage.reads, contents.usage.idle_rounds) = (contents.usage.reads.saturating_add(1), 0);
        Some(value)
    }

    /// The same, without keeping it here any longer.
    pub fn peek<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.lock().find(None)
    }

    pub fn view<V: Any + Send + Sync>(&self, id: u64) -> Option<Arc<V>> {
        self.0.lock().find(Some(id))
    }

    /// It stays for as long as the record does.
    pub fn keep_view<V: Any + Send + Sync>(&self, id: u64, value: &Arc<V>) {
        self.keep(Some(id), value, None);
    }

    pub(super) fn keep_charged<T: Any + Send + Sync>(&self, value: &Arc<T>, charge: Charge) {
        self.keep(None, value, Some(charge));
    }

    fn keep<T: Any + Send + Sync>(&self, view: Option<u64>, value: &Arc<T>, charge: Option<Charge>) {
        let mut contents = self.0.lock();
        if !contents.links().any(|link| link.view == view && link.value.is::<T>()) {
            let next = contents.first.take();
            contents.first = Some(Box::new(Link { view, value: value.clone(), charge, next }));
        }
    }

    /// Whether this is the first time that the record has failed to decode.
    pub fn first_failure(&self) -> bool {
        !std::mem::replace(&mut self.0.lock().has_failed, true)
    }

    pub(super) fn usage<R>(&self, visit: impl FnOnce(&mut Usage) -> R) -> R {
        visit(&mut self.0.lock().usage)
    }

    /// What counts against the budget.
    pub(super) fn bytes(&self) -> usize {
        self.0.lock().links().filter_map(|link| link.charge.as_ref()).map(|charge| charge.bytes).sum()
    }

    /// Lets go of all but the views.
    pub(super) fn release(&self) {
        let mut contents = self.0.lock();
        let (mut rest, mut released) = (contents.first.take(), None);
        while let Some(mut link) = rest {
            let chain = if link.charge.is_some() { &mut released } else { &mut contents.first };
            rest = std::mem::replace(&mut link.next, chain.take());
            *chain = Some(link);
        }
        contents.usage.is_enlisted = false;
        drop(contents);
        drop_guarded(released);
    }

    /// Takes over what was made from another copy of this version. `holder` is the record of this memo.
    pub(super) fn inherit(&self, twin: &Memo, holder: impl FnOnce() -> Weak<Holder>) {
        if std::ptr::eq(self, twin) {
            return;
        }
        let Contents { first: mut rest, usage, has_failed } = std::mem::take(&mut *twin.0.lock());
        let mut contents = self.0.lock();
        while let Some(mut link) = rest {
            rest = std::mem::replace(&mut link.next, contents.first.take());
            contents.first = Some(link);
        }
        contents.has_failed |= has_failed;
        let account = contents.links().find_map(|link| link.charge.as_ref()).map(|charge| charge.account.clone());
        let was_enlisted = contents.usage.is_enlisted;
        contents.usage = Usage { is_enlisted: was_enlisted || account.is_some(), ..usage };
        if let Some(account) = account.filter(|_| !was_enlisted) {
            account.heirs.lock().push(holder());
        }
    }
}

impl Drop for Memo {
    fn drop(&mut self) {
        drop_guarded(self.0.get_mut().first.take());
    }
}

/// The last holder of a value may be a watch, which a panic in the user's `Drop` must not end.
fn drop_guarded(mut chain: Chain) {
    while let Some(mut link) = chain {
        chain = link.next.take();
        let _ = contain(|| drop(link));
    }
}
