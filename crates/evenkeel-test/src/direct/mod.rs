//! Calling admission and conversion handlers with no cluster.

mod conversion;
mod no_cluster;
mod proposal;

pub use conversion::convert;
pub use proposal::Proposal;
