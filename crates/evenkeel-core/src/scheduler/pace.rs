//! Slowing an object whose runs keep writing.

use super::messages::Cause;
use crate::{
    journal::{Effect, Report},
    model::{HashMap, bucket::Bucket, digest},
    object::difference::Difference,
};
use std::time::{Duration, Instant};

/// A write is futile if the same was asked of the same object this recently: somebody undid it, or it only reshuffles.
const WINDOW: Duration = Duration::from_secs(10);
const FUTILE_RUNS_ALLOWED: u32 = 4;
const FIRST_HOLD: Duration = Duration::from_millis(250);
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// Writers that answer each other with ever new values are never futile. They get this many runs, then one per period.
const WRITING_RUNS_ALLOWED: f64 = 50.0;
const WRITING_PERIOD: Duration = Duration::from_millis(500);

/// One primary's recent writes.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// What was last asked of each target, and when.
    intents: HashMap<u64, (u64, Instant)>,
    futile_runs: u32,
    last_futile: Option<Instant>,
    writing_runs: Option<Bucket>,
}

/// An order to wait before the next run.
pub(super) struct Hold<'a> {
    pub delay: Duration,
    pub evidence: Option<&'a Effect>,
}

impl Pace {
    /// Judges a run's writes. One that its reconciler had scheduled may write as often as it likes, but not in vain.
    pub fn judge<'a>(&mut self, report: &'a Report, cause: &Cause, now: Instant) -> Option<Hold<'a>> {
        let (effects, self_scheduled) = (&report.effects, matches!(cause, Cause::Requeued));
        let window = WINDOW + self.hold();
        let recent = |at: Instant| now.saturating_duration_since(at) <= window;
        self.intents.retain(|_, (_, at)| recent(*at));
        if self.last_futile.is_some_and(|at| !recent(at)) {
            (self.futile_runs, self.last_futile) = (0, None);
        }

        let mut asked = HashMap::<u64, (u64, &Effect)>::default();
        for effect in effects.iter().filter(|effect| effect.before.is_some() || !self_scheduled) {
            let entry = asked.entry(digest((&effect.kind, &effect.after.key, effect.is_status))).or_insert((0, effect));
            entry.0 = digest((entry.0, effect.digest));
        }
        let mut futile = None;
        for (target, (intent, effect)) in asked {
            if self.intents.insert(target, (intent, now)).is_some_and(|(earlier, _)| earlier == intent) {
                futile = Some(effect);
            }
        }
        if futile.is_some() {
            (self.futile_runs, self.last_futile) = (self.futile_runs.saturating_add(1), Some(now));
            if self.futile_runs > FUTILE_RUNS_ALLOWED {
                return Some(Hold { delay: self.hold(), evidence: futile });
            }
        }
        let writes = !self_scheduled && (!report.deleted.is_empty() || !effects.is_empty());
        let too_many = writes
            && !self.writing_runs.get_or_insert(Bucket::full(now)).try_take(WRITING_RUNS_ALLOWED, WRITING_PERIOD, now);
        // Twice the period, because the run after the hold finds a token and is not held.
        too_many.then(|| Hold { delay: WRITING_PERIOD * 2, evidence: effects.last() })
    }

    fn hold(&self) -> Duration {
        match self.futile_runs.checked_sub(FUTILE_RUNS_ALLOWED + 1) {
            Some(doublings) => FIRST_HOLD.saturating_mul(1 << doublings.min(16)).min(LONGEST_HOLD),
            None => Duration::ZERO,
        }
    }
}

/// Names the fields that a write changed, never their values, and who else writes them.
pub(super) fn explain(effect: &Effect, us: &str) -> String {
    let Effect { kind, before, after, .. } = effect;
    let Some(before) = before else {
        return format!("{kind} {} has to be made again and again; find who deletes it", after.key);
    };
    let difference = Difference::between(kind, before, after);
    let fields: Vec<_> = difference.fields().into_iter().take(3).collect();
    let fields = if fields.is_empty() { "the ownership of fields".into() } else { fields.join(", ") };
    let culprit = match difference.rival(us) {
        Some(manager) => format!("{manager:?} writes it too; leave the field to one of the two"),
        None => {
            "no other manager writes it; make the reconciler's output the same each time (a HashMap's order is not)"
                .into()
        }
    };
    format!("{fields} of {kind} {} keeps changing, and {culprit}", after.key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fixtures::{Sample, kind};

    fn effect(intent: u64) -> Report {
        let record = Sample::new("d", 1, 1).record();
        let effect =
            Effect { kind: kind(), is_status: false, digest: intent, before: Some(record.clone()), after: record };
        Report { effects: vec![effect], ..Report::default() }
    }

    /// How many runs fit in a minute if each is woken as soon as it may be.
    fn runs_in_a_minute(intent: impl Fn(u64) -> u64, cause: Cause) -> u64 {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let (mut now, mut runs) = (start, 0);
        while now < start + Duration::from_secs(60) {
            runs += 1;
            now += pace.judge(&effect(intent(runs)), &cause, now).map_or(Duration::from_millis(10), |hold| hold.delay);
        }
        runs
    }

    #[test]
    fn a_write_that_is_undone_again_and_again_is_slowed_most() {
        // Six runs at once, and then holds that double from 250 ms: the eighth of them passes the minute.
        assert_eq!(runs_in_a_minute(|_| 7, Cause::Stream), 13);
        assert_eq!(runs_in_a_minute(|_| 7, Cause::Requeued), 13);
    }

    #[test]
    fn writers_that_answer_each_other_with_new_values_are_slowed_unless_the_reconciler_asked() {
        assert!((100..250).contains(&runs_in_a_minute(|run| run, Cause::Stream)));
        assert_eq!(runs_in_a_minute(|run| run, Cause::Requeued), 6000);
    }

    #[test]
    fn repairs_that_are_far_apart_are_never_held() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        assert!(
            (0..100).all(|n| pace.judge(&effect(7), &Cause::Stream, start + Duration::from_secs(11 * n)).is_none())
        );
    }
}
