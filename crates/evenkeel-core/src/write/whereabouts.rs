//! What a primary records of its children, before the first is made: where they may be.
//!
//! It records those by label, and those of kinds that the program does not declare. A finalizer of the same name as the
//! annotation holds the primary until the former have been deleted. So neither a crash nor a later program that no
//! longer uses their kind can strand one.

use super::{basis::Basis, host::Host, patch::PatchBody, writer::Writer};
use crate::{
    model::{
        CacheSpec, Destination, Error, ErrorKind, HashSet, Key, Kind, Result, key::LONGEST_NAME,
        kind::split_api_version, upstream::kube_core::PartialObjectMeta,
    },
    object::Record,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub const CHILDREN_PREFIX: &str = "children.evenkeel.dev/";
const FORMAT: u64 = 1;
/// How often the record meets a conflict before the run is repeated.
const RESENDS: usize = 5;
/// Whoever may edit a primary may write its record, and so must not be able to ask for more lists than this.
const MOST_LISTS: usize = 20_000;

/// Where one kind of child may be. `None` is any.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChildScope {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespaces: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    names: Option<BTreeSet<String>>,
    #[serde(flatten)]
    pub destination: Destination,
    /// They have owner references and no label, so the garbage collector sees to them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_reference: bool,
}

impl ChildScope {
    pub fn new(kind: &Kind, namespaces: Option<BTreeSet<String>>, names: Option<BTreeSet<String>>) -> Self {
        Self {
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            plural: kind.plural().into(),
            namespaced: kind.is_namespaced(),
            namespaces: namespaces.filter(|_| kind.is_namespaced()),
            names,
            destination: Destination::default(),
            by_reference: false,
        }
    }

    pub fn at(self, destination: Destination) -> Self {
        Self { destination, ..self }
    }

    pub fn held_by_reference(self) -> Self {
        Self { by_reference: true, ..self }
    }

    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind, &self.plural, self.namespaced)
    }

    pub fn covers(&self, key: &Key) -> bool {
        self.namespaces.as_ref().zip(key.namespace()).is_none_or(|(all, namespace)| all.contains(namespace))
            && self.names.as_ref().is_none_or(|all| all.contains(key.name()))
    }

    /// At any API version, since a later program may have moved on from one that is no longer served.
    pub fn includes(&self, other: &Self) -> bool {
        let has_all = |these: &Option<BTreeSet<String>>, those: &Option<BTreeSet<String>>| {
            these.as_ref().is_none_or(|these| those.as_ref().is_some_and(|those| those.is_subset(these)))
        };
        self.is_beside(other) && has_all(&self.namespaces, &other.namespaces) && has_all(&self.names, &other.names)
    }

    /// Whether they differ at most in their version, namespaces and names.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.plural == other.plural
            && self.destination == other.destination
            && self.by_reference == other.by_reference
            && split_api_version(&self.api_version).0 == split_api_version(&other.api_version).0
    }

    /// The same, in the namespaces of those beside it too. So namespaces that come and go add no entries.
    fn widened_by(mut self, recorded: &[Self]) -> Self {
        for other in recorded {
            if self.is_beside(other) && self.destination.is_home() && self.names == other.names {
                self.namespaces = self.namespaces.as_ref().zip(other.namespaces.as_ref()).map(|(ours, its)| ours | its);
            }
        }
        self
    }

    /// Without a label to select by, a list must stay where a reference could lead.
    fn could_be_recorded_by(&self, primary: &Key) -> bool {
        let is_beside = |own| self.namespaces.as_ref().is_some_and(|all| all.len() == 1 && all.contains(own));
        !self.by_reference || (self.destination.is_home() && primary.namespace().is_none_or(is_beside))
    }

    fn count_of_lists(&self) -> usize {
        [&self.namespaces, &self.names].map(|all| all.as_ref().map_or(1, BTreeSet::len)).iter().product()
    }

    /// Each list has a copy of these.
    fn longest_name(&self) -> usize {
        let names = [&self.namespaces, &self.names].into_iter().flatten().flatten();
        names.chain([&self.api_version, &self.kind, &self.plural]).map(String::len).max().unwrap_or_default()
    }

    /// The lists that find all that is there.
    pub fn lists(&self) -> Vec<CacheSpec> {
        let namespaces = self.namespaces.clone().map(Into::into);
        let feeds = CacheSpec { namespaces, metadata_only: true, ..CacheSpec::everything(self.kind()) }.feeds();
        let Some(names) = &self.names else { return feeds };
        let of_name = |feed: &CacheSpec, name| CacheSpec { fields: feed.fields.clone().and_name(name), ..feed.clone() };
        feeds.iter().flat_map(|feed| names.iter().map(move |name| of_name(feed, name))).collect()
    }
}

