//! What one primary waits on, and which of the steps during its run were its own.

use super::{
    interests::Interests,
    news::News,
    trails::{Claims, Judgement, Trails},
};
use crate::{
    journal::{Aspect, Interest, Report, Subject},
    model::{HashMap, HashSet, Key},
    store::Step,
};
use std::sync::Arc;

#[derive(Default)]
pub struct Subscriptions {
    /// What the last run asked for.
    held: HashSet<Arc<Interest>>,
    /// Those of them that it does not listen to for now, since it is due to run anyway.
    muted: Vec<Arc<Interest>>,
    /// The UIDs of the objects that the last run made, deleted and did not look at again. They may take a while to go.
    scratch: Vec<String>,
    run: Option<Box<Running>>,
}

#[derive(Default)]
struct Running {
    asked: HashSet<Arc<Interest>>,
    /// Steps that count whatever the run goes on to ask.
    certain: Trails,
    /// Steps that the run will have seen if it goes on to ask for this.
    unless_asked: HashMap<Arc<Interest>, Unseen>,
}

#[derive(Default)]
struct Unseen {
    trails: Trails,
    /// A run that succeeds without asking has lost interest, unless the object is its primary or a child.
    is_kin: bool,
}

/// Why a step concerns a primary.
pub enum Route {
    /// A trigger says so.
    Mapped,
    /// The object is the primary itself, or its child.
    Kin,
    Asked(Arc<Interest>),
}

impl Subscriptions {
    pub fn begin(&mut self, primary: &Key, interests: &mut Interests) {
        debug_assert!(self.run.is_none(), "a primary has two runs at once");
        self.run = Some(Box::default());
        for interest in std::mem::take(&mut self.muted) {
            interests.add(interest, primary);
        }
    }

    /// Until its next run begins, which must be certain.
    pub fn mute(&mut self, primary: &Key, interest: &Arc<Interest>, interests: &mut Interests) {
        interests.remove(interest, primary);
        self.muted.push(interest.clone());
    }

    pub fn asked(&mut self, primary: &Key, interest: Interest, interests: &mut Interests) {
        let Some(run) = self.run.as_mut().filter(|run| !run.asked.contains(&interest)) else { return };
        run.unless_asked.remove(&interest);
        let held = self.held.get(&interest).cloned();
        run.asked.insert(held.unwrap_or_else(|| interests.add(Arc::new(interest), primary)));
    }

    /// Says whether the primary is to be woken now. One that is running is judged at [`Subscriptions::end`].
    pub fn hear(&mut self, news: &Arc<News>, route: Route) -> bool {
        let Some(run) = &mut self.run else { return !is_about(&news.step, &self.scratch) };
        let is_kin = matches!(route, Route::Kin);
        let interest = match route {
            Route::Mapped => None,
            Route::Kin => Some(Arc::new(Interest {
                cache: news.cache,
                subject: Subject::Key(news.step.key.clone()),
                aspect: Aspect::Whole,
            })),
            Route::Asked(interest) => Some(interest),
        };
        match interest.filter(|interest| !run.asked.contains(interest)) {
            Some(interest) => {
                let unseen = run.unless_asked.entry(interest).or_default();
                unseen.is_kin |= is_kin;
                unseen.trails.push(news);
            }
            None => run.certain.push(news),
        }
        false
    }

    /// Ends a run that has succeeded. What it did not ask for is no longer waited on.
    pub fn end(&mut self, primary: &Key, report: &Report, interests: &mut Interests) -> Judgement {
        let Running { asked, certain, unless_asked } = *self.run.take().unwrap_or_default();
        for dropped in self.held.drain().filter(|interest| !asked.contains(interest)) {
            interests.remove(&dropped, primary);
        }
        self.held.extend(asked);
        let unseen = unless_asked.into_values().filter(|unseen| unseen.is_kin);
        self.judge(certain, unseen, report)
    }

    /// A failed run may not have got as far as its reads, so the earlier subscriptions stay as well.
    ///
    /// Those to states go, or a primary that keeps failing would keep alive all that it has ever started.
    pub fn end_failed(&mut self, primary: &Key, report: &Report, interests: &mut Interests) -> Judgement {
        let Running { asked, certain, unless_asked } = *self.run.take().unwrap_or_default();
        for dropped in self.held.extract_if(|interest| interest.is_in_a_state() && !asked.contains(interest)) {
            interests.remove(&dropped, primary);
        }
        self.held.extend(asked);
        self.judge(certain, unless_asked.into_values(), report)
    }

    fn judge(&mut self, certain: Trails, unseen: impl Iterator<Item = Unseen>, report: &Report) -> Judgement {
        let created: HashSet<&str> =
            report.claims.iter().filter(|claim| claim.from.is_none()).map(|claim| &*claim.uid).collect();
        let is_unwatched = |uid: &String| !report.seen_going.contains(uid);
        let scratch = report.deleted.iter().filter(|uid| created.contains(uid.as_str()) && is_unwatched(uid));
        let mut earlier_scratch = std::mem::replace(&mut self.scratch, scratch.cloned().collect());
        earlier_scratch.retain(is_unwatched);

        let (claims, mut judgement) = (Claims::of(report), Judgement::default());
        let is_scratch = |step: &Step| is_about(step, &self.scratch) || is_about(step, &earlier_scratch);
        for trails in [certain].into_iter().chain(unseen.map(|unseen| unseen.trails)) {
            trails.judge(&claims, is_scratch, &mut judgement);
        }
        judgement
    }

    pub fn held(&self) -> impl Iterator<Item = &Interest> {
        self.held.iter().map(|interest| &**interest)
    }

    /// They go with their primary.
    pub fn cancel(self, primary: &Key, interests: &mut Interests) {
        for interest in self.held.iter().chain(self.run.iter().flat_map(|run| &run.asked)) {
            interests.remove(interest, primary);
        }
    }
}

fn is_about(step: &Step, uids: &[String]) -> bool {
    !uids.is_empty() && step.states().any(|state| uids.iter().any(|uid| uid == state.uid()))
}
