//! What a primary records of its children by label, before the first is made: where they may be.
//!
//! A finalizer of the same name as the annotation holds the primary until they have been deleted. So neither a crash nor
//! a later program that no longer declares their kind can strand one.

use super::{basis::Basis, host::Host, patch::PatchBody, writer::Writer};
use crate::{
    model::{CacheSpec, Error, ErrorKind, Key, Kind, Result, upstream::kube_core::PartialObjectMeta},
    object::Record,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub const CHILDREN_PREFIX: &str = "children.evenkeel.dev/";
const FORMAT: u64 = 1;
/// How often the record meets a conflict before the run is repeated.
const RESENDS: usize = 5;

/// Where one kind of child may be. `None` is any.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChildScope {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
    namespaces: Option<BTreeSet<String>>,
    names: Option<BTreeSet<String>>,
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
        }
    }

    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind, &self.plural, self.namespaced)
    }

    pub fn covers(&self, key: &Key) -> bool {
        self.namespaces.as_ref().zip(key.namespace()).is_none_or(|(all, namespace)| all.contains(namespace))
            && self.names.as_ref().is_none_or(|all| all.contains(key.name()))
    }

    /// At any API version, since a later program may have moved on from one that is no longer served.
    fn includes(&self, other: &Self) -> bool {
        let has_all = |these: &Option<BTreeSet<String>>, those: &Option<BTreeSet<String>>| {
            these.as_ref().is_none_or(|these| those.as_ref().is_some_and(|those| those.is_subset(these)))
        };
        self.kind().same_resource(&other.kind())
            && has_all(&self.namespaces, &other.namespaces)
            && has_all(&self.names, &other.names)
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
    scopes.retain(|recorded| !declared.iter().any(|declared| declared.includes(recorded)));
    Ok([declared, &scopes].concat())
}

impl<H: Host> Writer<'_, H> {
    /// Sees to it that the primary with this UID has the finalizer, and records the scope.
    pub async fn record_child_scope(&self, uid: &str, scope: &ChildScope) -> Result<()> {
        let (manager, mut conflicts) = (&self.options.manager, 0);
        let name = children_finalizer(manager);
        loop {
            let cached = self.host.cached(&self.key).await?;
            let primary = cached.record().filter(|it| it.uid() == uid).ok_or_else(|| self.conflict("it has gone"))?;
            let is_held = primary.has_finalizer(self.kind, &name);
            if is_held && child_scopes(primary, self.kind, manager, &[])?.iter().any(|known| known.includes(scope)) {
                return Ok(());
            }
            if primary.terminating && !is_held {
                let message = format!(
                    "{} {} is terminating, so nothing would delete a child by label that it made now; use `apply`",
                    self.kind, self.key
                );
                return Err(Error::new(ErrorKind::Misuse, message));
            }
            let places = child_scopes(primary, self.kind, manager, std::slice::from_ref(scope))?;
            let mut patch = json!({"annotations": {&name: json!({"format": FORMAT, "places": places}).to_string()}});
            if !is_held {
                patch["finalizers"] = [self.finalizers_but(&name, primary)?, vec![name.clone()]].concat().into();
            }
            let (patch, basis) = (PatchBody::Merge(json!({"metadata": patch})), Basis::of(primary.clone()));
            match self.finish(self.send_patch(&patch, &basis).await).await {
                Err(error) if error.is_stale() && conflicts < RESENDS => conflicts += 1,
                result => return result.map(drop),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::labels::is_qualified_name;

    #[test]
    fn each_manager_has_a_valid_finalizer_of_its_own_that_never_changes() {
        assert_eq!(children_finalizer("shop/site"), "children.evenkeel.dev/shop-site-8ac5b371");
        let long = "x".repeat(127);
        let names = ["a/b", "a-b", "/", "é", &format!("{long}1"), &format!("{long}2")].map(children_finalizer);
        assert!(names.iter().all(|name| is_qualified_name(name)), "{names:?}");
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
    }
}
