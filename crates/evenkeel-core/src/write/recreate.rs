//! Replacing a child whose immutable fields are to change.

use super::{
    basis::Basis,
    delete::{Deleted, Propagation},
    host::{Host, Outgoing, Verb},
    intent::Intent,
    preconditions::{Preconditions, metadata},
    writer::Writer,
};
use crate::{
    model::{Error, ErrorKind, Key, Result, digest, error::FieldFault},
    object::Record,
};
use serde_json::Value;
use std::sync::Arc;

/// Leaves room for the server's suffix, also in a kind whose names are short.
const LONGEST_PREFIX: usize = 40;

/// How the server and most validation rules say it. A `FieldValueForbidden` may say it in any words.
const UNCHANGEABLE: [&str; 5] =
    ["immutable", "may not change", "may not be changed", "cannot change", "cannot be changed"];

pub fn says_immutable(text: &str) -> bool {
    UNCHANGEABLE.iter().any(|words| text.contains(words))
}

/// Whether the refusal may be of the change, and not of the object. Only a rehearsal can tell for sure.
pub(super) fn may_be_immutable(refusal: &Error) -> bool {
    let is_sign = |cause: &FieldFault| cause.reason == "FieldValueForbidden" || says_immutable(&cause.message);
    refusal.is(ErrorKind::Invalid) && refusal.causes().iter().any(is_sign)
}

impl<H: Host> Writer<'_, H> {
    /// Returns the new object, or the old one if that takes time to go.
    pub(super) async fn recreate(
        &self,
        intent: &Intent,
        old: Arc<Record>,
        propagation: Propagation,
    ) -> Result<Arc<Record>> {
        self.rehearse(intent).await?;
        if let Some(as_good_as_new) = self.as_good_as_new(intent, &old).await? {
            return self.show_unchanged(as_good_as_new).await;
        }
        let deleted = self.delete(Preconditions::of(&old), propagation).await?;
        match deleted {
            _ if self.options.dry_run => self.show_unchanged(old).await,
            Deleted::Gone => self.send_apply(intent, Basis::absence()).await,
            Deleted::Terminating => {
                let going = self.journal.and_then(|run| run.believed(&self.address()));
                going.ok_or_else(|| self.conflict("it has gone"))
            }
        }
    }

    /// The name is checked last, after validation and admission. So a refusal for the name alone proves the rest.
    async fn rehearse(&self, intent: &Intent) -> Result<()> {
        let request = Outgoing { verb: Verb::Rehearse, body: intent.object.clone(), repeatable: true };
        match self.host.send(&self.key, &request).await.result {
            Err(error) if error.is(ErrorKind::AlreadyExists) => Ok(()),
            Err(error) => Err(error.during(format_args!("{} {} is left as it is", self.kind, self.key))),
            Ok(_) => Err(self.conflict("it has gone")),
        }
    }

    /// The old object, if a new one would be the same. Admission may add to an immutable field at each creation, and the
    /// server then refuses the very apply that made the object.
    async fn as_good_as_new(&self, intent: &Intent, old: &Record) -> Result<Option<Arc<Record>>> {
        let body = nameless(&intent.object, &self.key);
        let (request, restores) = (Outgoing { verb: Verb::Rehearse, body, repeatable: true }, self.host.restores());
        let new = match self.host.send(&self.key, &request).await.result {
            // Some kinds take only one name, and then nothing can be told.
            Err(error) if error.is(ErrorKind::Invalid) || error.is(ErrorKind::Forbidden) => return Ok(None),
            reply => Record::from_json(reply?.body, self.kind)?,
        };
        let live = self.host.live(&self.key).await?.filter(|live| live.same_version(old));
        let live = live.ok_or_else(|| self.conflict("it has changed"))?;
        let Some((stored, mut new)) = self.stored(&live).zip(self.stored(&new)) else { return Ok(None) };
        // It is looked at through the fields that we own in the old one, which covers what the intent no longer has.
        if let Some(metadata) = metadata(&mut new) {
            metadata.extend(["name", "managedFields"].map(|name| (name.into(), stored["metadata"][name].clone())));
        }
        let owned = self.owned(&stored).map(digest);
        if owned.is_none() || owned != self.owned(&new).map(digest) || !agree_on(&intent.object, &stored, &new) {
            return Ok(None);
        }
        self.remember(intent, &live, &stored, restores, owned);
        Ok(Some(live))
    }
}

/// The object, for a rehearsal under a name that is free.
pub(crate) fn nameless(object: &Value, key: &Key) -> Value {
    let (mut object, name) = (object.clone(), key.name());
    if let Some(metadata) = metadata(&mut object) {
        metadata.remove("name");
        metadata.insert("generateName".into(), name[..name.floor_char_boundary(LONGEST_PREFIX)].into());
    }
    object
}

/// Whether two objects are equal wherever the intent says anything.
fn agree_on(intent: &Value, one: &Value, other: &Value) -> bool {
    match intent {
        Value::Object(members) => members.iter().all(|(name, it)| agree_on(it, &one[name], &other[name])),
        Value::Array(items) => items.iter().enumerate().all(|(at, it)| agree_on(it, &one[at], &other[at])),
        _ => one == other,
    }
}
