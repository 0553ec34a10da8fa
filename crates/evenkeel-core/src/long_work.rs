//! Which long work each primary has, and what a run that asks for some is told.

use crate::model::HashMap;

/// `H` keeps the work going for as long as it lives, `T` is its result and `E` its failure. None of them is dropped in
/// here, since that may run the user's code.
pub struct Roster<H, T, E> {
    /// By the primary's UID, and by name.
    entries: HashMap<String, HashMap<String, Entry<H, T, E>>>,
    starts: u64,
}

pub struct Entry<H, T, E> {
    /// `None` once it is no longer wanted. It stays, so that a successor can wait for its end.
    id: Option<String>,
    /// Tells this start from any other under its name.
    serial: u64,
    /// In a row, under this id.
    failures: u32,
    pub state: State<H, T, E>,
}

pub enum State<H, T, E> {
    Running(H),
    Succeeded(T),
    /// No run has been told yet.
    Failed(E),
    /// The next run that asks starts it again.
    Spent,
}

pub enum Answer<H, T, E> {
    Running,
    Succeeded(T),
    Failed(E),
    /// The asker is to start it, after the backoff for its failures and once what it replaces has ended.
    Start {
        serial: u64,
        failures: u32,
        replaces: Option<Entry<H, T, E>>,
    },
}

impl<H, T, E> Default for Roster<H, T, E> {
    fn default() -> Self {
        Self { entries: HashMap::default(), starts: 0 }
    }
}

impl<H, T: Clone, E> Roster<H, T, E> {
    /// `hold` is called only for a start.
    pub fn ask(&mut self, uid: &str, name: &str, id: String, hold: impl FnOnce() -> H) -> Answer<H, T, E> {
        let (named, mut failures) = (self.entries.entry(uid.into()).or_default(), 0);
        if let Some(entry) = named.get_mut(name).filter(|entry| entry.id.as_ref() == Some(&id)) {
            match &entry.state {
                State::Running(_) => return Answer::Running,
                State::Succeeded(result) => return Answer::Succeeded(result.clone()),
                State::Failed(_) | State::Spent => failures = entry.failures,
            }
            if let State::Failed(failure) = std::mem::replace(&mut entry.state, State::Spent) {
                return Answer::Failed(failure);
            }
        }
        self.starts += 1;
        let entry = Entry { id: Some(id), serial: self.starts, failures, state: State::Running(hold()) };
        Answer::Start { serial: self.starts, failures, replaces: named.insert(name.into(), entry) }
    }

    /// Gives back the state that this replaces or, as an error, `end` itself if the work is no longer wanted.
    pub fn ended(
        &mut self,
        uid: &str,
        name: &str,
        serial: u64,
        end: State<H, T, E>,
    ) -> Result<State<H, T, E>, State<H, T, E>> {
        let entry = self.entries.get_mut(uid).and_then(|named| named.get_mut(name));
        let Some(entry) = entry.filter(|entry| entry.serial == serial && entry.id.is_some()) else { return Err(end) };
        entry.failures = entry.failures.saturating_add(matches!(end, State::Failed(_)).into());
        Ok(std::mem::replace(&mut entry.state, end))
    }

    /// Gives its state, for the caller to cancel or to empty.
    pub fn give_up(&mut self, uid: &str, name: &str) -> Option<&mut State<H, T, E>> {
        let entry = self.entries.get_mut(uid)?.get_mut(name)?;
        entry.id = None;
        Some(&mut entry.state)
    }

    /// Its primary has gone.
    pub fn remove_all(&mut self, uid: &str) -> Vec<Entry<H, T, E>> {
        self.entries.remove(uid).into_iter().flat_map(HashMap::into_values).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(roster: &mut Roster<(), u8, &'static str>, id: &str) -> String {
        match roster.ask("uid", "backup", id.into(), || ()) {
            Answer::Running => "running".into(),
            Answer::Succeeded(result) => result.to_string(),
            Answer::Failed(failure) => failure.into(),
            Answer::Start { serial, failures, .. } => format!("start {serial} after {failures}"),
        }
    }

    #[test]
    fn a_result_stays_a_failure_is_told_once_and_replaced_work_has_no_say() {
        let roster = &mut Roster::default();
        assert_eq!([ask(roster, "a"), ask(roster, "a")], ["start 1 after 0", "running"]);
        assert!(roster.ended("uid", "backup", 1, State::Failed("full")).is_ok());
        assert_eq!(
            [ask(roster, "a"), ask(roster, "a"), ask(roster, "b")],
            ["full", "start 2 after 1", "start 3 after 0"]
        );
        assert!(roster.ended("uid", "backup", 2, State::Succeeded(2)).is_err());
        assert!(roster.ended("uid", "backup", 3, State::Succeeded(3)).is_ok());
        assert_eq!([ask(roster, "b"), ask(roster, "b")], ["3", "3"]);
        assert!(roster.give_up("uid", "backup").is_some());
        assert!(matches!(roster.ask("uid", "backup", "b".into(), || ()), Answer::Start { replaces: Some(_), .. }));
    }
}
