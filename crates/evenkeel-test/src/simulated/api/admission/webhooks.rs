//! Which admission webhooks a write goes to, and what their answers do.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Operation;
use crate::simulated::api::patch::json_patch;
use crate::simulated::api::{Exchange, Result, convert};
use crate::simulated::model::failure::Failure;
use crate::simulated::model::json::Json;
use crate::simulated::model::names;
use crate::simulated::model::selector::Labels;
use crate::simulated::state::kind::{Kind, NAMESPACES};
use crate::simulated::state::store::Place;

const GROUP: &str = "admissionregistration.k8s.io";
const MUTATING: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
const VALIDATING: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";

/// A write, as a webhook sees it. An object that it lacks is null.
#[derive(Clone, Copy)]
struct Write<'a> {
    operation: Operation,
    old: &'a Value,
    new: &'a Value,
}

/// A webhook's consent.
struct Consent {
    /// The object in the version that it was shown.
    shown: Value,
    patch: Option<Value>,
}

impl Operation {
    fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }

    fn options(self) -> &'static str {
        match self {
            Self::Create => "CreateOptions",
            Self::Update => "UpdateOptions",
            Self::Delete => "DeleteOptions",
        }
    }
}

impl Exchange<'_> {
    /// Lets the mutating webhooks change `new`. Nobody owns what they add.
    pub(in crate::simulated::api) fn mutate(
        &mut self,
        operation: Operation,
        old: Option<&Value>,
        new: &mut Value,
    ) -> Result<()> {
        let (hooks, old) = (self.hooks(MUTATING), old.unwrap_or(&Value::Null));
        let (mut last_change, mut again) = (0, Vec::new());
        for (index, hook) in hooks.iter().enumerate() {
            // One that is left out now is not asked later, even if an edit brings the object within its selector.
            if hook["reinvocationPolicy"] == "IfNeeded" && self.shown_as(hook, Write { operation, old, new }).is_some()
            {
                again.push((index, hook));
            }
            if self.mutate_by(hook, operation, old, new)? {
                last_change = index;
            }
        }
        let mut has_changed = false;
        for (index, hook) in again {
            if index < last_change || has_changed {
                has_changed |= self.mutate_by(hook, operation, old, new)?;
            }
        }
        Ok(())
    }

    pub(super) fn ask_validators(
        &mut self,
        operation: Operation,
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<()> {
        let write = Write { operation, old: old.unwrap_or(&Value::Null), new: new.unwrap_or(&Value::Null) };
        self.hooks(VALIDATING).iter().try_for_each(|hook| self.ask(hook, write).map(drop))
    }

    /// For a creation that the model puts to no webhook.
    pub(in crate::simulated::api) fn check_no_webhook_applies(&self) -> Result<()> {
        let write = Write { operation: Operation::Create, old: &Value::Null, new: &self.request.object()? };
        let hooks = [MUTATING, VALIDATING].map(|resource| self.hooks(resource)).concat();
        if hooks.iter().any(|hook| self.shown_as(hook, write).is_some()) {
            let (resource, subresource) = (&self.kind.resource, &self.target.subresource);
            return Err(Failure::not_modelled(format_args!("a webhook on {resource}/{subresource}")).into());
        }
        Ok(())
    }

    fn hooks(&self, resource: &str) -> Vec<Value> {
        // Or a broken webhook could never be removed.
        let configurations = self.state.store.list(resource, "").filter(|_| self.kind.group() != GROUP);
        configurations.flat_map(|(_, configuration)| configuration["webhooks"].items()).cloned().collect()
    }

    /// Returns whether the object changed.
    fn mutate_by(&mut self, hook: &Value, operation: Operation, old: &Value, new: &mut Value) -> Result<bool> {
        let Some(Consent { mut shown, patch: Some(patch) }) = self.ask(hook, Write { operation, old, new })? else {
            return Ok(false);
        };
        json_patch(&mut shown, patch).map_err(|failure| Failure::internal(failure.message))?;
        if self.is_of_kind(new) {
            shown = convert::to_version(self.kind, shown, &self.kind.api_version, self.replies)?;
            self.kind.conform(&mut shown, &mut Vec::new()).map_err(Failure::internal)?;
            self.kind.default(&mut shown);
            self.check_identity(&mut shown)?;
        }
        Ok(std::mem::replace(new, shown) != *new)
    }

    /// False for a Scale or an Eviction.
    fn is_of_kind(&self, object: &Value) -> bool {
        object["kind"] == self.kind.name
    }

    /// The version in which the webhook sees this write. `None` if its rules or selectors leave that out.
    fn shown_as(&self, hook: &Value, write: Write) -> Option<Arc<Kind>> {
        let catalog = self.state.catalog.versions(&self.kind.resource);
        let equivalents = catalog.iter().filter(|_| hook["matchPolicy"] != "Exact" && self.kind.custom.is_some());
        let wants =
            |kind: &Kind| hook["rules"].items().iter().any(|rule| self.rule_matches(rule, kind, write.operation));
        let kind = [self.kind].into_iter().chain(equivalents).find(|kind| wants(kind)).cloned();
        kind.filter(|_| self.selectors_match(hook, write))
    }

    /// `None` if the webhook has no say in this write, or failed and may be ignored.
    fn ask(&mut self, hook: &Value, write: Write) -> Result<Option<Consent>> {
        let Some(kind) = self.shown_as(hook, write) else { return Ok(None) };
        if !hook["matchConditions"].is_void() {
            return Err(Failure::not_modelled("the CEL of a webhook's matchConditions").into());
        }
        let mut review = self.review(&kind, write)?;
        let (name, timeout) = (&hook["name"], Duration::from_secs(hook["timeoutSeconds"].as_u64().unwrap_or(10)));
        let response = match self.replies.ask(&hook["clientConfig"], timeout, &review)? {
            Ok(response) => response,
            Err(_) if hook["failurePolicy"] == "Ignore" => return Ok(None),
            Err(why) => return Err(Failure::internal(format_args!("failed calling webhook {name}: {why}")).into()),
        };
        self.warnings.extend(response["warnings"].items().iter().map(|warning| warning.text().to_owned()));
        if response["allowed"] != true {
            return Err(denial(name, &response["status"]).into());
        }
        let decode = |text: &str| serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(text).ok()?).ok();
        let undecodable = || Failure::internal(format_args!("webhook {name} sent a patch that cannot be decoded"));
        let patch = response["patch"].as_str().map(|text| decode(text).ok_or_else(undecodable)).transpose()?;
        Ok(Some(Consent {
            shown: review.remove(&["request", "object"]),
            patch: patch.filter(|patch| !patch.is_void()),
        }))
    }

    fn rule_matches(&self, rule: &Value, kind: &Kind, operation: Operation) -> bool {
        let covers = |list: &str, wanted: &str| rule[list].has("*") || rule[list].has(wanted);
        let covers_resource = |pattern: &Value| {
            let (plural, subresource) = pattern.text().split_once('/').unwrap_or((pattern.text(), ""));
            ["*", kind.plural()].contains(&plural) && ["*", &self.target.subresource].contains(&subresource)
        };
        covers("operations", operation.name())
            && covers("apiGroups", kind.group())
            && covers("apiVersions", kind.version())
            && rule["resources"].items().iter().any(covers_resource)
            && rule["scope"] != if kind.namespaced { "Cluster" } else { "Namespaced" }
    }

    fn selectors_match(&self, hook: &Value, write: Write) -> bool {
        let mut objects = [write.new, write.old].into_iter().filter(|object| !object.is_null());
        let namespace = match self.state.store.get(&Place::new(NAMESPACES, "", &self.target.namespace)) {
            None if self.kind.is(NAMESPACES) => objects.clone().next(),
            stored => stored.map(|namespace| &**namespace),
        };
        let selector = Labels::of(&hook["objectSelector"]);
        namespace.is_none_or(|namespace| Labels::of(&hook["namespaceSelector"]).matches(namespace))
            && objects.any(|object| selector.matches(object))
    }

    fn review(&mut self, kind: &Kind, write: Write) -> Result<Value> {
        let subject = if write.new.is_null() { write.old } else { write.new };
        let show = |object: &Value| match self.is_of_kind(object) {
            true => convert::to_version(kind, object.clone(), &kind.api_version, self.replies),
            false => Ok(object.clone()),
        };
        let (new, old) = (show(write.new)?, show(write.old)?);
        let type_of = |object: &Value| {
            let api_version = object["apiVersion"].text();
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            json!({ "group": group, "version": version, "kind": object["kind"] })
        };
        let resource =
            |kind: &Kind| json!({ "group": kind.group(), "version": kind.version(), "resource": kind.plural() });
        let mut request = json!({
            "uid": names::uuid(&mut self.random),
            "kind": type_of(if new.is_null() { &old } else { &new }), "resource": resource(kind),
            "requestKind": type_of(subject), "requestResource": resource(self.kind),
            "operation": write.operation.name(),
            "userInfo": { "username": self.user.name, "groups": self.user.groups },
            "object": new, "oldObject": old, "dryRun": self.dry_run,
            "options": { "apiVersion": "meta.k8s.io/v1", "kind": write.operation.options() },
        });
        let (namespace, subresource) = (self.target.namespace.as_str(), self.target.subresource.as_str());
        let name = subject.meta("name").text();
        for (field, text) in [
            ("name", name),
            ("namespace", namespace),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ] {
            request.set(&[field], Some(text).filter(|text| !text.is_empty()));
        }
        let manager = Some(self.request.param("fieldManager")).filter(|manager| !manager.is_empty());
        request.set(&["options", "fieldManager"], manager.filter(|_| write.operation != Operation::Delete));
        Ok(json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request }))
    }
}

fn denial(name: &Value, status: &Value) -> Failure {
    let code =
        status["code"].as_u64().and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code));
    let message = match status["message"].as_str().or(status["reason"].as_str()) {
        Some(why) => format!("admission webhook {name} denied the request: {why}"),
        None => format!("admission webhook {name} denied the request without explanation"),
    };
    Failure {
        details: Box::new(status["details"].clone()),
        ..Failure::new(code.unwrap_or(400), status["reason"].text(), message)
    }
}
