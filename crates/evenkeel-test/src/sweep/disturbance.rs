//! The faults of a sweep.

use super::Scene;
use crate::{Cluster, Fault, Match, Reply, error::Result, wait::until};
use evenkeel::Operator;
use std::{fmt, time::Duration};

/// A watch stays held or broken until nothing has happened for this long, the scenario's own waits included.
pub(super) const OUTAGE: Duration = Duration::from_millis(800);

#[derive(Clone)]
pub(super) struct Disturbance {
    sort: Sort,
    /// Counted from 1.
    write: usize,
}

#[derive(Clone)]
enum Sort {
    Stop,
    Lose,
    Hold(String),
    Gap,
    Restart,
}

impl Disturbance {
    /// Every one, by sort.
    pub fn all(writes: usize, watched: &[String]) -> [Vec<Self>; 5] {
        let holds = watched.iter().cloned().map(Sort::Hold).collect();
        [vec![Sort::Stop], vec![Sort::Lose], holds, vec![Sort::Gap], vec![Sort::Restart]].map(|sorts: Vec<Sort>| {
            sorts.iter().flat_map(|sort| (1..=writes).map(|write| Self { sort: sort.clone(), write })).collect()
        })
    }

    pub fn restarts(&self) -> bool {
        matches!(self.sort, Sort::Restart)
    }

    /// Catches the write.
    pub fn set(&self, scene: &Scene) -> Fault {
        let (proxy, write) = (scene.proxy(), Match::writes().after(self.write - 1).times(1));
        match self.sort {
            Sort::Stop => proxy.delay_response(write),
            Sort::Lose => proxy.drop_response(write),
            Sort::Hold(_) | Sort::Gap | Sort::Restart => proxy.delay_request(write),
        }
    }

    /// Does the rest, once the write has been caught. Says whether it found anything to act on.
    pub async fn strike(
        &self,
        trap: Fault,
        scene: &Scene,
        cluster: &Cluster,
        operator: &dyn Fn() -> Operator,
    ) -> Result<bool> {
        let proxy = scene.proxy();
        match &self.sort {
            Sort::Stop => scene.replace(operator()).await?,
            Sort::Lose => {}
            Sort::Hold(resource) => {
                let outage = async {
                    trap.lift();
                    scene.lull(OUTAGE).await;
                };
                return Ok(scene.hold(resource, outage).await);
            }
            Sort::Gap => {
                let watches: Vec<Match> = scene.watched().iter().map(|resource| Match::watch(resource)).collect();
                let cuts: Vec<Fault> = watches.iter().map(|watch| proxy.cut(watch.clone())).collect();
                trap.lift();
                scene.lull(OUTAGE).await;
                let expire = |watch: Match| proxy.respond(watch.times(1), Reply::status(410));
                let expiries: Vec<Fault> = watches.into_iter().map(expire).collect();
                drop(cuts);
                until("every watch to come back", || async { Ok(expiries.iter().all(|expiry| expiry.hits() > 0)) })
                    .await?;
                return Ok(!expiries.is_empty());
            }
            Sort::Restart => scene.restart(cluster).await?,
        }
        Ok(true)
    }
}

impl fmt::Display for Disturbance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sort {
            Sort::Stop => f.write_str("stop after"),
            Sort::Lose => f.write_str("lose the response to"),
            Sort::Hold(resource) => write!(f, "hold the watch of {resource} from"),
            Sort::Gap => f.write_str("gap in every watch from"),
            Sort::Restart => f.write_str("restart the API server at"),
        }?;
        write!(f, " write {}", self.write)
    }
}
