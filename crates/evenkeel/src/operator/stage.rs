//! How far an operator's life has come.

use crate::{env::Signal, model::Result};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub(super) enum Stage {
    #[default]
    Starting,
    Started,
    Ended(Result<()>),
}

/// The present stage, which only moves forward.
#[derive(Default)]
pub(super) struct Progress {
    stage: Mutex<Stage>,
    moved: Signal,
}

impl Progress {
    pub fn stage(&self) -> Stage {
        self.stage.lock().clone()
    }

    /// Does nothing once the operator has ended.
    pub fn move_to(&self, next: Stage) {
        let mut stage = self.stage.lock();
        if !matches!(*stage, Stage::Ended(_)) {
            *stage = next;
        }
        drop(stage);
        self.moved.raise();
    }

    /// Waits for a stage of which `outcome` makes something.
    pub async fn wait<T>(&self, outcome: fn(&Stage) -> Option<T>) -> T {
        let mut hearer = self.moved.hearer();
        loop {
            if let Some(outcome) = outcome(&self.stage()) {
                return outcome;
            }
            hearer.raised().await;
        }
    }
}
