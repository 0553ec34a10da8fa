use super::{
    host::{Host, Verb},
    intent::address,
    preconditions::Preconditions,
    writer::{Attempt, Writer},
};
use crate::{
    model::{
        ErrorKind, Result,
        json::{differences, digest_ignoring_order, without_nulls},
    },
    object::Record,
};
use serde_json::Value;
use std::sync::Arc;

/// As the server does it: no vowels, so no words, and 63 characters at most.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX: usize = 5;
const LONGEST_PREFIX: usize = 58;
const NAMES_TO_TRY: usize = 8;

impl<H: Host> Writer<'_, H> {
    /// The key's name may be empty. It is then generated, or the kind is a review, which has none.
    pub async fn create(&mut self, mut object: Value) -> Result<Arc<Record>> {
        Preconditions::take_from(&mut object);
        let prefix = object["metadata"]["generateName"].as_str().filter(|prefix| !prefix.is_empty());
        let Some(prefix) = prefix.filter(|_| self.key.name().is_empty()) else {
            return self.create_named(&object, |found| self.looks_like(found, &object)).await;
        };
        let (mut random, mut tries) = (self.host.random(), 0);
        loop {
            let suffix: String = (0..SUFFIX).map(|_| char::from(ALPHABET[random.usize(..ALPHABET.len())])).collect();
            let name = [&prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)], &suffix].concat();
            self.key = self.kind.locate(name.into(), self.key.namespace())?;
            tries += 1;
            match self.create_named(&object, |_| true).await {
                Err(error) if error.is(ErrorKind::AlreadyExists) && tries < NAMES_TO_TRY => {}
                result => return result,
            }
        }
    }

    async fn create_named(&self, object: &Value, is_ours: impl Fn(&Record) -> bool) -> Result<Arc<Record>> {
        self.host.subscribe(&self.key);
        let body = address(object.clone(), self.kind, &self.key)?;
        let (conditions, digest) = (&Preconditions::default(), digest_ignoring_order(&body));
        match self.send(Attempt { verb: Verb::Create, body, conditions, before: None, digest }).await {
            // The repeat met an object of that name, which is probably what the first attempt made.
            Err(error) if error.is(ErrorKind::OutcomeUnknown) && error.code() == Some(409) => {
                let found =
                    self.host.live(&self.key).await.ok().flatten().filter(|found| is_ours(found)).ok_or(error)?;
                if let Some(run) = self.journal {
                    run.wrote(self.address(), self.kind, None, Some(&found));
                }
                Ok(found)
            }
            result => result,
        }
    }

    /// Whether this manager made `found`, and it holds all that was sent.
    fn looks_like(&self, found: &Record, object: &Value) -> bool {
        let Ok(sent) = address(without_nulls(object.clone()), self.kind, &self.key) else { return false };
        found.decode_with_managed_fields::<Value>(self.kind).is_ok_and(|stored| {
            let managers = stored["metadata"]["managedFields"].as_array();
            managers.is_none_or(|entries| entries.iter().any(|entry| entry["manager"] == self.options.manager))
                && differences(&sent, &stored).is_empty()
        })
    }
}
