//! The guard of a fault.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Match;
use super::state::{Action, Rule, RuleId, State};
use crate::wait::{PATIENCE, Pace};

/// A fault that is in force until this guard is dropped or [lifted](Self::lift).
#[must_use = "a fault is lifted as soon as it is dropped"]
pub struct Fault {
    state: Arc<Mutex<State>>,
    id: RuleId,
    description: String,
}

impl Fault {
    pub(super) fn set(state: &Arc<Mutex<State>>, name: &str, selector: Match, action: Action) -> Self {
        let description = format!("{name}({selector:?})");
        Self { id: state.lock().add_rule(selector, action), state: state.clone(), description }
    }

    /// Ends the fault, as dropping it does. What it held or delayed goes on, in order.
    pub fn lift(self) {}

    /// How many requests the fault has acted on.
    ///
    /// A request counts when it arrives, or when the fault is set if it was open. For `delay_response` and
    /// `drop_response` it counts once the server has answered, and for `mute_after` once the silence begins.
    pub fn hits(&self) -> usize {
        self.read(|rule| rule.hits)
    }

    /// Waits until [`hits`](Self::hits) is at least `n`.
    ///
    /// # Panics
    ///
    /// After 60 s.
    pub async fn wait_hits(&self, n: usize) {
        self.wait(n, "hits", Self::hits).await;
    }

    /// How many events a [`hold`](crate::Proxy::hold) has now, over all its watches and without bookmarks. Other
    /// faults have none.
    pub fn held(&self) -> usize {
        self.read(Rule::held)
    }

    /// Waits until [`held`](Self::held) is at least `n`.
    ///
    /// # Panics
    ///
    /// After 60 s.
    pub async fn wait_held(&self, n: usize) {
        self.wait(n, "held events", Self::held).await;
    }

    /// Lets the next `n` events through a hold, oldest first. If it has fewer, the rest pass as they come. Bookmarks
    /// that came before one of them pass too, and do not count.
    pub fn release(&self, n: usize) {
        self.state.lock().release(self.id, n);
    }

    /// Throws away the events that a hold has now. The hold stays in force.
    pub fn discard(&self) {
        self.state.lock().discard(self.id);
    }

    fn read(&self, count: impl FnOnce(&Rule) -> usize) -> usize {
        self.state.lock().rules.get(&self.id).map_or(0, count)
    }

    async fn wait(&self, n: usize, what: &str, count: fn(&Self) -> usize) {
        let mut pace = Pace::new(PATIENCE);
        while count(self) < n {
            if !pace.pause().await {
                let latest: Vec<_> = self.state.lock().log.iter().rev().take(10).rev().cloned().collect();
                panic!(
                    "waited {PATIENCE:?} in vain for {n} {what}: there are {} for {}. The last requests: {latest:#?}",
                    count(self),
                    self.description
                );
            }
        }
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.state.lock().lift(self.id);
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fault").field(&format_args!("{}", self.description)).finish()
    }
}
