//! What a run's code has seen of one object.

use crate::{
    model::{HashMap, Shape, Version},
    object::Record,
};
use std::sync::Arc;

/// What the user's code has seen of an object. Its writes rest on this, and not on what evenkeel has learned since.
#[derive(Clone, Default)]
pub enum Sight {
    #[default]
    Nothing,
    Absence,
    /// It moves on over the run's own proven writes, and when the code reads again.
    Object(Arc<Record>),
}

/// How much of an object the code is shown.
#[derive(Clone, Copy)]
pub enum Look {
    At(Shape),
    /// The view with this id, or else its name. What the code has taken from any other read may still be in use, so that
    /// sight stays.
    Glimpse(Option<u64>),
}

#[derive(Default)]
pub(super) struct Seen {
    pub sight: Sight,
    /// What the sight comes from, if that is a glimpse.
    glimpse: Option<Option<u64>>,
    body: Body,
    /// By JSON pointer, the lists that the run has set since its sight, each with the state that it left.
    lists_written: HashMap<String, Arc<Record>>,
}

#[derive(Default)]
enum Body {
    #[default]
    Unseen,
    OfTheSight,
    /// The code has since seen only the metadata of a later state.
    Earlier(Arc<Record>),
}

impl Seen {
    /// Whether such a look leaves the run's writes to rest on what they rest on now.
    pub fn outranks(&self, look: Look) -> bool {
        let is_only_a_name = self.glimpse == Some(None);
        matches!(look, Look::Glimpse(view) if self.glimpse != Some(view) && !is_only_a_name)
            && !matches!(self.sight, Sight::Nothing)
    }

    pub fn read(&mut self, record: Option<&Arc<Record>>, look: Look) {
        self.glimpse = if let Look::Glimpse(view) = look { Some(view) } else { None };
        let shape = if let Look::At(shape) = look { shape } else { Shape::Whole };
        let earlier = std::mem::replace(&mut self.sight, record.cloned().map_or(Sight::Absence, Sight::Object));
        match (earlier, record) {
            (Sight::Object(earlier), Some(record)) if shape != Shape::Whole && earlier.uid() == record.uid() => {
                self.lists_written.retain(|pointer, _| !is_metadata(pointer));
                if matches!(self.body, Body::OfTheSight) && !earlier.same_version(record) {
                    self.body = Body::Earlier(earlier);
                }
            }
            _ => {
                self.body = if shape == Shape::Whole { Body::OfTheSight } else { Body::Unseen };
                self.lists_written.clear();
            }
        }
    }

    /// A write, on condition of the version `from`, has returned this state.
    pub fn wrote(&mut self, from: Option<&Version>, record: Option<&Arc<Record>>) {
        match (&self.sight, record) {
            (_, None) => (self.sight, self.body, self.glimpse) = (Sight::Absence, Body::Unseen, None),
            // Somebody else's change lies between, which the code has not looked at.
            (Sight::Object(seen), Some(_)) if from != Some(&seen.version) => {}
            (_, Some(record)) => {
                (self.sight, self.glimpse) = (Sight::Object(record.clone()), None);
                if matches!(self.body, Body::Unseen) {
                    self.body = Body::OfTheSight;
                }
            }
        }
    }

    pub fn wrote_list(&mut self, pointer: &str, record: &Arc<Record>) {
        self.lists_written.insert(pointer.into(), record.clone());
    }

    /// The last state whose body the code has seen, if that is older than its sight.
    pub fn earlier_body(&self) -> Option<&Arc<Record>> {
        if let Body::Earlier(record) = &self.body { Some(record) } else { None }
    }

    /// The state in which the code last saw or set the list at this JSON pointer.
    pub fn list(&self, pointer: &str) -> Option<&Arc<Record>> {
        let Sight::Object(sight) = &self.sight else { return None };
        let seen = self.earlier_body().filter(|_| !is_metadata(pointer)).unwrap_or(sight);
        let written = self.lists_written.get(pointer).filter(|it| it.version.number() > seen.version.number());
        Some(written.unwrap_or(seen))
    }
}

fn is_metadata(pointer: &str) -> bool {
    pointer.starts_with("/metadata/")
}
