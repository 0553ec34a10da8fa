//! A CRD as a whole: its names, its scope and its versions.

use super::{
    hazard::{Hazard, Loss},
    schema,
};
use crate::model::Kind;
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

    fn versions(self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let versions = self.0["spec"]["versions"].as_array().into_iter().flatten();
        versions.filter_map(|version| Some((version["name"].as_str()?, version)))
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

    fn converts(self) -> bool {
        self.0["spec"]["conversion"]["strategy"] == "Webhook"
    }

    fn compare(self, old: &str, other: Self, new: &str) -> Vec<Hazard> {
        let [before, after] = [self.version(old), other.version(new)].map(|it| Some(&it?["schema"]["openAPIV3Schema"]));
        before.zip(after).map(|(before, after)| schema::compare((old, before), (new, after))).unwrap_or_default()
    }

    /// Without a conversion, a write moves an object into the storage version as it is, less what that one lacks.
    pub fn losses_of_storing(self, new: Self) -> Vec<Hazard> {
        let Some(storage) = new.storage().filter(|_| !new.converts()) else { return Vec::new() };
        let others = self.stored().into_iter().filter(|stored| *stored != storage);
        others.flat_map(|stored| self.compare(stored, new, storage)).filter(|hazard| hazard.loss.is_some()).collect()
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
    let known = old.losses_of_storing(old);
    hazards.extend(old.losses_of_storing(new).into_iter().filter(|hazard| !known.contains(hazard)));
    hazards
}
