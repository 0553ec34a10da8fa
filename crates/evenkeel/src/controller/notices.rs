//! What follows when a scheduler says that a primary has gone, has moved or is slowed.

use super::{labelled::Suspect, runner::Runner};
use crate::{
    cluster::server::Fetch,
    env::{Happening, Phase},
    model::{CacheSpec, Key, Shape, panic::contain},
};
use evenkeel_core::{object::Record, recorder::Event, scheduler::Notice};
use std::sync::Arc;
use tokio::task::JoinSet;

pub(super) fn act_on(runner: &Arc<Runner>, notice: Notice, tasks: &mut JoinSet<()>) {
    match notice {
        Notice::Gone(last) => {
            runner.emit(&last.key, Phase::Gone);
            forget(runner, &last);
            runner.strays.suspect(Suspect::ChildrenOf(Some(last.uid().into())));
            tell_the_user(runner, "`on_gone`", &last.key, || runner.controller.logic.gone(&last.key));
            let may_exist = |spec: &CacheSpec| spec.is_selective() || !spec.covers(last.key.namespace());
            if runner.primaries().is_some_and(|cache| may_exist(&cache.spec))
                && let Some(finalizer) = runner.finalizers().next()
            {
                tasks.spawn(warn_if_stranded(runner.clone(), last, finalizer));
            }
        }
        // It may have gone just as it moved, or while nobody served it.
        Notice::GoneElsewhere(last) => {
            forget(runner, &last);
            runner.strays.suspect(Suspect::ChildrenOf(Some(last.uid().into())));
        }
        Notice::Moved(key) => {
            runner.emit(&key, Phase::Moved);
            runner.primary(&key).inspect(|primary| forget(runner, primary));
            tell_the_user(runner, "`on_moved`", &key, || runner.controller.logic.moved(&key));
        }
        Notice::Slowed { key, reason } => {
            let message = format!("its runs keep writing, so they are slowed: {reason}");
            runner.emit(&key, Phase::Troubled(&message));
            if let Some(primary) = runner.primary(&key) {
                runner.record_event(&primary, &Event::warning("Slowed", message));
            }
        }
    }
}

fn forget(runner: &Runner, primary: &Record) {
    runner.cleanups.lock().forget(runner.name(), primary.uid());
    runner.background.cancel_all_of(primary.uid());
}

fn tell_the_user(runner: &Runner, code: &str, key: &Key, call: impl FnOnce()) {
    if let Err(message) = contain(call) {
        runner.client.connection().telemetry().emit(Happening::Panic { code, object: Some(key), message: &message });
    }
}

/// Leaving the selectors is not deletion, so no cleanup is due. But nobody will remove the finalizer either.
async fn warn_if_stranded(runner: Arc<Runner>, last: Arc<Record>, finalizer: String) {
    let kind = &runner.controller.kind;
    let fetch = Fetch { shape: Shape::Metadata, ..Fetch::latest(kind, &last.key) };
    let Ok(Some(live)) = fetch.from(&runner.client.connection().transport).await else { return };
    if live.uid() == last.uid() && live.has_finalizer(kind, &finalizer) && runner.primary(&last.key).is_none() {
        let message = format!(
            "it has left the controller's selectors or namespaces but keeps the finalizer {finalizer}; make it match again before deleting it"
        );
        runner.emit(&last.key, Phase::Troubled(&message));
        runner.record_event(&last, &Event::warning("LeftSelector", message));
    }
}
