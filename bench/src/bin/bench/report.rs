//! What is measured, the targets, and the tables.

use crate::contestant::{DOWNLOAD, EVENKEEL};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fs, path::Path};

/// Less is better in every row.
pub struct Row {
    id: &'static str,
    pub work: &'static str,
    pub unit: &'static str,
    target: Target,
}

enum Target {
    None,
    /// This many times less than the best peer.
    Less(f64),
    /// At most this many times the best of the contestants whose names begin so. If that is empty, the best peer.
    Within(f64, &'static str),
    AtMost(f64),
}

macro_rules! rows {
    ($($id:ident: $work:literal, $unit:literal, $target:expr;)*) => {
        pub mod rows {
            use super::{Row, Target::*};
            $(pub const $id: Row = Row { id: stringify!($id), work: $work, unit: $unit, target: $target };)*
            pub const ALL: &[Row] = &[$($id),*];
        }
    };
}

rows! {
    SYNC_MEMORY: "Sync 20,000 Pods: peak memory", "MiB", Less(15.0);
    SYNC_CPU: "Sync 20,000 Pods: CPU", "s", Less(5.0);
    SYNC_WALL: "Sync 20,000 Pods: wall time", "s", Within(1.2, "bare download");
    UNRELATED: "Sync 20,000 Pods that share no workload: peak memory", "MiB", Less(6.0);
    SHAPES_MEMORY: "Sync 20,000 Pods of sixty shapes, with few siblings: peak memory", "MiB", Less(12.0);
    SHAPES_CPU: "Sync 20,000 Pods of sixty shapes, with few siblings: CPU", "s", None;
    READ_ONCE: "Sync, then read every Pod once: CPU", "s", Less(2.0);
    METADATA: "Metadata only: peak memory", "MiB", Less(3.0);
    UPDATES: "20,000 updates that nobody reads: CPU for each", "µs", Less(4.0);
    RELISTS: "Peak memory through five relists", "× resting", AtMost(1.3);
    CHURN: "Peak memory while 5,000 Pods are replaced ten times", "× resting", AtMost(1.3);
    GET: "Repeated get of one object", "ns", Within(1.5, "kube-runtime");
    CONVERGE_WRITES: "Converge 2,000 Sites: writes", "a Site", AtMost(3.0);
    CONVERGE_RUNS: "Converge 2,000 Sites: runs", "a Site", AtMost(1.0);
    RESTART_WRITES: "Restart over 2,000 settled Sites: writes", "a Site", AtMost(0.0);
    LATENCY_TAIL: "Change to start of run: p99", "ms", Within(1.0, "kube-runtime");
    LATENCY_MEDIAN: "Change to start of run: median", "ms", None;
    SCALE_CPU: "100,000 Pods against 10,000: CPU", "×", AtMost(11.0);
    SCALE_MEMORY: "100,000 Pods against 10,000: peak memory", "×", AtMost(11.0);
    WAKE_SMALL: "One change among 1,000 primaries: CPU", "µs", None;
    WAKE_LARGE: "One change among 10,000 primaries: CPU", "µs", Less(1.0);
    WIDGETS_MEMORY: "Sync 20,000 custom resources: peak memory", "MiB", None;
    WIDGETS_CPU: "Sync 20,000 custom resources: CPU", "s", Less(4.0);
    SECRET_METADATA: "Use 1 of 2,000 Secrets of 100 kB, metadata only: peak memory", "MiB", None;
    SECRETS: "The same with a full cache", "MiB", None;
    READ_AGAIN: "Read every Pod again: CPU", "ms", None;
    LIST: "List every Pod: CPU", "ms", Within(1.2, "");
    LIST_MEMORY: "List every Pod: peak memory", "MiB", Within(1.1, "kube-runtime");
    LISTS: "Sync, then list every Pod 20 times: CPU in all", "s", Less(1.0);
    HOT_LIST: "List every Pod, once they are hot: CPU", "ms", Within(1.2, "");
    HOT_MEMORY: "List every Pod, once they are hot: peak memory", "MiB", Within(1.1, "kube-runtime");
    RESTED_CACHE: "Hot Pods after 200 idle seconds: the cache", "MiB", None;
    RESTED_RATIO: "The same against the cache just after its sync", "×", AtMost(1.1);
    RESTED_MEMORY: "Hot Pods after 200 idle seconds: resident memory", "MiB", None;
    VIEWS_CPU: "Sync, then list a small view of every Pod 20 times: CPU in all", "s", Less(2.0);
    VIEWS_MEMORY: "Sync, then list a small view of every Pod 20 times: peak memory", "MiB", Less(8.0);
    HEARTBEAT: "1,000 primaries view the Nodes, and one Node sends a heartbeat", "runs", AtMost(0.0);
    LABELS_CPU: "10,000 primaries against 1,000, each listing one ConfigMap by label: CPU", "×", AtMost(12.0);
    LABELS_EDIT: "Meanwhile, the longest wait of an edited primary", "s", AtMost(1.0);
    READERS_CPU: "10,000 primaries against 1,000, all reading one busy ConfigMap: CPU", "×", AtMost(12.0);
    READERS_EDIT: "Meanwhile, the longest wait of an edited primary", "s", AtMost(1.0);
    SELECTORS_CPU: "10,000 negative selectors against 1,000, and changes that match none: CPU", "×", AtMost(12.0);
    SELECTORS_EDIT: "Meanwhile, the longest wait of an edited primary", "s", AtMost(1.0);
    BODIES: "Metadata only, read 45 unchanged Secrets of 100 kB again: requests", "a run", AtMost(0.0);
    SKIPS: "Metadata only, own 200 unchanged ConfigMaps of 200 kB again: requests", "a run", AtMost(0.0);
    BURST: "2,000 writes at once: most descriptors", "", AtMost(63.0);
    NAMESPACES: "300 namespaces and four kinds: most descriptors", "", AtMost(63.0);
    NAMESPACES_MEMORY: "300 namespaces and four kinds: peak memory", "MiB", None;
    NAMESPACES_RATIO: "The same against the cluster-wide operator", "×", AtMost(1.5);
    CLUSTERS_THREADS: "200 other clusters against one: further threads", "", AtMost(0.0);
    CLUSTERS_MEMORY: "200 other clusters against one: further peak memory for each", "MiB", AtMost(1.0);
    SHARDS_THREE: "Three replicas that shard against one, with runs that wait 50 ms: time for as many runs", "×", AtMost(0.37);
    SHARDS_TEN: "The same with ten replicas", "×", None;
    SHARD_REQUESTS: "Three replicas that shard: requests of each for the Lease", "a second", None;
    SHARD_REQUESTS_TEN: "The same with ten replicas", "a second", None;
    SILENCE: "A connection falls silent: time until a change is seen", "s", AtMost(15.0);
    ELECTED_START: "A start with election, over 20,000 Pods: bytes received", "lists", AtMost(1.05);
    HAND_OVER: "A clean hand-over: bytes received", "% of a list", AtMost(5.0);
    COMPACTED_WALL: "Sync 20,000 quiet Pods after a compaction: wall time", "s", None;
    COMPACTED_RATIO: "The same against a sync before the compaction", "×", AtMost(1.5);
    SITE_TESTS: "The `site` tests, simulated: wall time", "s", Less(100.0);
    SITE_TESTS_PLAIN: "The same without the sweep, against a server that already runs", "s", Less(100.0);
    IDLE_DAY: "An idle simulated day of `site-operator`: wall time", "s", AtMost(1.0);
}

/// The samples of each contestant in each row.
#[derive(Default, Deserialize, Serialize)]
pub struct Results(BTreeMap<String, BTreeMap<String, Vec<f64>>>);

/// To three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize };
    format!("{value:.decimals$}")
}

