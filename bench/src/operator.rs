//! What an operator tells the driver.
//!
//! `runs` is answered with how many runs have started, and `seen` with how many Sites have had one. After `announce`,
//! each run prints its Site's name and the time at which it started, in nanoseconds since the epoch.

use anyhow::{Result, bail};
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::SystemTime,
};

static RUNS: AtomicUsize = AtomicUsize::new(0);
static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static ANNOUNCE: AtomicBool = AtomicBool::new(false);

/// A clock that processes share.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// The first thing that a run does.
pub fn started(site: &crate::kinds::Site) {
    let (at, name) = (now(), site.metadata.name.as_deref().unwrap_or_default());
    RUNS.fetch_add(1, Relaxed);
    if ANNOUNCE.load(Relaxed) {
        println!("{name} {at}");
    } else {
        SEEN.lock().insert(name.into());
    }
}

/// Answers commands until there are no more.
pub async fn serve() -> Result<()> {
    let mut commands = crate::ready();
    while let Some(command) = commands.recv().await {
        ANNOUNCE.store(command == "announce", Relaxed);
        match command.as_str() {
            "runs" | "announce" => println!("{}", RUNS.load(Relaxed)),
            "seen" => println!("{}", SEEN.lock().len()),
            _ => bail!("there is no command {command:?}"),
        }
    }
    Ok(())
}
