//! The whole process: start and stop order, election, servers, the command line and manifests.
//!
//! [`declare`] is what a user writes, and [`checked`] what that comes to. [`launch`] turns it into running parts, and
//! [`life`] sees them through to the end.

mod abroad;
pub(crate) mod added;
mod campaign;
mod checked;
#[cfg(feature = "cli")]
pub(crate) mod cli;
pub(crate) mod declare;
mod election;
mod exposition;
pub(crate) mod handle;
#[cfg(feature = "servers")]
mod health;
mod launch;
mod lease;
mod life;
#[cfg(feature = "cli")]
mod manifests;
mod namespaces;
pub(crate) mod options;
#[cfg(feature = "servers")]
mod page;
#[cfg(feature = "servers")]
mod probes;
mod process;
#[cfg(feature = "servers")]
mod scraping;
#[cfg(feature = "servers")]
mod servers;
mod sharing;
mod stage;
mod succession;
mod supervisor;
#[cfg(test)]
mod supervisor_tests;
mod task;
mod term;
pub(crate) mod upgrade;
