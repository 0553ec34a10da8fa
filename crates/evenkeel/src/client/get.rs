use super::{
    macros::{opaque_debug, read_options},
    on_demand::{Need, Watching},
    permission::Permission,
    read::ReadOptions,
    scope::Scope,
    state::CacheUse,
};
use crate::{
    cluster::{
        Cache,
        feed::{Feed, Peek},
        view::{Lens, View},
    },
    model::{Call, Error, Freshness, Key, Kind, Object, Result, Shape},
};
use evenkeel_core::{
    journal::{Aspect, Look, Subject},
    object::hot::Demand,
};
use std::{marker::PhantomData, sync::Arc};

/// A read of one object. Await it.
///
/// In a run, reading is subscribing: the primary runs again when this object appears, changes or goes. That needs a
/// cache, so it does not hold for a kind that is declared only by `writes` or `read_live`.
#[must_use = "nothing happens until this is awaited"]
pub struct Get<K> {
    scope: Scope,
    key: Key,
    options: ReadOptions,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Get<K> {
    pub(crate) fn new(scope: Scope, key: Key) -> Self {
        Self { scope, key, options: ReadOptions::default(), object: PhantomData }
    }

    fn options(&mut self) -> &mut ReadOptions {
        &mut self.options
    }

    read_options!();

    /// Reads only this view of the object. A run is woken when the value changes, or the object comes or goes.
    pub fn view<V: PartialEq + Send + Sync + 'static>(self, view: &View<K, V>) -> Call<Option<Arc<V>>> {
        let lens = Lens::of(view);
        self.when_ready(|Self { scope, key, options, .. }| {
            Call::new(async move {
                options.check_for_view()?;
                let resolved = scope.resolve::<K>(options.kind.as_ref(), &Permission::Get)?;
                let (kind, key) = (&*resolved.kind, scope.locate(&resolved.kind, key, &Permission::Get)?);
                let cache = resolved.used.filter(|used| !used.leaves_out(&key)).map(|used| &used.cache);
                let tracked = cache.filter(|cache| !options.untracked && cache.feed(&key).is_some());
                if let Some(cache) = tracked {
                    scope.subscribe(cache, || (Subject::Key(key.clone()), lens.aspect(cache)));
                }
                let record = options.read(&scope, kind, &key, Shape::of_object(K::metadata_api())).await?;
                scope.show(kind, &key, record.as_ref(), lens.look(), tracked.is_some());
                record.map(|record| lens.show(&record, kind, cache.map(|cache| &*cache.decoder))).transpose()
            })
        })
    }

    /// The feed, if it is all that this read needs.
    #[inline]
    fn feed<'a>(&self, cache: &'a Cache, key: &Key) -> Option<&'a Feed> {
        let is_plain = matches!(self.options.freshness, None | Some(Freshness::Cached)) && !self.options.managed_fields;
        cache
            .feed(key)
            .filter(|_| is_plain && !self.options.ignores_selectors && (K::metadata_api() || !cache.spec.metadata_only))
    }

    /// Outside a run there is nothing to note, and a key that is found needs no check.
    #[inline]
    fn hot(&self) -> Option<Arc<K>> {
        let caches = &self.scope.client.caches;
        let is_meant = |used: &&CacheUse| used.cache.kind().is_meant_by::<K>(self.options.kind.as_ref());
        let used =
            (self.scope.run.is_none() && self.scope.client.draft.is_none()).then(|| caches.iter().find(is_meant))??;
        self.feed(&used.cache, &self.key)?.peek_hot(&self.key)
    }

    fn start(self) -> Result<Call<Option<Arc<K>>>> {
        let Self { scope, options, .. } = &self;
        let resolved = scope.resolve::<K>(options.kind.as_ref(), &Permission::Get)?;
        let key = scope.locate(&resolved.kind, self.key.clone(), &Permission::Get)?;
        let cache = resolved
            .used
            .filter(|used| !used.leaves_out(&key))
            .map(|used| &used.cache)
            .filter(|cache| cache.feed(&key).is_some());
        let (shape, subscribed) = (Shape::of_object(K::metadata_api()), cache.is_some() && !options.untracked);
        if let Some(cache) = cache.filter(|_| subscribed) {
            scope.subscribe(cache, || (Subject::Key(key.clone()), Aspect::Whole));
        }

        // Most reads are answered here, with no future to allocate.
        if let Some(cache) = cache.filter(|_| scope.draft().is_none())
            && let Some(Peek::Known(record)) = self.feed(cache, &key).map(|feed| feed.peek(&key))
        {
            scope.show(&resolved.kind, &key, record.as_ref(), Look::At(shape), subscribed);
            return Ok(Call::ready(record.map(|record| cache.decoder.read(&record, Demand::Read)).transpose()));
        }
        let (kind, subscribed) = (resolved.kind.into_owned(), subscribed && !options.ignores_selectors);
        let Self { scope, options, .. } = self;
        Ok(Call::new(async move {
            let record = options.read(&scope, &kind, &key, shape).await?;
            scope.show(&kind, &key, record.as_ref(), Look::At(shape), subscribed);
            record.map(|record| options.decode(&scope, &kind, &record)).transpose()
        }))
    }
}

impl<K: Object> Watching for Get<K> {
    fn scope(&mut self) -> &mut Scope {
        &mut self.scope
    }

    fn need(&self) -> Result<Option<Need>> {
        self.options.need::<K>(self.key.namespace().or(self.scope.namespace()), Permission::Get)
    }
}

impl<K: Object> IntoFuture for Get<K> {
    type Output = Result<Option<Arc<K>>, Error>;
    type IntoFuture = Call<Option<Arc<K>>>;

    #[inline]
    fn into_future(self) -> Self::IntoFuture {
        match self.hot() {
            Some(object) => Call::ready(Ok(Some(object))),
            None => self.when_ready(|get| get.start().unwrap_or_else(|error| Call::ready(Err(error)))),
        }
    }
}

opaque_debug!(Get);
