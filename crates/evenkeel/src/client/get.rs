use super::{
    journal::{Need, Subject},
    opaque_debug,
    scope::Scope,
    trace::Act,
};
use crate::{
    cache::{Record, live, shared::Peek},
    model::{Call, Error, ErrorKind, Freshness, Key, Kind, Object, Result},
};
use std::{marker::PhantomData, sync::Arc};

/// A read of one object. Await it.
///
/// In a run, reading is subscribing: the primary runs again when this object appears, changes or goes.
#[must_use = "nothing happens until this is awaited"]
pub struct Get<K> {
    scope: Scope,
    key: Key,
    options: ReadOptions,
    object: PhantomData<fn() -> K>,
}

/// What [`Get`] and `List` share.
#[derive(Default)]
pub(super) struct ReadOptions {
    pub kind: Option<Kind>,
    pub freshness: Option<Freshness>,
    pub untracked: bool,
    pub managed_fields: bool,
}

macro_rules! read_options {
    () => {
        /// The kind, for a dynamic type.
        pub fn kind(mut self, kind: &Kind) -> Self {
            self.options.kind = Some(kind.clone());
            self
        }

        /// How new the answer must be. `Cached` on a kind that has no cache is an error.
        pub fn freshness(mut self, freshness: Freshness) -> Self {
            self.options.freshness = Some(freshness);
            self
        }

        /// In a run, reads without subscribing.
        pub fn untracked(mut self) -> Self {
            self.options.untracked = true;
            self
        }

        /// Includes `metadata.managedFields`, which are otherwise left out. Each such read decodes afresh.
        pub fn managed_fields(mut self) -> Self {
            self.options.managed_fields = true;
            self
        }
    };
}
pub(super) use read_options;

impl ReadOptions {
    pub fn freshness(&self, scope: &Scope, kind: &Kind) -> Result<Freshness> {
        match (&self.freshness, scope.view.bound(kind)) {
            (Some(Freshness::Cached), None) => Err(not_cached(kind, "read with `Freshness::Cached`")),
            (Some(freshness), _) => Ok(freshness.clone()),
            (None, Some(_)) => Ok(Freshness::Cached),
            (None, None) => Ok(Freshness::Latest),
        }
    }

    pub fn decode<K: Object>(&self, scope: &Scope, kind: &Kind, record: &Record) -> Result<Arc<K>> {
        if self.managed_fields {
            record.decode_with_managed_fields(kind).map(Arc::new)
        } else {
            scope.decode(kind, record)
        }
    }
}

pub(super) fn not_cached(kind: &Kind, action: &str) -> Error {
    Error::new(
        ErrorKind::Undeclared,
        format!("{kind} must be cached to {action}; add `.cache(Watch::<{kind}>::new())`"),
    )
}

/// Reads one record, untracked. `key` is complete.
pub(crate) async fn read(
    scope: &Scope,
    (kind, key): (&Kind, &Key),
    freshness: &Freshness,
    wants_body: bool,
) -> Result<Option<Arc<Record>>> {
    let bound = scope.view.bound(kind);
    if let Some(cache) = scope.reading_cache(bound, key.namespace(), freshness)? {
        return cache.get(key, freshness, wants_body).await;
    }
    let transport = scope.transport();
    match bound.map(|bound| &bound.cache.spec).filter(|spec| !spec.labels.is_empty() || !spec.fields.is_empty()) {
        None => live::get(transport, (kind, key), freshness, !wants_body).await,
        Some(spec) => {
            let selectors = (&spec.labels, &spec.fields.clone().and_name(key.name()));
            Ok(live::list(transport, (kind, key.namespace()), selectors, freshness, !wants_body).await?.0.pop())
        }
    }
}

fn note(scope: &Scope, kind: &Kind, key: &Key, record: Option<&Arc<Record>>) {
    scope.saw(kind, key, record);
    scope.trace(|| Act::Get { object: format!("{kind} {key}"), found: record.is_some() });
}

impl<K: Object> Get<K> {
    pub(crate) fn new(scope: Scope, key: Key) -> Self {
        Self { scope, key, options: ReadOptions::default(), object: PhantomData }
    }

    read_options!();

    fn start(self) -> Result<Call<Option<Arc<K>>>> {
        let Self { scope, key, options, .. } = self;
        let target = scope.target::<K>(options.kind.as_ref(), Some(Need::Get))?;
        let key = target.kind.locate(key, scope.namespace())?;
        let cache = target.cache(key.namespace());
        scope.ask(cache.filter(|_| !options.untracked), || Subject::Key(key.clone()));

        // Most reads are answered here, with no future to allocate.
        if let Some(cache) = cache.filter(|cache| K::metadata_api() || !cache.spec.metadata_only)
            && matches!(options.freshness, None | Some(Freshness::Cached))
            && !options.managed_fields
            && let Peek::Known(record) = cache.peek(&key)
        {
            note(&scope, &target.kind, &key, record.as_ref());
            return Ok(Call::ready(record.map(|record| cache.decoder.read(&record)).transpose()));
        }
        let kind = target.kind.into_owned();
        Ok(Call::new(async move {
            let record = read(&scope, (&kind, &key), &options.freshness(&scope, &kind)?, !K::metadata_api()).await?;
            note(&scope, &kind, &key, record.as_ref());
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
