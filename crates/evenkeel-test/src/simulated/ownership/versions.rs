//! Each entry names fields in the API version in which its manager wrote them.

use std::borrow::Cow;

use serde_json::Value;

use crate::simulated::model::webhook::Stop;
use crate::simulated::schema::Schema;

pub trait Versions {
    /// `None` if the kind no longer has this version.
    fn schema(&self, api_version: &str) -> Option<&Schema>;
    fn convert<'a>(&self, object: &'a Value, api_version: &str) -> Result<Cow<'a, Value>, Stop>;
}

/// Takes every version to be alike, which is right for a write to metadata alone.
impl Versions for Schema {
    fn schema(&self, _: &str) -> Option<&Schema> {
        Some(self)
    }

    fn convert<'a>(&self, object: &'a Value, _: &str) -> Result<Cow<'a, Value>, Stop> {
        Ok(Cow::Borrowed(object))
    }
}
