//! Children: whose they are, and keeping them as intended.
//!
//! A controller's child is an object that the primary controls, and that the controller's manager has applied.

use super::{
    basis::Basis,
    host::{Cached, Host},
    intent::Intent,
    managed::applied_entry,
    patch::PatchBody,
    preconditions::metadata,
    typed::to_json,
    writer::Writer,
};
use crate::{
    journal::{Journal, Sight},
    model::{Address, Error, ErrorKind, Key, Kind, Result, Shape, upstream::kube_core::PartialObjectMeta},
    object::Record,
};
use serde_json::{Value, json};
use std::{fmt, sync::Arc};

/// After this many conflicts in a row, the run is repeated instead.
const OWN_TRIES: usize = 5;

/// What `own` is asked for.
pub struct Child {
    pub intent: Intent,
    pub owner_kind: Kind,
    pub owner_key: Key,
    pub owner_uid: String,
    pub adopt: bool,
    pub create_only: bool,
}

/// Whether `prune` takes this object, which the primary controls. Without a `manager`, it may be anybody's.
pub fn is_unwanted(
    child: &Record,
    kind: &Kind,
    address: &Address,
    run: &Journal,
    manager: Option<&str>,
) -> Result<bool> {
    if child.terminating || run.tried_to_own(address) {
        return Ok(false);
    }
    manager.map_or(Ok(true), |manager| is_applied_by(child, kind, manager))
}

/// Whether `manager` has applied anything to the object.
fn is_applied_by(record: &Record, kind: &Kind, manager: &str) -> Result<bool> {
    let metadata = to_json(&record.decode_metadata_with_managed_fields(kind)?)?;
    Ok(applied_entry(&metadata, manager, false).is_some())
}

