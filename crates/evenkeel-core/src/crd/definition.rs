//! A CRD as a whole: its names, its scope and its versions.

use super::{
    hazard::{Hazard, Loss},
    schema,
};
use crate::{model::Kind, write::Owned};
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Definition<'a>(pub &'a Value);

impl<'a> Definition<'a> {
    pub fn name(self) -> &'a str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn group(self) -> &'a str {
        self.0["spec"]["group"].as_str().unwrap_or_default()
    }

    pub fn kind(self, version: &str) -> Kind {
        let (spec, api_version) = (&self.0["spec"], format!("{}/{version}", self.group()));
        let [kind, plural] = ["kind", "plural"].map(|name| spec["names"][name].as_str().unwrap_or_default());
        Kind::new(&api_version, kind, plural, spec["scope"] == "Namespaced")
    }

    /// Whether this stored CRD would certainly stay as it is, if `manager` applied `wanted`.
    pub fn is_as_applied(self, manager: &str, wanted: &Value) -> bool {
        let mut wanted = wanted.clone();
        // The versions are compared as one value, from which the server has dropped each empty list.
        let versions = wanted.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten();
        for version in versions.filter_map(Value::as_object_mut) {
            version.retain(|_, member| !member.as_array().is_some_and(Vec::is_empty));
        }
        Owned::by(self.0, manager, false, "apiextensions.k8s.io/v1").is_some_and(|owned| owned.satisfies(&wanted, None))
    }

    fn versions(self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let versions = self.0["spec"]["versions"].as_array().into_iter().flatten();
        versions.filter_map(|version| Some((version["name"].as_str()?, version)))
    }

    pub(super) fn version_names(self) -> impl Iterator<Item = &'a str> {
        self.versions().map(|(name, _)| name)
    }

    pub fn has_a_version_that_is_not_in(self, other: Self) -> bool {
        self.version_names().any(|name| other.version(name).is_none())
    }

    /// The kind at which objects can be listed with the least conversion.
    pub fn plainest_kind(self) -> Option<Kind> {
        self.served().find(|it| Some(*it) == self.storage()).or(self.served().next()).map(|it| self.kind(it))
    }

    fn version(self, name: &str) -> Option<&'a Value> {
        self.versions().find(|(other, _)| *other == name).map(|(_, version)| version)
    }

    pub fn served(self) -> impl Iterator<Item = &'a str> {
        self.versions().filter(|(_, version)| version["served"] == true).map(|(name, _)| name)
    }

    /// The version in which objects are written now.
    pub fn storage(self) -> Option<&'a str> {
        self.versions().find(|(_, version)| version["storage"] == true).map(|(name, _)| name)
    }

    /// Every version in which objects may be stored. A file has no status to tell of earlier ones.
    pub fn stored(self) -> Vec<&'a str> {
        let recorded = self.0["status"]["storedVersions"].as_array().into_iter().flatten();
        let mut stored: Vec<&str> = recorded.filter_map(Value::as_str).collect();
        stored.extend(self.storage().filter(|storage| !stored.contains(storage)));
        stored
    }

    pub fn converts(self) -> bool {
        self.0["spec"]["conversion"]["strategy"] == "Webhook"
    }

    fn compare(self, old: &str, other: Self, new: &str) -> Vec<Hazard> {
        let [before, after] = [self.version(old), other.version(new)].map(|it| Some(&it?["schema"]["openAPIV3Schema"]));
        before.zip(after).map(|(before, after)| schema::compare((old, before), (new, after))).unwrap_or_default()
    }

    /// Without a conversion, a write moves an object into the storage version as it is, less what that one lacks.
    fn hazards_of_storing(self, new: Self) -> Vec<Hazard> {
        let Some(storage) = new.storage().filter(|_| !new.converts()) else { return Vec::new() };
        let others = self.stored().into_iter().filter(|stored| *stored != storage);
        others.flat_map(|stored| self.compare(stored, new, storage)).collect()
    }

    pub fn losses_of_storing(self) -> Vec<Hazard> {
        self.hazards_of_storing(self).into_iter().filter(|hazard| hazard.loss.is_some()).collect()
    }

    /// Any write at a served version, even of a label, drops what that version lacks. These are the new such versions.
    fn losses_of_serving(self, new: Self) -> Vec<Hazard> {
        let Some(storage) = self.storage().filter(|_| !new.converts()) else { return Vec::new() };
        let is_new = |name: &&str| self.converts() || self.served().all(|old| old != *name);
        let versions = new.served().filter(is_new).filter(|name| *name != storage && Some(*name) != new.storage());
        versions.flat_map(|name| self.compare(storage, new, name)).filter(Hazard::destroys_data).collect()
    }
}

