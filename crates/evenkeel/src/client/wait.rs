use super::{
    Client,
    get::{not_cached, read},
    opaque_debug,
};
use crate::{
    cache::source::BACKOFF,
    model::{Call, Error, ErrorKind, Freshness, Key, Kind, Object, Result, backoff::FOREVER},
};
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

type Condition<K> = Box<dyn FnMut(Option<&K>) -> bool + Send>;

/// A wait for a cached object to reach some state. Await it. Dropping it cancels it.
///
/// It fails if the kind is not cached, or the object does not decode.
#[must_use = "nothing happens until this is awaited"]
pub struct Wait<K> {
    client: Client,
    key: Key,
    until: Condition<K>,
    kind: Option<Kind>,
    timeout: Duration,
}

impl<K: Object> Wait<K> {
    pub(super) fn new(client: Client, key: Key, until: Condition<K>) -> Self {
        Self { client, key, until, kind: None, timeout: FOREVER }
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
        let scope = self.client.scope();
        let target = scope.target::<K>(self.kind.as_ref(), None)?;
        let (kind, key) = (&*target.kind, target.kind.locate(self.key, None)?);
        let cache = &target.bound.ok_or_else(|| not_cached(kind, "wait for one"))?.cache;
        let (mut waiter, mut failures, mut obstacle) = (cache.waiter(key.clone()), 0, None);
        let wait = async {
            loop {
                let state = match cache.can_answer(key.namespace()) {
                    Ok(_) => read(&scope, (kind, &key), &Freshness::Cached, !K::metadata_api()).await,
                    Err(error) => Err(error),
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
                    Err(error) if error.is(ErrorKind::NotCached) => return Err(error),
                    Err(error) if error.is(ErrorKind::NotSynced) => waiter.health_changed().await,
                    Err(error) => {
                        tracing::warn!("{error}; still waiting");
                        let _ = timeout(BACKOFF.delay(failures, &mut fastrand::Rng::new()), waiter.changed()).await;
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
