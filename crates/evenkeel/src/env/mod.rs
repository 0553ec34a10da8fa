//! The one source of time, randomness, tasks and threads, and the one stream of what happens.
//!
//! Nothing else in the library may use the system's own, so a simulation that replaces these has replaced them all.

mod background;
#[cfg(feature = "servers")]
pub(crate) mod file;
mod gather;
mod happening;
mod logs;
mod memory;
pub(crate) mod metrics;
mod sender;
mod signal;
mod telemetry;
mod world;

pub(crate) use {
    background::{Background, on_background_thread},
    gather::{expect_more, note_event, note_wake_up},
    happening::{Act, Happening, Phase},
    memory::{memory_limit, return_free_memory},
    sender::{on_behalf_of, sender},
    signal::{Hearer, Signal},
    telemetry::Telemetry,
    tokio::time::{sleep, timeout},
    world::{World, enter, host_name, next_id, now, random, salt_hashes, spawn, spawn_thread, timeout_at, wall_clock},
};
#[cfg(feature = "servers")]
pub(crate) use {
    telemetry::Observer,
    world::{is_simulated, sleep_until, spawn_isolated},
};
