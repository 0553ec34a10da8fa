use crate::model::{Error, ErrorKind, backoff::REMINDER};
use std::time::{Duration, Instant};

/// The requests about a Lease that have failed in a row.
#[derive(Default)]
pub struct Trouble(Option<Spell>);

struct Spell {
    last: Error,
    since: Instant,
    reported: Instant,
}

impl Trouble {
    pub fn end(&mut self) {
        self.0 = None;
    }

    /// Says whether it is worth a line in the log.
    pub fn note(&mut self, error: Error, now: Instant) -> bool {
        let known = self.0.take().filter(|spell| spell.last.kind() == error.kind());
        let reported = known.as_ref().map(|spell| spell.reported).filter(|reported| now - *reported < REMINDER);
        let since = known.map_or(now, |spell| spell.since);
        self.0 = Some(Spell { last: error, since, reported: reported.unwrap_or(now) });
        reported.is_none()
    }

    /// A process that has been refused for this long would never get to work.
    pub fn reason_to_give_up(&self, patience: Duration, now: Instant) -> Option<Error> {
        let Spell { last, since, .. } = self.0.as_ref()?;
        let is_refusal = !last.is_passing() && !last.is(ErrorKind::OutcomeUnknown);
        (is_refusal && now - *since >= patience)
            .then(|| last.clone().during(format_args!("gave up on the election after {patience:?}")))
    }

    pub fn why_it_expired(&self, renew: Duration) -> String {
        match &self.0 {
            Some(spell) => format!("it was not renewed within {renew:?}: {}", spell.last),
            None => format!("it was not renewed within {renew:?}, as when a process is paused or starved"),
        }
    }
}
