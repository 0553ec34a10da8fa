//! When the thread for watches lets its sockets fill, since waking costs more than the work that it wakes for.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

/// The server writes each item of a list by itself. A watch's event is delayed by as much while one arrives.
const FOR_A_LIST: Duration = Duration::from_millis(2);
const FOR_CHURN: Duration = Duration::from_millis(10);
/// It is churn when so many events in a row have woken nobody, and have come faster than they would be gathered.
const CHURN: u32 = 64;

/// How often a change has woken some of the program's code.
static WAKE_UPS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static LISTING: Cell<bool> = const { Cell::new(false) };
    static EVENTS: Cell<u32> = const { Cell::new(0) };
    static STREAK: Cell<Option<Streak>> = const { Cell::new(None) };
}

/// Events that have woken nobody.
#[derive(Clone, Copy)]
struct Streak {
    wake_ups: u64,
    began: Instant,
    events: u32,
    is_churn: bool,
}

impl Streak {
    fn after(last: Option<Self>, events: u32, wake_ups: u64, now: Instant) -> Self {
        let fresh = |is_churn| Self { wake_ups, began: now, events: 0, is_churn };
        match last.filter(|last| last.wake_ups == wake_ups && now - last.began < FOR_CHURN * CHURN) {
            None => fresh(false),
            Some(last) if last.events + events >= CHURN => fresh(true),
            Some(last) => Self { events: last.events + events, ..last },
        }
    }
}

/// Notes that more of a list is on its way.
pub(crate) fn expect_more() {
    LISTING.set(true);
}

pub(crate) fn note_event() {
    EVENTS.set(CHURN.min(EVENTS.get() + 1));
}

/// A run has begun, or a waiter or a stream has been woken. Whoever waits for one change may wait for the next.
pub(crate) fn note_wake_up() {
    WAKE_UPS.fetch_add(1, Relaxed);
}

/// The thread has nothing to do.
pub(super) fn gather() {
    let events = EVENTS.take();
    if LISTING.take() {
        std::thread::sleep(FOR_A_LIST);
    } else if events > 0 {
        let streak = Streak::after(STREAK.get(), events, WAKE_UPS.load(Relaxed), super::world::now());
        STREAK.set(Some(streak));
        if streak.is_churn {
            std::thread::sleep(FOR_CHURN);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is churn after each of 200 events that come so many milliseconds apart.
    fn verdicts(gap: u64, wake_ups_before: impl Fn(u64) -> u64) -> Vec<bool> {
        let (start, mut streak) = (super::super::world::now(), None);
        let judge = |n| {
            let now = start + Duration::from_millis(n * gap);
            streak.insert(Streak::after(streak, 1, wake_ups_before(n), now)).is_churn
        };
        (0..200).map(judge).collect()
    }

    #[test]
    fn only_quick_events_that_wake_nobody_are_gathered() {
        assert_eq!(verdicts(2, |_| 0).iter().position(|is_churn| *is_churn), Some(64));
        assert!(!verdicts(11, |_| 0).contains(&true));
        assert!(!verdicts(2, |n| n / 50).contains(&true));
        assert_eq!(verdicts(2, |n| n / 100)[99..101], [true, false]);
    }
}
