//! One object that evenkeel keeps on its own account: a Lease, a Secret, a CRD or a webhook configuration.
//!
//! Every request names the object, so RBAC can be limited to that name. None is repeated: each caller has its own idea
//! of patience.

use super::connection::{Connection, View};
use crate::{
    cache::{shared::Waiter, watch::Declared},
    model::{Error, ErrorKind, Key, Kind, Result, Version, backoff::Backoff, fields::Fields},
    wire::{
        malformed,
        request::{APPLY_PATCH, MERGE_PATCH, Request},
    },
};
use http::Method;
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};

#[derive(Clone)]
pub(crate) struct Named {
    connection: Arc<Connection>,
    manager: String,
    pub kind: Kind,
    pub key: Key,
}

impl Named {
    pub fn new(connection: &Arc<Connection>, manager: &str, kind: Kind, key: Key) -> Self {
        Self { connection: connection.clone(), manager: manager.into(), kind, key }
    }

    pub async fn get(&self) -> Result<Option<Value>> {
        match self.send(Request::object("get", &self.kind, &self.key)).await {
            Err(error) if error.is(ErrorKind::NotFound) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Fails with a conflict if the object exists. A POST would need the right to create any name.
    pub async fn create(&self, mut object: Value) -> Result<Value> {
        // No object has version 1, and a missing one ignores the condition.
        object["metadata"]["resourceVersion"] = "1".into();
        self.apply(object).await
    }

    pub async fn apply(&self, mut object: Value) -> Result<Value> {
        (object["apiVersion"], object["kind"]) = (self.kind.api_version().into(), self.kind.name().into());
        object["metadata"]["name"] = self.key.name().into();
        self.send(self.write("apply").param("force", true).send(Method::PATCH, APPLY_PATCH, &object)).await
    }

    /// A merge patch, on condition of the version of `seen`.
    pub async fn patch(&self, seen: &Value, mut patch: Value) -> Result<Value> {
        patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        self.send(self.write("patch").send(Method::PATCH, MERGE_PATCH, &patch)).await
    }

    fn write(&self, verb: &str) -> Request {
        Request::object(verb, &self.kind, &self.key).param("fieldManager", &self.manager)
    }

    async fn send(&self, request: Request) -> Result<Value> {
        let body = self.connection.transport.once(&request).await?;
        let object = serde_json::from_slice(&body).ok().filter(|object: &Value| object["metadata"].is_object());
        object.ok_or_else(|| malformed("it is not an object").during(request))
    }

    /// Starts a watch of the object's metadata.
    pub fn watch(&self) -> Waiter {
        let mut watch = Declared::implied(self.kind.clone(), true);
        watch.spec.namespaces = self.key.namespace().map(|namespace| [namespace.into()].into());
        watch.spec.fields = Fields::default().and_name(self.key.name());
        let view = View::new(&self.connection, self.manager.clone(), vec![watch]);
        let waiter = view.caches[0].cache.waiter(self.key.clone());
        view.start();
        waiter
    }
}

pub(crate) fn version_of(object: &Value) -> Version {
    Version::parse(object["metadata"]["resourceVersion"].as_str().unwrap_or_default())
}

/// Repeats a step of start-up until it works, for at most `limit`. The first fault is logged at once.
pub(crate) async fn persist<T, Fut>(limit: Duration, mut step: impl FnMut() -> Fut) -> Result<T>
where
    Fut: Future<Output = Result<T>>,
{
    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), most: Duration::from_secs(5) };
    let mut last: Option<Error> = None;
    let attempts = async {
        let mut failures = 0;
        loop {
            let error = match step().await {
                Err(error) if !matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Config) => error,
                result => return result,
            };
            // A conflict is only another replica doing the same.
            if !error.is(ErrorKind::Conflict) && last.as_ref().is_none_or(|last| last.kind() != error.kind()) {
                tracing::warn!("{error}; retrying");
            }
            let delay = BACKOFF.delay(failures, &mut fastrand::Rng::new()).max(error.retry_after().unwrap_or_default());
            (last, failures) = (Some(error), failures + 1);
            sleep(delay).await;
        }
    };
    timeout(limit, attempts).await.unwrap_or_else(|_| {
        let silence = || Error::new(ErrorKind::Timeout, "the API server did not answer; check the network");
        Err(last.unwrap_or_else(silence).during(format_args!("gave up after {limit:?}")))
    })
}
