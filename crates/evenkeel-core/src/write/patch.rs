//! Patches and replacements.

use super::{
    basis::{Basis, ListAt, Reliance},
    host::{Host, Verb},
    intent::address,
    preconditions::Preconditions,
    writer::{Attempt, Writer},
};
use crate::{
    model::{
        Error, ErrorKind, Kind, Result,
        json::{digest_ignoring_order, holds_anywhere, pointer_to},
    },
    object::Record,
};
use serde_json::{Value, json};
use std::sync::Arc;

/// The lists of built-in kinds that a strategic patch merges by key. It replaces any other.
const MERGED_LISTS: [&str; 18] = [
    "conditions",
    "containers",
    "env",
    "ephemeralContainers",
    "finalizers",
    "hostAliases",
    "imagePullSecrets",
    "initContainers",
    "ownerReferences",
    "ports",
    "resourceClaims",
    "schedulingGates",
    "secrets",
    "topologySpreadConstraints",
    "volumeDevices",
    "volumeMounts",
    "volumes",
    "webhooks",
];

/// Lists that share a name with those, and are replaced all the same.
const NAMESAKES: [(&str, &str); 6] = [
    ("certificatesigningrequests", "/status/conditions"),
    ("customresourcedefinitions", "/status/conditions"),
    ("endpointslices", "/ports"),
    ("namespaces", "/spec/finalizers"),
    ("serviceaccounts", "/imagePullSecrets"),
    ("validatingadmissionpolicies", "/status/conditions"),
];

#[derive(Clone)]
pub enum PatchBody {
    Merge(Value),
    Strategic(Value),
    Json(Vec<Value>),
}

impl PatchBody {
    /// The lists that it replaces, or names a position in.
    fn reliance(&self, kind: &Kind) -> Reliance {
        let mut lists = Vec::new();
        match self {
            Self::Merge(body) => replaced_lists(body, "", &|_, _| true, &mut lists),
            Self::Strategic(body) => {
                replaced_lists(body, "", &|path, items| strategically_replaces(kind, path, items), &mut lists)
            }
            Self::Json(operations) => operations.iter().for_each(|operation| lists_under(operation, &mut lists)),
        }
        Reliance::Lists(lists)
    }
}

fn replaced_lists(patch: &Value, path: &str, replaces: &dyn Fn(&str, &[Value]) -> bool, found: &mut Vec<ListAt>) {
    match patch {
        Value::Array(items) if replaces(path, items) => found.push(ListAt::certain(path)),
        Value::Object(members) if members.contains_key("$patch") => found.push(ListAt::certain(path)),
        Value::Object(members) => {
            for (name, member) in members.iter().filter(|(name, _)| !name.starts_with('$')) {
                replaced_lists(member, &pointer_to(path, name), replaces, found);
            }
        }
        _ => {}
    }
}

/// Whether it replaces this list, or one inside an item of it.
fn strategically_replaces(kind: &Kind, path: &str, items: &[Value]) -> bool {
    let is_merged = path.rsplit('/').next().is_some_and(|name| MERGED_LISTS.contains(&name))
        && !NAMESAKES.contains(&(kind.plural(), path));
    let mut inner = Vec::new();
    for item in items.iter().filter(|item| item["$patch"] != "delete") {
        replaced_lists(item, path, &|path, items| strategically_replaces(kind, path, items), &mut inner);
    }
    !is_merged || !inner.is_empty()
}

fn lists_under(operation: &Value, found: &mut Vec<ListAt>) {
    for path in ["path", "from"].into_iter().filter_map(|name| operation[name].as_str()) {
        let steps: Vec<&str> = path.split('/').collect();
        let numbers = (0..steps.len()).filter(|at| steps[*at].parse::<usize>().is_ok());
        found.extend(numbers.map(|at| ListAt { pointer: steps[..at].join("/"), may_be_a_map: true }));
        let appends = steps.last() == Some(&"-");
        if !appends && operation["op"] != "test" && holds_anywhere(&operation["value"], &Value::is_array) {
            found.push(ListAt::certain(path));
        }
    }
}

