//! What the cluster stored and what the reconcilers were shown, in one order.

use super::{
    objects::{Found, Place, State},
    script::{Ending, Step},
};
use evenkeel::ErrorKind;
use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

/// A place in the order of all that happens.
pub type Moment = u64;
pub type ProcessId = usize;
pub type RunId = usize;

#[derive(Default)]
pub struct History {
    /// The time since the day began.
    pub time: Duration,
    moment: Moment,
    timelines: BTreeMap<Place, Vec<Change>>,
    pub runs: Vec<Run>,
    pub calls: Vec<Call>,
    /// When each process started.
    pub starts: Vec<Moment>,
    /// Each write that left a process, but for those to the Lease.
    pub writes_sent: Vec<(ProcessId, Moment)>,
    /// When the cluster was first taken back to a backup.
    pub restored: Option<Moment>,
    /// All of it in words, if that was asked for.
    pub story: Option<Vec<String>>,
}

/// The state that an object had from one moment on.
#[derive(Clone, Debug)]
pub struct Change {
    pub at: Moment,
    pub time: Duration,
    pub found: Found,
    pub author: Author,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    Other,
    Process(ProcessId),
    /// The request arrived after its sender had stopped waiting for it.
    Late(ProcessId),
}

#[derive(Debug)]
pub struct Run {
    pub process: ProcessId,
    pub controller: &'static str,
    pub primary: Arc<State>,
    pub is_cleanup: bool,
    pub began: Moment,
    pub time: Duration,
    pub ended: Option<Moment>,
    /// `None` if it was cut short.
    pub ending: Option<Ending>,
}

#[derive(Debug)]
pub struct Call {
    pub process: ProcessId,
    /// `None` for a task's.
    pub run: Option<RunId>,
    pub step: Step,
    /// What it writes, and nobody else does.
    pub stamp: String,
    /// The object that an edit starts from, or whose version a read is to reach.
    pub given: Found,
    pub began: Moment,
    /// `None` while it goes on, and if it was abandoned.
    pub end: Option<(Moment, Result<Answer, ErrorKind>)>,
}

#[derive(Debug)]
pub enum Answer {
    One(Found),
    Many(Vec<Arc<State>>),
    Gone,
    Terminating,
    Pruned(Vec<String>),
    Nothing,
}

static NEVER_WRITTEN: [Change; 1] = [Change { at: 0, time: Duration::ZERO, found: None, author: Author::Other }];

impl History {
    /// Tells of something that happens now, and returns its moment.
    pub fn note(&mut self, what: fmt::Arguments<'_>) -> Moment {
        self.moment += 1;
        if let Some(story) = &mut self.story {
            story.push(format!("{:5} {:8.3} {what}", self.moment, self.time.as_secs_f64()));
        }
        self.moment
    }

    pub fn stored(&mut self, place: Place, found: Found, author: Author) {
        let at = self.note(format_args!("    stored by {author:?}: {place:?} = {found:?}"));
        let timeline = self.timelines.entry(place).or_insert_with(|| NEVER_WRITTEN.to_vec());
        timeline.push(Change { at, time: self.time, found, author });
    }

    /// Every state of an object, beginning with its absence.
    pub fn timeline(&self, place: &Place) -> &[Change] {
        self.timelines.get(place).map_or(&NEVER_WRITTEN, Vec::as_slice)
    }

    pub fn timelines(&self) -> impl Iterator<Item = (&Place, &[Change])> {
        self.timelines.iter().map(|(place, timeline)| (place, timeline.as_slice()))
    }

    /// Where in its timeline an object was at a moment.
    pub fn index_at(&self, place: &Place, moment: Moment) -> usize {
        self.timeline(place).partition_point(|change| change.at <= moment) - 1
    }

    pub fn present(&self, place: &Place) -> &Found {
        &self.timeline(place)[self.index_at(place, Moment::MAX)].found
    }

    pub fn calls_of(&self, run: RunId) -> impl DoubleEndedIterator<Item = &Call> + Clone {
        self.calls.iter().filter(move |call| call.run == Some(run))
    }
}

impl Call {
    pub fn ended(&self) -> Moment {
        self.end.as_ref().map_or(Moment::MAX, |(moment, _)| *moment)
    }

    pub fn answer(&self) -> Option<&Answer> {
        self.end.as_ref()?.1.as_ref().ok()
    }
}

impl Run {
    /// Whether both are about one name, in one controller of one process.
    pub fn is_in_line_with(&self, other: &Self) -> bool {
        (self.process, self.controller, &self.primary.name) == (other.process, other.controller, &other.primary.name)
    }
}
