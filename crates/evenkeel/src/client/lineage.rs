//! A client's caches over time.
//!
//! A [`ClientState`] never changes. When the operator's namespaces do, its clients each get another, whose caches have
//! the same ids and share the feeds that stay. A run or a call keeps the one that it began with.

use super::state::{ClientState, Layout};
use crate::{
    cluster::{Cache, Listener, feed::Feed},
    env::Signal,
    model::{CacheId, FeedId, HashSet, Result},
};
use evenkeel_core::{election::Fence, object::Record, plan::Draft, reflector::Mirror, store::Step};
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

/// What a reader's declarations come to in these namespaces.
pub(crate) type LayOut = Box<dyn Fn(&BTreeSet<String>) -> Result<Layout> + Send + Sync>;

pub(crate) struct Lineage {
    /// Without caches, and so the same for ever.
    pub bare: Arc<ClientState>,
    course: Course,
}

enum Course {
    Fixed(Arc<ClientState>),
    Following(LayOut, Mutex<Present>),
    /// The states of another, behind the fence of `bare`.
    Refenced(Arc<Lineage>),
}

struct Present {
    state: Arc<ClientState>,
    listeners: Vec<(CacheId, Weak<dyn Listener>)>,
    moved: Signal,
}

impl Lineage {
    pub fn fixed(bare: ClientState, layout: Layout) -> Arc<Self> {
        Arc::new(Self { course: Course::Fixed(Arc::new(bare.laid_out(layout))), bare: Arc::new(bare) })
    }

    pub fn following(bare: ClientState, lay_out: LayOut, served: &Arc<BTreeSet<String>>) -> Result<Arc<Self>> {
        let state = Arc::new(bare.laid_out(lay_out(served)?).serving(served));
        let course =
            Course::Following(lay_out, Mutex::new(Present { state, listeners: Vec::new(), moved: Signal::default() }));
        Ok(Arc::new(Self { bare: Arc::new(bare), course }))
    }

    pub fn behind(self: &Arc<Self>, fence: Arc<Fence>) -> Arc<Self> {
        Arc::new(Self { bare: Arc::new(self.bare.refenced(Some(fence))), course: Course::Refenced(self.clone()) })
    }

    /// Its present state, whose writes go into the draft.
    pub fn drafting(&self, draft: &Arc<Draft>) -> Arc<Self> {
        let drafting = |state: &ClientState| Arc::new(state.refenced(None).drafting(Some(draft.clone())));
        Arc::new(Self { bare: drafting(&self.bare), course: Course::Fixed(drafting(&self.present())) })
    }

    #[inline]
    pub fn present(&self) -> Arc<ClientState> {
        match &self.course {
            Course::Fixed(state) => state.clone(),
            Course::Following(_, present) => present.lock().state.clone(),
            Course::Refenced(other) => Arc::new(other.present().refenced(self.bare.fence.clone())),
        }
    }

    /// As [`ClientState::synced`], of whichever state is the present one.
    pub async fn synced(&self) -> Result<()> {
        let Course::Following(_, present) = &self.course else { return self.present().synced().await };
        let mut moves = present.lock().moved.hearer();
        loop {
            let state = self.present();
            tokio::select! {
                biased;
                result = state.synced() => return result,
                () = moves.raised() => {}
            }
        }
    }

    /// As [`Feed::listen`], for all of one cache's feeds, present and to come.
    pub fn listen(&self, id: CacheId, listener: &Weak<dyn Listener>, mut start: impl FnMut(&Mirror)) {
        let mut attach = |state: &ClientState| {
            let feeds = state.caches.iter().filter(|used| used.cache.id == id).flat_map(|used| used.cache.feeds(None));
            feeds.for_each(|feed| feed.listen(listener.clone(), &mut start));
        };
        match &self.course {
            Course::Fixed(state) => attach(state),
            Course::Refenced(other) => other.listen(id, listener, start),
            Course::Following(_, present) => {
                let Present { state, listeners, .. } = &mut *present.lock();
                listeners.retain(|(_, listener)| listener.strong_count() > 0);
                listeners.push((id, listener.clone()));
                attach(state);
            }
        }
    }

    /// The state for these namespaces, unless it is the present one. Its new watches have not started.
    pub fn prepare(&self, served: &Arc<BTreeSet<String>>) -> Result<Option<ClientState>> {
        let (Course::Following(lay_out, _), present) = (&self.course, self.present()) else { return Ok(None) };
        if present.served.as_ref() == Some(served) {
            return Ok(None);
        }
        Ok(Some(present.laid_out(lay_out(served)?).serving(served)))
    }

    /// Nobody can take the new state before the listeners hear of its feeds, nor the old one after.
    pub fn move_on_to(&self, next: ClientState) {
        let Course::Following(_, present) = &self.course else { return };
        let mut present = present.lock();
        let listeners: Vec<_> = present.listeners.iter().filter_map(|(id, it)| Some((*id, it.upgrade()?))).collect();
        listeners.iter().for_each(|(_, listener)| listener.rescoped());
        for (id, listener) in &listeners {
            if let Some((old, new)) = present.state.cache_by_id(*id).zip(next.cache_by_id(*id)) {
                move_listener(listener, old, new);
            }
        }
        let old = std::mem::replace(&mut present.state, Arc::new(next));
        present.moved.raise();
        drop(present);
        drop(old);
    }
}

fn move_listener(listener: &Arc<dyn Listener>, old: &Cache, new: &Cache) {
    let step = |record: &Arc<Record>| Step {
        key: record.key.clone(),
        before: None,
        after: None,
        version: None,
        relisted: true,
    };
    for feed in feeds_only_in(old, new) {
        feed.stop_telling(&Arc::downgrade(listener), |mirror| {
            mirror.store.records(None).for_each(|it| listener.left(&Step { before: Some(it.clone()), ..step(it) }));
        });
    }
    for feed in feeds_only_in(new, old) {
        feed.listen(Arc::downgrade(listener), |mirror| {
            mirror.store.records(None).for_each(|it| listener.changed(&Step { after: Some(it.clone()), ..step(it) }));
        });
    }
}

fn feeds_only_in<'a>(cache: &'a Cache, other: &Cache) -> impl Iterator<Item = &'a Feed> + use<'a> {
    let others: HashSet<FeedId> = other.feeds(None).map(|feed| feed.id).collect();
    cache.feeds(None).filter(move |feed| !others.contains(&feed.id))
}
