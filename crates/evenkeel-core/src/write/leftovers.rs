//! Which of the places that a primary records its run has left, so that `prune_all` empties them.

use super::whereabouts::ChildScope;
use crate::model::{ClusterName, HashSet, Key, Kind};

/// Where one run has tried to own children, and where it could not tell what it wanted.
#[derive(Default)]
pub struct Intentions {
    tried: Vec<ChildScope>,
    /// By group and plural, in whatever cluster.
    failed: HashSet<(String, String, Key)>,
    is_unsure_of_all: bool,
    /// `None` is the controller's own cluster.
    unsure_of_clusters: HashSet<Option<ClusterName>>,
    /// By the kind's name in lower case, in whatever group, since a slip in either is a usual cause.
    unsure_of_kinds: HashSet<(Option<ClusterName>, String)>,
}

impl Intentions {
    /// Says whether that is the first time.
    pub fn tried(&mut self, place: &ChildScope) -> bool {
        let is_new = !self.tried.iter().rev().any(|known| known == place);
        self.tried.extend(is_new.then(|| place.clone()));
        is_new
    }

    pub fn places(&self) -> &[ChildScope] {
        &self.tried
    }

    /// A place that has been left may be the same cluster by another name, so such a child is spared there too.
    pub fn failed_to_own(&mut self, kind: &Kind, key: &Key) {
        self.failed.insert((kind.group().into(), kind.plural().into(), key.clone()));
    }

    pub fn has_failed_to_own(&self, kind: &Kind, key: &Key) -> bool {
        self.failed.contains(&(kind.group().into(), kind.plural().into(), key.clone()))
    }

    /// The run could not even say which cluster it meant.
    pub fn doubt_all(&mut self) {
        self.is_unsure_of_all = true;
    }

    /// It could not be reached or read, so the run may lack an `own` that it would have made.
    pub fn doubt_cluster(&mut self, cluster: Option<&ClusterName>) {
        self.unsure_of_clusters.insert(cluster.cloned());
    }

    pub fn doubt_kind(&mut self, cluster: Option<&ClusterName>, kind: &str) {
        self.unsure_of_kinds.insert((cluster.cloned(), kind.to_lowercase()));
    }

    pub fn is_unsure_of(&self, cluster: Option<&ClusterName>, kind: &Kind) -> bool {
        self.is_unsure_of_all
            || self.unsure_of_clusters.contains(&cluster.cloned())
            || self.unsure_of_kinds.contains(&(cluster.cloned(), kind.name().to_lowercase()))
    }

    /// Those of a primary's places that the run no longer wants.
    pub fn places_left(&self, recorded: &[ChildScope], declared: &[ChildScope]) -> Vec<ChildScope> {
        let clusters = |places: &[ChildScope]| -> HashSet<_> {
            places.iter().map(|place| place.destination.cluster.clone()).collect()
        };
        let (known, used) = (clusters(recorded), clusters(&self.tried));
        // A new name that leads nowhere may be a misspelling of any cluster that the run has not used. Home has no name.
        let may_be_misspelt = self.unsure_of_clusters.iter().any(|it| it.is_some() && !known.contains(it));
        let may_be_meant = |place: &ChildScope| {
            let cluster = &place.destination.cluster;
            may_be_misspelt && cluster.is_some() && !used.contains(cluster)
        };
        recorded.iter().filter(|place| self.has_left(place, declared) && !may_be_meant(place)).cloned().collect()
    }

    /// At home, a place with other namespaces has not been left: the operator's own may have changed.
    fn has_left(&self, recorded: &ChildScope, declared: &[ChildScope]) -> bool {
        let stands_for_it =
            |it: &ChildScope| it.includes(recorded) || (it.destination.is_home() && it.is_beside(recorded));
        !self.tried.iter().chain(declared).any(stands_for_it)
            && !self.is_unsure_of(recorded.destination.cluster.as_ref(), &recorded.kind())
    }
}
