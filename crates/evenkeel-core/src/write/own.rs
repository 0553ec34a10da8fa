//! Children: whose they are, and keeping them as intended.
//!
//! A controller's child is an object that the primary controls, and that the controller's manager has applied. Where an
//! owner reference cannot say the first, the marks of [`super::labelled`] do.

use super::{
    basis::Basis,
    delete::Propagation,
    host::{Cached, Host},
    intent::Intent,
    labelled::{Marks, OWNER_LABEL, OwnerMark},
    managed::applied_entry,
    patch::PatchBody,
    preconditions::metadata,
    recreate::may_be_immutable,
    typed::to_json,
    writer::Writer,
};
use crate::{
    journal::{Journal, Sight},
    model::{Address, Error, ErrorKind, Key, Kind, Result, Shape, upstream::kube_core::PartialObjectMeta},
    object::Record,
};
use serde_json::{Map, Value, json};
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
    /// The primary has recorded that it may have such a child here.
    pub by_label: bool,
    /// It is in another cluster than its owner.
    pub is_remote: bool,
    pub recreate: Option<Propagation>,
}

/// Whether the garbage collector would honour a reference from this child to this owner.
pub fn can_refer(child: &Key, owner: &Key) -> bool {
    owner.namespace().is_none() || owner.namespace() == child.namespace()
}

/// Whether `prune` takes this object, which the primary controls. Without a `manager`, it may be anybody's.
pub fn is_unwanted(
    child: &Record,
    kind: &Kind,
    address: &Address,
    run: &Journal,
    manager: Option<&str>,
) -> Result<bool> {
    if child.terminating || run.tried_to_own(address) || run.has_owned(child) {
        return Ok(false);
    }
    manager.map_or(Ok(true), |manager| is_applied_by(child, kind, manager))
}

/// Whether it is this manager's child of the owner with this UID, by a reference or by label.
pub fn is_child(record: &Record, kind: &Kind, manager: &str, owner_uid: &str) -> Result<bool> {
    match record.controller() {
        Some(owner) => Ok(owner.uid == owner_uid && is_applied_by(record, kind, manager)?),
        None if record.label(OWNER_LABEL).is_none() => Ok(false),
        None => Ok(Marks::on(record, kind, manager)?.proven_uid.is_some_and(|uid| uid == owner_uid)),
    }
}

/// Whether `manager` has applied anything to the object.
fn is_applied_by(record: &Record, kind: &Kind, manager: &str) -> Result<bool> {
    let metadata = to_json(&record.decode_metadata_with_managed_fields(kind)?)?;
    Ok(applied_entry(&metadata, manager, false).is_some())
}

