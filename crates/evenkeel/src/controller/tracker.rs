//! Whom a change concerns. No I/O and no clock.
//!
//! Its inputs come in one order: a run's question is sent before its read, and a step while the cache is still
//! locked. So a step that comes before a question is in the answer, and one that comes after may not be.
//!
//! A step that arrives during a run is judged when the run ends, once the run's responses have shown which steps were
//! its own. So it does not matter whether an echo comes before its response or after.

mod interests;

use crate::{
    cache::Step,
    client::journal::{Interest, Report, Subject},
    model::{HashMap, HashSet, Key, Version},
};
use interests::Interests;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Tracker {
    primaries: HashMap<Key, Primary>,
    interests: Interests,
}

#[derive(Default)]
struct Primary {
    /// What the last run asked for.
    records: HashSet<Arc<Interest>>,
    /// The UIDs of the objects that the last run both created and deleted. They may take a while to go.
    scratch: Vec<String>,
    run: Option<Box<Running>>,
}

#[derive(Default)]
struct Running {
    asked: HashSet<Arc<Interest>>,
    /// Steps that count whatever the run goes on to ask.
    hits: Vec<Hit>,
    /// Steps that the run will have seen if it goes on to ask for this, and whether they count if it succeeds without.
    unless_asked: HashMap<Arc<Interest>, Vec<(Hit, bool)>>,
}

/// A step, and the cache that it came from.
pub(super) type Hit = Arc<(usize, Step)>;

/// Who is concerned by a step whatever they asked for.
#[derive(Default)]
pub(super) struct Ties {
    /// The object itself if it is a primary, and its owners.
    pub kin: Vec<Key>,
    /// What triggers made of it.
    pub mapped: Vec<Key>,
    /// A filter of the user's excludes it, except for triggers.
    pub filtered: bool,
}

/// What the steps during a run came to.
pub(super) struct Verdict {
    /// The first that was not the run's own.
    pub woken_by: Option<Hit>,
    pub echoes: u64,
}

impl Tracker {
    pub fn begin(&mut self, key: &Key) {
        self.primaries.entry(key.clone()).or_default().run = Some(Box::default());
    }

    pub fn asked(&mut self, key: &Key, interest: Interest) {
        let Some(run) = self.primaries.get_mut(key).and_then(|primary| primary.run.as_mut()) else { return };
        if !run.asked.contains(&interest) {
            run.unless_asked.remove(&interest);
            run.asked.insert(self.interests.add(interest, key));
        }
    }

    /// Returns the primaries to wake now. Those that are running are judged at [`Tracker::end`].
    pub fn changed(&mut self, hit: &Hit, ties: Ties) -> Vec<Key> {
        let (cache, step) = (hit.0, &hit.1);
        let mut concerned: Vec<(Key, Route)> = ties.mapped.into_iter().map(|key| (key, Route::Mapped)).collect();
        if !ties.filtered {
            concerned.extend(ties.kin.into_iter().map(|key| (key, Route::Kin)));
            self.interests
                .matching(cache, step, |interest, key| concerned.push((key.clone(), Route::Asked(interest.clone()))));
        }
        let mut woken = Vec::new();
        for (key, route) in concerned {
            let primary = self.primaries.get_mut(&key);
            if primary.as_ref().is_some_and(|primary| is_about(step, &primary.scratch)) {
                continue;
            }
            let Some(run) = primary.and_then(|primary| primary.run.as_mut()) else {
                woken.push(key);
                continue;
            };
            let (interest, counts) = match route {
                Route::Mapped => (None, true),
                Route::Kin => (Some(Arc::new(Interest { cache, subject: Subject::Key(step.key.clone()) })), true),
                Route::Asked(interest) => (Some(interest), false),
            };
            match interest.filter(|interest| !run.asked.contains(interest)) {
                Some(interest) => run.unless_asked.entry(interest).or_default().push((hit.clone(), counts)),
                None if run.hits.last().is_some_and(|last| Arc::ptr_eq(last, hit)) => {}
                None => run.hits.push(hit.clone()),
            }
        }
        woken
    }

    /// A failed run may not have got as far as its reads, so it keeps the earlier records as well.
    pub fn end(&mut self, key: &Key, report: &Report, failed: bool) -> Verdict {
        let mut verdict = Verdict { woken_by: None, echoes: 0 };
        let Some(primary) = self.primaries.get_mut(key) else { return verdict };
        let Running { asked, hits, unless_asked } = *primary.run.take().unwrap_or_default();
        if !failed {
            for dropped in primary.records.drain().filter(|interest| !asked.contains(interest)) {
                self.interests.remove(&dropped, key);
            }
        }
        primary.records.extend(asked);

        let created: HashSet<&str> =
            report.claims.iter().filter(|claim| claim.from.is_none()).map(|claim| &*claim.uid).collect();
        primary.scratch = report.deleted.iter().filter(|uid| created.contains(uid.as_str())).cloned().collect();
        let claims: HashMap<(&str, &Version), Option<&Version>> =
            report.claims.iter().map(|claim| ((&*claim.uid, &claim.to), claim.from.as_ref())).collect();
        let is_own = |step: &Step| {
            let claim =
                step.states().last().zip(step.version.as_ref()).and_then(|(state, to)| claims.get(&(state.uid(), to)));
            // From any other version, the step hides somebody else's change.
            claim.is_some_and(|from| step.before.as_ref().is_none_or(|before| *from == Some(&before.version)))
        };
        let unseen = unless_asked.into_values().flatten().filter(|(_, counts)| *counts || failed).map(|(hit, _)| hit);
        for hit in hits.into_iter().chain(unseen) {
            if is_own(&hit.1) || is_about(&hit.1, &primary.scratch) {
                verdict.echoes += 1;
            } else {
                verdict.woken_by.get_or_insert(hit);
            }
        }
        verdict
    }

    #[cfg(feature = "servers")]
    pub fn records(&self, key: &Key) -> impl Iterator<Item = &Arc<Interest>> {
        self.primaries.get(key).into_iter().flat_map(|primary| &primary.records)
    }

    /// Records go with their primary.
    pub fn forget(&mut self, key: &Key) {
        let Some(primary) = self.primaries.remove(key) else { return };
        for interest in primary.records.iter().chain(primary.run.iter().flat_map(|run| &run.asked)) {
            self.interests.remove(interest, key);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.primaries.is_empty() && self.interests.is_empty()
    }
}

enum Route {
    Mapped,
    Kin,
    Asked(Arc<Interest>),
}

fn is_about(step: &Step, uids: &[String]) -> bool {
    step.states().any(|state| uids.iter().any(|uid| uid == state.uid()))
}
