//! From a step of a script to a call of evenkeel's.

use crate::model::{
    history::Answer,
    objects::{FOREIGN_FINALIZER, Fields, NAMESPACE, Resource, State, Unit},
    plan::{CallSort, Manner},
    script::{Part, Step},
};
use evenkeel::{
    Context, Deleted, Error, Event, Freshness, Get, Index, List, Object, Patch, Propagation, Version, View, Write,
    kube::core::DynamicObject,
};
use serde::Serialize;
use serde_json::{Value, json};
use std::sync::Arc;

pub type Seen = Option<Arc<DynamicObject>>;

pub const BY_VALUE: Index<DynamicObject> =
    Index::new("value", |object| object.data["data"]["value"].as_str().map(String::from).into_iter().collect());

const VALUE: View<DynamicObject, Option<String>> =
    View::new("value", |object| object.data["data"]["value"].as_str().map(String::from));

pub fn state_of(object: &impl Serialize) -> Arc<State> {
    State::of(&json!(object))
}

fn freshness(step: &Step, seen: &Seen) -> Option<Freshness> {
    match step.freshness()? {
        Manner::Latest => Some(Freshness::Latest),
        Manner::AtLeast => Version::of(&**seen.as_ref()?).map(Freshness::AtLeast),
        _ => Some(Freshness::Any),
    }
}

pub async fn view(get: Get<DynamicObject>, step: &Step, seen: &Seen) -> Result<Answer, Error> {
    let value = self::get(get, step, seen).view(&VALUE).await?;
    Ok(Answer::One(value.map(|value| State::glimpse(&step.place.name, Option::clone(&value)))))
}

pub fn get<K: Object>(get: Get<K>, step: &Step, seen: &Seen) -> Get<K> {
    let mut get = get.kind(&step.place.resource.kind());
    if let Some(freshness) = freshness(step, seen) {
        get = get.freshness(freshness);
    }
    for manner in &step.manners {
        get = match manner {
            Manner::Untracked => get.untracked(),
            Manner::ManagedFields => get.managed_fields(),
            _ => get,
        };
    }
    get
}

pub async fn list(list: List<DynamicObject>, step: &Step, seen: &Seen) -> Result<Answer, Error> {
    let mut list = list.kind(&step.place.resource.kind()).namespace(NAMESPACE);
    if let Some(freshness) = freshness(step, seen) {
        list = list.freshness(freshness);
    }
    for manner in &step.manners {
        list = match manner {
            Manner::Untracked => list.untracked(),
            Manner::ByColor => list.labels([("color", step.color)]),
            Manner::ByIndex => list.index(&BY_VALUE, step.value),
            Manner::Owned => list.owned(),
            Manner::AllNamespaces => list.all_namespaces(),
            Manner::ManagedFields => list.managed_fields(),
            Manner::SkipUndecodable => list.skip_undecodable(),
            _ => list,
        };
    }
    Ok(Answer::Many(match step.part {
        Part::Whole => list.await?.iter().map(state_of).collect(),
        Part::Value => list
            .view(&VALUE)
            .await?
            .iter()
            .map(|(key, value)| State::glimpse(key.name(), Option::clone(value)))
            .collect(),
        Part::Key => list.keys().await?.iter().map(|key| State::glimpse(key.name(), None)).collect(),
    }))
}

/// One write of a run's.
pub struct Writing<'a> {
    pub cx: &'a Context<Unit>,
    pub controller: &'static str,
    pub step: &'a Step,
    pub stamp: String,
}

