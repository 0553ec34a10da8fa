//! A table's records in the order of their keys, by label, so that a list costs what it returns.
//!
//! It holds only what lists have asked for. Headings are digests, so two may be the same, and the caller checks each find.

use super::query::Query;
use crate::{
    model::{
        HashSet, Key, digest,
        labels::{Requirement, Test},
    },
    object::Record,
};
use std::{collections::BTreeMap, sync::Arc};

/// Each new label costs a pass over the table. After this many, one last pass files all the labels.
const MOST_CHOSEN_LABELS: usize = 8;

#[derive(Hash)]
enum Heading<'a> {
    Everything,
    Label(&'a str, &'a str),
    HasLabel(&'a str),
}

#[derive(Default)]
pub(super) struct Catalog {
    entries: BTreeMap<(u64, Key), Arc<Record>>,
    coverage: Coverage,
}

#[derive(Default)]
struct Coverage {
    everything: bool,
    labels: HashSet<String>,
}

impl Coverage {
    fn has_label(&self, key: &str) -> bool {
        self.labels.len() > MOST_CHOSEN_LABELS || self.labels.contains(key)
    }

    fn headings<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = u64> {
        let labels = record.labels().take_while(|_| !self.labels.is_empty()).filter(|(key, _)| self.has_label(key));
        let labels = labels.flat_map(|(key, value)| [Heading::Label(key, value), Heading::HasLabel(key)]);
        self.everything.then_some(Heading::Everything).into_iter().chain(labels).map(digest)
    }
}

/// The headings of which a matching object has one. `None` if it may lack the label.
fn headings_for(Requirement { key, test }: &Requirement) -> Option<Vec<u64>> {
    match test {
        Test::In(values) => Some(values.iter().map(|value| digest(Heading::Label(key, value))).collect()),
        Test::Exists | Test::Above(_) | Test::Below(_) => Some(vec![digest(Heading::HasLabel(key))]),
        Test::NotIn(_) | Test::Missing => None,
    }
}

impl Catalog {
    pub fn insert(&mut self, record: &Arc<Record>) {
        let entries = self.coverage.headings(record).map(|heading| ((heading, record.key.clone()), record.clone()));
        self.entries.extend(entries);
    }

    pub fn remove(&mut self, record: &Record) {
        for heading in self.coverage.headings(record) {
            self.entries.remove(&(heading, record.key.clone()));
        }
    }

    /// Files what this query needs, if that is new.
    pub fn prepare<'a>(&mut self, query: &Query, all: impl Iterator<Item = &'a Arc<Record>>) {
        let coverage = &mut self.coverage;
        let before = (coverage.everything, coverage.labels.len());
        let mut wanted = query.labels.requirements().filter(|requirement| !requirement.is_negative()).peekable();
        coverage.everything |= wanted.peek().is_none();
        for requirement in wanted {
            if !coverage.has_label(&requirement.key) {
                coverage.labels.insert(requirement.key.clone());
            }
        }
        if before != (coverage.everything, coverage.labels.len()) {
            let coverage = &*coverage;
            let entries =
                |it: &'a Arc<Record>| coverage.headings(it).map(|heading| ((heading, it.key.clone()), it.clone()));
            self.entries = all.flat_map(entries).collect();
        }
    }

    /// Few records, among which are all that match. They are sorted by key.
    pub fn candidates(&self, query: &Query) -> Vec<&Arc<Record>> {
        let namespace = query.namespace.as_deref();
        let choices: Vec<Vec<u64>> = query.labels.requirements().filter_map(headings_for).collect();
        let Some(headings) = self.rarest(&choices, namespace) else {
            return self.under(digest(Heading::Everything), namespace).collect();
        };
        let mut found: Vec<_> = headings.iter().flat_map(|heading| self.under(*heading, namespace)).collect();
        if headings.len() > 1 {
            found.sort_by(|a, b| a.key.cmp(&b.key));
            found.dedup_by(|a, b| a.key == b.key);
        }
        found
    }

    /// Walks them side by side until one ends, so that no common label is counted to its end.
    fn rarest<'a>(&self, choices: &'a [Vec<u64>], namespace: Option<&str>) -> Option<&'a Vec<u64>> {
        if choices.len() < 2 {
            return choices.first();
        }
        let walk = |headings: &'a Vec<u64>| headings.iter().flat_map(move |heading| self.under(*heading, namespace));
        let mut walks: Vec<_> = choices.iter().map(walk).collect();
        loop {
            if let Some(ended) = walks.iter_mut().position(|walk| walk.next().is_none()) {
                return choices.get(ended);
            }
        }
    }

    fn under<'a>(&'a self, heading: u64, namespace: Option<&str>) -> impl Iterator<Item = &'a Arc<Record>> {
        let from = self.entries.range((heading, Key::from_parts(namespace.unwrap_or_default(), ""))..);
        from.take_while(move |((at, key), _)| *at == heading && (namespace.is_none() || key.namespace() == namespace))
            .map(|(_, record)| record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::Labels,
        store::{Fact, Store},
        testing::{
            fixtures::{Sample, at},
            seeds::for_each_seed,
        },
    };

    fn query(labels: &str) -> Query {
        Query { labels: Labels::from(labels).into_selector().unwrap(), ..Query::default() }
    }

    #[test]
    fn a_list_looks_only_at_the_objects_with_its_rarest_label() {
        let record =
            |n: u32| Sample::new(&n.to_string(), 1, 1).label("app", "web").label("of", &n.to_string()).record();
        let (records, mut catalog): (Vec<_>, _) = ((0..1000).map(record).collect(), Catalog::default());
        for (labels, expected) in [("app=web,of=7", 1), ("app,of in (7,8),x!=y", 2), ("app=web,rare", 0), ("", 1000)] {
            catalog.prepare(&query(labels), records.iter());
            assert_eq!(catalog.candidates(&query(labels)).len(), expected, "{labels}");
        }
    }

    #[test]
    fn a_selection_is_what_a_scan_would_find_in_the_order_of_the_keys() {
        for_each_seed(200, |mut random| {
            let mut store = Store::default();
            for version in 1..150 {
                let (name, label) = (random.u8(..20).to_string(), format!("k{}", random.u8(..11)));
                let sample =
                    |version| Sample::new(&name, 1, version).label("k0", "0").label(&label, &(version % 3).to_string());
                match random.u8(..5) {
                    0 => store.remove(&sample(version).record().key, at(version), &mut Vec::new()),
                    1 => {
                        let ahead = sample(version + 9).record();
                        store.offer(&ahead.key.clone(), Fact::Present(ahead), &mut Vec::new());
                    }
                    _ => store.put(sample(version).record(), &mut Vec::new()),
                }
                let forms = ["K=1", "K in (0,2)", "K", "!K", "K!=1", "K>0", "k0=0,K=2", ""];
                let query = query(&forms[random.usize(..forms.len())].replace('K', &format!("k{}", random.u8(..11))));
                let mut scanned: Vec<_> = store.records(None).filter(|it| query.matches_head(it)).cloned().collect();
                scanned.sort_by(|a, b| a.key.cmp(&b.key));
                assert_eq!(format!("{:?}", store.select(&query)), format!("{scanned:?}"), "{query}");
            }
        });
    }
}
