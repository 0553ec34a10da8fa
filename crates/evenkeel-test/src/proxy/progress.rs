//! How far a watch has been passed on to its client.

use bytes::Bytes;
use tokio::time::Instant;

use super::Request;
use super::framing::{self, Event, Kind};

#[derive(Clone, Default)]
pub(super) struct Progress {
    last: Option<(Bytes, Instant)>,
    had_bookmark: bool,
}

/// An open watch.
pub(crate) struct OpenWatch {
    pub(crate) request: Request,
    pub(super) progress: Progress,
}

pub(crate) enum Position {
    /// A streaming list has not ended.
    Listing,
    /// Every change up to this version has been passed on.
    At(u64),
    /// It began with the present objects in no order, or its versions are not numbers.
    Unknown,
}

impl Progress {
    pub(super) fn note(&mut self, event: &Event) {
        self.had_bookmark |= event.kind == Kind::Bookmark;
        self.last = Some((event.bytes.clone(), Instant::now()));
    }
}

impl OpenWatch {
    pub(crate) fn position(&self) -> Position {
        let Progress { last, had_bookmark } = &self.progress;
        if !had_bookmark && self.request.parameter("sendInitialEvents").is_some_and(|value| value == "true") {
            return Position::Listing;
        }
        let start = self.request.parameter("resourceVersion").and_then(|text| text.parse().ok()).filter(|at| *at > 0);
        let version = match last {
            Some((event, _)) if *had_bookmark || start.is_some() => framing::version(event),
            _ => start,
        };
        version.map_or(Position::Unknown, Position::At)
    }

    /// When its last event was passed on.
    pub(crate) fn last_sent(&self) -> Option<Instant> {
        self.progress.last.as_ref().map(|(_, sent)| *sent)
    }
}
