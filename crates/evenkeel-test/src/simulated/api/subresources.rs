//! The subresources that are objects of another kind: a scale, an eviction and a token.

use std::time::Duration;

use serde_json::{Value, json};

use super::admission::Operation;
use super::patch::APPLY;

use super::{Exchange, Result};
use crate::simulated::model::failure::{Cause, Failure};
use crate::simulated::model::json::Json;
use crate::simulated::model::selector::Labels;
use crate::simulated::model::{names, time};
use crate::simulated::ownership::through_scale;
use crate::simulated::schema::ANY;
use crate::simulated::state::User;
use crate::simulated::state::deletion::{Deletion, is_terminating};
use crate::simulated::state::rules::set_condition;
use crate::simulated::state::store::Place;

const BUDGETS: &str = "poddisruptionbudgets.policy";
const REPLICAS: [&str; 2] = ["spec", "replicas"];

impl Exchange<'_> {
    pub(super) fn scale(&mut self, verb: &str) -> Result<Value> {
        if self.request.content_type == APPLY {
            return Err(Failure::not_modelled("an apply to a scale").into());
        }
        let old = self.live()?.ok_or_else(|| self.not_found())?;
        let before = self.scale_of(&old)?;
        let path = self.scale_path("specReplicasPath", &REPLICAS);
        let mut scale = match verb {
            "get" if self.kind.custom.is_some() && old.at(&path).is_null() => {
                return Err(Failure::internal("the spec replicas field does not exist").into());
            }
            "get" => return Ok(before),
            "update" => self.request.object()?,
            _ => self.check_patch_type().and_then(|()| self.patched(&ANY, &before))?,
        };
        self.check_identity(&mut scale)?;
        self.check_precondition("uid", scale.meta("uid"), &old)?;
        self.mutate(Operation::Update, Some(&before), &mut scale)?;
        let replicas = scale.at(&REPLICAS);
        let Some(replicas) = replicas.as_u64().or(replicas.is_null().then_some(0)) else {
            return Err(self
                .invalid(&old, &[Cause::invalid("spec.replicas", "must be greater than or equal to 0")])
                .into());
        };
        self.admit(Operation::Update, Some(&before), Some(&scale))?;

        let mut new = Value::clone(&old);
        let path = self.scale_path("specReplicasPath", &REPLICAS);
        // Ownership is worked out on the Scale, which has no field for zero, and is not tracked if it has no owner.
        let is_changed = old.at(&path).as_u64().unwrap_or(0) != replicas;
        if through_scale(&mut new, &path, is_changed) && is_changed {
            new.set(&path, Some(replicas).filter(|replicas| *replicas > 0));
            self.track(&old, &mut new)?;
        }
        new.set(&path, replicas);
        // If this made the `spec`, its defaults are not stored, but every reader sees them.
        let undefaulted = new.clone();
        self.kind.conform_applied(&mut new, &mut Vec::new()).map_err(Failure::internal)?;
        self.is_untidy = new != undefaulted;
        if !scale.meta("resourceVersion").text().is_empty() {
            new.copy_from(&scale, &["metadata", "resourceVersion"]);
        }
        let new = self.replace(&old, new)?;
        Ok(self.scale_of(&new)?)
    }

    /// Where a custom resource keeps a part of its scale, or `builtin`.
    fn scale_path<'a>(&'a self, name: &str, builtin: &[&'a str]) -> Vec<&'a str> {
        let path = self.kind.custom.as_ref().map(|custom| custom.version["subresources"]["scale"][name].text());
        path.map_or_else(|| builtin.to_vec(), |path| path.split('.').skip(1).collect())
    }

    fn scale_of(&self, object: &Value) -> Result<Value, Failure> {
        let mut scale = json!({ "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {} });
        for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
            scale.copy_from(object, &["metadata", field]);
        }
        let count = |name, builtin| object.at(&self.scale_path(name, builtin)).as_i64();
        let replicas = count("specReplicasPath", &REPLICAS).or(self.kind.custom.is_none().then_some(1));
        scale.set(&REPLICAS, replicas.filter(|replicas| *replicas != 0));
        scale.set(&["status", "replicas"], count("statusReplicasPath", &["status", "replicas"]).unwrap_or(0));
        let selector = object.at(&self.scale_path("labelSelectorPath", &["spec", "selector"]));
        let text = match self.kind.custom {
            Some(_) => selector.text().to_owned(),
            None if !selector["matchExpressions"].is_void() => {
                return Err(Failure::not_modelled("the scale of an object that selects by expressions"));
            }
            None => {
                let labels = selector.get("matchLabels").unwrap_or(selector).entries();
                labels.map(|(key, value)| format!("{key}={}", value.text())).collect::<Vec<_>>().join(",")
            }
        };
        scale.set(&["status", "selector"], Some(text).filter(|text| !text.is_empty()));
        Ok(scale)
    }

    pub(super) fn evict(&mut self) -> Result<Value> {
        let mut eviction = self.request.object()?;
        self.check_identity(&mut eviction)?;
        let options = self.options(&eviction["deleteOptions"])?;
        self.mutate(Operation::Create, None, &mut eviction)?;
        self.admit(Operation::Create, None, Some(&eviction))?;
        let mut pod = Value::clone(&*self.stored()?);
        let budget = self.charge_budget(&pod)?;
        self.check_preconditions(&pod, &eviction["deleteOptions"])?;
        if !self.dry_run {
            let (store, place) = (&mut self.state.store, self.kind.place_of(&pod));
            if let Some(budget) = budget {
                store.put(&Place::new(BUDGETS, &self.target.namespace, budget.meta("name").text()), budget);
            }
            if !has_condition(&pod, "DisruptionTarget") {
                let condition = json!({
                    "type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI",
                    "message": "Eviction API: evicting", "lastProbeTime": null,
                    "lastTransitionTime": time::format(self.now),
                });
                set_condition(&mut pod, condition);
                store.put(&place, pod.clone());
            }
            self.carry_out(Deletion::plan(self.kind, &pod, options, self.now));
        }
        Ok(json!({ "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201 }))
    }

    /// The Pod's disruption budget after the eviction, if that counts against one.
    fn charge_budget(&self, pod: &Value) -> Result<Option<Value>, Failure> {
        if is_terminating(pod) || matches!(pod["status"]["phase"].text(), "Pending" | "Succeeded" | "Failed") {
            return Ok(None);
        }
        let selects = |selector: &Value| !selector.is_null() && Labels::of(selector).matches(pod);
        let budgets = self.state.store.list(BUDGETS, &self.target.namespace).map(|(_, budget)| budget);
        let budget = match budgets.filter(|budget| selects(&budget["spec"]["selector"])).collect::<Vec<_>>()[..] {
            [] => return Ok(None),
            [budget] => budget,
            _ => return Err(Failure::unclassified("This pod has more than one PodDisruptionBudget")),
        };
        let count = |field: &str| budget["status"][field].as_i64().unwrap_or(0);
        let is_healthy = count("desiredHealthy") > 0 && count("currentHealthy") >= count("desiredHealthy");
        if !has_condition(pod, "Ready") && (is_healthy || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow")
        {
            return Ok(None);
        }
        let is_stale = count("observedGeneration") < budget.meta("generation").as_i64().unwrap_or(0);
        if is_stale || count("disruptionsAllowed") <= 0 {
            let why = format!("The disruption budget {} allows no disruption now", budget.meta("name").text());
            let message = "Cannot evict pod as it would violate the pod's disruption budget.";
            let mut failure =
                Failure::new(429, "TooManyRequests", message).caused_by(&[Cause::new("DisruptionBudget", "", why)]);
            failure.details.set(&["retryAfterSeconds"], is_stale.then_some(10));
            return Err(failure);
        }
        let mut charged = Value::clone(budget);
        charged.set(&["status", "disruptionsAllowed"], count("disruptionsAllowed") - 1);
        charged.set(&["status", "disruptedPods", &self.target.name], time::format(self.now));
        Ok(Some(charged))
    }

    /// The token lasts as long as its ServiceAccount, whatever the time.
    pub(super) fn issue_token(&mut self) -> Result<Value> {
        let (mut request, account) = (self.request.object()?, self.stored()?);
        let (namespace, token) = (&self.target.namespace, names::uuid(&mut self.random));
        let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}"), "system:authenticated"];
        let user = User {
            name: format!("system:serviceaccount:{namespace}:{}", self.target.name),
            groups: groups.map(str::to_owned).into(),
            account: Some((self.place(), account.meta("uid").text().into())),
        };
        self.state.users.insert(token.clone(), user);
        let lifetime = Duration::from_secs(request["spec"]["expirationSeconds"].as_u64().unwrap_or(3600));
        let status = json!({ "token": token, "expirationTimestamp": time::format(self.now.saturating_add(lifetime)) });
        request.set(&["apiVersion"], "authentication.k8s.io/v1");
        request.set(&["kind"], "TokenRequest");
        request.set(&["status"], status);
        Ok(request)
    }
}

fn has_condition(pod: &Value, name: &str) -> bool {
    pod["status"]["conditions"]
        .items()
        .iter()
        .any(|condition| condition["type"] == name && condition["status"] == "True")
}
