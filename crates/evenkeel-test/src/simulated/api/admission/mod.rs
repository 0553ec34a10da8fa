//! Admission: the server's own checks, and then the webhooks.

mod webhooks;

use serde_json::Value;

use super::rbac::{self, Attributes};
use super::{Exchange, Result};
use crate::simulated::model::failure::{Cause, Failure};
use crate::simulated::model::json::Json;
use crate::simulated::state::deletion::is_terminating;
use crate::simulated::state::kind::{DEFINITIONS, NAMESPACES};
use crate::simulated::state::store::Place;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

impl Exchange<'_> {
    /// Nothing can be made in a namespace that is missing or going, or of a kind that is going.
    pub(super) fn check_room(&self, name: &str) -> Result<(), Failure> {
        let (store, resource, namespace) = (&self.state.store, &self.kind.resource, &self.target.namespace);
        if store.get(&Place::new(DEFINITIONS, "", resource)).is_some_and(|definition| is_terminating(definition)) {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(Failure::forbidden(resource, name, why));
        }
        match store.get(&Place::new(NAMESPACES, "", namespace)) {
            None if self.kind.namespaced => Err(Failure::not_found(NAMESPACES, namespace)),
            Some(object) if is_terminating(object) => {
                let why =
                    format!("unable to create new content in namespace {namespace} because it is being terminated");
                let cause = Cause::new("NamespaceTerminating", "metadata.namespace", why.as_str());
                Err(Failure::forbidden(resource, name, why).caused_by(&[cause]))
            }
            _ => Ok(()),
        }
    }

    /// The last word on a write that is otherwise ready.
    pub(super) fn admit(&mut self, operation: Operation, old: Option<&Value>, new: Option<&Value>) -> Result<()> {
        if let Some(new) = new.filter(|_| !self.user.is_administrator()) {
            self.check_owners(old, new)?;
            self.check_escalation(new)?;
        }
        self.ask_validators(operation, old, new)
    }

    /// An owner reference can delete an object, or hold up its owner's deletion, so it needs those permissions.
    fn check_owners(&self, old: Option<&Value>, new: &Value) -> Result<(), Failure> {
        let before = old.map_or(&[][..], |old| old.meta("ownerReferences").items());
        let after = new.meta("ownerReferences").items();
        if before == after {
            return Ok(());
        }
        let refuse = |why: &str| Err(Failure::forbidden(&self.kind.resource, new.meta("name").text(), why));
        let may = |attributes: Attributes| rbac::grant(self.state, self.user, &attributes).map(|why| why.is_some());
        if old.is_some() && !may(Attributes::of(self.request, self.target, "delete"))? {
            return refuse("cannot set an ownerRef on a resource you can't delete");
        }
        let blocks = |owner: &&Value| owner["blockOwnerDeletion"] == true;
        let is_new = |owner: &&Value| !before.iter().filter(blocks).any(|old| old["uid"] == owner["uid"]);
        for owner in after.iter().filter(blocks).filter(is_new) {
            let Some(kind) = self.state.catalog.named(owner["apiVersion"].text(), owner["kind"].text()) else {
                return refuse("cannot set blockOwnerDeletion in this case because cannot find RESTMapping");
            };
            let attributes = Attributes {
                verb: "update",
                group: kind.group(),
                plural: kind.plural(),
                subresource: "finalizers",
                namespace: if kind.namespaced { &self.target.namespace } else { "" },
                name: owner["name"].text().into(),
            };
            if !may(attributes)? {
                return refuse("cannot set blockOwnerDeletion on an owner whose finalizers you can't update");
            }
        }
        Ok(())
    }

    /// Nobody may grant what they do not have, unless they may `escalate` or `bind`.
    fn check_escalation(&self, new: &Value) -> Result<(), Failure> {
        if self.kind.group() != rbac::GROUP {
            return Ok(());
        }
        let (namespace, reference) = (self.target.namespace.as_str(), &new["roleRef"]);
        let may = |attributes: Attributes| rbac::grant(self.state, self.user, &attributes).map(|why| why.is_some());
        let mut privilege = Attributes::of(self.request, self.target, "escalate");
        let mut role = new;
        if !reference.is_null() {
            let (plural, home) = if reference["kind"] == "Role" { ("roles", namespace) } else { ("clusterroles", "") };
            privilege = Attributes { verb: "bind", plural, name: reference["name"].text().into(), ..privilege };
            let place = Place::new(&format!("{plural}.{}", rbac::GROUP), home, &privilege.name);
            role = self.state.store.get(&place).map_or(&Value::Null, |role| role);
        }
        if may(privilege)? {
            return Ok(());
        }
        let rules = role["rules"].items();
        if role.is_null()
            || !role["aggregationRule"].is_null()
            || rules.iter().any(|rule| !rule["nonResourceURLs"].is_void())
        {
            return Err(Failure::not_modelled("whether one may grant a missing or aggregated role, or URLs"));
        }
        for rule in rules {
            let list = |field: &'static str| rule[field].items().iter().map(Json::text);
            let names: Vec<_> =
                if rule["resourceNames"].is_void() { vec![""] } else { list("resourceNames").collect() };
            for (verb, group) in list("verbs").flat_map(|verb| list("apiGroups").map(move |group| (verb, group))) {
                for (path, name) in list("resources").flat_map(|path| names.iter().map(move |name| (path, *name))) {
                    let (plural, subresource) = path.split_once('/').unwrap_or((path, ""));
                    if !may(Attributes { verb, group, plural, subresource, namespace, name: name.into() })? {
                        let why = format!(
                            "user {:?} is attempting to grant RBAC permissions not currently held",
                            self.user.name
                        );
                        return Err(Failure::forbidden(&self.kind.resource, new.meta("name").text(), why));
                    }
                }
            }
        }
        Ok(())
    }
}
