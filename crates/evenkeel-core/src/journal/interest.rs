use crate::{
    model::{CacheId, Key},
    object::Record,
    store::{Query, Step},
};
use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

/// Something that a run asked a cache for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Interest {
    pub cache: CacheId,
    pub subject: Subject,
    pub aspect: Aspect,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Key(Key),
    Query(Query),
}

/// How much of its subject's objects a run was shown.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Aspect {
    Whole,
    /// Only which there are.
    Membership,
    View(Viewer),
}

/// Whether a view has different values for two states, or cannot be computed. It runs the user's code.
pub type Differs = dyn Fn(&Record, &Record) -> bool + Send + Sync;

/// A view of one cache.
#[derive(Clone)]
pub struct Viewer {
    pub id: u64,
    pub name: &'static str,
    pub differs: Arc<Differs>,
}

impl PartialEq for Viewer {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Viewer {}

/// The id differs from process to process, and must not change the order of a replay.
impl Hash for Viewer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Interest {
    /// In the state of a watch, a link or a kind. No step changes it, since no object lacks a name.
    pub fn in_state_of(id: CacheId) -> Self {
        Self { cache: id, subject: Subject::Key(Key::from("")), aspect: Aspect::Membership }
    }

    pub fn is_in_a_state(&self) -> bool {
        matches!(&self.subject, Subject::Key(key) if key.name().is_empty())
    }

    /// Whether the same question would now get another answer. It may run the user's code.
    pub fn is_changed_by(&self, step: &Step) -> bool {
        let is_within = |state: &&Arc<Record>| match &self.subject {
            Subject::Key(key) => *key == state.key,
            Subject::Query(query) => query.matches(state),
        };
        match (step.before.as_ref().filter(is_within), step.after.as_ref().filter(is_within), &self.aspect) {
            (None, None, _) | (Some(_), Some(_), Aspect::Membership) => false,
            (Some(before), Some(after), Aspect::View(viewer)) => (viewer.differs)(before, after),
            _ => true,
        }
    }
}

impl fmt::Display for Interest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Subject::Key(key) => key.fmt(f),
            Subject::Query(query) => query.fmt(f),
        }?;
        match &self.aspect {
            Aspect::Whole => Ok(()),
            Aspect::Membership => f.write_str(", only which there are"),
            Aspect::View(viewer) => write!(f, ", only the view {}", viewer.name),
        }
    }
}
