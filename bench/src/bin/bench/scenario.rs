//! The scenarios, and the control plane that each runs on.

use crate::{
    Args, bodies, caches, clusters, compaction, descriptors, election, growth, heartbeat,
    lists::{self, Resting},
    operators,
    populated::Populated,
    report::Results,
    shards, silence, site_tests,
    stage::Stage,
};
use anyhow::{Context, Result};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Sync and read 20,000 Pods, whole and as metadata
    Pods,
    /// Follow 20,000 updates, and five relists
    Changes,
    /// Sync 20,000 Pods that share no workload
    Unrelated,
    /// Sync 20,000 Pods of sixty shapes, with few siblings
    Shapes,
    /// Sync 20,000 custom resources
    Widgets,
    /// Use one Secret among 2,000 large ones
    Secrets,
    /// Replace every workload ten times
    Churn,
    /// Sync 100,000 Pods against 10,000
    Scale,
    /// Converge 2,000 Sites, and restart over them
    Sites,
    /// Wake one of 1,000 and of 10,000 primaries
    Wakes,
    /// List 20,000 Pods again and again
    Hot,
    /// List one field of 20,000 Pods again and again
    Views,
    /// Start with an election, and hand over, with 20,000 Pods cached
    Election,
    /// Sync 20,000 quiet Pods after a compaction
    Compaction,
    /// Leave 20,000 hot Pods unread for 200 s, which pass during the four scenarios above
    Idle,
    /// Send a heartbeat from a Node that 1,000 primaries view
    Heartbeat,
    /// Do the same work with 1,000 primaries and with 10,000
    Growth,
    /// Read and own unchanged objects whose metadata alone is cached
    Bodies,
    /// Send 2,000 writes at once
    Burst,
    /// Watch four kinds in 300 namespaces
    Namespaces,
    /// Read in 200 other clusters
    Clusters,
    /// Divide runs that wait among three replicas, and among ten
    Shards,
    /// Replace a connection that has fallen silent
    Silence,
    /// Run the tests of the site example on a simulated cluster and on a real one
    Simulated,
    /// Fill a control plane with 20,000 Pods and leave it running, for a profiler
    Stay,
}

/// What outlasts a scenario.
#[derive(Default)]
pub struct Shared {
    resting: Option<Resting>,
    populated: Option<Populated>,
    /// A compaction cannot be undone, and changes the time of a sync.
    compacted: bool,
}

impl Shared {
    /// Stops the shared control plane unless the next scenario can use it.
    pub fn keep_for(&mut self, coming: &[Scenario]) {
        if !coming.first().is_some_and(|next| next.shares() && (!self.compacted || *next == Scenario::Idle)) {
            *self = Self::default();
        }
    }

    /// `coming` begins with the present scenario. If `idle` is among those that share, its rest begins now.
    async fn populated(&mut self, args: &Args, coming: &[Scenario]) -> Result<&Populated> {
        let populated = match self.populated.take() {
            Some(populated) => self.populated.insert(populated),
            None => self.populated.insert(Populated::start(args).await?),
        };
        if self.resting.is_none() && coming.iter().take_while(|it| it.shares()).any(|it| *it == Scenario::Idle) {
            self.resting = Some(Resting::start(populated).await?);
        }
        Ok(populated)
    }
}

impl Scenario {
    fn shares(self) -> bool {
        matches!(self, Self::Hot | Self::Views | Self::Election | Self::Compaction | Self::Idle)
    }

    pub async fn measure(self, args: &Args, shared: &mut Shared, coming: &[Self], results: &mut Results) -> Result<()> {
        let stage = || Stage::start(args);
        match self {
            Self::Pods => caches::pods(&stage().await?, results).await,
            Self::Changes => caches::changes(&stage().await?, results).await,
            Self::Unrelated => caches::unrelated(&stage().await?, results).await,
            Self::Shapes => caches::shapes(&stage().await?, results).await,
            Self::Widgets => caches::widgets(&stage().await?, results).await,
            Self::Secrets => caches::secrets(&stage().await?, results).await,
            Self::Churn => caches::churn(&stage().await?, results).await,
            Self::Scale => caches::scale(&stage().await?, results).await,
            Self::Sites => operators::sites(&stage().await?, results).await,
            Self::Wakes => operators::wakes(&stage().await?, results).await,
            Self::Hot => lists::hot(shared.populated(args, coming).await?, results).await,
            Self::Views => lists::views(shared.populated(args, coming).await?, results).await,
            Self::Election => election::measure(shared.populated(args, coming).await?, results).await,
            Self::Compaction => {
                shared.compacted = true;
                compaction::measure(shared.populated(args, coming).await?, results).await
            }
            Self::Idle => {
                shared.populated(args, coming).await?;
                shared.resting.take().context("nothing rests")?.finish(results).await
            }
            Self::Heartbeat => heartbeat::measure(&stage().await?, results).await,
            Self::Growth => growth::measure(&stage().await?, results).await,
            Self::Bodies => bodies::measure(&stage().await?, results).await,
            Self::Burst => descriptors::burst(&stage().await?, results).await,
            Self::Namespaces => descriptors::namespaces(&stage().await?, results).await,
            Self::Clusters => clusters::measure(&stage().await?, results).await,
            Self::Shards => shards::measure(&stage().await?, results).await,
            Self::Silence => silence::measure(&stage().await?, results).await,
            Self::Simulated => site_tests::measure(args.rounds, results),
            Self::Stay => caches::stay(&stage().await?, args).await,
        }
    }
}
