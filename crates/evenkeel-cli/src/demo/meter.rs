//! What the operator has done, by its own metrics.

use evenkeel::Handle;
use std::{fmt, time::Duration};
use tokio::time::sleep;

/// How long the counters must stand still before a step's work counts as over.
const QUIET: Duration = Duration::from_millis(400);
/// An operator that never rests is shown with what it has cost by then.
const MOST_PAUSES: usize = 25;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cost {
    pub runs: u64,
    writes: u64,
    skipped: u64,
}

pub struct Meter {
    operator: Handle,
    reported: Cost,
}

impl Meter {
    pub fn new(operator: &Handle) -> Self {
        Self { operator: operator.clone(), reported: Cost::of(&operator.metrics()) }
    }

    /// Waits until the operator rests, and gives the cost since the last reading.
    pub async fn read(&mut self) -> Cost {
        let mut total = Cost::of(&self.operator.metrics());
        for _ in 0..MOST_PAUSES {
            sleep(QUIET).await;
            let metrics = self.operator.metrics();
            let busy = sum(&metrics, "controller_runtime_active_workers", "") + sum(&metrics, "workqueue_depth", "");
            if std::mem::replace(&mut total, Cost::of(&metrics)) == total && busy == 0 {
                break;
            }
        }
        let before = std::mem::replace(&mut self.reported, total);
        Cost {
            runs: total.runs - before.runs,
            writes: total.writes - before.writes,
            skipped: total.skipped - before.skipped,
        }
    }

    /// The sum of all readings.
    pub fn total(&self) -> Cost {
        self.reported
    }
}

impl Cost {
    fn of(metrics: &str) -> Self {
        let requests = |method| sum(metrics, "rest_client_requests_total", &format!("method=\"{method}\""));
        Self {
            runs: sum(metrics, "controller_runtime_reconcile_total", ""),
            writes: ["POST", "PUT", "PATCH", "DELETE"].map(requests).iter().sum(),
            skipped: sum(metrics, "evenkeel_applies_skipped_total", ""),
        }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        write!(f, "{} run{}, {} write{}", self.runs, plural(self.runs), self.writes, plural(self.writes))?;
        match self.skipped {
            0 => Ok(()),
            skipped => write!(f, " ({skipped} skipped)"),
        }
    }
}

/// The sum of those series of a metric that have this label.
fn sum(metrics: &str, name: &str, label: &str) -> u64 {
    let labelled = metrics.lines().filter(|line| line.contains(label));
    evenkeel_test::scrape::sum(labelled, &format!("{name}{{")).unwrap_or_default() as u64
}
