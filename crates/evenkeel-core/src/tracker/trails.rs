//! The steps that come during a run, kept until its claims show which were its own.
//!
//! The steps of one object that follow each other are one trail, of which only the ends are kept. A chain of claims from
//! one end to the other proves every step between them.

use super::news::News;
use crate::{
    journal::Report,
    model::{CacheId, HashMap, Key, Version},
    store::Step,
};
use std::sync::Arc;

/// Past this many trails, the primary runs again whoever made the steps.
const MOST_TRAILS: usize = 16_384;

#[derive(Default)]
pub(super) struct Trails {
    all: Vec<Trail>,
    /// Where each object's last trail is.
    latest: HashMap<(CacheId, Key), usize>,
    unkept: Option<Arc<News>>,
}

struct Trail {
    first: Arc<News>,
    last: Arc<News>,
    later_steps: u64,
}

/// What the steps during a run came to.
#[derive(Default)]
pub struct Judgement {
    /// One that was not the run's own.
    pub woken_by: Option<Arc<News>>,
    pub echoes: u64,
}

/// By UID and the version that it led to, the version that each of a run's proven writes started from.
pub(super) struct Claims<'a>(HashMap<(&'a str, &'a Version), Option<&'a Version>>);

impl<'a> Claims<'a> {
    pub fn of(report: &'a Report) -> Self {
        Self(report.claims.iter().map(|claim| ((&*claim.uid, &claim.to), claim.from.as_ref())).collect())
    }

    fn prove(&self, step: &Step) -> bool {
        let claim = step
            .states()
            .last()
            .zip(step.version.as_ref())
            .and_then(|(state, to)| self.0.get(&(state.uid(), to)).copied());
        // From any other version, the step hides somebody else's change.
        claim.is_some_and(|from| step.before.as_ref().is_none_or(|before| from == Some(&before.version)))
    }

    /// How many of the trail's later steps are proven, counted from its end.
    fn proven_later_steps(&self, trail: &Trail) -> u64 {
        let (Some(start), Some(end)) = (&trail.first.step.after, &trail.last.step.version) else { return 0 };
        let (mut at, mut proven) = (end, 0);
        while proven < trail.later_steps
            && let Some(Some(from)) = self.0.get(&(start.uid(), at)).copied()
        {
            (at, proven) = (from, proven + 1);
        }
        // There may be more writes than steps, and then a step hides one.
        if proven == trail.later_steps && *at != start.version { 0 } else { proven }
    }
}

impl Trails {
    pub fn push(&mut self, news: &Arc<News>) {
        let object = (news.cache, news.step.key.clone());
        match self.latest.get(&object).and_then(|at| self.all.get_mut(*at)) {
            Some(trail) if Arc::ptr_eq(&trail.last, news) => {}
            Some(trail) if follows(&trail.last.step, &news.step) => {
                (trail.last, trail.later_steps) = (news.clone(), trail.later_steps + 1);
            }
            _ => self.begin_trail(object, news),
        }
    }

    fn begin_trail(&mut self, object: (CacheId, Key), news: &Arc<News>) {
        if self.all.len() >= MOST_TRAILS {
            self.unkept.get_or_insert_with(|| news.clone());
            return;
        }
        self.latest.insert(object, self.all.len());
        self.all.push(Trail { first: news.clone(), last: news.clone(), later_steps: 0 });
    }

    /// `is_ignored` tells the objects whose steps wake nobody, whoever made them.
    pub fn judge(self, claims: &Claims<'_>, is_ignored: impl Fn(&Step) -> bool, judgement: &mut Judgement) {
        for trail in self.all {
            if is_ignored(&trail.first.step) {
                judgement.echoes += 1 + trail.later_steps;
                continue;
            }
            let (is_first_own, later_own) = (claims.prove(&trail.first.step), claims.proven_later_steps(&trail));
            judgement.echoes += u64::from(is_first_own) + later_own;
            if !is_first_own {
                judgement.woken_by.get_or_insert(trail.first);
            } else if later_own < trail.later_steps {
                judgement.woken_by.get_or_insert_with(|| trail.after_its_first_step());
            }
        }
        judgement.woken_by = judgement.woken_by.take().or(self.unkept);
    }
}

impl Trail {
    /// Its later steps as one.
    fn after_its_first_step(&self) -> Arc<News> {
        let News { cache, kind, step } = &*self.last;
        Arc::new(News {
            cache: *cache,
            kind: kind.clone(),
            step: Step { before: self.first.step.after.clone(), ..step.clone() },
        })
    }
}

fn follows(earlier: &Step, step: &Step) -> bool {
    let meet = earlier.after.as_ref().zip(step.before.as_ref()).is_some_and(|(left, found)| left.same_version(found));
    meet && earlier.version.is_some() && step.version.is_some()
}
