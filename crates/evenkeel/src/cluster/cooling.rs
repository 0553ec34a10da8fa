//! The task that lets go of the decoded objects which are no longer read.

use crate::env;
use evenkeel_core::object::hot::{HotSet, ROUND};
use std::sync::Arc;

/// So many are dropped before the watches have the thread again.
const BATCH: usize = 64;

/// Once this much has been let go, it is worth asking the allocator to give it back.
const WORTH_RETURNING: usize = 8 << 20;

/// Never returns.
pub(super) async fn run(hot: Arc<HotSet>) {
    let mut most = 0;
    loop {
        env::sleep(ROUND).await;
        most = hot.bytes().max(most);
        for (released, idle) in hot.begin_round().into_iter().enumerate() {
            idle.release();
            if released % BATCH == BATCH - 1 {
                tokio::task::yield_now().await;
            }
        }
        if most.saturating_sub(hot.bytes()) >= WORTH_RETURNING {
            env::return_free_memory();
            most = 0;
        }
    }
}
