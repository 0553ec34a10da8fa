//! The paths that name no resource: discovery, OpenAPI, health and the version.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use serde_json::{Value, json};

use super::Outcome;
use crate::simulated::model::failure::Failure;
use crate::simulated::model::json::{self, Json};
use crate::simulated::model::request::Request;
use crate::simulated::schema::builtin::TABLE;
use crate::simulated::state::State;
use crate::simulated::state::kind::{Kind, NAMESPACES};

pub const PAGE_NOT_FOUND: Outcome = Outcome::Text(404, "404 page not found\n");

pub fn serve(state: &State, request: &Request) -> Result<Outcome, Failure> {
    let segments: Vec<&str> = request.segments.iter().map(String::as_str).collect();
    let unknown = || Failure::not_modelled(format_args!("{} /{}", request.method, segments.join("/")));
    if request.method != Method::GET {
        return Err(unknown());
    }
    request.form("")?;
    let served = |group: &str, version: &str| -> Vec<&Kind> {
        state
            .catalog
            .served()
            .map(|kind| &**kind)
            .filter(|kind| kind.group() == group && kind.version() == version)
            .collect()
    };
    let document = match segments[..] {
        ["healthz" | "livez" | "readyz"] => return Ok(Outcome::Text(200, "ok")),
        ["version"] => Some(version()),
        ["api"] => Some(json!({ "kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [] })),
        ["apis"] => Some(json!({ "kind": "APIGroupList", "apiVersion": "v1", "groups": groups(state) })),
        ["apis", name] => groups(state).into_iter().find(|group| group["name"] == name).map(|mut group| {
            group.set(&["kind"], "APIGroup");
            group.set(&["apiVersion"], "v1");
            group
        }),
        ["api", version] => resources(&served("", version)),
        ["apis", group, version] => resources(&served(group, version)),
        ["openapi", "v3", "apis", group, version] => match &served(group, version)[..] {
            [] => None,
            kinds => Some(openapi(kinds).ok_or_else(unknown)?),
        },
        _ => return Err(unknown()),
    };
    Ok(document.map_or(PAGE_NOT_FOUND, |document| Outcome::Json(200, json::encode(&document).into())))
}

fn version() -> Value {
    let mut numbers = TABLE.release.trim_start_matches('v').split('.');
    json!({
        "major": numbers.next(), "minor": numbers.next(), "gitVersion": TABLE.release, "gitCommit": "",
        "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "", "platform": "simulated",
    })
}

fn groups(state: &State) -> Vec<Value> {
    let mut groups = BTreeMap::<&str, BTreeSet<_>>::new();
    for kind in state.catalog.served().filter(|kind| !kind.group().is_empty()) {
        groups.entry(kind.group()).or_default().insert((Reverse(maturity(kind.version())), kind.version()));
    }
    let group = |(name, versions): (&str, BTreeSet<(_, &str)>)| {
        let entry = |(_, version)| json!({ "groupVersion": format!("{name}/{version}"), "version": version });
        let versions: Vec<_> = versions.into_iter().map(entry).collect();
        json!({ "name": name, "preferredVersion": versions.first(), "versions": versions })
    };
    groups.into_iter().map(group).collect()
}

/// Sorts `v1` above `v2beta1`, that above `v3alpha1`, and those above any other name.
fn maturity(version: &str) -> Option<(u8, u32, u32)> {
    let version = version.strip_prefix('v')?;
    let (stage, (major, minor)) = match (version.split_once("alpha"), version.split_once("beta")) {
        (Some(numbers), _) => (0, numbers),
        (_, Some(numbers)) => (1, numbers),
        _ => (2, (version, "0")),
    };
    Some((stage, major.parse().ok()?, minor.parse().ok()?))
}

fn resources(kinds: &[&Kind]) -> Option<Value> {
    let mut resources = Vec::new();
    for kind in kinds {
        let mut verbs = vec!["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
        verbs
            .retain(|verb| (kind.stored || *verb == "create") && !(kind.is(NAMESPACES) && *verb == "deletecollection"));
        let mut resource = json!({
            "name": kind.plural(), "singularName": kind.name.to_lowercase(), "namespaced": kind.namespaced,
            "kind": kind.name, "verbs": verbs,
        });
        if let Some(names) = kind.definition().map(|definition| &definition.spec["names"]) {
            resource.set(&["singularName"], names["singular"].clone());
            resource.copy_from(names, &["shortNames"]);
            resource.copy_from(names, &["categories"]);
        }
        resources.push(resource);
        resources.extend(kind.subresources.iter().filter_map(|name| subresource(kind, name)));
    }
    let api_version = &kinds.first()?.api_version;
    Some(json!({ "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources }))
}

/// `None` for one that is not modelled.
fn subresource(kind: &Kind, name: &str) -> Option<Value> {
    let mut resource = match name {
        "status" => json!({ "kind": kind.name, "verbs": ["get", "patch", "update"] }),
        "finalize" => json!({ "kind": kind.name, "verbs": ["update"] }),
        "scale" => {
            json!({ "group": "autoscaling", "version": "v1", "kind": "Scale", "verbs": ["get", "patch", "update"] })
        }
        "eviction" => json!({ "group": "policy", "version": "v1", "kind": "Eviction", "verbs": ["create"] }),
        "token" => {
            json!({ "group": "authentication.k8s.io", "version": "v1", "kind": "TokenRequest", "verbs": ["create"] })
        }
        _ => return None,
    };
    resource.set(&["name"], format!("{}/{name}", kind.plural()));
    resource.set(&["singularName"], "");
    resource.set(&["namespaced"], kind.namespaced);
    Some(resource)
}

/// The schemas of custom resources, without paths and without the schema of metadata. `None` for built-in kinds.
fn openapi(kinds: &[&Kind]) -> Option<Value> {
    let mut document =
        json!({ "openapi": "3.0.0", "info": { "title": "Kubernetes CRD Swagger", "version": "v0.1.0" }, "paths": {} });
    for kind in kinds {
        let mut schema = kind.custom.as_ref()?.version["schema"]["openAPIV3Schema"].clone();
        spell_out_unions(&mut schema);
        for (field, of_type) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            schema.set(&["properties", field], json!({ "type": of_type }));
        }
        let id = json!([{ "group": kind.group(), "version": kind.version(), "kind": kind.name }]);
        schema.set(&["x-kubernetes-group-version-kind"], id);
        let name: Vec<_> = kind.group().rsplit('.').chain([kind.version(), &kind.name]).collect();
        document.set(&["components", "schemas", &name.join(".")], schema);
    }
    Some(document)
}

fn spell_out_unions(schema: &mut Value) {
    if schema["x-kubernetes-int-or-string"] == true && schema["anyOf"].is_null() {
        schema.set(&["anyOf"], json!([{ "type": "integer" }, { "type": "string" }]));
    }
    schema.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()).for_each(spell_out_unions);
}