impl Writing<'_> {
    /// `seen` is the object as the run's code last had it.
    pub async fn object(&self, seen: Seen) -> Result<Seen, Error> {
        let Self { cx, step, stamp, .. } = self;
        let (name, data) = (step.place.name.as_str(), json!({"value": step.value, "stamp": stamp}));
        let set_data = json!({"op": "add", "path": "/data", "value": data});
        let write = match (step.sort, seen) {
            (CallSort::Own, _) => return self.own().await,
            (CallSort::Create | CallSort::CreateGenerated, _) => cx.create(self.wanted()),
            (CallSort::Apply, _) => cx.apply(self.wanted()).force(!step.is(Manner::Unforced)),
            (CallSort::SetSlots, _) if step.place.resource == Resource::Racks => {
                cx.patch(name, Patch::merge(json!({"data": data, "slots": [stamp]})))
            }
            (CallSort::SetSlots, _) => cx.patch(name, Patch::strategic(json!({"data": data}))),
            (CallSort::RemoveFirstSlot, _) => {
                cx.patch(name, Patch::json(json!([{"op": "remove", "path": "/slots/0"}, set_data])))
            }
            (CallSort::AppendSlot, _) => {
                cx.patch(name, Patch::json(json!([{"op": "add", "path": "/slots/-", "value": stamp}, set_data])))
            }
            (CallSort::Edit, Some(seen)) => cx.edit(&seen, |object| object.data["data"] = data),
            (CallSort::Replace, Some(seen)) => {
                let mut object = Arc::unwrap_or_clone(seen);
                object.data["data"] = data;
                cx.replace(object)
            }
            _ => cx.patch(name, Patch::merge(json!({"data": data}))),
        };
        self.in_manner(write.kind(&step.place.resource.kind())).await.map(Some)
    }

    fn in_manner<K: Object>(&self, write: Write<K>) -> Write<K> {
        let write = if self.step.is(Manner::Locked) { write.locked() } else { write };
        let write = if self.step.is(Manner::OtherManager) { write.field_manager("sibling") } else { write };
        if self.step.is(Manner::DryRun) { write.dry_run() } else { write }
    }

    fn wanted(&self) -> DynamicObject {
        let Self { step, stamp, .. } = self;
        let mut object = step.place.resource.blank(&step.place.name);
        object["metadata"]["labels"] = json!({"color": step.color});
        object["data"] = json!({"value": step.value});
        if !step.is(Manner::Steady) {
            object["data"]["stamp"] = json!(stamp);
        }
        if step.is(Manner::Held) {
            object["metadata"]["finalizers"] = json!([FOREIGN_FINALIZER]);
        }
        if step.sort == CallSort::CreateGenerated {
            (object["metadata"]["name"], object["metadata"]["generateName"]) = (Value::Null, json!("made-"));
        }
        if step.place.resource == Resource::Racks && matches!(step.sort, CallSort::Create) {
            object["slots"] = json!(["p", "q"]);
        }
        serde_json::from_value(object).expect("it has the shape of an object")
    }

    async fn own(&self) -> Result<Seen, Error> {
        let mut own = self.cx.own(self.wanted()).kind(&self.step.place.resource.kind());
        for manner in &self.step.manners {
            own = match manner {
                Manner::Adopt => own.adopt(),
                Manner::CreateOnly => own.create_only(),
                Manner::Locked => own.locked(),
                Manner::DryRun => own.dry_run(),
                _ => own,
            };
        }
        own.await.map(Some)
    }

    pub async fn delete(&self, seen: &Seen) -> Result<Answer, Error> {
        let place = &self.step.place;
        let mut delete = self.cx.delete::<DynamicObject>(place.name.as_str()).kind(&place.resource.kind());
        for manner in &self.step.manners {
            delete = match manner {
                Manner::ByUid if let Some(seen) = seen => delete.uid(&state_of(seen).uid),
                Manner::Foreground => delete.propagation(Propagation::Foreground),
                Manner::Orphan => delete.propagation(Propagation::Orphan),
                Manner::DryRun => delete.dry_run(),
                _ => delete,
            };
        }
        Ok(if delete.await? == Deleted::Gone { Answer::Gone } else { Answer::Terminating })
    }

    pub async fn prune(&self) -> Result<Answer, Error> {
        let mut prune = self.cx.prune::<DynamicObject>().kind(&self.step.place.resource.kind());
        for manner in &self.step.manners {
            prune = match manner {
                Manner::AnyManager => prune.any_manager(),
                Manner::DryRun => prune.dry_run(),
                _ => prune,
            };
        }
        Ok(Answer::Pruned(prune.await?.iter().map(|key| key.name().into()).collect()))
    }

    /// Each controller has fields of its own, one for each color.
    pub async fn status(&self) -> Result<Answer, Error> {
        let fields = Fields::from([(format!("{}-{}", self.controller, self.step.color), self.step.value.into())]);
        let is_whole = self.step.sort == CallSort::SetStatus;
        let write = if is_whole { self.cx.set_status(fields) } else { self.cx.set_status_fields(fields) };
        Ok(Answer::One(Some(state_of(&self.in_manner(write).await?))))
    }

    pub fn event(&self) -> Answer {
        self.cx.event(Event::normal("Told", self.step.value));
        Answer::Nothing
    }
}
