//! Updates that only add or remove finalizers. A rule that is newer than an object must not refuse the operator's own,
//! or the object could never be cleaned up and deleted.

use super::question::Question;
use crate::{
    client::Client,
    env,
    model::upstream::{api::authentication::v1::SelfSubjectReview, kube::Api},
};
use evenkeel_core::write::CHILDREN_PREFIX;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// Credentials that are read again may be another user's.
const USERNAME_LIFE: Duration = Duration::from_secs(60);

/// An update that changes nothing but the finalizers, and the record of children by label that goes with one of them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FinalizerChange {
    /// Some go, and none comes.
    Release,
    Hold,
}

impl FinalizerChange {
    pub fn of(question: &Question) -> Option<Self> {
        let (old, new) = (Parts::of(question.old_object.as_ref()?)?, Parts::of(question.object.as_ref()?)?);
        let is_same = old.finalizers == new.finalizers && old.records == new.records;
        if is_same || old.annotations != new.annotations || old.metadata != new.metadata || old.body != new.body {
            return None;
        }
        let is_release = old.records == new.records
            && new.finalizers.len() < old.finalizers.len()
            && new.finalizers.iter().all(|name| old.finalizers.contains(name));
        Some(if is_release { Self::Release } else { Self::Hold })
    }
}

/// The server writes equal values as equal text, so they are compared as text, however deep or malformed they are.
struct Parts<'a> {
    finalizers: Vec<String>,
    records: BTreeMap<String, &'a str>,
    annotations: BTreeMap<String, &'a str>,
    metadata: BTreeMap<String, &'a str>,
    body: BTreeMap<String, &'a str>,
}

impl<'a> Parts<'a> {
    fn of(object: &'a RawValue) -> Option<Self> {
        let mut body = members(object.get())?;
        let mut metadata = members(body.remove("metadata")?)?;
        // The server changes it along with the finalizers.
        metadata.remove("managedFields");
        let finalizers: Option<_> = serde_json::from_str(metadata.remove("finalizers").unwrap_or("null")).ok()?;
        let annotations = members(metadata.remove("annotations").filter(|text| *text != "null").unwrap_or("{}"))?;
        let (records, annotations) = annotations.into_iter().partition(|(name, _)| name.starts_with(CHILDREN_PREFIX));
        Some(Self { finalizers: finalizers.unwrap_or_default(), records, annotations, metadata, body })
    }
}

fn members(object: &str) -> Option<BTreeMap<String, &str>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    Some(members.into_iter().map(|(name, value)| (name, value.get())).collect())
}

/// Tells the requests of this operator, from any of its replicas.
pub(super) struct Identity {
    client: Client,
    username: Mutex<Option<(String, Instant)>>,
}

impl Identity {
    pub fn new(client: Client) -> Self {
        Self { client, username: Mutex::default() }
    }

    /// The user decides, since anyone can choose a field manager. A person who runs the operator also runs kubectl, so
    /// unless the user is a ServiceAccount, the field manager must be the operator's too.
    pub async fn asks(&self, question: &Question) -> Result<bool, String> {
        let Some(user) = &question.user_info.username else { return Ok(false) };
        let operator = question.field_manager().and_then(|manager| manager.split('/').next());
        if !user.starts_with("system:serviceaccount:") && operator != Some(&*self.client.0.bare.manager) {
            return Ok(false);
        }
        Ok(*user == self.username().await?)
    }

    async fn username(&self) -> Result<String, String> {
        let known = self.username.lock().clone();
        if let Some((name, _)) = known.filter(|(_, learnt)| env::now() - *learnt < USERNAME_LIFE) {
            return Ok(name);
        }
        // Every authenticated user may ask this, and nothing is stored.
        let api = Api::<SelfSubjectReview>::all(self.client.kube());
        let review = api.create(&Default::default(), &Default::default()).await.map_err(|error| error.to_string())?;
        let name = review.status.and_then(|status| status.user_info?.username).ok_or("it names no user")?;
        *self.username.lock() = Some((name.clone(), env::now()));
        Ok(name)
    }
}