impl<H: Host> Writer<'_, H> {
    pub async fn patch(&self, mut patch: PatchBody) -> Result<Arc<Record>> {
        self.host.subscribe(&self.key);
        let stated = match &mut patch {
            PatchBody::Merge(body) | PatchBody::Strategic(body) => Preconditions::take_from(body),
            PatchBody::Json(operations) => Preconditions::take_from_operations(operations),
        };
        let (patch, reliance) = (&patch, patch.reliance(self.kind));
        let basis = self.first_basis(&stated, &reliance).await?;
        let send = |basis| async move { self.send_patch(patch, &basis).await };
        let patched = self.send_past_conflicts(basis, &stated, &reliance, send).await?;
        if let (Some(journal), Reliance::Lists(lists), false) = (self.journal, &reliance, self.options.dry_run) {
            journal.wrote_lists(&self.address(), lists.iter().map(|list| list.pointer.as_str()), &patched);
        }
        Ok(patched)
    }

    pub(super) async fn send_patch(&self, patch: &PatchBody, basis: &Basis) -> Result<Arc<Record>> {
        let conditions = &basis.conditions;
        let (verb, digest, body) = match patch {
            PatchBody::Merge(body) => (Verb::MergePatch, digest_ignoring_order(body), conditions.put_in(body.clone())),
            PatchBody::Strategic(body) => {
                (Verb::StrategicPatch, digest_ignoring_order(body), conditions.put_in(body.clone()))
            }
            PatchBody::Json(operations) => {
                // Setting the version makes the server compare it, and answer 409. A failed `test` would look like any 422.
                let set = |(name, text)| json!({"op": "add", "path": format!("/metadata/{name}"), "value": text});
                let body = operations.iter().cloned().chain(conditions.fields().map(set)).collect();
                (Verb::JsonPatch, digest_ignoring_order(&operations.clone().into()), body)
            }
        };
        let result = self.send(Attempt { verb, body, conditions, before: basis.record.as_ref(), digest }).await;
        match result {
            Err(error) if verb == Verb::JsonPatch => Err(self.conflict_behind(error, conditions).await),
            result => result,
        }
    }

    /// The server runs the operations before it compares versions. So an operation that fails, as on a list that has
    /// become shorter, hides the conflict that caused it.
    async fn conflict_behind(&self, error: Error, conditions: &Preconditions) -> Error {
        if !error.is(ErrorKind::Invalid) || conditions.version.is_none() {
            return error;
        }
        match self.host.live(&self.key).await {
            Ok(Some(live)) if !conditions.are_met_by(&live) => self.conflict("it has changed"),
            _ => error,
        }
    }

    pub async fn replace(&self, object: Value) -> Result<Arc<Record>> {
        self.host.subscribe(&self.key);
        let mut object = address(object, self.kind, &self.key)?;
        let stated = Preconditions::take_from(&mut object);
        let (object, digest) = (&object, digest_ignoring_order(&object));
        let basis = self.first_basis(&stated, &Reliance::Everything).await?;
        let send = |Basis { record, conditions }| async move {
            let body = conditions.put_in(object.clone());
            self.send(Attempt { verb: Verb::Replace, body, conditions: &conditions, before: record.as_ref(), digest })
                .await
        };
        self.send_past_conflicts(basis, &stated, &Reliance::Everything, send).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a question mark if it may be a map.
    fn lists(patch: PatchBody) -> Vec<String> {
        let Reliance::Lists(lists) = patch.reliance(&Kind::namespaced("v1", "Pod", "pods")) else {
            panic!("a patch relies on lists alone")
        };
        lists.into_iter().map(|list| list.pointer + if list.may_be_a_map { "?" } else { "" }).collect()
    }

    #[test]
    fn a_patch_relies_on_the_lists_that_it_replaces_or_counts_in() {
        assert_eq!(lists(PatchBody::Merge(json!({"spec": {"a/b": [1], "size": 2}}))), ["/spec/a~1b"]);
        let operations = vec![
            json!({"op": "remove", "path": "/spec/items/0/x"}),
            json!({"op": "add", "path": "/spec/more/-", "value": [1]}),
            json!({"op": "add", "path": "/spec/whole", "value": {"list": []}}),
        ];
        assert_eq!(lists(PatchBody::Json(operations)), ["/spec/items?", "/spec/whole"]);
        let pod = |container| json!({"spec": {"containers": [container], "tolerations": []}});
        assert_eq!(lists(PatchBody::Strategic(pod(json!({"name": "a", "env": []})))), ["/spec/tolerations"]);
        let replaced = lists(PatchBody::Strategic(pod(json!({"name": "a", "args": []}))));
        assert_eq!(replaced, ["/spec/containers", "/spec/tolerations"]);
    }
}