impl<H: Host> Writer<'_, H> {
    pub async fn own(&self, mut child: Child) -> Result<Arc<Record>> {
        self.check_place(&child)?;
        self.add_owner_reference(&mut child)?;
        self.host.subscribe(&self.key);
        self.check_nulls(&mut child.intent).await;
        let mut current = match self.sight() {
            Sight::Object(seen) if self.options.locked => Some(seen),
            Sight::Absence if self.options.locked => None,
            _ => self.host.cached(&self.key).await?.record().cloned(),
        };
        let mut conflicts = 0;
        loop {
            let result = match current {
                None => self.send_apply(&child.intent, Basis::absence()).await,
                Some(stored) if child.create_only => self.keep(&child, stored).await,
                Some(stored) => {
                    self.check_control(&child, &stored)?;
                    if self.belies_seen_absence(&stored) {
                        return Err(self.conflict("it has appeared"));
                    }
                    match self.skip(&child.intent, &stored).await? {
                        Some(unchanged) => Ok(unchanged),
                        None => self.send_apply(&child.intent, Basis::of(stored)).await,
                    }
                }
            };
            conflicts += 1;
            match result {
                Err(error) if error.is_stale() && !self.options.locked && conflicts < OWN_TRIES => {
                    current = self.host.live(&self.key).await?;
                }
                result => return result,
            }
        }
    }

    fn refuse(&self, child: &Child, kind: ErrorKind, reason: impl fmt::Display) -> Error {
        let Child { owner_kind, owner_key, .. } = child;
        Error::new(kind, format!("{owner_kind} {owner_key} cannot own {} {}: {reason}", self.kind, self.key))
    }

    fn check_place(&self, child: &Child) -> Result<()> {
        if child.owner_key.namespace().is_some() && child.owner_key.namespace() != self.key.namespace() {
            let reason =
                "garbage collection needs a child in its owner's namespace; use `apply`, and a finalizer to delete it";
            return Err(self.refuse(child, ErrorKind::Misuse, reason));
        }
        let object = &child.intent.object;
        let label = |name: &str| object["metadata"]["labels"][name].as_str();
        match self.cache {
            Some(cache) if !cache.labels.matches(label) || cache.fields.matches(object) == Some(false) => {
                let reason =
                    format_args!("it would be outside the cache `{cache}`; make it match, or widen the `Watch`");
                Err(self.refuse(child, ErrorKind::Misuse, reason))
            }
            _ => Ok(()),
        }
    }

    fn add_owner_reference(&self, child: &mut Child) -> Result<()> {
        let mut references = others_references(&child.intent.object, child);
        if references.iter().any(|reference| reference["controller"] == true) {
            let reason = "it names another controller; leave out its `ownerReferences`";
            return Err(self.refuse(child, ErrorKind::Misuse, reason));
        }
        references.push(owner_reference(child));
        if let Some(metadata) = metadata(&mut child.intent.object) {
            metadata.insert("ownerReferences".into(), references.into());
        }
        Ok(())
    }

    /// Fails unless the primary controls the object, or may adopt it.
    fn check_control(&self, child: &Child, stored: &Record) -> Result<()> {
        let reason = match stored.controller() {
            Some(owner) if owner.uid == child.owner_uid => return Ok(()),
            None if child.adopt => return Ok(()),
            Some(owner) if owner.is_a(&child.owner_kind) && owner.name == child.owner_key.name() => {
                "an earlier object of this name controls it; wait for it to be collected".into()
            }
            Some(owner) => format!("{} {} controls it; choose another name", owner.kind, owner.name),
            None => "it exists, and nobody controls it; delete it, or take it with `.adopt()`".into(),
        };
        Err(self.refuse(child, ErrorKind::NotOwned, reason))
    }

    /// Leaves an existing object's content alone, and only sees to it that it is our child and that the cache shows it.
    async fn keep(&self, child: &Child, stored: Arc<Record>) -> Result<Arc<Record>> {
        self.check_control(child, &stored)?;
        let wanted = &child.intent.object;
        let labels = wanted["metadata"].get("labels");
        let is_in_place =
            stored.is_controlled_by(&child.owner_uid) && self.cache.is_none_or(|cache| stored.matches(&cache.labels));
        if !is_applied_by(&stored, self.kind, &self.options.manager)? {
            let mut reference_only = json!({"apiVersion": wanted["apiVersion"], "kind": wanted["kind"]});
            reference_only["metadata"] = json!({"name": self.key.name(), "ownerReferences": [owner_reference(child)]});
            if let Some(labels) = labels.filter(|_| !is_in_place) {
                reference_only["metadata"]["labels"] = labels.clone();
            }
            return self.send_object(&reference_only, &Basis::of(stored)).await;
        }
        if !is_in_place {
            // An apply would remove the content that we applied when we made it.
            let mut references =
                others_references(&to_json(&stored.decode_object::<PartialObjectMeta>(self.kind)?)?, child);
            references.push(owner_reference(child));
            let patch = json!({"metadata": {"ownerReferences": references, "labels": labels.unwrap_or(&json!({}))}});
            return self.send_patch(&PatchBody::Merge(patch), &Basis::of(stored)).await;
        }
        if self.is_lock_outdated(&stored).await? || !self.may_rely_on(&stored).await? {
            return Err(self.conflict("it has changed"));
        }
        let whole = match self.has_metadata_cache() && self.options.wants_body {
            true => self.host.body(&self.key).await?.filter(|body| body.uid() == stored.uid()),
            false => Some(stored),
        };
        let whole = whole.ok_or_else(|| self.conflict("it went while it was being read"))?;
        if let Some(run) = self.journal {
            run.read(self.address(), Some(&whole), Shape::of_object(!self.options.wants_body));
        }
        Ok(whole)
    }

    /// A lock rests on what the run saw, which the cache may have left behind. No request is there to find that out.
    async fn is_lock_outdated(&self, seen: &Record) -> Result<bool> {
        if !self.options.locked {
            return Ok(false);
        }
        Ok(match self.host.cached(&self.key).await? {
            Cached::Present(cached) => !cached.same_version(seen),
            Cached::Absent => true,
            Cached::Unknown => false,
        })
    }
}

fn owner_reference(child: &Child) -> Value {
    json!({
        "apiVersion": child.owner_kind.api_version(),
        "kind": child.owner_kind.name(),
        "name": child.owner_key.name(),
        "uid": child.owner_uid,
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

fn others_references(object: &Value, child: &Child) -> Vec<Value> {
    let references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    references.filter(|reference| reference["uid"] != child.owner_uid).cloned().collect()
}
