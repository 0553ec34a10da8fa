use crate::{
    model::{CacheId, Kind},
    store::Step,
};
use std::fmt;

/// A step, and the cache that it came from.
#[derive(Debug)]
pub struct News {
    pub cache: CacheId,
    pub kind: Kind,
    pub step: Step,
}

impl fmt::Display for News {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match (&self.step.before, &self.step.after) {
            (None, _) => "appeared",
            (_, None) => "went",
            _ => "changed",
        };
        write!(f, "{} {} {verb}", self.kind, self.step.key)
    }
}
