//! The user's code, and the same without its types.

use super::{
    context::{AnyContext, Context},
    outcome::{Action, Cleanup, Failure},
};
use crate::model::{Key, Object, Result};
use evenkeel_core::object::Record;
use futures_util::future::BoxFuture;
use std::sync::Arc;

type Attempt<T> = BoxFuture<'static, Result<T, Failure>>;
type Handler<K, S, T> = Arc<dyn Fn(Arc<K>, Context<K, S>) -> Attempt<T> + Send + Sync>;
type Reporter<K, S> = Arc<dyn Fn(Arc<K>, Context<K, S>, Arc<Failure>) -> Attempt<()> + Send + Sync>;
type Test<K> = Arc<dyn Fn(&K) -> bool + Send + Sync>;
type Forget<S> = Arc<dyn Fn(&Key, &S) + Send + Sync>;

pub(super) struct Callbacks<K, S> {
    state: Arc<S>,
    reconcile: Handler<K, S, Action>,
    pub cleanup: Option<Handler<K, S, Cleanup>>,
    pub on_failure: Option<Reporter<K, S>>,
    pub on_gone: Option<Forget<S>>,
    pub on_moved: Option<Forget<S>>,
    pub is_paused: Option<Test<K>>,
}

impl<K, S> Callbacks<K, S> {
    pub fn new(state: S, reconcile: Handler<K, S, Action>) -> Self {
        Self {
            state: Arc::new(state),
            reconcile,
            cleanup: None,
            on_failure: None,
            on_gone: None,
            on_moved: None,
            is_paused: None,
        }
    }
}

impl<K, S> Clone for Callbacks<K, S> {
    fn clone(&self) -> Self {
        let Self { state, reconcile, cleanup, on_failure, on_gone, on_moved, is_paused } = self;
        Self {
            state: state.clone(),
            reconcile: reconcile.clone(),
            cleanup: cleanup.clone(),
            on_failure: on_failure.clone(),
            on_gone: on_gone.clone(),
            on_moved: on_moved.clone(),
            is_paused: is_paused.clone(),
        }
    }
}

/// [`Callbacks`] without their types.
pub(super) trait Logic: Send + Sync {
    /// Whether the primary's type is more than its metadata.
    fn wants_body(&self) -> bool;
    /// Fails if the primary does not decode.
    fn prepare(&self, primary: &Arc<Record>, cx: &AnyContext) -> Result<Box<dyn Prepared + '_>>;
    fn gone(&self, key: &Key);
    fn moved(&self, key: &Key);
}

/// The callbacks, with one primary and one context to be called with. Each is `None` if the user gave none.
pub(super) trait Prepared: Send + Sync {
    fn has_finalizer(&self, name: &str) -> bool;
    fn is_paused(&self) -> bool;
    fn reconcile(&self) -> Attempt<Action>;
    fn cleanup(&self) -> Option<Attempt<Cleanup>>;
    fn on_failure(&self, failure: Arc<Failure>) -> Option<Attempt<()>>;
}

struct Arguments<'a, K, S> {
    callbacks: &'a Callbacks<K, S>,
    primary: Arc<K>,
    cx: Context<K, S>,
}

impl<K: Object, S: Send + Sync + 'static> Logic for Callbacks<K, S> {
    fn wants_body(&self) -> bool {
        !K::metadata_api()
    }

    fn prepare(&self, primary: &Arc<Record>, cx: &AnyContext) -> Result<Box<dyn Prepared + '_>> {
        let decoded = cx.scope().decode(&cx.run.mandate.kind, primary)?;
        let cx = Context::new(cx.clone(), primary.clone(), self.state.clone());
        Ok(Box::new(Arguments { callbacks: self, primary: decoded, cx }))
    }

    fn gone(&self, key: &Key) {
        if let Some(forget) = &self.on_gone {
            forget(key, &self.state);
        }
    }

    fn moved(&self, key: &Key) {
        if let Some(forget) = &self.on_moved {
            forget(key, &self.state);
        }
    }
}

impl<K: Object, S: Send + Sync + 'static> Prepared for Arguments<'_, K, S> {
    fn has_finalizer(&self, name: &str) -> bool {
        self.primary.meta().finalizers.iter().flatten().any(|other| other == name)
    }

    fn is_paused(&self) -> bool {
        self.callbacks.is_paused.as_ref().is_some_and(|is_paused| is_paused(&self.primary))
    }

    fn reconcile(&self) -> Attempt<Action> {
        (self.callbacks.reconcile)(self.primary.clone(), self.cx.clone())
    }

    fn cleanup(&self) -> Option<Attempt<Cleanup>> {
        self.callbacks.cleanup.as_ref().map(|cleanup| cleanup(self.primary.clone(), self.cx.clone()))
    }

    fn on_failure(&self, failure: Arc<Failure>) -> Option<Attempt<()>> {
        self.callbacks.on_failure.as_ref().map(|report| report(self.primary.clone(), self.cx.clone(), failure))
    }
}