/// The name of the annotation and of the finalizer. Each manager has its own, since it alone can prove its children.
pub fn children_finalizer(manager: &str) -> String {
    // FNV-1a, which no release may change.
    let hash = manager.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let readable: String = manager.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(54).collect();
    format!("{CHILDREN_PREFIX}{}", format!("{readable}-{hash:08x}").trim_start_matches('-'))
}

/// What the primary records, after those of `declared`. A record that somebody has damaged counts as empty.
pub fn child_scopes(primary: &Record, kind: &Kind, manager: &str, declared: &[ChildScope]) -> Result<Vec<ChildScope>> {
    let (name, metadata) = (children_finalizer(manager), primary.decode_object::<PartialObjectMeta>(kind)?.metadata);
    let text = metadata.annotations.and_then(|mut annotations| annotations.remove(&name));
    let mut record: Value = text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    if record["format"].as_u64().is_some_and(|format| format > FORMAT) {
        return Err(Error::config(format!(
            "the annotation {name} of {kind} {} is from a later release of this operator; run that one",
            primary.key
        )));
    }
    let recorded = record.get_mut("places").and_then(|places| serde_json::from_value(places.take()).ok());
    let mut scopes: Vec<ChildScope> = recorded.unwrap_or_default();
    let mut seen = HashSet::default();
    scopes.retain(|scope| scope.could_be_recorded_by(&primary.key) && seen.insert(scope.clone()));
    if scopes.iter().map(ChildScope::count_of_lists).sum::<usize>() > MOST_LISTS {
        return Err(Error::invalid(format!(
            "the annotation {name} of {kind} {} names over {MOST_LISTS} places; remove it",
            primary.key
        )));
    }
    if scopes.iter().any(|scope| scope.longest_name() > LONGEST_NAME) {
        return Err(Error::invalid(format!(
            "the annotation {name} of {kind} {} has a name of over {LONGEST_NAME} bytes; remove it",
            primary.key
        )));
    }
    scopes.retain(|recorded| !declared.iter().any(|declared| declared.includes(recorded)));
    Ok([declared, &scopes].concat())
}

