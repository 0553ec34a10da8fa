use super::{
    macros::{opaque_debug, read_options},
    read::ReadOptions,
    run::Permission,
    scope::Scope,
};
use crate::{
    cluster::feed::Peek,
    model::{Call, Error, Freshness, Key, Kind, Object, Result, Shape},
};
use evenkeel_core::journal::Subject;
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

    fn start(self) -> Result<Call<Option<Arc<K>>>> {
        let Self { scope, key, options, .. } = self;
        let resolved = scope.resolve::<K>(options.kind.as_ref(), Permission::Get)?;
        let key = resolved.kind.locate(key, scope.namespace())?;
        let cached = resolved.used.and_then(|used| Some((&used.cache, used.cache.feed(key.namespace())?)));
        let shape = Shape::of_object(K::metadata_api());
        let subscribed = cached.is_some() && !options.untracked;
        if let Some((cache, _)) = cached.filter(|_| subscribed) {
            scope.subscribe(cache, || Subject::Key(key.clone()));
        }

        // Most reads are answered here, with no future to allocate.
        if let Some((cache, feed)) = cached.filter(|(cache, _)| K::metadata_api() || !cache.spec.metadata_only)
            && matches!(options.freshness, None | Some(Freshness::Cached))
            && !options.managed_fields
            && let Peek::Known(record) = feed.peek(&key)
        {
            scope.show(&resolved.kind, &key, record.as_ref(), shape, subscribed);
            return Ok(Call::ready(record.map(|record| cache.decoder.read(&record)).transpose()));
        }
        let (freshness, kind) = (options.freshness(&resolved.kind, resolved.used)?, resolved.kind.into_owned());
        Ok(Call::new(async move {
            let record = scope.read(&kind, &key, &freshness, shape).await?;
            scope.show(&kind, &key, record.as_ref(), shape, subscribed);
            record.map(|record| options.decode(&scope, &kind, &record)).transpose()
        }))
    }
}

impl<K: Object> IntoFuture for Get<K> {
    type Output = Result<Option<Arc<K>>, Error>;
    type IntoFuture = Call<Option<Arc<K>>>;

    fn into_future(self) -> Self::IntoFuture {
        self.start().unwrap_or_else(|error| Call::ready(Err(error)))
    }
}

opaque_debug!(Get);
