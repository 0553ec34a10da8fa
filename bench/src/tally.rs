//! What an operator under load tells the driver.
//!
//! Each run ends with an answer, a number that stands for what it read. The driver knows what the answers must be.
//!
//! | Command | Does | Answers |
//! |---|---|---|
//! | `runs` | | How many runs have ended |
//! | `sum N` | Waits until the latest answers of all primaries add up to `N`, or for too long | Their sum |
//! | `edits N` | Waits until `N` edited primaries have run | The most nanoseconds from an edit to its run |
//! | `stop` | Stops cleanly | 0 |

use crate::operator::now;
use anyhow::{Result, bail, ensure};
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::LazyLock, time::Duration};
use tokio::{sync::Notify, time::timeout};

/// The annotation in which the driver says when it edited a primary, in nanoseconds since the epoch.
pub const EDITED: &str = "bench.evenkeel.dev/edited";
/// Less than the driver's, so that a wrong sum is reported as that.
const PATIENCE: Duration = Duration::from_secs(110);

#[derive(Default)]
struct Tally {
    /// Earlier edits were meant for another process.
    began: u64,
    runs: u64,
    /// By the digest of a primary's UID.
    answers: HashMap<u64, u64>,
    sum: u64,
    wanted: u64,
    /// How long each edit waited, by its time.
    edits: HashMap<u64, u64>,
}

static TALLY: LazyLock<Mutex<Tally>> = LazyLock::new(Mutex::default);
/// Rung only when a command may be over, so that waiting costs no CPU.
static BELL: Notify = Notify::const_new();

/// The first thing that the program does.
pub fn begin() {
    TALLY.lock().began = now();
}

/// The last thing that a run does.
pub fn ran(primary: &impl Resource, answer: u64) {
    let id = crate::cache::fingerprint(primary.meta().uid.as_deref().unwrap_or_default(), "");
    let edited = primary.annotations().get(EDITED).and_then(|time| time.parse::<u64>().ok());
    let mut tally = TALLY.lock();
    let previous = tally.answers.insert(id, answer).unwrap_or_default();
    tally.sum = tally.sum.wrapping_sub(previous).wrapping_add(answer);
    tally.runs += 1;
    if let Some(time) = edited.filter(|time| *time > tally.began && !tally.edits.contains_key(time)) {
        tally.edits.insert(time, now().saturating_sub(time));
        BELL.notify_one();
    }
    if tally.sum == tally.wanted {
        BELL.notify_one();
    }
}

/// Whether it came true in time.
async fn until(done: impl Fn(&Tally) -> bool) -> bool {
    let wait = async {
        while !done(&TALLY.lock()) {
            BELL.notified().await;
        }
    };
    timeout(PATIENCE, wait).await.is_ok()
}

/// Answers commands until there are no more.
pub async fn serve(stop: impl AsyncFn() -> Result<()>) -> Result<()> {
    let mut commands = crate::ready();
    while let Some(command) = commands.recv().await {
        let answer = match command.split_once(' ').unwrap_or((&command, "")) {
            ("runs", _) => TALLY.lock().runs,
            ("sum", wanted) => {
                TALLY.lock().wanted = wanted.parse()?;
                until(|tally| tally.sum == tally.wanted).await;
                TALLY.lock().sum
            }
            ("edits", count) => {
                let count = count.parse()?;
                ensure!(until(|tally| tally.edits.len() >= count).await, "an edited primary has not run");
                TALLY.lock().edits.values().max().copied().unwrap_or_default()
            }
            ("stop", _) => stop().await.map(|()| 0)?,
            _ => bail!("there is no command {command:?}"),
        };
        println!("{answer}");
    }
    Ok(())
}
