//! What changes the Deployment once it is made: first the program's edits, and then the flags of whoever installs it.

use super::{
    deployment::{self, CONTAINER},
    install::Install,
    settings::Settings,
};
use crate::model::{Error, Result, panic::contain, upstream::api::apps::v1::Deployment};
use serde_json::{Value, json};

pub(super) fn apply(install: &Install<'_>, settings: &Settings, made: Value) -> Result<Value> {
    let fault = |cause| Error::misuse(format!("cannot edit the Deployment {}: {cause}", install.operator.name));
    let mut deployment = edited(install, made).map_err(fault)?;
    deployment["metadata"]["namespace"] = install.namespace.as_str().into();
    if let Some(replicas) = settings.replicas {
        deployment["spec"]["replicas"] = replicas.into();
    }
    let container = deployment::container_of(&mut deployment).ok_or_else(|| {
        fault(format!("`edit_deployment` removed the container {CONTAINER:?}; keep it, by that name"))
    })?;
    if let Some(image) = &settings.image {
        container["image"] = image.as_str().into();
    }
    for (field, amounts) in [("requests", &settings.requests), ("limits", &settings.limits)] {
        for (resource, amount) in amounts {
            container["resources"][field][resource] = amount.as_str().into();
        }
    }
    for (name, value) in &settings.env {
        let others = container["env"].as_array().into_iter().flatten().filter(|variable| variable["name"] != *name);
        container["env"] =
            others.cloned().chain([json!({"name": name, "value": deployment::literal(value)})]).collect();
    }
    Ok(deployment)
}

fn edited(install: &Install<'_>, made: Value) -> Result<Value, String> {
    let mut typed: Deployment = serde_json::from_value(made.clone()).map_err(|error| error.to_string())?;
    for edit in &install.operator.deployment_edits {
        contain(|| edit(&mut typed)).map_err(|panic| format!("`edit_deployment` panicked: {panic}"))?;
    }
    let edited = json!(typed);
    // The other objects find the Deployment, its Pods and their identity by these.
    let fixed = [
        "/metadata/name",
        "/metadata/namespace",
        "/spec/selector",
        "/spec/template/metadata/labels/app.kubernetes.io~1name",
        "/spec/template/spec/serviceAccountName",
    ];
    if let Some(field) = fixed.iter().find(|field| made.pointer(field) != edited.pointer(field)) {
        let field = field[1..].replace('/', ".").replace("~1", "/");
        return Err(format!("`edit_deployment` changed {field}, on which the other objects rely; leave it as it is"));
    }
    if !install.options.leader_elect && edited["spec"]["replicas"].as_i64() > Some(1) {
        let remedy = "leave the election on, or keep to one";
        return Err(format!("`edit_deployment` asks for several replicas, which would all work at once; {remedy}"));
    }
    Ok(edited)
}
