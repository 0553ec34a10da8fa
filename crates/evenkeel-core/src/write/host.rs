//! What a write needs of the world.

use super::notes::Notes;
use crate::{
    model::{Key, Result},
    object::Record,
    reflector::Lesson,
};
use serde_json::Value;
use std::sync::Arc;

/// Carries the messages of one write, about objects of one kind. It decides nothing.
pub trait Host: Sync {
    /// What each cache of the kind knew before a request was sent.
    type Marks: Send + Sync;

    /// Has the run woken when the object changes.
    fn subscribe(&self, key: &Key);

    /// What the writer's own cache shows, perhaps without its body.
    fn cached(&self, key: &Key) -> impl Future<Output = Result<Cached>> + Send;

    /// The whole of an object whose metadata is cached.
    fn body(&self, key: &Key) -> impl Future<Output = Result<Option<Arc<Record>>>> + Send;

    /// The whole object as the server has it now, whatever the cache's selectors. The cache hears of it.
    fn live(&self, key: &Key) -> impl Future<Output = Result<Option<Arc<Record>>>> + Send;

    /// Brings the writer's own cache up to date about the object.
    fn catch_up(&self, key: &Key) -> impl Future<Output = ()> + Send;

    /// The kind's schema, if the server has published it.
    fn schema(&self) -> impl Future<Output = Option<Arc<Value>>> + Send;

    fn marks(&self, key: &Key) -> Self::Marks;

    fn send(&self, key: &Key, request: &Outgoing) -> impl Future<Output = Sent> + Send;

    /// Tells every cache of the kind. Says whether one that the writer reads had already passed the lesson.
    fn teach(&self, key: &Key, marks: &Self::Marks, lesson: &Lesson) -> bool;

    /// Has the caches that the writer reads ask the server about the object, if they are in doubt.
    fn settle(&self, key: &Key) -> impl Future<Output = ()> + Send;

    /// Reads or changes the notes on an object. There are none on an object that the cache does not show.
    fn notes<R>(&self, key: &Key, visit: impl FnOnce(&mut Notes) -> R) -> Option<R>;

    /// How many restores the writer's own cache has followed.
    fn restores(&self) -> u64;

    /// For observers: an apply was not sent.
    fn skipped(&self, key: &Key);

    /// For observers: the last request turned one state into the other.
    fn changed(&self, key: &Key, request: &Outgoing, before: &Record, after: &Record);

    fn random(&self) -> fastrand::Rng;
}

pub enum Cached {
    /// There is no cache that could say.
    Unknown,
    Absent,
    Present(Arc<Record>),
}

impl Cached {
    pub fn record(&self) -> Option<&Arc<Record>> {
        if let Self::Present(record) = self { Some(record) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    /// A create that stores nothing, whatever the write's options.
    Rehearse,
    Apply,
    MergePatch,
    StrategicPatch,
    JsonPatch,
    Replace,
    Delete,
}

/// One request, with its conditions in its body.
#[derive(Clone)]
pub struct Outgoing {
    pub verb: Verb,
    pub body: Value,
    /// Whether it may be sent again when it may already have taken effect.
    pub repeatable: bool,
}

/// What one request came to, with all its attempts.
pub struct Sent {
    pub result: Result<Reply>,
    /// An attempt, perhaps an earlier one, may have taken effect without our hearing of it.
    pub lost: bool,
}

pub struct Reply {
    pub created: bool,
    pub body: Vec<u8>,
}
