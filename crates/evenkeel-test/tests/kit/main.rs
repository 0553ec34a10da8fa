//! The kit, against real servers.

mod agreement;
mod assets;
mod child;
mod cluster;
mod faults;
mod install;
mod lifetime;
mod requests;
mod support;
mod sweep;
mod virtual_time;
mod watches;
mod webhooks;
