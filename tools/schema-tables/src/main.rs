//! Writes the simulated server's table of built-in kinds, from the discovery and OpenAPI documents of a real API server
//! that it starts. Run it from the workspace root. `EVENKEEL_KUBERNETES_VERSION` chooses the release.

mod types;
mod zeros;

use std::fmt::Write;

use anyhow::{Context, Result};
use evenkeel_test::Cluster;
use serde_json::Value;

use crate::types::Types;
use crate::zeros::Zeros;

const OUTPUT: &str = "crates/evenkeel-test/src/simulated/schema/builtin.txt";
const PROTOBUF_TABLES: &str = "crates/evenkeel-protobuf/src/tables.rs";

#[tokio::main]
async fn main() -> Result<()> {
    let tables = std::fs::read_to_string(PROTOBUF_TABLES).context("run this from the workspace root")?;
    let mut types = Types::new(Zeros::parse(&tables));
    let cluster = Cluster::start().await?;
    let client = cluster.client()?;
    let get = async |path: &str| anyhow::Ok(client.request::<Value>(http::Request::get(path).body(Vec::new())?).await?);

    let mut api_versions = vec!["v1".to_owned()];
    for group in items(&get("/apis").await?["groups"]) {
        api_versions.extend(items(&group["versions"]).map(|version| text(&version["groupVersion"]).to_owned()));
    }
    let mut kinds = String::new();
    for api_version in &api_versions {
        let root = if api_version == "v1" { "api" } else { "apis" };
        let discovery = get(&format!("/{root}/{api_version}")).await?;
        let openapi = get(&format!("/openapi/v3/{root}/{api_version}")).await?;
        write_kinds(&mut kinds, api_version, &discovery["resources"], &openapi["components"]["schemas"], &mut types)?;
    }

    let release = get("/version").await?;
    let header = format!(
        "# @generated from Kubernetes {}. Do not edit: run `cargo run -p schema-tables`. builtin.rs gives the format.\n\
         # Derived from the Kubernetes API: copyright The Kubernetes Authors, Apache-2.0.\n\
         release {0}\n",
        text(&release["gitVersion"])
    );
    std::fs::write(OUTPUT, header + &types.lines + &kinds).with_context(|| format!("writing {OUTPUT}"))
}

fn write_kinds(
    out: &mut String,
    api_version: &str,
    resources: &Value,
    schemas: &Value,
    types: &mut Types,
) -> Result<()> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    for resource in items(resources).filter(|resource| !text(&resource["name"]).contains('/')) {
        let (plural, kind) = (text(&resource["name"]), text(&resource["kind"]));
        let is_this_kind = |id: &Value| id["group"] == group && id["version"] == version && id["kind"] == kind;
        let (name, _) = entries(schemas)
            .find(|(_, schema)| items(&schema["x-kubernetes-group-version-kind"]).any(is_this_kind))
            .with_context(|| format!("{api_version} has no schema for {kind}"))?;
        let scope = if resource["namespaced"] == true { "namespaced" } else { "cluster" };
        let storage = if items(&resource["verbs"]).any(|verb| verb == "watch") { "stored" } else { "virtual" };
        write!(out, "kind {api_version} {kind} {plural} {scope} {storage} {}", types.reference(name, schemas)?)?;
        for subresource in items(resources).filter_map(|other| text(&other["name"]).strip_prefix(&format!("{plural}/")))
        {
            write!(out, " {subresource}")?;
        }
        out.push('\n');
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
