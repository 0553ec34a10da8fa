//! Who owns which field: server-side apply, and the `managedFields` that every other write keeps up.

mod author;
mod compare;
mod entry;
mod merge;
mod set;
mod versions;

pub use author::Author;
pub use entry::{equal_but_for_times, through_scale, without_entries};
pub use versions::Versions;
