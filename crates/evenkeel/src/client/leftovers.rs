//! Emptying the places that a primary records: those that its run has left, or all of them when it goes.
//!
//! The lists are live, since no later run will mend what a lagging cache has missed.

use super::{
    detach::detach,
    prune::Prune,
    remote::{Remote, visit},
    run::RunState,
    scope::Scope,
    state::CacheUse,
    target::Target,
};
use crate::{
    cluster::{discovery, server},
    model::{
        CacheSpec, ClusterName, Error, ErrorKind, Freshness, Key, Kind, Result,
        upstream::{api::core::v1::Secret, kube::core::DynamicObject},
    },
};
use evenkeel_core::{
    object::Record,
    reflector::Mirror,
    write::{ChildScope, Preconditions, Propagation, child_scopes, children_finalizer, is_child, labelled_for},
};
use futures_util::{StreamExt, future::join_all, stream};
use std::sync::Arc;

/// How many places are emptied at once, of which some may be in clusters that are silent.
const AT_ONCE: usize = 32;

/// Which children of a place are deleted.
#[derive(Clone, Copy, PartialEq)]
enum Taking {
    All,
    Unwanted,
}

/// What became of one place.
struct Emptied {
    deleted: usize,
    /// No child is left that only this place would lead to.
    is_done: bool,
}

/// Returns how many it has deleted, or the first failure once it has tried everything.
pub(crate) async fn prune_all(run: Arc<RunState>) -> Result<usize> {
    run.check_running()?;
    let primary = run.journal.last_met(&run.journal.primary).ok_or_else(|| Error::misuse("a run has a primary"))?;
    let recorded = child_scopes(&primary, &run.mandate.kind, &run.home.manager, &[])?;
    let left = run.visits.lock().intentions.places_left(&recorded, &run.home.by_label);
    let prunings = {
        let visits = run.visits.lock();
        let declared = run.mandate.owned.iter().map(|kind| (kind.clone(), run.home.clone(), None));
        let scopes = declared.chain(visits.owned.iter().cloned());
        let scopes = scopes.map(|(kind, client, venue)| (kind, Scope { client, run: Some(run.clone()), venue }));
        let sure = scopes.filter(|(kind, scope)| !visits.intentions.is_unsure_of(scope.cluster_name(), kind));
        Vec::from_iter(sure.map(|(kind, scope)| Prune::<DynamicObject>::new(scope, run.clone()).kind(&kind)))
    };
    // Those elsewhere come first, since a Secret or an account that leads to them may be a child at home.
    let (at_home, elsewhere): (Vec<_>, Vec<_>) = left.into_iter().partition(|place| place.destination.is_home());
    let mut emptied = empty_all(&run, &elsewhere, Taking::Unwanted).await;
    let mut done = those_done(&elsewhere, &emptied);
    recorded.iter().filter(|place| !done.contains(place)).for_each(|place| spare_secret_of(&run, place));
    let pruned = join_all(prunings.into_iter().map(IntoFuture::into_future)).await;
    let emptied_at_home = empty_all(&run, &at_home, Taking::Unwanted).await;
    done.extend(those_done(&at_home, &emptied_at_home));
    emptied.extend(emptied_at_home);
    if !done.is_empty() {
        let wanted = run.visits.lock().intentions.places().to_vec();
        forget(&run, done, wanted).await?;
    }
    let counts = pruned.into_iter().map(|keys| Ok(keys?.len()));
    counts.chain(emptied.into_iter().map(|emptied| Ok(emptied?.deleted))).sum()
}

/// Deletes the children by label of a terminating primary.
pub(crate) async fn delete_children(run: &Arc<RunState>, primary: &Record) -> Result<()> {
    let mut places = child_scopes(primary, &run.mandate.kind, &run.home.manager, &run.home.by_label)?;
    places.retain(|place| !place.by_reference);
    let (at_home, elsewhere): (Vec<_>, Vec<_>) = places.into_iter().partition(|place| place.destination.is_home());
    for places in [elsewhere, at_home] {
        let emptied = empty_all(run, &places, Taking::All).await;
        let done = those_done(&places, &emptied);
        if let Some(error) = emptied.into_iter().find_map(Result::err) {
            // So the annotation tells what is left, and a cluster that goes down later holds up nothing.
            return forget(run, done, Vec::new()).await.and(Err(error));
        }
    }
    Ok(())
}

/// Deletes those in clusters whose configuration only the program's cleanup can give, and forgets these places.
pub(crate) async fn delete_children_in_given_clusters(run: &Arc<RunState>, primary: &Record) -> Result<()> {
    if !primary.has_finalizer(&run.mandate.kind, &children_finalizer(&run.home.manager)) {
        return Ok(());
    }
    let mut places = child_scopes(primary, &run.mandate.kind, &run.home.manager, &[])?;
    places.retain(|place| matches!(place.destination.cluster, Some(ClusterName::Config(_))));
    let emptied = empty_all(run, &places, Taking::All).await;
    let done = those_done(&places, &emptied);
    if !done.is_empty() {
        forget(run, done, Vec::new()).await?;
    }
    emptied.into_iter().try_for_each(|emptied| emptied.map(drop))
}

fn spare_secret_of(run: &Arc<RunState>, place: &ChildScope) {
    if let Some(ClusterName::Secret(secret, _)) = &place.destination.cluster {
        run.journal.try_to_own(Scope::of_run(run).address(&Kind::of::<Secret>(), &secret.key()));
    }
}

