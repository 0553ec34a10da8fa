//! What an admission webhook answers.

use crate::model::{Error, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use std::fmt;

/// An admission webhook's answer.
#[must_use]
pub struct Verdict {
    denial: Option<String>,
    /// Each path, and what is wrong there.
    faults: Vec<(String, String)>,
    warnings: Vec<String>,
    patch: Result<Option<Vec<u8>>>,
}

impl Verdict {
    /// Lets the request through as it is.
    pub fn allow() -> Self {
        Self { denial: None, faults: Vec::new(), warnings: Vec::new(), patch: Ok(None) }
    }

    /// Refuses the request with a 403. Its sender sees `reason`.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self { denial: Some(reason.into()), ..Self::allow() }
    }

    /// Refuses the request for a fault in one field, as the API server's own validation does: with a 422 that names
    /// the field as a cause. `field` is a path such as `spec.ports[0].name`.
    ///
    /// kubectl prints `The Deployment "web" is invalid: spec.replicas: at most 50`.
    pub fn invalid(field: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::allow().and_invalid(field, reason)
    }

    /// Adds a fault in a field, which makes any verdict [invalid](Self::invalid). Warnings are kept, an edit is dropped,
    /// and the reason of a plain denial becomes a fault with an empty path.
    ///
    /// ```
    /// use evenkeel::Verdict;
    ///
    /// let mut verdict = Verdict::allow();
    /// for (at, port) in [8080, 80].into_iter().enumerate() {
    ///     if port < 1024 {
    ///         verdict = verdict.and_invalid(format!("spec.ports[{at}]"), "must be at least 1024");
    ///     }
    /// }
    /// assert_eq!(verdict.field_faults(), [("spec.ports[1]", "must be at least 1024")]);
    /// ```
    pub fn and_invalid(mut self, field: impl Into<String>, reason: impl Into<String>) -> Self {
        let (field, reason) = (field.into(), reason.into());
        let line = if field.is_empty() { reason.clone() } else { format!("{field}: {reason}") };
        match &mut self.denial {
            None => self.denial = Some(line),
            Some(denial) => {
                // kubectl prints only the causes, so the reason must be one.
                if self.faults.is_empty() {
                    self.faults.push((String::new(), denial.clone()));
                }
                denial.extend(["; ", &line]);
            }
        }
        self.faults.push((field, reason));
        Self { patch: Ok(None), ..self }
    }

    pub(super) fn edit(patch: Result<Option<Vec<u8>>>) -> Self {
        Self { patch, ..Self::allow() }
    }

    /// Adds a warning, which kubectl prints. Control characters become spaces.
    pub fn warn(mut self, warning: impl Into<String>) -> Self {
        // The server drops a warning that could not be a header.
        self.warnings.push(warning.into().replace(char::is_control, " "));
        self
    }

    /// Whether it lets the request through: it is no denial, and no [edit](crate::Review::edit) that could not be made.
    pub fn is_allowed(&self) -> bool {
        self.denial.is_none() && self.patch.is_ok()
    }

    /// The reason, if it is a denial. That of an [invalid](Self::invalid) verdict lists its faults.
    pub fn denial(&self) -> Option<&str> {
        self.denial.as_deref()
    }

    /// The path and the reason of each fault in a field, in order. It is empty for a plain denial.
    /// A caller of the API finds that reason in the `message` of a [`FieldFault`](crate::FieldFault).
    pub fn field_faults(&self) -> Vec<(&str, &str)> {
        self.faults.iter().map(|(field, reason)| (field.as_str(), reason.as_str())).collect()
    }

    /// The warnings, in order and as they are sent.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The JSON patch of an edit that changes something.
    pub(super) fn patch(&self) -> Result<Option<Vec<u8>>> {
        self.patch.clone()
    }

    /// The reverse of [`into_response`](Self::into_response).
    pub(super) fn from_response(response: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let causes = response["status"]["details"]["causes"].as_array().into_iter().flatten();
        Self {
            faults: causes.map(|cause| (text(&cause["field"]), text(&cause["message"]))).collect(),
            denial: (response["allowed"] != true).then(|| text(&response["status"]["message"])),
            warnings: response["warnings"].as_array().into_iter().flatten().map(text).collect(),
            patch: Ok(response["patch"].as_str().and_then(|patch| STANDARD.decode(patch).ok())),
        }
    }

    /// The `response` of an AdmissionReview. `details` name the object.
    pub(super) fn into_response(self, uid: &str, mut details: Value, may_mutate: bool) -> Result<Value> {
        let mut response = json!({"uid": uid, "allowed": self.denial.is_none(), "warnings": self.warnings});
        if let Some(reason) = self.denial {
            response["status"] = if self.faults.is_empty() {
                json!({"code": 403, "reason": "Forbidden", "message": reason})
            } else {
                let cause = |(field, why)| json!({"reason": "FieldValueInvalid", "field": field, "message": why});
                details["causes"] = self.faults.into_iter().map(cause).collect();
                json!({"code": 422, "reason": "Invalid", "message": reason, "details": details})
            };
        }
        if let Some(patch) = self.patch? {
            if !may_mutate {
                return Err(Error::misuse("a validating webhook cannot edit; declare it with `Admission::mutate`"));
            }
            (response["patchType"], response["patch"]) = ("JSONPatch".into(), STANDARD.encode(patch).into());
        }
        Ok(response)
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verdict")
            .field("denial", &self.denial)
            .field("warnings", &self.warnings)
            .finish_non_exhaustive()
    }
}
