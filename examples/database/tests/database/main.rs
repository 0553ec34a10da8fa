//! The database operator on real and simulated clusters, as the ServiceAccount of its own manifests.

mod credentials;
mod history;
mod members;
mod real;
mod rig;
mod shelf;
mod simulated;
mod stand_in;
mod storms;
