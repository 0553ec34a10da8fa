//! Status conditions, as the Kubernetes API conventions describe them.

pub use crate::model::upstream::k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use crate::{
    env,
    model::{
        error::clip,
        upstream::{jiff::Timestamp, meta::Time},
    },
};

/// The limit in the conventions' schema.
const LONGEST_MESSAGE: usize = 32 * 1024;

/// Builds the conditions of a status.
///
/// A condition keeps its `lastTransitionTime` while its status is unchanged, so a settled object's status stays the
/// same and is not written again.
///
/// ```
/// use evenkeel::conditions::{self, Conditions};
///
/// let first = Conditions::new(&[], Some(1)).set("Ready", true, "Available", "").into_vec();
/// let second = Conditions::new(&first, Some(1)).set("Ready", true, "Available", "").into_vec();
/// assert!(conditions::is_true(&second, "Ready"));
/// assert_eq!(first, second);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Conditions {
    previous: Vec<Condition>,
    generation: Option<i64>,
    set: Vec<Condition>,
}

impl Conditions {
    /// Starts from the object's present conditions and its `metadata.generation`.
    pub fn new(previous: &[Condition], generation: Option<i64>) -> Self {
        Self { previous: previous.to_vec(), generation, set: Vec::new() }
    }

    /// Sets one condition. `None` is `Unknown`. A message is cut at 32 KiB.
    pub fn set(
        mut self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) -> Self {
        let status = status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = self.previous.iter().find(|condition| condition.type_ == type_ && condition.status == status);
        // The server keeps whole seconds.
        let now = || Time(Timestamp::from_second(env::wall_clock().as_second()).unwrap_or_default());
        let condition = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: clip(message.into(), LONGEST_MESSAGE),
            observed_generation: self.generation,
            last_transition_time: unchanged.map_or_else(now, |condition| condition.last_transition_time.clone()),
        };
        match self.set.iter_mut().find(|earlier| earlier.type_ == type_) {
            Some(earlier) => *earlier = condition,
            None => self.set.push(condition),
        }
        self
    }

    /// Only the conditions that were [`set`](Self::set), so that an apply does not claim other writers' conditions.
    ///
    /// For several writers to share the list, the CRD must declare it as a map with the key `type`.
    pub fn into_vec(self) -> Vec<Condition> {
        self.set
    }
}

/// Whether the condition of this type is there and `True`.
pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    conditions.iter().any(|condition| condition.type_ == type_ && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_with_the_status_alone_and_others_conditions_are_left_out() {
        let mut previous =
            Conditions::new(&[], Some(1)).set("Ready", false, "A", "").set("Theirs", None, "B", "").into_vec();
        let long_ago = Time(Timestamp::UNIX_EPOCH);
        previous[0].last_transition_time = long_ago.clone();

        let reworded = Conditions::new(&previous, Some(2)).set("Ready", false, "C", "other").into_vec();
        assert_eq!(
            (reworded.len(), &reworded[0].last_transition_time, reworded[0].observed_generation),
            (1, &long_ago, Some(2))
        );
        let flipped = Conditions::new(&previous, Some(2)).set("Ready", true, "C", "").into_vec();
        assert_ne!(flipped[0].last_transition_time, long_ago);
        assert_eq!(previous[1].status, "Unknown");
    }
}
