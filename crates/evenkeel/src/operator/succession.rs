//! What a replica does between getting a bucket and serving it, and between draining one and letting it go.

use super::process::Process;
use crate::{
    client::state::{CacheUse, ClientState},
    cluster::feed::Feed,
    env,
    model::Result,
};
use evenkeel_core::{
    election::Positions,
    reflector::{Mirror, WATCH_PATIENCE},
};
use futures_util::future::{join_all, try_join_all};
use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

/// How long it waits for a moment at which each watch can name a version, and how often it looks.
const PARTING_PATIENCE: Duration = Duration::from_millis(300);
const PARTING_PERIOD: Duration = Duration::from_millis(5);

fn selected(process: &Process) -> Option<Arc<ClientState>> {
    Some(process.namespaces.as_ref()?.selected.as_ref()?.0.present())
}

fn of_sharded_controllers(process: &Process) -> Vec<Arc<ClientState>> {
    process.sharded_controllers().iter().map(|it| it.runner.client.0.present()).collect()
}

/// Waits until the caches show all that the last holders saw and wrote. It fails if lists keep failing for `patience`.
pub(super) async fn catch_up(process: &Process, watches: &Positions, patience: Duration) -> Result<()> {
    let reach_all = async |clients: Vec<Arc<ClientState>>| {
        let feeds = clients.iter().flat_map(|client| client.feeds().map(move |(used, feed)| (client, used, feed)));
        let waits: Vec<_> = feeds.map(|(client, used, feed)| reach(client, used, feed, watches, patience)).collect();
        try_join_all(waits).await.map(drop)
    };
    // The last holder may have served a namespace that this process has yet to hear of.
    if let Some(selected) = selected(process) {
        reach_all(vec![selected]).await?;
        process.catch_up_with_namespaces().await?;
    }
    // These leave no positions. Reads wait for them.
    process.sharded_controllers().iter().for_each(|it| it.runner.demand().list_all_again());
    reach_all(of_sharded_controllers(process)).await
}

async fn reach(
    client: &ClientState,
    used: &CacheUse,
    feed: &Feed,
    watches: &Positions,
    patience: Duration,
) -> Result<()> {
    if let Some(version) = watches.get(&feed.spec.to_string())
        && feed.wait_for_position(WATCH_PATIENCE, version).await
    {
        return Ok(());
    }
    let (wanted, began) = (feed.update(|mirror| mirror.health.request_relist()), env::now());
    let is_spared =
        |it: &Mirror| it.health.has_tried_relist(wanted) && (used.watch.optional || client.does_without(it));
    while !feed.wait_until(patience, |it| it.health.relists.met >= wanted || is_spared(it)).await {
        let took = env::now() - began;
        if took >= client.connection.sync_timeout || feed.read(|it| it.health.has_tried_relist(wanted)) {
            let error = feed.read(|mirror| mirror.health.not_synced(&feed.spec));
            return Err(error.during(format_args!("gave up its buckets, having failed for {took:.0?} to catch up")));
        }
    }
    Ok(())
}

/// How far a successor's watches must have got. What it cannot say, that one lists again.
pub(super) async fn positions(process: &Process) -> Positions {
    let (clients, mut positions) =
        ([Vec::from_iter(selected(process)), of_sharded_controllers(process)].concat(), Positions::default());
    // Background work may have had a write under way when its fence closed.
    let (writes, deadline) = (process.connection.writes.lock().ends(), env::now() + PARTING_PATIENCE);
    let have_ended = env::timeout_at(deadline, join_all(writes.iter().map(|write| write.cancelled()))).await.is_ok();
    if !have_ended || process.connection.transport.line.has_unfollowed_writes.load(SeqCst) {
        return positions;
    }
    let mut unsure: Vec<&Feed> = clients.iter().flat_map(|client| client.feeds()).map(|(_, feed)| feed).collect();
    loop {
        unsure.retain(|feed| {
            let version = feed.read(Mirror::proof_of_all_shown);
            version.inspect(|version| positions.insert(feed.spec.to_string(), *version)).is_none()
        });
        if unsure.is_empty() || env::now() >= deadline {
            return positions;
        }
        env::sleep(PARTING_PERIOD).await;
    }
}
