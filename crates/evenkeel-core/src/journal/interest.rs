use crate::{
    model::{CacheId, Key},
    store::Query,
};
use std::fmt;

/// Something that a run asked a cache for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Interest {
    pub cache: CacheId,
    pub subject: Subject,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Key(Key),
    Query(Query),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => key.fmt(f),
            Self::Query(query) => query.fmt(f),
        }
    }
}
