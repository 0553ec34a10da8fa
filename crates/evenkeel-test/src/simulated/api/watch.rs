//! Watches. A watch is a position in the store's history, so the server keeps nothing for it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::filter::Filter;
use super::{Exchange, Result, convert, invalid_option};
use crate::simulated::model::failure::{Cause, Failure};
use crate::simulated::model::json::Json;
use crate::simulated::model::request::Form;
use crate::simulated::model::shared::Shared;
use crate::simulated::model::time::Time;
use crate::simulated::model::webhook::{Call, Replies, Reply, Stop};
use crate::simulated::state::State;
use crate::simulated::state::kind::Kind;
use crate::simulated::state::store::{self, Change};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// How long before its timeout a watch gets a last bookmark.
const LAST_BOOKMARK: Duration = Duration::from_secs(2);

/// An open watch, whose response has the status 200. Dropping it closes it.
pub struct Watch {
    kind: Arc<Kind>,
    prefix: String,
    filter: Filter,
    form: Form,
    restarts: u64,
    /// What is to be sent before any change.
    opening: VecDeque<Opening>,
    /// Every change up to this revision has been dealt with.
    position: u64,
    deadline: Time,
    next_bookmark: Option<Time>,
    replies: Replies,
    has_ended: bool,
}

enum Opening {
    Object(Shared),
    EndOfObjects,
    Error(Failure),
}

/// What a watch has to say.
#[derive(Debug, PartialEq)]
pub enum Pulled {
    /// One line of JSON, with its line feed.
    Event(Bytes),
    /// Nothing, until the server's revision or lag changes, it restarts, or [`Watch::next_timer`] is due.
    Idle,
    /// An object must be converted first. Make the call, give the reply to [`Watch::resume`], and pull again.
    Call(Call),
    /// The response ends cleanly.
    Ended,
    /// The connection breaks, because the server has restarted.
    Cut,
}

impl Exchange<'_> {
    pub(super) fn watch(&mut self, form: Form) -> Result<Watch> {
        let (request, kind, version) = (self.request, self.kind, self.version()?);
        let streams = request.query.contains_key("sendInitialEvents").then(|| request.flag("sendInitialEvents"));
        if request.param("resourceVersionMatch") != if streams.is_some() { "NotOlderThan" } else { "" } {
            let why = "it must be NotOlderThan with sendInitialEvents, and absent without";
            return Err(invalid_option(Cause::forbidden("resourceVersionMatch", why)).into());
        }
        let seconds = request.number("timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let timeout = Duration::from_secs(seconds.map_or_else(|| self.random.u64(1800..3600), i64::unsigned_abs));
        let mut watch = Watch {
            kind: kind.clone(),
            prefix: store::prefix(&self.target.namespace),
            filter: Filter::new(kind, request)?,
            form,
            restarts: self.state.restarts,
            opening: VecDeque::new(),
            position: 0,
            deadline: self.now.saturating_add(timeout),
            next_bookmark: None,
            replies: Replies::default(),
            has_ended: false,
        };
        let bookmarks = request.flag("allowWatchBookmarks");
        if bookmarks && kind.storage() != "events" {
            watch.plan_bookmark(self.now);
        }
        let sends_objects = streams.unwrap_or(version.unwrap_or(0) == 0);
        match self.start(version, sends_objects) {
            Ok(position) => watch.position = position,
            Err(failure) => watch.opening.push_back(Opening::Error(failure)),
        }
        if sends_objects && watch.opening.is_empty() {
            let objects = self.state.store.list_at(kind.storage(), &self.target.namespace, watch.position);
            watch.opening.extend(objects.into_values().cloned().map(Opening::Object));
            watch.opening.extend(bookmarks.then_some(Opening::EndOfObjects));
        }
        Ok(watch)
    }

    fn start(&self, version: Option<u64>, sends_objects: bool) -> Result<u64, Failure> {
        let state = &self.state;
        let oldest = state.store.oldest_named(self.kind.storage()).max(state.started).max(self.kind.since());
        match version {
            None => Ok(state.store.revision()),
            Some(version) if sends_objects || version == 0 => self.cached_since(version),
            Some(version) if version < oldest => Err(Failure::expired(version, oldest)),
            // One in the future is met with silence.
            Some(version) => Ok(version),
        }
    }
}

impl Watch {
    /// When the next bookmark or the timeout is due.
    pub fn next_timer(&self) -> Time {
        self.next_bookmark.unwrap_or(self.deadline)
    }