impl<H: Host> Writer<'_, H> {
    /// Makes the child name its owner, or says why it cannot be one. It comes before anything is written.
    pub fn prepare(&self, child: &mut Child) -> Result<()> {
        self.add_owner(child)?;
        self.check_place(child)
    }

    pub async fn own(&self, mut child: Child) -> Result<Arc<Record>> {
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
                    self.update(&child, stored).await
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

    async fn update(&self, child: &Child, stored: Arc<Record>) -> Result<Arc<Record>> {
        if child.recreate.is_some() && stored.terminating {
            return self.show_unchanged(stored).await;
        }
        if let Some(unchanged) = self.skip(&child.intent, &stored).await? {
            return Ok(unchanged);
        }
        match (self.send_apply(&child.intent, Basis::of(stored.clone())).await, child.recreate) {
            (Err(refusal), Some(propagation)) if may_be_immutable(&refusal) => {
                Box::pin(self.recreate(&child.intent, stored, propagation)).await
            }
            (result, _) => result,
        }
    }

    fn refuse(&self, child: &Child, kind: ErrorKind, reason: impl fmt::Display) -> Error {
        let Child { owner_kind, owner_key, .. } = child;
        Error::new(kind, format!("{owner_kind} {owner_key} cannot own {} {}: {reason}", self.kind, self.key))
    }

    fn check_place(&self, child: &Child) -> Result<()> {
        if !child.by_label && !can_refer(&self.key, &child.owner_key) {
            let reason = format_args!(
                "garbage collection needs a child in its owner's namespace; declare \
                 `.uses(Access::<{}>::own().by_label())` for that place, or use `apply`, and a finalizer",
                self.kind
            );
            return Err(self.refuse(child, ErrorKind::Misuse, reason));
        }
        let object = &child.intent.object;
        let label = |name: &str| object["metadata"]["labels"][name].as_str();
        match self.cache {
            Some(cache) if !cache.admits(&self.key, label) || cache.fields.matches(object) == Some(false) => {
                let reason =
                    format_args!("it would be outside the cache `{cache}`; make it match, or widen the `Watch`");
                Err(self.refuse(child, ErrorKind::Misuse, reason))
            }
            _ => Ok(()),
        }
    }

    fn add_owner(&self, child: &mut Child) -> Result<()> {
        let references = others_references(&child.intent.object, child);
        if references.iter().any(|reference| reference["controller"] == true) {
            let reason = "it names another controller; leave out its `ownerReferences`";
            return Err(self.refuse(child, ErrorKind::Misuse, reason));
        }
        let marks = self.owner_marks(child, references);
        metadata(&mut child.intent.object).into_iter().for_each(|metadata| add_to(metadata, &marks));
        Ok(())
    }

    /// The part of the metadata that names the owner.
    fn owner_marks(&self, child: &Child, mut others_references: Vec<Value>) -> Value {
        if child.by_label {
            let mark = OwnerMark::new(&child.owner_kind, &child.owner_key, &child.owner_uid, &self.key);
            return mark.in_another_cluster(child.is_remote).to_metadata();
        }
        others_references.push(owner_reference(child));
        json!({"ownerReferences": others_references})
    }

    /// Fails unless the primary controls the object, or may adopt it. Says whether it does control it.
    fn check_control(&self, child: &Child, stored: &Record) -> Result<bool> {
        const EARLIER: &str = "an earlier object of this name controls it; wait for it to be collected";
        let may_be_marked = child.by_label || stored.label(OWNER_LABEL).is_some();
        let marks = may_be_marked.then(|| Marks::on(stored, self.kind, &self.options.manager)).transpose()?;
        let (marked, proven_uid) = marks.map(|marks| (marks.owner, marks.proven_uid)).unwrap_or_default();
        let reason = match (stored.controller(), marked.filter(|owner| owner.uid != child.owner_uid)) {
            (Some(owner), _) if owner.uid == child.owner_uid && can_refer(&self.key, &child.owner_key) => {
                return Ok(true);
            }
            (None, _) if proven_uid.is_some_and(|uid| uid == child.owner_uid) => return Ok(true),
            (Some(owner), _) if owner.is_a(&child.owner_kind) && owner.name == child.owner_key.name() => EARLIER.into(),
            (Some(owner), _) => format!("{} {} controls it; choose another name", owner.kind, owner.name),
            (None, Some(owner)) if owner.is_of(&child.owner_kind) && owner.key() == child.owner_key => EARLIER.into(),
            (None, Some(owner)) => format!("{} {} controls it; choose another name", owner.kind, owner.key()),
            (None, None) if child.adopt => return Ok(false),
            (None, None) => "it exists, and nobody controls it; delete it, or take it with `.adopt()`".into(),
        };
        Err(self.refuse(child, ErrorKind::NotOwned, reason))
    }

    /// Leaves an existing object's content alone, and only sees to it that it is our child and that the cache shows it.
    async fn keep(&self, child: &Child, stored: Arc<Record>) -> Result<Arc<Record>> {
        let is_in_place = self.check_control(child, &stored)?
            && (!child.by_label || stored.label(OWNER_LABEL) == Some(&child.owner_uid))
            && self.cache.is_none_or(|cache| stored.is_admitted_by(cache));
        let wanted = &child.intent.object;
        let with_labels = |mut marks: Value| {
            if let Some(labels) = wanted["metadata"].get("labels").filter(|_| !is_in_place) {
                marks["labels"] = labels.clone();
            }
            marks
        };
        if !is_applied_by(&stored, self.kind, &self.options.manager)? {
            let mut marks_only = json!({"apiVersion": wanted["apiVersion"], "kind": wanted["kind"]});
            marks_only["metadata"] = with_labels(self.owner_marks(child, Vec::new()));
            marks_only["metadata"]["name"] = self.key.name().into();
            return self.send_object(&marks_only, &Basis::of(stored)).await;
        }
        if !is_in_place {
            // An apply would remove the content that we applied when we made it.
            let references =
                others_references(&to_json(&stored.decode_object::<PartialObjectMeta>(self.kind)?)?, child);
            let patch = json!({"metadata": with_labels(self.owner_marks(child, references))});
            return self.send_patch(&PatchBody::Merge(patch), &Basis::of(stored)).await;
        }
        self.show_unchanged(stored).await
    }

    /// Gives the run an object that nothing was sent for.
    pub(super) async fn show_unchanged(&self, stored: Arc<Record>) -> Result<Arc<Record>> {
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

/// Labels and annotations join those that are there.
fn add_to(metadata: &mut Map<String, Value>, marks: &Value) {
    for (name, mark) in marks.as_object().into_iter().flatten() {
        match (metadata.get_mut(name), mark) {
            (Some(Value::Object(present)), Value::Object(more)) => present.extend(more.clone()),
            _ => drop(metadata.insert(name.clone(), mark.clone())),
        }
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
