//! Finds the interests that a step matches, without looking at the others.
//!
//! Each interest is filed under something that every matching object must have: its key, one of its labels, or an
//! index value. A step then looks only under what its own object has. The files are named by digests, so two may
//! share one, and every candidate is checked.

use super::exclusions::Exclusions;
use crate::{
    journal::{Interest, Subject},
    model::{CacheId, HashMap, HashSet, Key, digest, labels::Test},
    object::Record,
    store::{Lookup, Step},
};
use std::sync::Arc;

#[derive(Hash)]
enum Heading<'a> {
    Key(&'a Key),
    Label(&'a str, &'a str),
    HasLabel(&'a str),
    /// `None` is for an object whose values cannot be computed.
    Indexed(u64, Option<&'a str>),
    Anything,
}

fn file(cache: CacheId, namespace: Option<&str>, mark: Heading<'_>) -> u64 {
    digest((cache, namespace, mark))
}

struct Filed {
    files: Vec<u64>,
    /// Its group, if it is among the exclusions.
    group: Option<u64>,
    primaries: HashSet<Key>,
}

#[derive(Default)]
pub struct Interests {
    /// Equal interests of different primaries are one entry.
    all: HashMap<Arc<Interest>, Filed>,
    files: HashMap<u64, HashSet<Arc<Interest>>>,
    exclusions: Exclusions,
    /// By cache, how many queries there are. Most caches have none, and their steps then skip the labels.
    queries: HashMap<CacheId, usize>,
    /// By cache and index, how to compute an object's values, and how many queries need them.
    indexes: HashMap<(CacheId, u64), (Lookup, usize)>,
}

impl Interests {
    pub fn add(&mut self, interest: Arc<Interest>, primary: &Key) -> Arc<Interest> {
        let interest = self.all.get_key_value(&interest).map_or(interest, |(known, _)| known.clone());
        if !self.all.contains_key(&interest) {
            let files = self.choose_files(&interest);
            let group = self.exclusions.add(&interest, &files);
            for file in files.iter().filter(|_| group.is_none()) {
                self.files.entry(*file).or_default().insert(interest.clone());
            }
            if let Subject::Query(query) = &interest.subject {
                *self.queries.entry(interest.cache).or_default() += 1;
                if let Some(lookup) = query.lookups.first() {
                    self.indexes.entry((interest.cache, lookup.index.id)).or_insert_with(|| (lookup.clone(), 0)).1 += 1;
                }
            }
            self.all.insert(interest.clone(), Filed { files, group, primaries: HashSet::default() });
        }
        self.all.get_mut(&interest).map(|filed| filed.primaries.insert(primary.clone()));
        interest
    }

    pub fn remove(&mut self, interest: &Interest, primary: &Key) {
        if !self
            .all
            .get_mut(interest)
            .is_some_and(|filed| filed.primaries.remove(primary) && filed.primaries.is_empty())
        {
            return;
        }
        let Some(Filed { files, group, .. }) = self.all.remove(interest) else { return };
        if let Some(group) = group {
            self.exclusions.remove(interest, &files, group);
        }
        for file in files {
            if self.files.get_mut(&file).is_some_and(|filed| filed.remove(interest) && filed.is_empty()) {
                self.files.remove(&file);
            }
        }
        if let Subject::Query(query) = &interest.subject {
            self.queries.entry(interest.cache).and_modify(|count| *count -= 1);
            if let Some(lookup) = query.lookups.first() {
                self.indexes.entry((interest.cache, lookup.index.id)).and_modify(|(_, count)| *count -= 1);
            }
        }
    }

    fn choose_files(&self, Interest { cache, subject, .. }: &Interest) -> Vec<u64> {
        let query = match subject {
            Subject::Key(key) => return vec![file(*cache, None, Heading::Key(key))],
            Subject::Query(query) => query,
        };
        let file = |mark| file(*cache, query.namespace.as_deref(), mark);
        if let Some(Lookup { index, value, .. }) = query.lookups.first() {
            return vec![file(Heading::Indexed(index.id, Some(value))), file(Heading::Indexed(index.id, None))];
        }
        let choices = query.labels.requirements().filter_map(|requirement| match &requirement.test {
            Test::In(values) => {
                Some(values.iter().map(|value| file(Heading::Label(&requirement.key, value))).collect())
            }
            Test::Exists | Test::Above(_) | Test::Below(_) => Some(vec![file(Heading::HasLabel(&requirement.key))]),
            Test::NotIn(_) | Test::Missing => None,
        });
        // The emptiest, so that `app=web,instance=<name>` for many primaries does not pile up under `app=web`.
        let crowd_in = |file: &u64| self.files.get(file).map_or(0, HashSet::len) + self.exclusions.crowd(*file);
        let crowd = |files: &Vec<u64>| files.iter().map(crowd_in).sum::<usize>();
        choices.min_by_key(crowd).unwrap_or_else(|| vec![file(Heading::Anything)])
    }

    /// The interests whose answers the step changes.
    pub fn changed_by(&self, cache: CacheId, step: &Step) -> Vec<Arc<Interest>> {
        let mut changed = self.candidates(cache, step);
        changed.retain(|interest| interest.cache == cache && interest.is_changed_by(step));
        changed
    }

    pub fn primaries(&self, interest: &Interest) -> impl Iterator<Item = &Key> {
        self.all.get(interest).into_iter().flat_map(|filed| &filed.primaries)
    }

    fn candidates(&self, cache: CacheId, step: &Step) -> Vec<Arc<Interest>> {
        let mut files = vec![file(cache, None, Heading::Key(&step.key))];
        if self.queries.get(&cache).is_some_and(|count| *count > 0) {
            step.states().for_each(|state| self.files_of(cache, state, &mut files));
            files.sort_unstable();
            files.dedup();
        }
        let plain = files.iter().filter_map(|file| self.files.get(file)).flatten();
        plain.chain(files.iter().flat_map(|file| self.exclusions.candidates(*file, step))).cloned().collect()
    }

    fn files_of(&self, cache: CacheId, record: &Arc<Record>, files: &mut Vec<u64>) {
        let in_use = self.indexes.iter().filter(|((of, _), (_, count))| *of == cache && *count > 0);
        let indexed: Vec<_> = in_use.map(|((_, id), (lookup, _))| (*id, lookup.values(record))).collect();
        for namespace in [None].into_iter().chain(record.key.namespace().map(Some)) {
            let mut look = |mark| files.push(file(cache, namespace, mark));
            look(Heading::Anything);
            for (key, value) in record.labels() {
                look(Heading::Label(key, value));
                look(Heading::HasLabel(key));
            }
            for (id, values) in &indexed {
                match values {
                    Some(values) => values.iter().for_each(|value| look(Heading::Indexed(*id, Some(value)))),
                    None => look(Heading::Indexed(*id, None)),
                }
            }
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && self.files.is_empty() && self.exclusions.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{journal::Aspect, model::Labels, store::Query, testing::fixtures::Sample};

    fn with_selectors(selector: impl Fn(u32) -> String) -> Interests {
        let mut interests = Interests::default();
        for n in 0..10_000 {
            let subject = Subject::Query(Query { labels: Labels::from(selector(n)).0.unwrap(), ..Query::default() });
            interests
                .add(Arc::new(Interest { cache: CacheId(0), subject, aspect: Aspect::Whole }), &n.to_string().into());
        }
        interests
    }

    /// How many interests the deletion of such an object looks at, and whom it concerns.
    fn hear(interests: &Interests, labels: &[(&str, &str)]) -> (usize, Vec<String>) {
        let record = labels.iter().fold(Sample::new("d", 1, 1), |it, (key, value)| it.label(key, value)).record();
        let step = Step { key: record.key.clone(), before: Some(record), after: None, version: None, relisted: false };
        let changed = interests.changed_by(CacheId(0), &step);
        let concerned = changed.iter().flat_map(|interest| interests.primaries(interest)).map(Key::to_string);
        (interests.candidates(CacheId(0), &step).len(), concerned.collect())
    }

    #[test]
    fn a_change_looks_at_few_interests_however_many_share_a_label() {
        let interests = with_selectors(|n| format!("app=web,instance=i{n}"));
        assert_eq!(hear(&interests, &[("app", "web"), ("instance", "i77")]), (2, vec!["77".into()]));
    }

    #[test]
    fn a_change_that_many_negative_selectors_rule_out_looks_at_none_of_them() {
        let interests = with_selectors(|n| match n % 2 {
            0 => format!("tier notin (system,test,t{n})"),
            _ => format!("app=web,!ignored,!only-{n}"),
        });
        for tier in ["system", "test"] {
            assert_eq!(hear(&interests, &[("tier", tier), ("app", "web"), ("ignored", "")]), (0, vec![]));
        }
        assert_eq!(hear(&interests, &[("tier", "t4")]).1.len(), 4999);
        assert_eq!(hear(&interests, &[("tier", "test"), ("app", "web"), ("only-3", "")]).1.len(), 4999);
    }
}
