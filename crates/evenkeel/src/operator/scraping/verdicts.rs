//! What the API server has lately said of each token. No I/O and no clock.

use sha2::{Digest, Sha256};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// As long as controller-runtime believes a TokenReview.
const ALLOWED_FOR: Duration = Duration::from_secs(60);
/// As long as it believes a SubjectAccessReview that denies.
const REFUSED_FOR: Duration = Duration::from_secs(30);
/// Of those that were allowed, and as many again of the others.
const MOST: usize = 1024;

/// Stands for a token. Whoever could find a collision would get in, so our quick digests will not do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Allowed,
    /// The token is nobody's.
    Unknown,
    Forbidden,
}

/// Each verdict, with its end. One that has ended stays until its room is needed.
type Shelf = BTreeMap<Fingerprint, (Verdict, Instant)>;

/// Anybody can cause refusals, so they never take the room of a token that was allowed.
#[derive(Default)]
pub(super) struct Verdicts {
    allowed: Shelf,
    refused: Shelf,
}

impl Verdicts {
    pub fn get(&self, token: Fingerprint, now: Instant) -> Option<Verdict> {
        let (verdict, end) = self.allowed.get(&token).or_else(|| self.refused.get(&token))?;
        (now < *end).then_some(*verdict)
    }

    /// Whether its last verdict, however old, let it in.
    pub fn was_allowed(&self, token: Fingerprint) -> bool {
        self.allowed.contains_key(&token)
    }

    /// `asked` is when the review began, since what it found may be that old.
    pub fn remember(&mut self, token: Fingerprint, verdict: Verdict, asked: Instant) {
        self.forget(token);
        let (shelf, life) = match verdict {
            Verdict::Allowed => (&mut self.allowed, ALLOWED_FOR),
            Verdict::Unknown | Verdict::Forbidden => (&mut self.refused, REFUSED_FOR),
        };
        if shelf.len() >= MOST
            && let Some((&oldest, _)) = shelf.iter().min_by_key(|(_, (_, end))| *end)
        {
            shelf.remove(&oldest);
        }
        shelf.insert(token, (verdict, asked + life));
    }

    pub fn forget(&mut self, token: Fingerprint) {
        self.allowed.remove(&token);
        self.refused.remove(&token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env;

    #[test]
    fn a_verdict_ends_and_a_later_one_replaces_it() {
        let (mut verdicts, token, start) = (Verdicts::default(), Fingerprint::of("a"), env::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        verdicts.remember(token, Verdict::Allowed, at(0));
        assert_eq!([59, 60].map(|seconds| verdicts.get(token, at(seconds))), [Some(Verdict::Allowed), None]);
        assert!(verdicts.was_allowed(token) && verdicts.get(Fingerprint::of("b"), at(0)).is_none());

        verdicts.remember(token, Verdict::Forbidden, at(10));
        assert_eq!([39, 40].map(|seconds| verdicts.get(token, at(seconds))), [Some(Verdict::Forbidden), None]);
        assert!(!verdicts.was_allowed(token));
    }

    #[test]
    fn the_oldest_makes_room_and_refusals_never_push_out_a_token_that_was_allowed() {
        let (mut verdicts, start) = (Verdicts::default(), env::now());
        let token = |number: usize| Fingerprint::of(&number.to_string());
        let fill = |verdicts: &mut Verdicts, verdict, from: usize| {
            for number in from..=from + MOST {
                verdicts.remember(token(number), verdict, start + Duration::from_micros(number as u64));
            }
        };
        fill(&mut verdicts, Verdict::Allowed, 0);
        fill(&mut verdicts, Verdict::Unknown, 5000);
        assert_eq!((verdicts.allowed.len(), verdicts.refused.len()), (MOST, MOST));
        assert_eq!(
            [0, 1, 5000, 5001].map(|number| verdicts.get(token(number), start)),
            [None, Some(Verdict::Allowed), None, Some(Verdict::Unknown)]
        );
    }
}
