//! The recent runs of one controller, within bounds. They name objects and fields, and never hold a value.

use crate::model::{HashMap, Key, upstream::jiff::Timestamp};
use evenkeel_core::scheduler::Ending;
use serde::{Serialize, Serializer};
use std::{collections::BTreeMap, sync::Arc};

const RUNS_PER_OBJECT: usize = 20;
/// Of the runs as JSON. The oldest go first, and each object keeps its summary.
const BYTES: usize = 8 << 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PastRun {
    pub started: Timestamp,
    pub waited_seconds: f64,
    pub took_seconds: f64,
    pub cause: String,
    /// The field manager that made the change, and what it changed.
    pub changed_by: Option<String>,
    pub changed_fields: Vec<String>,
    pub acts: Vec<PastAct>,
    pub acts_omitted: usize,
    #[serde(serialize_with = "by_name")]
    pub outcome: Ending,
    pub error: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "act", rename_all = "camelCase")]
pub(super) enum PastAct {
    Get {
        object: String,
        found: bool,
        /// No change to the object will wake the primary.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        unsubscribed: bool,
    },
    List {
        query: String,
        found: usize,
    },
    Write {
        action: String,
        created: bool,
        fields: Vec<String>,
        error: Option<String>,
    },
    Skip {
        object: String,
    },
}

fn by_name<S: Serializer>(ending: &Ending, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match ending {
        Ending::Done => "done",
        Ending::Requeued(_) => "requeued",
        Ending::Overtaken => "overtaken",
        Ending::Failed { .. } => "failed",
        Ending::Terminal => "terminal",
        Ending::Panicked => "panicked",
        Ending::TimedOut => "timedOut",
    })
}

/// An object's last run.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub object: String,
    pub runs: u64,
    pub started: Timestamp,
    pub took_seconds: f64,
    pub cause: String,
    #[serde(serialize_with = "by_name")]
    pub outcome: Ending,
    pub error: Option<String>,
}

#[derive(Default)]
pub(super) struct Runs {
    objects: HashMap<Key, (Summary, Vec<u64>)>,
    /// By serial number, with their sizes.
    runs: BTreeMap<u64, (usize, Arc<PastRun>)>,
    bytes: usize,
    pub total: u64,
}

impl Runs {
    pub fn record(&mut self, key: &Key, run: PastRun) {
        self.total += 1;
        let (runs, mut serials) =
            self.objects.remove(key).map_or((0, Vec::new()), |(last, serials)| (last.runs, serials));
        if serials.len() == RUNS_PER_OBJECT {
            self.discard(serials.remove(0));
        }
        serials.push(self.total);
        let PastRun { started, took_seconds, outcome, .. } = run;
        let (object, cause, error) = (key.to_string(), run.cause.clone(), run.error.clone());
        let summary = Summary { object, runs: runs + 1, started, took_seconds, cause, outcome, error };
        self.objects.insert(key.clone(), (summary, serials));

        let size = serde_json::to_vec(&run).map_or(0, |json| json.len());
        self.bytes += size;
        self.runs.insert(self.total, (size, Arc::new(run)));
        while let Some((&oldest, _)) = self.runs.first_key_value().filter(|_| self.bytes > BYTES) {
            self.discard(oldest);
        }
    }

    fn discard(&mut self, serial: u64) {
        self.bytes -= self.runs.remove(&serial).map_or(0, |(size, _)| size);
    }

    pub fn forget(&mut self, key: &Key) {
        self.objects.remove(key).into_iter().flat_map(|(_, serials)| serials).for_each(|serial| self.discard(serial));
    }

    pub fn summaries(&self) -> impl Iterator<Item = (&Key, &Summary)> {
        self.objects.iter().map(|(key, (summary, _))| (key, summary))
    }

    /// How many runs the object has had, and those that are kept, the newest first.
    pub fn of(&self, key: &Key) -> (u64, Vec<Arc<PastRun>>) {
        let Some((summary, serials)) = self.objects.get(key) else { return Default::default() };
        (summary.runs, serials.iter().rev().filter_map(|serial| Some(self.runs.get(serial)?.1.clone())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_newest_runs_within_its_bounds_and_every_summary() {
        let run = |cause: String| PastRun {
            started: Timestamp::UNIX_EPOCH,
            waited_seconds: 0.0,
            took_seconds: 0.0,
            cause,
            changed_by: None,
            changed_fields: vec!["x".repeat(2000)],
            acts: Vec::new(),
            acts_omitted: 0,
            outcome: Ending::Done,
            error: None,
        };
        let (mut history, busy) = (Runs::default(), Key::from("busy"));
        (0..5000).for_each(|n| history.record(&n.to_string().into(), run(String::new())));
        (0..50).for_each(|n| history.record(&busy, run(n.to_string())));

        assert!((BYTES - 3000..=BYTES).contains(&history.bytes));
        assert_eq!((history.summaries().count(), history.of(&"0".into()).1.len()), (5001, 0));
        let (count, kept) = history.of(&busy);
        assert_eq!((count, kept.len(), &*kept[0].cause), (50, RUNS_PER_OBJECT, "49"));
        (0..5000).map(|n| Key::from(n.to_string())).chain([busy]).for_each(|key| history.forget(&key));
        assert_eq!((history.bytes, history.runs.len()), (0, 0));
    }
}