    /// The resource under which its objects are stored.
    pub(crate) fn resource(&self) -> &str {
        self.kind.storage()
    }

    /// Answers a [`Pulled::Call`].
    pub fn resume(&mut self, call: Call, reply: Reply) {
        self.replies.0.push((call, reply));
    }

    pub(in crate::simulated) fn pull(&mut self, state: &State, now: Time) -> Pulled {
        if self.has_ended {
            return Pulled::Ended;
        }
        if self.restarts != state.restarts {
            return Pulled::Cut;
        }
        match self.next_event(state) {
            Ok(Some(event)) => {
                self.replies.0.clear();
                return event;
            }
            Ok(None) => {}
            Err(Stop::Needs(call)) => return Pulled::Call(*call),
            // The real server says nothing of an object that it cannot convert.
            Err(Stop::Failed(_)) => self.has_ended = true,
        }
        let served = state.catalog.find(&self.kind.resource, self.kind.version());
        self.has_ended |= now >= self.deadline || served.is_none_or(|kind| kind.since() != self.kind.since());
        if self.has_ended {
            return Pulled::Ended;
        }
        if self.next_bookmark.is_some_and(|due| due <= now) {
            self.plan_bookmark(now);
            if self.position <= state.cached_revision() {
                return self.event("BOOKMARK", self.bookmark());
            }
        }
        Pulled::Idle
    }

    fn next_event(&mut self, state: &State) -> Result<Option<Pulled>> {
        while let Some(opening) = self.opening.front() {
            let event = match opening {
                Opening::Object(stored) => {
                    self.selected(Some(stored))?.map(|object| self.object_event("ADDED", &object))
                }
                Opening::EndOfObjects => {
                    let mut bookmark = self.bookmark();
                    bookmark.set(&["metadata", "annotations", "k8s.io/initial-events-end"], "true");
                    Some(self.event("BOOKMARK", bookmark))
                }
                Opening::Error(failure) => {
                    self.has_ended = true;
                    Some(self.event("ERROR", failure.to_status()))
                }
            };
            self.opening.pop_front();
            if event.is_some() {
                return Ok(event);
            }
        }
        let (resource, newest) = (self.kind.storage(), state.cached_revision());
        // The real server drops a reader that has fallen too far behind.
        self.has_ended = self.position < state.store.oldest(resource);
        if self.has_ended {
            return Ok(None);
        }
        for change in state.store.changes(resource, self.position).take_while(|change| change.revision <= newest) {
            let event = self.change_event(change)?;
            self.position = change.revision;
            if event.is_some() {
                return Ok(event);
            }
        }
        self.position = self.position.max(newest);
        Ok(None)
    }

    fn change_event(&self, change: &Change) -> Result<Option<Pulled>> {
        if !change.place.key.starts_with(&self.prefix) {
            return Ok(None);
        }
        Ok(match (self.selected(change.old.as_ref())?, self.selected(change.new.as_ref())?) {
            (None, None) => None,
            (None, Some(new)) => Some(self.object_event("ADDED", &new)),
            (Some(_), Some(new)) => Some(self.object_event("MODIFIED", &new)),
            (Some(mut last), None) => {
                last.make_mut().set_meta("resourceVersion", change.revision.to_string());
                Some(self.object_event("DELETED", &last))
            }
        })
    }

    fn selected(&self, stored: Option<&Shared>) -> Result<Option<Shared>> {
        let object = stored.map(|stored| convert::view(&self.kind, stored, &self.replies)).transpose()?;
        Ok(object.filter(|object| self.filter.matches(object)))
    }

    fn plan_bookmark(&mut self, now: Time) {
        let due = now.saturating_add(BOOKMARK_PERIOD).min(self.deadline.saturating_sub(LAST_BOOKMARK));
        self.next_bookmark = (due > now).then_some(due);
    }

    fn bookmark(&self) -> Value {
        let mut bookmark = self.kind.blank.clone();
        bookmark.set_meta("resourceVersion", self.position.to_string());
        bookmark
    }

    fn object_event(&self, what: &str, object: &Shared) -> Pulled {
        let object = self.form.encode(object);
        Pulled::Event([br#"{"type":""#, what.as_bytes(), br#"","object":"#, &object, b"}\n"].concat().into())
    }

    fn event(&self, what: &str, object: Value) -> Pulled {
        self.object_event(what, &object.into())
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("resource", &self.kind.resource).field("position", &self.position).finish()
    }
}
