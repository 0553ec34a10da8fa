//! Bounded waits.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::error::{Context, Error, Result};
use crate::world::World;

/// How long anything but the start of a server may take.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `condition` until it gives `Some`, and returns that value.
///
/// The first call is made at once, and later ones at most 50 ms apart.
///
/// # Panics
///
/// After 60 s of Tokio's clock, naming `what`. The bound also covers a call that never returns.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let mut calls = 0;
/// let found = evenkeel_test::eventually("the third call", async || {
///     calls += 1;
///     (calls == 3).then_some("here")
/// })
/// .await;
/// assert_eq!(found, "here");
/// # }
/// ```
pub async fn eventually<T>(what: &str, mut condition: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        let mut pace = Pace::new(PATIENCE);
        loop {
            if let Some(value) = condition().await {
                return value;
            }
            pace.pause().await;
        }
    };
    match timeout(PATIENCE, poll).await {
        Ok(value) => value,
        Err(_) => panic!("waited {PATIENCE:?} in vain for: {what}"),
    }
}

/// The pauses of a polling loop: short at first, since most conditions come true at once.
pub(crate) struct Pace {
    deadline: Instant,
    next: Duration,
}

impl Pace {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, next: Duration::from_millis(1) }
    }

    /// Sleeps, and says whether there is time for another try.
    pub(crate) async fn pause(&mut self) -> bool {
        sleep(self.next).await;
        self.next = (self.next * 2).min(Duration::from_millis(50));
        Instant::now() < self.deadline
    }
}

/// Polls `check` until it is true. An error ends the wait.
pub(crate) async fn until<F>(what: &str, mut check: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let mut pace = Pace::new(PATIENCE);
    while !check().await? {
        if !pace.pause().await {
            return Err(Error::new(format!("waited {PATIENCE:?} in vain for {what}")));
        }
    }
    Ok(())
}

/// Runs file or process work off the caller's runtime. In a simulation it runs in place, and so takes no time.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if World::current().is_some() {
        return work();
    }
    tokio::task::spawn_blocking(work).await.or_cannot("finish a blocking task")?
}
