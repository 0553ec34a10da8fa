//! Deletes, of one object and of a collection.

use bytes::Bytes;
use serde_json::{Value, json};

use super::admission::Operation;
use super::filter::Filter;
use super::{Exchange, Result, convert, invalid_option, is_dry_run};
use crate::simulated::model::failure::{self, Cause, Failure};
use crate::simulated::model::json::Json;
use crate::simulated::model::request::Form;
use crate::simulated::model::shared::Shared;
use crate::simulated::state::deletion::{Deletion, Options, Propagation};
use crate::simulated::state::kind::NAMESPACES;

const IMMORTAL_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

impl Exchange<'_> {
    pub(super) fn delete(&mut self) -> Result<Shared> {
        let sent = self.sent_options()?;
        let options = self.options(&sent)?;
        if self.kind.is(NAMESPACES) && IMMORTAL_NAMESPACES.contains(&&*self.target.name) {
            return Err(Failure::forbidden(NAMESPACES, &self.target.name, "this namespace may not be deleted").into());
        }
        let stored = self.stored()?;
        self.check_deletable(&stored, &sent)?;
        let deletion = Deletion::plan(self.kind, &stored, options, self.now);
        // When it is the delete that drops the last finalizer, the real server loses track of the object.
        let drops_finalizer = deletion.is_final && !deletion.is_changed && !stored.meta("finalizers").is_void();
        if drops_finalizer && self.dry_run {
            return Ok(self.kind.blank.clone().into());
        }
        if drops_finalizer && !sent["preconditions"]["resourceVersion"].is_null() {
            return Err(Failure::conflict(&self.kind.resource, &self.target.name, "Precondition failed").into());
        }
        let shows_object = !deletion.is_final || self.kind.returns_deleted();
        let mut answer = if shows_object {
            convert::view(self.kind, &deletion.object.clone().into(), self.replies)?
        } else {
            let mut details = failure::details(&self.kind.resource, &self.target.name);
            details.set(&["uid"], stored.meta("uid").clone());
            json!({ "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details })
                .into()
        };
        if let Some(revision) = self.carry_out(deletion).filter(|_| shows_object) {
            answer.make_mut().set_meta("resourceVersion", revision.to_string());
        }
        Ok(answer)
    }

    /// Answers with the objects as they were.
    pub(super) fn delete_collection(&mut self, form: Form) -> Result<Bytes> {
        if self.kind.is(NAMESPACES) {
            return Err(Failure::method_not_allowed().into());
        }
        if ["limit", "continue", "resourceVersion"].iter().any(|name| !self.request.param(name).is_empty()) {
            return Err(Failure::not_modelled("deleting a page or a past version of a collection").into());
        }
        let (sent, filter) = (self.sent_options()?, Filter::new(self.kind, self.request)?);
        let options = self.options(&sent)?;
        let metadata = json!({ "resourceVersion": self.state.store.revision().to_string() });
        let all = self.state.store.list(self.kind.storage(), &self.target.namespace);
        let all: Vec<_> = all.map(|(_, stored)| stored.clone()).collect();
        let (mut items, mut deletions) = (Vec::new(), Vec::new());
        for stored in all {
            let object = convert::view(self.kind, &stored, self.replies)?;
            if filter.matches(&object) {
                self.check_deletable(&stored, &sent)?;
                deletions.push(Deletion::plan(self.kind, &stored, options, self.now));
                items.push(object);
            }
        }
        for deletion in deletions {
            self.carry_out(deletion);
        }
        Ok(self.list_of(&items, metadata, form))
    }

    pub(super) fn carry_out(&mut self, deletion: Deletion) -> Option<u64> {
        let place = self.kind.place_of(&deletion.object);
        if self.dry_run { None } else { deletion.commit(&mut self.state.store, &place) }
    }

    pub(super) fn check_preconditions(&self, stored: &Value, options: &Value) -> Result<(), Failure> {
        ["uid", "resourceVersion"]
            .iter()
            .try_for_each(|field| self.check_precondition(field, &options["preconditions"][field], stored))
    }

    fn check_deletable(&mut self, stored: &Shared, options: &Value) -> Result<()> {
        self.check_preconditions(stored, options)?;
        let old = convert::view(self.kind, stored, self.replies)?;
        self.mutate(Operation::Delete, Some(&old), &mut Value::Null)?;
        self.admit(Operation::Delete, Some(&old), None)
    }

    /// The `DeleteOptions`. The query counts only if there is no body.
    fn sent_options(&mut self) -> Result<Value, Failure> {
        let request = self.request;
        if !request.body.is_empty() {
            self.dry_run = false;
            return request.object();
        }
        let query = |name: &str| request.query.get(name);
        Ok(json!({
            "gracePeriodSeconds": request.number("gracePeriodSeconds")?,
            "propagationPolicy": query("propagationPolicy"),
            "orphanDependents": query("orphanDependents"),
            "preconditions": { "uid": query("uid"), "resourceVersion": query("resourceVersion") },
        }))
    }

    pub(super) fn options(&mut self, sent: &Value) -> Result<Options, Failure> {
        self.dry_run |= is_dry_run(sent["dryRun"].items().iter().map(Json::text))?;
        if !sent["orphanDependents"].is_null() {
            return Err(Failure::not_modelled("orphanDependents, which propagationPolicy has replaced"));
        }
        let propagation = match sent["propagationPolicy"].as_str() {
            None => None,
            Some("Orphan") => Some(Propagation::Orphan),
            Some("Background") => Some(Propagation::Background),
            Some("Foreground") => Some(Propagation::Foreground),
            Some(_) => {
                return Err(invalid_option(Cause::new(
                    "FieldValueNotSupported",
                    "propagationPolicy",
                    "Unsupported value",
                )));
            }
        };
        Ok(Options { propagation, grace_seconds: sent["gracePeriodSeconds"].as_i64() })
    }
}
