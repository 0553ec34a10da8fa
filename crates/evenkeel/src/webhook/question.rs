//! What the API server asks an admission webhook.

use crate::model::{Key, error::clip, upstream::api::authentication::v1::UserInfo};
use serde::Deserialize;
use serde_json::value::RawValue;

/// The `request` of an AdmissionReview.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Question {
    pub uid: String,
    pub operation: String,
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

impl Question {
    /// Such as `UPDATE shop/web`, for logs.
    pub fn subject(&self) -> String {
        let key =
            Key::from_parts(self.namespace.as_deref().unwrap_or_default(), self.name.as_deref().unwrap_or_default());
        clip(format!("{} {key}", self.operation), 400)
    }

    pub fn field_manager(&self) -> Option<&str> {
        self.options.as_ref()?.field_manager.as_deref()
    }
}
