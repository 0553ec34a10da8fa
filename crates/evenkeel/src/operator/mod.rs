//! The whole process: start and stop order, election, servers, the command line and manifests.
//!
//! [`declare`] is what a user writes, and [`design`] what that comes to. [`launch`] turns it into running parts, and
//! [`life`] sees them through to the end.

#[cfg(feature = "cli")]
mod cli;
mod crds;
pub(crate) mod declare;
mod design;
mod election;
mod exposition;
pub(crate) mod handle;
mod launch;
mod life;
#[cfg(feature = "cli")]
mod manifests;
pub(crate) mod options;
#[cfg(feature = "servers")]
mod page;
#[cfg(feature = "servers")]
mod servers;
mod task;
