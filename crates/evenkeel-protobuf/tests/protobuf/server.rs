//! Both encodings of the same objects, from a real API server.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_protobuf::{Envelope, Message};
use evenkeel_test::Cluster;
use http::Request;
use kube::Client;
use kube::api::{Api, DynamicObject, Patch, PatchParams, PostParams, TypeMeta};
use kube::core::GroupVersionKind;
use kube::discovery::{Discovery, Scope, verbs};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::build::{differences, everything};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const METADATA: &str = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// Fields that were null when unset, until this minor version omitted them. The protobuf did not change, so no
/// reader can follow both. The README lists them.
const OMITTED_SINCE: [(u32, &str); 3] = [(31, "containerName"), (31, "onPodConditions"), (34, "creationTimestamp")];

#[tokio::test]
async fn every_object_reads_the_same_in_both_encodings() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (client, namespace) = (cluster.client()?, cluster.namespace("protobuf").await?);
    let discovery = Discovery::new(client.clone()).run().await?;
    let created = create_objects(&client, &discovery, &namespace).await?;
    let minor: u32 = client.apiserver_version().await?.minor.trim_end_matches('+').parse()?;
    let server = Server { client: client.clone(), minor };

    // The server's own objects count too: roles, flow schemas, leases and more.
    let (mut failures, mut compared, mut objects) = (Vec::new(), BTreeSet::new(), 0);
    let resources = discovery.groups().flat_map(|group| group.versions().flat_map(|v| group.versioned_resources(v)));
    for (resource, capabilities) in resources {
        let (api_version, kind) = (&resource.api_version, &resource.kind);
        // A ComponentStatus is not stored: reading one probes the ports of the control plane.
        if !capabilities.supports_operation(verbs::LIST) || kind == "ComponentStatus" {
            continue;
        }
        if Message::find(api_version, kind).is_none() {
            ensure!(["CustomResourceDefinition", "APIService"].contains(&kind.as_str()), "{kind} has no schema");
            continue;
        }
        for object in Api::<DynamicObject>::all_with(client.clone(), &resource).list(&Default::default()).await? {
            let collection =
                <DynamicObject as kube::Resource>::url_path(&resource, object.metadata.namespace.as_deref());
            let path = format!("{collection}/{}", object.metadata.name.context("no name")?);
            failures.extend(server.compare(&path, "").await?);
            if compared.insert((api_version.clone(), kind.clone())) {
                failures.extend(server.compare(&path, METADATA).await?);
            }
            objects += 1;
        }
    }
    // A Status, and a kind with wrapped lists.
    for path in ["/api/v1/namespaces/default/pods/none", "/apis/apps/v1"] {
        failures.extend(server.compare(path, "").await?);
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    ensure!(created.is_subset(&compared), "not compared: {:?}", created.difference(&compared));
    println!("compared {objects} objects of {} kinds on 1.{minor}", compared.len());
    Ok(())
}

async fn create_objects(client: &Client, discovery: &Discovery, namespace: &str) -> Result<BTreeSet<(String, String)>> {
    let objects: Vec<Value> = serde_saphyr::from_str(&include_str!("objects.yaml").replace("NAMESPACE", namespace))?;
    let mut kinds = BTreeSet::new();
    for mut object in objects {
        let name = object["metadata"]["name"].as_str().unwrap_or("zeros").to_owned();
        object["metadata"]["name"] = name.as_str().into();
        let types = TypeMeta::deserialize(&object)?;
        let (resource, capabilities) =
            discovery.resolve_gvk(&GroupVersionKind::try_from(&types)?).context("a kind is not served")?;
        let api: Api<DynamicObject> = match capabilities.scope {
            Scope::Namespaced => Api::namespaced_with(client.clone(), namespace, &resource),
            Scope::Cluster => Api::all_with(client.clone(), &resource),
        };
        let created = api.create(&PostParams::default(), &DynamicObject::deserialize(&object)?).await;
        created.with_context(|| format!("creating a {}", types.kind))?;
        if let Some(status) = object.get("status") {
            api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
        }
        kinds.insert((types.api_version, types.kind));
    }
    Ok(kinds)
}

struct Server {
    client: Client,
    minor: u32,
}

impl Server {
    async fn get(&self, path: &str, accept: &str) -> Result<Vec<u8>> {
        let request = Request::get(path).header("accept", accept).body(Vec::new().into())?;
        Ok(self.client.send(request).await?.into_body().collect_bytes().await?.to_vec())
    }

    async fn compare(&self, path: &str, form: &str) -> Result<Vec<String>> {
        // The server renews its own Lease, so the protobuf counts only between two equal JSON reads.
        for _ in 0..5 {
            let before = self.get(path, &format!("{JSON}{form}")).await?;
            let body = self.get(path, &format!("{PROTOBUF}{form}")).await?;
            if before == self.get(path, &format!("{JSON}{form}")).await? {
                let mut json = serde_json::from_slice(&before)?;
                for (_, key) in OMITTED_SINCE.iter().filter(|(since, _)| self.minor < *since) {
                    drop_nulls(&mut json, key);
                }
                return Ok(differences(path, Some(&decode(&body).context(path.to_owned())?), Some(&json)));
            }
        }
        bail!("{path} keeps changing")
    }
}

fn decode(body: &[u8]) -> Result<Value> {
    let Envelope { api_version, kind, object } = Envelope::open(body)?;
    let message = Message::find(api_version, kind).with_context(|| format!("{api_version} {kind} has no schema"))?;
    message.check(object)?;
    Ok(Value::deserialize(message.deserializer(object, everything(api_version, kind)))?)
}

fn drop_nulls(value: &mut Value, name: &str) {
    match value {
        Value::Object(object) => {
            object.retain(|key, value| key != name || !value.is_null());
            object.values_mut().for_each(|value| drop_nulls(value, name));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| drop_nulls(item, name)),
        _ => {}
    }
}