impl<H: Host> Writer<'_, H> {
    /// Sees to it that the primary with this UID records the scope, and has the finalizer if that needs it. Returns the
    /// scopes of which both now hold.
    pub async fn record_child_scope(&self, uid: &str, scope: &ChildScope) -> Result<Vec<ChildScope>> {
        let add = |primary: &Record, is_held: bool, places: &mut Vec<ChildScope>| {
            if primary.terminating && !is_held && !scope.by_reference {
                let message = format!(
                    "{} {} is terminating, so nothing would delete a child by label that it made now; use `apply`",
                    self.kind, self.key
                );
                return Err(Error::new(ErrorKind::Misuse, message));
            }
            if !places.iter().any(|known| known.includes(scope)) {
                let wider = scope.clone().widened_by(places);
                places.retain(|known| !wider.includes(known));
                places.insert(0, wider);
            }
            Ok(is_held || !scope.by_reference)
        };
        self.change_record(uid, add).await
    }

    /// The primary's children have left `emptied`, but for those in `wanted`, which may be narrower.
    pub async fn forget_child_scopes(&self, uid: &str, emptied: &[ChildScope], wanted: &[ChildScope]) -> Result<()> {
        let remove = |_: &Record, is_held: bool, places: &mut Vec<ChildScope>| {
            places.retain(|known| !emptied.contains(known));
            for place in wanted.iter().filter(|place| emptied.iter().any(|wider| wider.includes(place))) {
                if !places.iter().any(|known| known.includes(place)) {
                    places.push(place.clone());
                }
            }
            Ok(is_held)
        };
        self.change_record(uid, remove).await.map(drop)
    }

    /// `change` is told whether the primary has the finalizer, and says whether it must.
    async fn change_record(
        &self,
        uid: &str,
        change: impl Fn(&Record, bool, &mut Vec<ChildScope>) -> Result<bool>,
    ) -> Result<Vec<ChildScope>> {
        let (manager, mut conflicts) = (&self.options.manager, 0);
        let name = children_finalizer(manager);
        loop {
            let cached = self.host.cached(&self.key).await?;
            let primary = cached.record().filter(|it| it.uid() == uid).ok_or_else(|| self.conflict("it has gone"))?;
            let (is_held, recorded) =
                (primary.has_finalizer(self.kind, &name), child_scopes(primary, self.kind, manager, &[])?);
            let mut places = recorded.clone();
            let must_hold = change(primary, is_held, &mut places)?;
            let mut result = Ok(());
            if places != recorded || must_hold != is_held {
                let record = (!places.is_empty()).then(|| json!({"format": FORMAT, "places": places}).to_string());
                let mut patch = json!({"annotations": {&name: record}});
                if must_hold != is_held {
                    patch["finalizers"] = [self.finalizers_but(&name, primary)?, vec![name.clone()]].concat().into();
                }
                let (patch, basis) = (PatchBody::Merge(json!({"metadata": patch})), Basis::of(primary.clone()));
                result = self.finish(self.send_patch(&patch, &basis).await).await.map(drop);
            }
            places.retain(|place| must_hold || place.by_reference);
            match result {
                Err(error) if error.is_stale() && conflicts < RESENDS => conflicts += 1,
                result => return result.map(|()| places),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ClusterName, destination::Reference, labels::is_qualified_name};

    #[test]
    fn a_place_is_stored_in_a_form_that_never_changes() {
        let cluster = Some(ClusterName::Secret(Reference::to(&Key::new("fleet", "east")), "value".into()));
        let destination = Destination { cluster, account: Some(Reference::to(&Key::new("shop", "deployer"))) };
        let kind = Kind::namespaced("apps/v1", "Deployment", "deployments");
        let places = [
            ChildScope::new(&kind, Some(["shop".into()].into()), None).at(destination),
            ChildScope::new(&kind, None, None).held_by_reference(),
        ];
        let stored = json!([
            {"apiVersion": "apps/v1", "kind": "Deployment", "plural": "deployments", "namespaced": true,
                "namespaces": ["shop"], "cluster": {"secret": [["fleet", "east"], "value"]}, "account": ["shop", "deployer"]},
            {"apiVersion": "apps/v1", "kind": "Deployment", "plural": "deployments", "namespaced": true, "byReference": true},
        ]);
        assert_eq!(json!(places), stored);
        assert_eq!(serde_json::from_value::<Vec<ChildScope>>(stored).unwrap(), places);
    }

    #[test]
    fn each_manager_has_a_valid_finalizer_of_its_own_that_never_changes() {
        assert_eq!(children_finalizer("shop/site"), "children.evenkeel.dev/shop-site-8ac5b371");
        let long = "x".repeat(127);
        let names = ["a/b", "a-b", "/", "é", &format!("{long}1"), &format!("{long}2")].map(children_finalizer);
        assert!(names.iter().all(|name| is_qualified_name(name)), "{names:?}");
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
    }
}