fn those_done(places: &[ChildScope], emptied: &[Result<Emptied>]) -> Vec<ChildScope> {
    let done = places.iter().zip(emptied).filter(|(_, emptied)| emptied.as_ref().is_ok_and(|it| it.is_done));
    done.map(|(place, _)| place.clone()).collect()
}

async fn forget(run: &Arc<RunState>, places: Vec<ChildScope>, wanted: Vec<ChildScope>) -> Result<()> {
    let (primary, run) = (Target::of_primary(run), run.clone());
    let forget = async move |primary: Target| {
        run.visits.lock().recorded.clear();
        primary.writer().forget_child_scopes(&run.journal.primary_uid(), &places, &wanted).await
    };
    detach(primary, forget).await
}

async fn empty_all(run: &Arc<RunState>, places: &[ChildScope], taking: Taking) -> Vec<Result<Emptied>> {
    let explain = |error: Error| {
        let remedy = format!(
            "if that will not pass, you can abandon those children by removing their entry from the annotation {}",
            children_finalizer(&run.home.manager)
        );
        error.during("cannot delete the children").with_remedy(remedy)
    };
    let each: Vec<_> = places.iter().map(|place| empty(run, place, taking)).collect();
    let emptied: Vec<_> = stream::iter(each).buffered(AT_ONCE).collect().await;
    emptied.into_iter().map(|emptied| emptied.map_err(explain)).collect()
}

async fn empty(run: &Arc<RunState>, place: &ChildScope, taking: Taking) -> Result<Emptied> {
    // Whoever may edit the primary may have written it.
    if !place.destination.is_home() && !run.mandate.owns_elsewhere {
        let message = format!("the controller owns nothing {}; add `.owns_remotely()`", place.destination);
        return Err(Error::new(ErrorKind::Undeclared, message));
    }
    let (scope, uid) = (visit(run, &Remote::recorded(&place.destination)).await?, run.journal.primary_uid());
    let labels = if place.by_reference { Default::default() } else { labelled_for(Some(&uid))? };
    let mut emptied = Emptied { deleted: 0, is_done: true };
    // A namespace that is no longer served is no reason to delete anything.
    let served = run.home.any_kind.as_ref().map_or(run.home.served.as_deref(), |any_kind| any_kind.watched.as_ref());
    let (spares_the_wanted, is_at_home) = (taking == Taking::Unwanted, scope.venue.is_none());
    let is_unserved = |namespace: Option<&str>| {
        spares_the_wanted && is_at_home && served.zip(namespace).is_some_and(|(all, it)| !all.contains(it))
    };
    for list in place.lists() {
        if is_unserved(list.namespace()) {
            emptied.is_done = false;
            continue;
        }
        let list = CacheSpec { labels: labels.clone(), ..list };
        let (kind, mut found) = scope.patiently(list_live(&scope, list.clone())).await?;
        if let Some(draft) = scope.draft() {
            draft.show_in(&mut found, (scope.client.connection.id, &kind), |it| it.is_admitted_by(&list));
        }
        for child in found.iter().filter(|child| !child.terminating) {
            if !is_child(child, &kind, &scope.client.manager, &uid)?
                || (spares_the_wanted && run.journal.has_owned(child))
            {
                continue;
            }
            if is_unserved(child.key.namespace()) || (spares_the_wanted && has_tried(run, &scope, &kind, &child.key)) {
                emptied.is_done = false;
                continue;
            }
            delete(&scope, &kind, child).await?;
            emptied.deleted += 1;
        }
    }
    Ok(emptied)
}

fn has_tried(run: &RunState, scope: &Scope, kind: &Kind, key: &Key) -> bool {
    run.journal.tried_to_own(&scope.address(kind, key)) || run.visits.lock().intentions.has_failed_to_own(kind, key)
}

/// At another version if the recorded one is no longer served. A kind that is proven gone has no objects.
async fn list_live(scope: &Scope, list: CacheSpec) -> Result<(Kind, Vec<Arc<Record>>)> {
    let (transport, kind) = (scope.transport(), &list.kind);
    let not_served = match server::list(transport, &list, &Freshness::Latest).await {
        Err(error) if error.is(ErrorKind::UnknownKind) => error,
        listed => return Ok((list.kind, listed?.records)),
    };
    if let Ok(Some(kind)) = discovery::at_any_version(transport, kind).await {
        let list = CacheSpec { kind, ..list };
        return server::list(transport, &list, &Freshness::Latest).await.map(|listed| (list.kind, listed.records));
    }
    let shows_none = |used: &CacheUse| used.cache.feeds(None).all(|feed| feed.read(Mirror::is_empty));
    let is_empty = scope.client.cache_of(kind).is_some_and(shows_none);
    if discovery::served(transport, kind).await.proves_gone(is_empty) {
        Ok((list.kind, Vec::new()))
    } else {
        Err(not_served)
    }
}

/// Only this very version: at another, the object may be somebody else's.
pub(crate) async fn delete(scope: &Scope, kind: &Kind, child: &Record) -> Result<()> {
    let (target, only) = (Target::new(scope.clone(), kind.clone(), child.key.clone()), Preconditions::of(child));
    detach(target, async move |target| target.writer().delete(only, Propagation::Background).await).await.map(drop)
}
