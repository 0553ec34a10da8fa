//! The task that lets go of the decoded objects which are no longer read.

use crate::env;
use evenkeel_core::object::hot::{HotSet, ROUND};
use std::sync::Arc;

/// So many are dropped before the watches have the thread again.
const BATCH: usize = 64;

/// Never returns.
pub(super) async fn run(hot: Arc<HotSet>) {
    loop {
        env::sleep(ROUND).await;
        for (released, idle) in hot.begin_round().into_iter().enumerate() {
            idle.release();
            if released % BATCH == BATCH - 1 {
                tokio::task::yield_now().await;
            }
        }
    }
}
