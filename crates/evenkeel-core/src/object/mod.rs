//! One version of one object, as it is kept: a head that is read at once, and packed bytes that are decoded on demand.

pub mod decode;
mod delta;
pub mod difference;
pub mod encoding;
pub mod head;
pub mod hot;
#[cfg(test)]
mod hot_tests;
pub mod memo;
pub mod pack;
pub mod record;
pub mod weight;

pub use {
    encoding::{Encoding, malformed},
    record::Record,
};
