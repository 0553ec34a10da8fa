//! What a scheduler and its driver say to each other.

use crate::{model::Key, object::Record, tracker::News};
use std::{fmt, sync::Arc, time::Duration};

/// Why an object runs.
#[derive(Clone, Debug)]
pub enum Cause {
    Start,
    TakenOver,
    Periodic,
    Changed(Arc<News>),
    Stream,
    Requeued,
    Retry,
    PassedAnswer,
    OutdatedStatus,
    Gap,
    Clock,
    WorkEnded,
    /// That of a watch, a link, a kind or the namespaces has changed, as this tells.
    State(Arc<str>),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Changed(news) => return news.fmt(f),
            Self::State(news) => news,
            Self::Start => "start",
            Self::TakenOver => "this replica has taken over its bucket",
            Self::Periodic => "periodic run",
            Self::Stream => "trigger stream",
            Self::Requeued => "the last run asked",
            Self::Retry => "retry",
            Self::Clock => "a time has come that the last run waited for",
            Self::WorkEnded => "background work has ended",
            Self::PassedAnswer => "the last run saw a state that had passed",
            Self::OutdatedStatus => "the last run changed what its status tells of",
            Self::Gap => "changes came faster than they could be followed",
        })
    }
}

/// What the user's triggers and filters make of a step.
#[derive(Default)]
pub struct Opinion {
    pub mapped: Mapped,
    /// A filter excludes it, except for triggers.
    pub filtered: bool,
}

pub enum Mapped {
    /// A bare name takes the namespace of the object that changed.
    Keys(Vec<Key>),
    /// A trigger could not say.
    Everybody,
}

impl Default for Mapped {
    fn default() -> Self {
        Self::Keys(Vec::new())
    }
}

pub struct Started {
    pub key: Key,
    pub cause: Cause,
    pub waited: Duration,
}

pub struct Ended {
    pub took: Duration,
    /// How many steps during the run were its own.
    pub echoes: u64,
    /// So many conflicts have come in a row that they are no longer kept quiet.
    pub keeps_conflicting: bool,
}

pub enum Notice {
    /// A primary has left the cache in this state, and its last run has ended.
    Gone(Arc<Record>),
    /// The same of one that another replica serves.
    GoneElsewhere(Arc<Record>),
    /// A primary's bucket is going to another replica, and its last run has ended.
    Moved(Key),
    Slowed {
        key: Key,
        reason: String,
    },
}
