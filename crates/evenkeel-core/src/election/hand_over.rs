//! What a leader leaves on the Lease when it resigns, so that its successor need not list everything again.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub(super) const ANNOTATION: &str = "evenkeel.dev/hand-over";
const FORMAT: u32 = 1;
/// Half of what the server allows for all of an object's annotations.
const LONGEST: usize = 128 << 10;

/// For each watch, by its name, the version at which it shows all that the last leader saw and wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Positions(BTreeMap<String, String>);

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// The Lease's count of transitions. A holder that knows nothing of this annotation leaves it, but counts.
    transitions: i64,
    watches: Positions,
}

impl Positions {
    pub fn insert(&mut self, watch: String, version: u128) {
        self.0.insert(watch, version.to_string());
    }

    pub fn get(&self, watch: &str) -> Option<u128> {
        self.0.get(watch)?.parse().ok()
    }

    /// What a watch must reach to show all that either stands for.
    pub fn and(mut self, other: &Self) -> Self {
        let later = |watch: &String| Some((watch.clone(), self.get(watch)?.max(other.get(watch)?).to_string()));
        self.0 = self.0.keys().filter_map(later).collect();
        self
    }

    pub(super) fn to_annotation(&self, transitions: i64) -> Option<String> {
        let text = serde_json::to_string(&Stored { format: FORMAT, transitions, watches: self.clone() }).ok()?;
        (!self.0.is_empty() && text.len() <= LONGEST).then_some(text)
    }

    /// `None` unless it is in our format, and from the holder just before the one that made this transition.
    pub(super) fn from_annotation(text: &str, transitions: i64) -> Option<Self> {
        let stored: Stored = serde_json::from_str(text).ok()?;
        (stored.format == FORMAT && stored.transitions.checked_add(1) == Some(transitions)).then_some(stored.watches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":1,"transitions":4,"watches":{"v1/pods in shop":"1207"}}"#;

    #[test]
    fn format_1_is_frozen_and_counts_only_for_the_next_holder() {
        let positions = Positions::from_annotation(FORMAT_1, 5).unwrap();
        assert_eq!((positions.get("v1/pods in shop"), positions.get("v1/pods")), (Some(1207), None));
        assert_eq!(positions.to_annotation(4).as_deref(), Some(FORMAT_1));
        for (text, transitions) in [(FORMAT_1, 4), (FORMAT_1, 6), (&FORMAT_1.replace(":1,", ":2,"), 5), ("{", 5)] {
            assert_eq!(Positions::from_annotation(text, transitions), None, "{text} at {transitions}");
        }
    }

    #[test]
    fn fuzzing_what_is_read_is_written_the_same_and_serves_one_holder() {
        crate::testing::seeds::fuzz(&[FORMAT_1.as_bytes()], |bytes| {
            let text = String::from_utf8_lossy(bytes);
            let Some(positions) = Positions::from_annotation(&text, 5) else { return };
            assert_eq!(Positions::from_annotation(&text, 6), None);
            let both = positions.clone().and(&positions);
            assert!(positions.0.keys().all(|watch| both.get(watch) == positions.get(watch)));
            if let Some(written) = positions.to_annotation(4) {
                assert_eq!(Positions::from_annotation(&written, 5), Some(positions));
            }
        });
    }
}
