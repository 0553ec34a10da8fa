//! One write, put to an admission webhook.

use std::fmt;
use std::sync::Arc;

use evenkeel::{Admission, Client, Object, Review, Verdict, simulation};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::no_cluster::NoCluster;
use crate::error::{Context, Error, Result};

/// A write for an admission webhook to judge, with no cluster.
///
/// Each object is typed or JSON. JSON can hold fields that the handler's type lacks, or fail to decode as it. The
/// webhook sees the object as it is given: no defaults, UID or version are added. One that cannot be written as JSON
/// fails the call that needs it.
///
/// ```
/// use evenkeel::{Admission, Failure, Review, Verdict};
/// use evenkeel_test::Proposal;
/// use k8s_openapi::api::core::v1::ConfigMap;
///
/// async fn needs_data(review: Review<ConfigMap>) -> Result<Verdict, Failure> {
///     Ok(if review.object().data.is_some() { Verdict::allow() } else { Verdict::deny("it is empty") })
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), evenkeel_test::Error> {
/// let verdict = Proposal::create(ConfigMap::default()).ask(Admission::validate("data", needs_data)).await?;
/// assert_eq!(verdict.denial(), Some("it is empty"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Proposal {
    operation: &'static str,
    /// Each is null if the operation has none, and an error if it is not JSON.
    before: Result<Value, String>,
    after: Result<Value, String>,
    subresource: Option<String>,
    user: UserInfo,
    dry_run: bool,
    client: Option<Client>,
}

impl Proposal {
    /// The creation of `object`.
    pub fn create(object: impl Serialize) -> Self {
        Self::new("CREATE", (), object)
    }

    /// A change from the stored object `before` to `after`.
    pub fn update(before: impl Serialize, after: impl Serialize) -> Self {
        Self::new("UPDATE", before, after)
    }

    /// The deletion of `object`.
    pub fn delete(object: impl Serialize) -> Self {
        Self::new("DELETE", object, ())
    }

    fn new(operation: &'static str, before: impl Serialize, after: impl Serialize) -> Self {
        Self {
            operation,
            before: serde_json::to_value(before).map_err(|error| error.to_string()),
            after: serde_json::to_value(after).map_err(|error| error.to_string()),
            subresource: None,
            user: UserInfo::default(),
            dry_run: false,
            client: None,
        }
    }

    /// Makes it a write to a subresource. Its objects are what such a write holds, as the two `Scale`s of an update to
    /// `scale`.
    pub fn subresource(self, name: impl Into<String>) -> Self {
        Self { subresource: Some(name.into()), ..self }
    }

    /// Who asks. By default it is a user with no name and no groups.
    pub fn user(self, user: UserInfo) -> Self {
        Self { user, ..self }
    }

    /// Makes it a dry run.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// What [`Review::client`] gives, such as a client of a simulated cluster. Without it, each request that the
    /// handler makes fails, and says so.
    pub fn client(self, client: &Client) -> Self {
        Self { client: Some(client.clone()), ..self }
    }

    /// The verdict of `admission`, by the code that answers the API server.
    ///
    /// So an object that does not decode is denied. A write that its `operations`, `labels` or subresource leave out is
    /// allowed without the handler. Its `namespace_labels` are taken to match, and its match conditions to hold.
    ///
    /// # Errors
    ///
    /// If `admission` is declared wrongly. If the handler fails, panics, times out or edits in a validating webhook,
    /// even in one that fails open.
    pub async fn ask<K: Object>(&self, admission: Admission<K>) -> Result<Verdict> {
        let request = self.request()?;
        simulation::admit(admission, &request, self.handlers_client().await?).await.or_cannot("get a verdict")
    }

    /// What a handler would be given, to call it or a part of it as a plain function.
    ///
    /// # Errors
    ///
    /// If the object does not decode as `K`.
    pub async fn review<K: Object<DynamicType = ()>>(&self) -> Result<Review<K>> {
        let request = self.request()?;
        simulation::review(&request, self.handlers_client().await?).or_cannot("make a review")
    }

    /// The object as `verdict` leaves it: with its [edit](Review::edit), if it has one. `T` is the object's type, or a
    /// `serde_json::Value`.
    ///
    /// # Errors
    ///
    /// If the verdict does not allow the write, if its edit does not fit this object, if this is a deletion, or if the
    /// result is not a `T`.
    pub fn edited<T: DeserializeOwned>(&self, verdict: &Verdict) -> Result<T> {
        const ACTION: &str = "give the edited object";
        if let Some(reason) = verdict.denial() {
            return Err(Error::new(format!("cannot {ACTION}: the write was denied: {reason}")));
        }
        let mut object = json_of(&self.after)?.clone();
        if object.is_null() {
            return Err(Error::new(format!("cannot {ACTION}: a deletion leaves none")));
        }
        if let Some(patch) = simulation::patch_of(verdict).or_cannot(ACTION)? {
            let patch: json_patch::Patch = serde_json::from_slice(&patch).or_cannot(ACTION)?;
            json_patch::patch(&mut object, &patch).or_cannot(ACTION)?;
        }
        serde_json::from_value(object).or_cannot(ACTION)
    }

    /// The `request` of an AdmissionReview.
    fn request(&self) -> Result<Value> {
        let (before, after) = (json_of(&self.before)?, json_of(&self.after)?);
        let metadata = &(if after.is_null() { before } else { after })["metadata"];
        Ok(json!({
            "uid": "direct", "operation": self.operation, "userInfo": self.user, "dryRun": self.dry_run,
            "namespace": metadata["namespace"].as_str(), "name": metadata["name"].as_str(),
            "subResource": self.subresource, "oldObject": before, "object": after,
        }))
    }

    async fn handlers_client(&self) -> Result<Client> {
        match &self.client {
            Some(client) => Ok(client.clone()),
            None => simulation::client_over(Arc::new(NoCluster)).await.or_cannot("make a handler's client"),
        }
    }
}

fn json_of(object: &Result<Value, String>) -> Result<&Value> {
    object.as_ref().map_err(|fault| Error::new(format!("cannot write the proposal's object as JSON: {fault}")))
}

// The objects may be Secrets.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proposal").field("operation", &self.operation).finish_non_exhaustive()
    }
}
