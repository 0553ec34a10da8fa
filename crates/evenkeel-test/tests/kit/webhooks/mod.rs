//! An operator's own webhooks: called directly, and by a real and a simulated cluster.

mod both;
mod direct;
mod fixtures;
mod simulated;
mod subresources;
