//! The interests whose selectors rule labels out, grouped so that a step which they all rule out looks at none.
//!
//! An interest joins the group of the label that most others rule out too. A step passes over a group if each of its
//! states has a label that every member rules out.

use crate::{
    journal::{Interest, Subject},
    model::{HashMap, HashSet, digest, labels::Test},
    object::Record,
    store::Step,
};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Exclusions {
    /// By file, and then by the label that gives the group its name.
    files: HashMap<u64, HashMap<u64, Group>>,
    ruled_out: Tally,
}

#[derive(Default)]
struct Group {
    members: HashSet<Arc<Interest>>,
    ruled_out: Tally,
}

/// How many interests rule out each label.
#[derive(Default)]
struct Tally(HashMap<u64, usize>);

impl Tally {
    fn of(&self, label: u64) -> usize {
        self.0.get(&label).copied().unwrap_or(0)
    }

    fn add(&mut self, labels: &[u64]) {
        labels.iter().for_each(|label| *self.0.entry(*label).or_default() += 1);
    }

    fn remove(&mut self, labels: &[u64]) {
        for label in labels {
            match self.0.get_mut(label) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.0.remove(label)),
            }
        }
    }
}

/// Without a value, it stands for any.
fn label(key: &str, value: Option<&str>) -> u64 {
    digest((key, value))
}

fn labels_of(record: &Record) -> impl Iterator<Item = u64> {
    record.labels().flat_map(|(key, value)| [label(key, None), label(key, Some(value))])
}

fn ruled_out_by(interest: &Interest) -> Vec<u64> {
    let Subject::Query(query) = &interest.subject else { return Vec::new() };
    let mut labels = Vec::new();
    for requirement in query.labels.requirements() {
        match &requirement.test {
            Test::NotIn(values) => labels.extend(values.iter().map(|value| label(&requirement.key, Some(value)))),
            Test::Missing => labels.push(label(&requirement.key, None)),
            _ => {}
        }
    }
    labels.sort_unstable();
    labels.dedup();
    labels
}

impl Exclusions {
    /// Returns its group, or `None` if it rules nothing out and so does not belong here.
    pub fn add(&mut self, interest: &Arc<Interest>, files: &[u64]) -> Option<u64> {
        let labels = ruled_out_by(interest);
        let name = labels.iter().copied().max_by_key(|label| self.ruled_out.of(*label))?;
        self.ruled_out.add(&labels);
        for file in files {
            let group = self.files.entry(*file).or_default().entry(name).or_default();
            if group.members.insert(interest.clone()) {
                group.ruled_out.add(&labels);
            }
        }
        Some(name)
    }

    pub fn remove(&mut self, interest: &Interest, files: &[u64], name: u64) {
        let labels = ruled_out_by(interest);
        self.ruled_out.remove(&labels);
        for file in files {
            let Some(groups) = self.files.get_mut(file) else { continue };
            let Some(group) = groups.get_mut(&name) else { continue };
            if group.members.remove(interest) {
                group.ruled_out.remove(&labels);
            }
            if group.members.is_empty() {
                groups.remove(&name);
            }
            if groups.is_empty() {
                self.files.remove(file);
            }
        }
    }

    /// About how many a step may have to look at in this file.
    pub fn crowd(&self, file: u64) -> usize {
        let some = |groups: &HashMap<u64, Group>| groups.values().take(4).map(|it| it.members.len()).sum::<usize>();
        self.files.get(&file).map_or(0, |groups| groups.len().max(some(groups)))
    }

    pub fn candidates<'a>(&'a self, file: u64, step: &'a Step) -> impl Iterator<Item = &'a Arc<Interest>> {
        let may_match = |group: &&Group| {
            let is_ruled_out =
                |state: &Record| labels_of(state).any(|it| group.ruled_out.of(it) == group.members.len());
            !step.states().all(|state| is_ruled_out(state))
        };
        self.files.get(&file).into_iter().flat_map(HashMap::values).filter(may_match).flat_map(|group| &group.members)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.ruled_out.0.is_empty()
    }
}
