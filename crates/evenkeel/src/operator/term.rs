//! The beginning and the end of a time as leader: catching up with the predecessor, and what the successor is left.

use crate::{
    client::{
        Client,
        state::{CacheUse, ClientState},
    },
    cluster::{Connection, feed::Feed},
    env::{self, Happening},
    model::Result,
};
use evenkeel_core::{
    election::{Fence, Positions},
    reflector::{Mirror, WATCH_PATIENCE},
};
use futures_util::future::try_join_all;
use std::{
    sync::{Arc, OnceLock, atomic::Ordering::SeqCst},
    time::Duration,
};
use tokio_util::sync::CancellationToken;

/// How long the caches' start waits for the election. A list that begins after a win need not be repeated.
const VERDICT_PATIENCE: Duration = Duration::from_secs(5);
/// How long a leader that resigns waits for its last writes and their events, and how often it looks.
const PARTING_PATIENCE: Duration = Duration::from_millis(300);
const PARTING_PERIOD: Duration = Duration::from_millis(5);

pub(super) struct Term {
    pub fence: Arc<Fence>,
    /// How long a new leader's relists may keep failing before it gives way.
    patience: Duration,
    /// Cancelled once this process has won, has lost or has failed for the first time.
    pub has_verdict: CancellationToken,
    pub elected: CancellationToken,
    /// Cancelled once the process stops and all that needs the term has ended.
    pub work_has_ended: CancellationToken,
    inherited: OnceLock<Positions>,
}

impl Term {
    pub fn new(fence: Arc<Fence>, patience: Duration) -> Self {
        let (has_verdict, elected, work_has_ended, inherited) = Default::default();
        Self { fence, patience, has_verdict, elected, work_has_ended, inherited }
    }

    pub fn begin(&self, inherited: Positions) {
        self.inherited.get_or_init(|| inherited);
        self.elected.cancel();
    }

    /// Returns when these clients' caches had better start.
    pub async fn before_first_lists(&self, clients: &[Client]) {
        let _ = env::timeout(VERDICT_PATIENCE, self.has_verdict.cancelled()).await;
        clients.iter().for_each(|client| self.inherit(&client.0.present()));
    }

    /// It does nothing before the election.
    pub fn inherit(&self, client: &ClientState) {
        let Some(inherited) = self.inherited.get() else { return };
        for (_, feed) in client.feeds() {
            let version = inherited.get(&feed.spec.to_string());
            feed.update(|mirror| mirror.inherit(version));
        }
    }

    /// Waits for the election, and then until the caches show all that the last leader saw and wrote.
    pub async fn lead(&self, client: &ClientState) -> Result<()> {
        self.elected.cancelled().await;
        self.inherit(client);
        let waits = client.feeds().map(|(used, feed)| self.catch_up(used, feed, client));
        try_join_all(waits).await.map(drop)
    }

    async fn catch_up(&self, used: &CacheUse, feed: &Feed, client: &ClientState) -> Result<()> {
        let connection = &client.connection;
        feed.wait_until(WATCH_PATIENCE, Mirror::has_caught_up).await;
        feed.update(Mirror::relist_unless_reached);
        let (began, mut failures) = (env::now(), None);
        loop {
            let has_news =
                |it: &Mirror| it.has_caught_up() || (it.fails_to_catch_up() && failures != Some(it.health.failures));
            let is_in_time = feed.wait_until(connection.sync_timeout, has_news).await;
            let state =
                |it: &Mirror| (!it.has_caught_up()).then(|| (it.health.not_synced(&feed.spec), it.health.failures));
            let is_spared = (used.watch.optional && is_in_time) || feed.read(|mirror| client.does_without(mirror));
            let Some((error, count)) = feed.read(state).filter(|_| !is_spared) else {
                return Ok(());
            };
            let took = env::now() - began;
            if !is_in_time || (failures.is_some() && took >= self.patience.min(connection.sync_timeout)) {
                let lease = &self.fence.lease;
                return Err(
                    error.during(format_args!("gave up the Lease {lease}, having failed for {took:.0?} to catch up"))
                );
            }
            if failures.replace(count).is_none() {
                let outcome = "this process leads, but runs nothing until it has caught up";
                connection.telemetry().emit(Happening::Setback { error: &error, outcome });
            }
        }
    }

    /// Closes the fence, and says how far a successor's watches must have got. What it cannot say, that one lists again.
    pub async fn end(&self, clients: &[Client], connection: &Connection) -> Positions {
        self.fence.close();
        let clients: Vec<_> = clients.iter().map(|client| client.0.present()).collect();
        let feeds = || clients.iter().flat_map(|client| client.feeds()).map(|(_, feed)| feed);
        let is_writing = || !connection.writes.lock().is_empty();
        let is_unsure = |feed: &Feed| feed.read(|mirror| mirror.has_caught_up() && mirror.bequest().is_none());
        let (deadline, mut positions) = (env::now() + PARTING_PATIENCE, Positions::default());
        if !self.elected.is_cancelled() || connection.transport.line.has_unfollowed_writes.load(SeqCst) {
            return positions;
        }
        while (is_writing() || feeds().any(is_unsure)) && env::now() < deadline {
            env::sleep(PARTING_PERIOD).await;
        }
        if is_writing() {
            return positions;
        }
        for feed in feeds() {
            if let Some(version) = feed.read(Mirror::bequest) {
                positions.insert(feed.spec.to_string(), version);
            }
        }
        positions
    }
}
