//! The refusals of the server, as `Status` objects.

use std::fmt::Display;

use serde_json::{Value, json};

use super::json::Json;

/// The `reason` of a refusal that the real server would not have made.
pub const NOT_MODELLED: &str = "NotModelled";

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Box<Value>,
    /// The token with which an expired list can go on, inconsistently.
    pub carry_on: Option<String>,
}

/// One thing that is wrong with an object.
#[derive(Clone, Debug)]
pub struct Cause {
    pub reason: &'static str,
    pub field: String,
    pub message: String,
}

impl Cause {
    pub fn new(reason: &'static str, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason, field: field.into(), message: message.into() }
    }

    pub fn invalid(field: impl Into<String>, why: impl Display) -> Self {
        Self::new("FieldValueInvalid", field, format!("Invalid value: {why}"))
    }

    pub fn required(field: impl Into<String>) -> Self {
        Self::new("FieldValueRequired", field, "Required value")
    }

    pub fn forbidden(field: impl Into<String>, why: impl Display) -> Self {
        Self::new("FieldValueForbidden", field, format!("Forbidden: {why}"))
    }
}

impl Failure {
    pub fn new(code: u16, reason: &str, message: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), message: message.into(), details: Box::default(), carry_on: None }
    }

    /// Not a 5xx, which clients repeat for ever, nor a 400, whose message they withhold for a Secret.
    pub fn not_modelled(what: impl Display) -> Self {
        Self::new(405, NOT_MODELLED, format!("the simulated cluster does not model {what}; use a real cluster"))
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    /// An error that the real server does not classify: a 500 without a reason.
    pub fn unclassified(message: impl Into<String>) -> Self {
        Self::new(500, "", message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(500, "InternalError", format!("Internal error occurred: {message}"))
    }

    pub fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub fn method_not_allowed() -> Self {
        Self::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource")
    }

    /// `resource` is a plural and its group, such as `deployments.apps`.
    pub fn not_found(resource: &str, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{resource} {name:?} not found")).about(resource, name)
    }

    pub fn already_exists(resource: &str, name: &str) -> Self {
        Self::new(409, "AlreadyExists", format!("{resource} {name:?} already exists")).about(resource, name)
    }

    pub fn conflict(resource: &str, name: &str, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {resource} {name:?}: {why}");
        Self::new(409, "Conflict", message).about(resource, name)
    }

    pub fn forbidden(resource: &str, name: &str, why: impl Display) -> Self {
        let subject = if name.is_empty() { resource.to_owned() } else { format!("{resource} {name:?}") };
        Self::new(403, "Forbidden", format!("{subject} is forbidden: {why}")).about(resource, name)
    }

    pub fn invalid(kind: &str, name: &str, causes: &[Cause]) -> Self {
        let list: Vec<_> = causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
        let message = format!("{kind} {name:?} is invalid: {}", list.join(", "));
        Self::new(422, "Invalid", message).about(kind, name).caused_by(causes)
    }

    pub fn expired(version: u64, oldest: u64) -> Self {
        Self::new(410, "Expired", format!("too old resource version: {version} ({oldest})"))
    }

    pub fn version_too_large(version: u64, current: u64) -> Self {
        let message = format!("Timeout: Too large resource version: {version}, current: {current}");
        let cause = Cause::new("ResourceVersionTooLarge", "", "Too large resource version");
        let mut failure = Self::new(504, "Timeout", message).caused_by(&[cause]);
        failure.details.set(&["retryAfterSeconds"], 1);
        failure
    }

    fn about(mut self, resource: &str, name: &str) -> Self {
        *self.details = details(resource, name);
        self
    }

    pub fn caused_by(mut self, causes: &[Cause]) -> Self {
        let encode = |cause: &Cause| json!({ "reason": cause.reason, "message": cause.message, "field": cause.field });
        self.details.set(&["causes"], causes.iter().map(encode).collect::<Value>());
        self
    }

    pub fn to_status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {},
            "status": "Failure", "message": self.message, "code": self.code,
        });
        status.set(&["reason"], Some(self.reason.as_str()).filter(|reason| !reason.is_empty()));
        status.set(&["details"], (*self.details).clone());
        status.set_meta("continue", self.carry_on.clone());
        status
    }
}

/// The `details` of a `Status` about one object.
pub fn details(resource: &str, name: &str) -> Value {
    let (kind, group) = resource.split_once('.').unwrap_or((resource, ""));
    let fields = [("name", name), ("group", group), ("kind", kind)];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}
