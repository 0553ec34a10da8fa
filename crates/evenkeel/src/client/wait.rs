use super::{macros::opaque_debug, permission::Permission, read::not_cached, scope::Scope};
use crate::{
    cluster::waiter::Waiter,
    env::{self, Happening, timeout},
    model::{
        Call, Error, ErrorKind, Freshness, Key, Kind, Object, Result, Shape,
        backoff::{FOREVER, PERSISTENT},
    },
};
use evenkeel_core::reflector::Mirror;
use std::{sync::Arc, time::Duration};

type Condition<K> = Box<dyn FnMut(Option<&K>) -> bool + Send>;

/// A wait for a cached object to reach some state. Await it. Dropping it cancels it.
///
/// It fails if the kind is not cached, or the object does not decode.
#[must_use = "nothing happens until this is awaited"]
pub struct Wait<K> {
    scope: Scope,
    key: Key,
    until: Condition<K>,
    kind: Option<Kind>,
    timeout: Duration,
}

impl<K: Object> Wait<K> {
    pub(super) fn new(scope: Scope, key: Key, until: Condition<K>) -> Self {
        Self { scope, key, until, kind: None, timeout: FOREVER }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.kind = Some(kind.clone());
        self
    }

    /// Fails with [`Timeout`](ErrorKind::Timeout) after this long.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit.min(FOREVER);
        self
    }

    async fn wait(mut self) -> Result<Option<Arc<K>>> {
        let scope = &self.scope;
        let resolved = scope.resolve::<K>(self.kind.as_ref(), &Permission::Get)?;
        let (kind, key) = (&*resolved.kind, resolved.kind.locate(self.key, None)?);
        let used = resolved.used.ok_or_else(|| not_cached(kind, "wait for one"))?;
        let (feed, shape) = (used.cache.covering_feed(&key)?, Shape::of_object(K::metadata_api()));
        let (mut waiter, mut failures, mut obstacle) = (Waiter::new(used.cache.clone(), key.clone())?, 0, None);
        let unloaded =
            |it: &Mirror| (!it.has_loaded(used.watch.optional)).then(|| it.health.not_synced(&used.cache.spec));
        let wait = async {
            loop {
                let state = match feed.read(unloaded) {
                    None => scope.read(kind, &key, &Freshness::Cached, shape).await,
                    Some(error) => Err(error),
                };
                obstacle = state.as_ref().err().cloned();
                match state {
                    Ok(record) => {
                        let object = record.map(|record| scope.decode::<K>(kind, &record)).transpose()?;
                        if (self.until)(object.as_deref()) {
                            return Ok(object);
                        }
                        failures = 0;
                        waiter.changed().await;
                    }
                    Err(error) if error.is(ErrorKind::NotSynced) => waiter.health_changed().await,
                    Err(error) => {
                        scope
                            .transport()
                            .telemetry
                            .emit(Happening::Setback { error: &error, outcome: "still waiting" });
                        let _ = timeout(PERSISTENT.delay(failures, &mut env::random()), waiter.changed()).await;
                        failures += 1;
                    }
                }
            }
        };
        timeout(self.timeout, wait).await.unwrap_or_else(|_| {
            let cause = obstacle.map(|error| format!(": {error}")).unwrap_or_default();
            let message = format!("{kind} {key} did not reach the awaited state within {:?}{cause}", self.timeout);
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }
}

impl<K: Object> IntoFuture for Wait<K> {
    type Output = Result<Option<Arc<K>>, Error>;
    type IntoFuture = Call<Option<Arc<K>>>;

    fn into_future(self) -> Self::IntoFuture {
        Call::new(self.wait())
    }
}

opaque_debug!(Wait);
