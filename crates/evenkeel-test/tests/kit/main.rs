//! The kit, against real and simulated servers.

mod agreement;
mod assets;
mod child;
mod cluster;
mod faults;
mod install;
mod lifetime;
mod load;
mod requests;
mod simulation;
mod support;
mod sweep;
mod watches;
mod webhooks;
