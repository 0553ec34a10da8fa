//! The cache and the client, without a controller.

mod bad_input;
mod bad_objects;
mod changes;
mod churn;
mod connecting;
mod crds;
mod deletes;
mod freshness;
mod healing;
pub mod helpers;
mod history;
mod hot_set;
mod limits;
mod metadata;
mod overlay;
mod reads;
mod retries;
mod thread;
mod types;
mod waits;
mod writes;
