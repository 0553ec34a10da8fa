//! The objects that `manifests` makes, and the chart and the base that hold them.

mod directory;
mod objects;
mod program;
mod with_tools;

use serde_json::Value;

fn parse(yaml: &str) -> Vec<Value> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    objects.into_iter().filter(|object| !object.is_null()).collect()
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
}

#[track_caller]
fn the<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    find(objects, kind, name).unwrap_or_else(|| panic!("there is no {kind} {name}"))
}

fn pod(objects: &[Value]) -> &Value {
    &the(objects, "Deployment", "shop")["spec"]["template"]["spec"]
}

fn container(objects: &[Value]) -> &Value {
    pod(objects)["containers"].as_array().unwrap().iter().find(|container| container["name"] == "operator").unwrap()
}

fn has(list: &Value, item: impl Into<Value>) -> bool {
    let item = item.into();
    list.as_array().is_some_and(|list| list.contains(&item))
}
