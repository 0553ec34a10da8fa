//! What one primary waits on, and which of the steps during its run were its own.

use super::{interests::Interests, news::News};
use crate::{
    journal::{Interest, Report, Subject},
    model::{HashMap, HashSet, Key, Version},
    store::Step,
};
use std::sync::Arc;

#[derive(Default)]
pub struct Subscriptions {
    /// What the last run asked for.
    held: HashSet<Arc<Interest>>,
    /// The UIDs of the objects that the last run made, deleted and did not look at again. They may take a while to go.
    scratch: Vec<String>,
    run: Option<Box<Running>>,
}

#[derive(Default)]
struct Running {
    asked: HashSet<Arc<Interest>>,
    /// Steps that count whatever the run goes on to ask.
    certain: Vec<Arc<News>>,
    /// Steps that the run will have seen if it goes on to ask for this.
    unless_asked: HashMap<Arc<Interest>, Vec<Unseen>>,
}

struct Unseen {
    news: Arc<News>,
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

/// What the steps during a run came to.
#[derive(Default)]
pub struct Judgement {
    /// The first that was not the run's own.
    pub woken_by: Option<Arc<News>>,
    pub echoes: u64,
}

impl Subscriptions {
    pub fn begin(&mut self) {
        debug_assert!(self.run.is_none(), "a primary has two runs at once");
        self.run = Some(Box::default());
    }

    pub fn asked(&mut self, primary: &Key, interest: Interest, interests: &mut Interests) {
        let Some(run) = self.run.as_mut().filter(|run| !run.asked.contains(&interest)) else { return };
        run.unless_asked.remove(&interest);
        run.asked.insert(interests.add(interest, primary));
    }

    /// Says whether the primary is to be woken now. One that is running is judged at [`Subscriptions::end`].
    pub fn hear(&mut self, news: &Arc<News>, route: Route) -> bool {
        let Some(run) = &mut self.run else { return !is_about(&news.step, &self.scratch) };
        let is_kin = matches!(route, Route::Kin);
        let interest = match route {
            Route::Mapped => None,
            Route::Kin => Some(Arc::new(Interest { cache: news.cache, subject: Subject::Key(news.step.key.clone()) })),
            Route::Asked(interest) => Some(interest),
        };
        match interest.filter(|interest| !run.asked.contains(interest)) {
            Some(interest) => run.unless_asked.entry(interest).or_default().push(Unseen { news: news.clone(), is_kin }),
            None if run.certain.last().is_some_and(|last| Arc::ptr_eq(last, news)) => {}
            None => run.certain.push(news.clone()),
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
        let unseen = unless_asked.into_values().flatten().filter(|unseen| unseen.is_kin);
        self.judge(certain.into_iter().chain(unseen.map(|unseen| unseen.news)), report)
    }

    /// A failed run may not have got as far as its reads, so the earlier subscriptions stay as well.
    pub fn end_failed(&mut self, report: &Report) -> Judgement {
        let Running { asked, certain, unless_asked } = *self.run.take().unwrap_or_default();
        self.held.extend(asked);
        let unseen = unless_asked.into_values().flatten().map(|unseen| unseen.news);
        self.judge(certain.into_iter().chain(unseen), report)
    }

    fn judge(&mut self, steps: impl Iterator<Item = Arc<News>>, report: &Report) -> Judgement {
        let created: HashSet<&str> =
            report.claims.iter().filter(|claim| claim.from.is_none()).map(|claim| &*claim.uid).collect();
        let is_unwatched = |uid: &String| !report.seen_going.contains(uid);
        let scratch = report.deleted.iter().filter(|uid| created.contains(uid.as_str()) && is_unwatched(uid));
        let mut earlier_scratch = std::mem::replace(&mut self.scratch, scratch.cloned().collect());
        earlier_scratch.retain(is_unwatched);

        let claims: HashMap<(&str, &Version), Option<&Version>> =
            report.claims.iter().map(|claim| ((&*claim.uid, &claim.to), claim.from.as_ref())).collect();
        let is_own = |step: &Step| {
            let claim =
                step.states().last().zip(step.version.as_ref()).and_then(|(state, to)| claims.get(&(state.uid(), to)));
            // From any other version, the step hides somebody else's change.
            claim.is_some_and(|from| step.before.as_ref().is_none_or(|before| *from == Some(&before.version)))
        };
        let mut judgement = Judgement::default();
        for news in steps {
            if is_own(&news.step) || is_about(&news.step, &self.scratch) || is_about(&news.step, &earlier_scratch) {
                judgement.echoes += 1;
            } else {
                judgement.woken_by.get_or_insert(news);
            }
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