/// What would lose data or strand objects, if `new` took the place of `old`.
pub fn hazards(old: Definition<'_>, new: Definition<'_>) -> Vec<Hazard> {
    let (mut hazards, stored) = (Vec::new(), old.stored());
    for (what, pointer) in [("scope", "/spec/scope"), ("kind", "/spec/names/kind")] {
        if let [Some(before), Some(after)] = [old, new].map(|it| it.0.pointer(pointer))
            && before != after
        {
            let change =
                format!("the {what} changes from {before} to {after}, which takes deleting the CRD and its objects");
            hazards.push(Hazard::of_the_whole(change, None));
        }
    }
    for (name, before) in old.versions() {
        let after = new.version(name);
        if after.is_none() && stored.contains(&name) {
            let change = format!("the stored version {name} goes; run `migrate` with a release that still has it");
            hazards.push(Hazard::of_the_whole(change, Some(Loss::StoredVersion)));
        } else if before["served"] == true && after.is_none_or(|after| after["served"] != true) {
            hazards.push(Hazard::of_the_whole(format!("{name} is no longer served, which breaks its clients"), None));
        }
        let features = after.map(|after| lost_features(before, after)).unwrap_or_default();
        hazards.extend(
            features
                .iter()
                .map(|it| Hazard::of_the_whole(format!("{name}: {it} goes, which breaks its clients"), None)),
        );
        hazards.extend(old.compare(name, new, name));
    }
    if old.converts()
        && !new.converts()
        && stored.iter().any(|it| Some(*it) != new.storage() && new.version(it).is_some())
    {
        let change = "the conversion webhook goes while objects are stored in another version; run `migrate` first";
        hazards.push(Hazard::of_the_whole(change.into(), Some(Loss::StoredVersion)));
    }
    // What the old CRD would have lost too is no news.
    let known = old.hazards_of_storing(old);
    hazards.extend(old.hazards_of_storing(new).into_iter().filter(|hazard| !known.contains(hazard)));
    hazards.extend(old.losses_of_serving(new));
    hazards
}

/// What one version offers beside its schema, and no longer would.
fn lost_features(before: &Value, after: &Value) -> Vec<String> {
    let features = |version: &Value| -> Vec<String> {
        let subresources = ["status", "scale"].into_iter().filter(|name| version["subresources"][name].is_object());
        let fields = version["selectableFields"].as_array().into_iter().flatten();
        let fields = fields.map(|field| format!("the selectable field {}", field["jsonPath"]));
        subresources.map(|name| format!("the {name} subresource")).chain(fields).collect()
    };
    let kept = features(after);
    features(before).into_iter().filter(|feature| !kept.contains(feature)).collect()
}

/// What would go wrong with the conversion webhook, if a person applied `new` with kubectl or Helm.
pub fn obstacle_to_applying(old: Definition<'_>, new: Definition<'_>) -> Option<String> {
    let [before, after] = [old, new].map(|it| &it.0["spec"]["conversion"]["webhook"]["clientConfig"]);
    if !old.converts() {
        let storage = old.storage().filter(|storage| new.converts() && Some(*storage) != new.storage())?;
        return Some(format!(
            "every write would fail until the new conversion webhook is running; go on storing {} in this release, and \
             change that in the next",
            storage.escape_debug()
        ));
    }
    if !new.converts() {
        // It has another field manager, so an apply leaves it, and the server refuses what remains.
        return before.get("caBundle").map(|_| {
            format!(
                "the conversion webhook goes, which an apply alone cannot do; once no client uses an old version, run: \
                 kubectl patch crd {} --type merge --patch '{{\"spec\":{{\"conversion\":null}}}}'",
                new.name()
            )
        });
    }
    let address = |config: &Value| {
        let [namespace, name] = ["namespace", "name"].map(|it| config["service"][it].as_str().unwrap_or_default());
        config["url"].as_str().map_or_else(|| format!("the Service {namespace}/{name}"), |_| "a URL".into())
    };
    let (from, to) = (address(before), address(after));
    (from != to).then(|| {
        format!(
            "the conversion webhook moves from {} to {to}; unless the operator moves too, give this command the \
             install's --install-namespace or --webhook-url",
            from.escape_debug()
        )
    })
}
