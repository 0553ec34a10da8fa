//! Several watches of one kind, as one cache.
//!
//! Each key belongs to exactly one feed, by its namespace and name alone. So no object ever passes from one feed to
//! another, and all that holds for a feed holds for the cache. Where alternatives overlap in another way, their feed asks
//! the server for what they have in common, and drops what matches none of them.

use super::{CacheSpec, Error, Result, Selector, alternative::Alternative, fields::Fields};
use std::{collections::BTreeSet, sync::Arc};

impl CacheSpec {
    /// The same kind and shape, with the objects that match any of these.
    pub fn of_any(&self, alternatives: Vec<Alternative>) -> Result<Self> {
        let everything = Self { metadata_only: self.metadata_only, ..Self::everything(self.kind.clone()) };
        if let [only] = &alternatives[..] {
            let Alternative { namespaces, labels, fields } = only.clone();
            return Ok(Self { namespaces, labels, fields, ..everything });
        }
        let named: Option<Vec<_>> = alternatives.iter().map(|it| it.namespaces.as_deref()).collect();
        let namespaces = named.map(|named| Arc::new(named.into_iter().flatten().cloned().collect()));
        let spec = Self { namespaces, alternatives, ..everything };
        if spec.feeds().iter().flat_map(|feed| &feed.alternatives).any(|it| it.fields.need_the_object()) {
            return Err(Error::misuse(format!(
                "the watches of `{spec}` share a namespace, and differ in a field that only the server can select by; \
                 give them the same `fields`, or tell them apart by labels, names or namespaces"
            )));
        }
        Ok(spec)
    }

    /// The same, with these namespaces wherever it names none.
    pub fn by_default_in(&self, namespaces: Option<&BTreeSet<String>>) -> Result<Self> {
        let default = || namespaces.cloned().map(Arc::new);
        if self.alternatives.is_empty() {
            return Ok(Self { namespaces: self.namespaces.clone().or_else(default), ..self.clone() });
        }
        let limit = |it: &Alternative| Alternative { namespaces: it.namespaces.clone().or_else(default), ..it.clone() };
        self.of_any(self.alternatives.iter().map(limit).collect())
    }

    /// Its selectors, for a read beyond its namespaces.
    pub fn in_any_namespace(&self) -> Self {
        let mut spec = self.in_namespace(None);
        spec.alternatives.iter_mut().for_each(|it| it.namespaces = None);
        spec
    }

    /// Sorted by namespace, with those for all other namespaces first.
    pub(super) fn feeds_of_alternatives(&self) -> Vec<Self> {
        let named = self.alternatives.iter().flat_map(|it| it.namespaces.as_deref()).flatten();
        let named: BTreeSet<&str> = named.map(String::as_str).collect();
        let mut feeds = self.feeds_in(None);
        for feed in &mut feeds {
            feed.fields = named.iter().fold(std::mem::take(&mut feed.fields), |fields, it| fields.and_not_in(it));
        }
        feeds.extend(named.into_iter().flat_map(|namespace| self.feeds_in(Some(namespace))));
        feeds
    }

    /// A right that is limited to some names allows only a watch of one name.
    fn feeds_in(&self, namespace: Option<&str>) -> Vec<Self> {
        let here = || self.alternatives.iter().filter(move |it| it.covers(namespace));
        match here().map(|it| it.fields.name()).collect::<Option<BTreeSet<_>>>() {
            None => vec![self.one_feed(namespace, here())],
            Some(names) => {
                let feed = |name| self.one_feed(namespace, here().filter(move |it| it.fields.name() == Some(name)));
                names.into_iter().map(feed).collect()
            }
        }
    }

    fn one_feed<'a>(&self, namespace: Option<&str>, each: impl Iterator<Item = &'a Alternative> + Clone) -> Self {
        let labels = each.clone().map(|it| it.labels.clone()).reduce(Selector::shared_with).unwrap_or_default();
        let fields = each.clone().map(|it| it.fields.clone()).reduce(Fields::shared_with).unwrap_or_default();
        let rest = |it: &Alternative| Alternative {
            namespaces: None,
            labels: it.labels.without(&labels),
            fields: it.fields.without(&fields),
        };
        let mut alternatives: Vec<_> = each.map(rest).collect();
        if alternatives.contains(&Alternative::default()) {
            alternatives.clear();
        }
        Self { labels, fields, alternatives, ..self.in_namespace(namespace) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Labels};

    /// Each is namespaces, labels and fields.
    fn feeds(alternatives: &[(&str, &str, &str)]) -> Result<Vec<String>> {
        let alternative = |(namespaces, labels, fields): &(&str, &str, &str)| Alternative {
            namespaces: (!namespaces.is_empty()).then(|| Arc::new(namespaces.split(',').map(Into::into).collect())),
            labels: Labels::from(*labels).into_selector().unwrap(),
            fields: Fields::parse(fields).unwrap(),
        };
        let spec = CacheSpec::everything(Kind::namespaced("v1", "Pod", "pods"));
        let spec = spec.of_any(alternatives.iter().map(alternative).collect())?;
        Ok(spec.feeds().iter().map(|feed| feed.to_string().replace("v1/pods ", "")).collect())
    }

    #[test]
    fn each_key_has_one_feed_which_asks_for_no_more_than_it_must() {
        let apart = feeds(&[("trust", "", ""), ("", "copy", "")]).unwrap();
        assert_eq!(apart, ["with copy where metadata.namespace!=trust", "in trust"]);
        let overlapping = feeds(&[("x,y", "app,a", ""), ("y", "app,b", "")]).unwrap();
        assert_eq!(overlapping, ["in x with a,app", "in y with app [with a] [with b]"]);
        let named = feeds(&[("x", "", "metadata.name=a"), ("x", "", "metadata.name=b")]).unwrap();
        assert_eq!(named, ["in x where metadata.name=a", "in x where metadata.name=b"]);
    }

    #[test]
    fn watches_that_only_the_server_could_tell_apart_are_refused() {
        assert!(feeds(&[("x", "", ""), ("", "", "spec.nodeName=a")]).is_ok());
        assert!(feeds(&[("x", "app", ""), ("", "", "spec.nodeName=a")]).is_err());
    }
}
