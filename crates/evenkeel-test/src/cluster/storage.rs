//! What happens to a cluster's data: compaction, backup and restore.

use std::fmt;

use super::handle::{Cluster, Servers};
use crate::error::{Error, Result};
use crate::scratch::Scratch;
use crate::simulated::Snapshot;

/// A copy of a cluster's data, from [`Cluster::backup`]. Dropping it removes the copy.
pub struct Backup {
    data: Data,
}

enum Data {
    Files(Scratch),
    Memory(Snapshot),
}

impl Cluster {
    /// Where etcd serves its clients, over plain HTTP. The API server checks nothing that is written there.
    ///
    /// # Panics
    ///
    /// If the cluster is simulated.
    #[track_caller]
    pub fn etcd_url(&self) -> String {
        self.expect_real("etcd").plan.etcd_url()
    }

    /// Discards etcd's history before the present revision.
    ///
    /// A real API server's watch cache has a history of its own. For older resource versions and continue tokens to
    /// expire at once, start it with `--watch-cache=false` or [restart](Self::restart_api_server) it. On a simulated
    /// one they always do.
    pub async fn compact(&self) -> Result<()> {
        match &self.servers {
            Servers::Real(real) => real.compact().await?,
            Servers::Simulated(simulated) => simulated.server.compact(),
        }
        Ok(())
    }

    /// Copies the data, with every write that has been answered.
    ///
    /// A real etcd is down while it is copied. The API server keeps running and watches stay open, but other requests
    /// made meanwhile may stall or fail.
    pub async fn backup(&self) -> Result<Backup> {
        let data = match &self.servers {
            Servers::Real(real) => Data::Files(real.backup().await?),
            Servers::Simulated(simulated) => Data::Memory(simulated.server.backup()),
        };
        Ok(Backup { data })
    }

    /// Puts back the data of `backup` and restarts every server, on the same ports. Returns once they are ready.
    ///
    /// The revision is not bumped, so resource versions go back and are given out again. A backup can be restored
    /// any number of times.
    pub async fn restore(&self, backup: &Backup) -> Result<()> {
        match (&self.servers, &backup.data) {
            (Servers::Real(real), Data::Files(dir)) => real.restore(dir).await?,
            (Servers::Simulated(simulated), Data::Memory(snapshot)) => simulated.server.restore(snapshot).await,
            _ => {
                let cause = "only one of it and the cluster is simulated. Take the backup from this cluster.";
                return Err(Error::new(format!("cannot restore the backup: {cause}")));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.data {
            Data::Files(dir) => f.debug_struct("Backup").field("path", &dir.path()).finish(),
            Data::Memory(snapshot) => f.debug_struct("Backup").field("snapshot", snapshot).finish(),
        }
    }
}
