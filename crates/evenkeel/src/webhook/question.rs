//! What the API server asks an admission webhook.

use crate::model::{Key, error::clip, upstream::api::authentication::v1::UserInfo};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

/// The `request` of an AdmissionReview.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Question {
    pub uid: String,
    pub operation: String,
    /// That of the object, which for a subresource may not be that of its resource.
    kind: Option<GroupKind>,
    pub sub_resource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    #[serde(default)]
    pub user_info: UserInfo,
    pub object: Option<Box<RawValue>>,
    pub old_object: Option<Box<RawValue>>,
    pub dry_run: Option<bool>,
    options: Option<Options>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupKind {
    group: String,
    kind: String,
}

impl Question {
    /// Such as `UPDATE shop/web`, for logs.
    pub fn subject(&self) -> String {
        let key =
            Key::from_parts(self.namespace.as_deref().unwrap_or_default(), self.name.as_deref().unwrap_or_default());
        clip(format!("{} {key}", self.operation), 400)
    }

    /// The `details` of a Status about its object, by which kubectl names that.
    pub fn details(&self) -> Value {
        let (group, kind) = self.kind.as_ref().map(|it| (&it.group, &it.kind)).unzip();
        json!({"group": group, "kind": kind, "name": self.name})
    }

    pub fn field_manager(&self) -> Option<&str> {
        self.options.as_ref()?.field_manager.as_deref()
    }
}
