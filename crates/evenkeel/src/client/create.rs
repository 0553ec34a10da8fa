use super::{
    intent::{Preconditions, address},
    journal::Need,
    scope::Scope,
    writer::{Attempt, WriteOptions, Writer},
};
use crate::{
    cache::Record,
    model::{
        Error, ErrorKind, Key, Object, Result,
        json::{differences, unordered_digest, without_nulls},
    },
    wire::request::Request,
};
use serde_json::Value;
use std::sync::Arc;

/// As the server does it: no vowels, so no words, and 63 characters at most.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX: usize = 5;
const LONGEST_PREFIX: usize = 58;
const NAMES_TO_TRY: usize = 8;

/// The name may be empty. It is then generated, or the kind is a review, which has none.
pub(super) fn writer<K: Object>(scope: Scope, key: &Key, options: WriteOptions) -> Result<Writer> {
    if options.status {
        return Err(Error::misuse("a create cannot write the status subresource; create first, then write the status"));
    }
    let kind = Writer::kind::<K>(&scope, &options, Need::Write)?;
    let named = Key::from_parts(
        key.namespace().unwrap_or_default(),
        if key.name().is_empty() { "(unnamed)" } else { key.name() },
    );
    let located = kind.locate(named, scope.namespace())?;
    Ok(Writer { key: Key::from_parts(located.namespace().unwrap_or_default(), key.name()), scope, kind, options })
}

impl Writer {
    pub async fn create(&mut self, mut object: Value) -> Result<Arc<Record>> {
        Preconditions::take_from(&mut object);
        let prefix = object["metadata"]["generateName"]
            .as_str()
            .filter(|prefix| !prefix.is_empty() && self.key.name().is_empty());
        let Some(prefix) = prefix else { return self.create_named(object.clone(), false).await };
        let mut tries = 0;
        loop {
            let suffix: String = (0..SUFFIX).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])).collect();
            let name = [&prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)], &suffix].concat();
            self.key = self.kind.locate(name.into(), self.key.namespace())?;
            tries += 1;
            match self.create_named(object.clone(), true).await {
                Err(error) if error.is(ErrorKind::AlreadyExists) && tries < NAMES_TO_TRY => {}
                result => return result,
            }
        }
    }

    async fn create_named(&self, object: Value, generated: bool) -> Result<Arc<Record>> {
        self.subscribe();
        let object = address(object, &self.kind, &self.key)?;
        let attempt = Attempt {
            request: self.with_options(Request::create(&self.kind, &self.key, &object)),
            conditions: &Preconditions::default(),
            basis: None,
            intent: unordered_digest(&object),
            // A second create of one name is refused.
            idempotent: true,
        };
        match self.send(attempt).await {
            // The repeat met an object of that name, which is probably what the first attempt made.
            Err(error) if error.is(ErrorKind::OutcomeUnknown) && error.code() == Some(409) => {
                let found =
                    self.live().await.ok().flatten().filter(|found| generated || self.looks_like(found, object));
                self.scope.saw(&self.kind, &self.key, found.as_ref());
                found.ok_or(error)
            }
            result => result,
        }
    }

    /// Whether this manager made `found`, and it holds all that was sent.
    fn looks_like(&self, found: &Record, sent: Value) -> bool {
        found.decode_with_managed_fields::<Value>(&self.kind).is_ok_and(|stored| {
            let managers = stored["metadata"]["managedFields"].as_array();
            managers.is_none_or(|entries| entries.iter().any(|entry| entry["manager"] == self.manager()))
                && differences(&without_nulls(sent), &stored).is_empty()
        })
    }
}