fn median(sorted: &[f64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

impl Results {
    pub fn add(&mut self, row: &Row, contestant: &str, sample: f64) {
        let samples = self.0.entry(row.id.into()).or_default().entry(contestant.into()).or_default();
        samples.push((sample * 1e4).round() / 1e4);
        samples.sort_by(f64::total_cmp);
    }

    /// Each contestant's median, the best first.
    pub fn ranking(&self, row: &Row) -> Vec<(&str, f64)> {
        let contestants = self.0.get(row.id).into_iter().flatten();
        let mut ranking: Vec<_> = contestants.map(|(name, samples)| (name.as_str(), median(samples))).collect();
        ranking.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranking
    }

    fn spread(&self, row: &Row, contestant: &str) -> String {
        match self.0.get(row.id).and_then(|row| row.get(contestant)).map_or(&[][..], Vec::as_slice) {
            samples @ [least, .., most] => {
                format!("{} ({}–{})", figure(median(samples)), figure(*least), figure(*most))
            }
            samples => samples.iter().copied().map(figure).collect(),
        }
    }

    fn line(&self, row: &Row) -> Option<String> {
        let ranking = self.ranking(row);
        let ours = ranking.iter().find(|(name, _)| *name == EVENKEEL.name)?.1;
        let peer = ranking.iter().find(|(name, _)| match row.target {
            Target::Within(_, whom) if !whom.is_empty() => name.starts_with(whom),
            _ => ![EVENKEEL.name, DOWNLOAD.name].contains(name),
        });
        let ratio = match peer.map(|(_, theirs)| *theirs) {
            None => String::new(),
            Some(theirs) if theirs == ours => "the same".into(),
            Some(theirs) if theirs == 0.0 || ours == 0.0 => String::new(),
            Some(theirs) if theirs > ours => format!("{}× less", figure(theirs / ours)),
            Some(theirs) => format!("{}× more", figure(ours / theirs)),
        };
        let (target, met) = match row.target {
            Target::None => (String::new(), Some(true)),
            Target::Less(1.0) => ("no more".into(), peer.map(|(_, theirs)| ours <= *theirs)),
            Target::Less(times) => (format!("{times}× less"), peer.map(|(_, theirs)| ours * times <= *theirs)),
            Target::Within(times, _) => (format!("within {times}×"), peer.map(|(_, theirs)| ours <= theirs * times)),
            Target::AtMost(most) => (format!("at most {most}"), Some(ours <= most)),
        };
        let peer = peer.map(|(name, _)| format!("{}: {}", name, self.spread(row, name))).unwrap_or_default();
        let (ours, missed) = (self.spread(row, EVENKEEL.name), if met == Some(false) { ": **missed**" } else { "" });
        Some(format!("| {} | {} | {ours} | {peer} | {ratio} | {target}{missed} |\n", row.work, row.unit))
    }

    pub fn summary(&self) -> String {
        let head = "| Work | Unit | evenkeel | Best peer | Ratio | Target |\n|---|---|---|---|---|---|\n";
        [head.into()].into_iter().chain(rows::ALL.iter().filter_map(|row| self.line(row))).collect()
    }

    pub fn details(&self) -> String {
        let line = |row: &Row| {
            let all: Vec<_> =
                self.ranking(row).iter().map(|(name, _)| format!("{name} {}", self.spread(row, name))).collect();
            (all.len() > 2).then(|| format!("{}, {}: {}\n", row.work, row.unit, all.join("; ")))
        };
        rows::ALL.iter().filter_map(line).collect()
    }

    /// Replaces these rows in the stored results, and draws the table and the chart again.
    pub fn publish(self) -> Result<()> {
        const MARK: &str = "<!-- bench/run --publish -->\n";
        let (stored, page) = (Path::new("bench/results.json"), Path::new("docs/performance.md"));
        let mut all: Self = if stored.exists() { serde_json::from_slice(&fs::read(stored)?)? } else { Self::default() };
        all.0.extend(self.0);
        let lines = all.0.iter().map(|(id, row)| Ok(format!("  {id:?}: {}", serde_json::to_string(row)?)));
        fs::write(stored, format!("{{\n{}\n}}\n", lines.collect::<Result<Vec<_>>>()?.join(",\n")))?;
        fs::write(page.with_extension("svg"), crate::chart::draw(&all))?;
        let text = fs::read_to_string(page)?;
        let (before, after) = text.split_once(MARK).zip(text.rsplit_once(MARK)).context("the page has no marks")?;
        Ok(fs::write(page, format!("{}{MARK}\n{}\n{MARK}{}", before.0, all.summary(), after.1))?)
    }
}
