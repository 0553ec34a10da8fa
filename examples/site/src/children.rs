//! What a Site should have. These are plain functions of their inputs.

use crate::Site;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{
            ConfigMap, ConfigMapVolumeSource, Container, ContainerPort, PodSpec, PodTemplateSpec, ResourceRequirements,
            Service, ServicePort, ServiceSpec, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
    },
};
use kube::ResourceExt;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

const PORT: i32 = 80;

/// The servers. A change to the content changes their template, and so rolls them.
pub fn deployment_for(site: &Site, content: &ConfigMap) -> Deployment {
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels: Some(labels(site)),
            // A new template rolls the servers.
            annotations: Some([("examples.evenkeel.dev/content-hash".into(), hash(content))].into()),
            ..Default::default()
        }),
        spec: Some(PodSpec {
            containers: vec![server(site)],
            volumes: Some(vec![Volume {
                name: "content".into(),
                config_map: Some(ConfigMapVolumeSource { name: content.name_any(), ..Default::default() }),
                ..Default::default()
            }]),
            ..Default::default()
        }),
    };
    let spec = DeploymentSpec {
        replicas: Some(site.spec.replicas),
        selector: LabelSelector { match_labels: Some(labels(site)), ..Default::default() },
        template,
        ..Default::default()
    };
    Deployment { metadata: metadata(site), spec: Some(spec), status: None }
}

/// The one address of those servers.
pub fn service_for(site: &Site) -> Service {
    let spec = ServiceSpec {
        selector: Some(labels(site)),
        ports: Some(vec![ServicePort { name: Some("http".into()), port: PORT, ..Default::default() }]),
        ..Default::default()
    };
    Service { metadata: metadata(site), spec: Some(spec), status: None }
}

fn server(site: &Site) -> Container {
    Container {
        name: "server".into(),
        image: Some("nginx:1.29-alpine".into()),
        ports: Some(vec![ContainerPort { container_port: PORT, ..Default::default() }]),
        resources: Some(ResourceRequirements {
            requests: Some([("cpu".into(), Quantity(site.spec.cpu.clone()))].into()),
            ..Default::default()
        }),
        volume_mounts: Some(vec![VolumeMount {
            name: "content".into(),
            mount_path: "/usr/share/nginx/html".into(),
            ..Default::default()
        }]),
        ..Default::default()
    }
}

fn metadata(site: &Site) -> ObjectMeta {
    ObjectMeta { name: Some(site.name_any()), labels: Some(labels(site)), ..Default::default() }
}

fn labels(site: &Site) -> BTreeMap<String, String> {
    [("examples.evenkeel.dev/site".into(), site.name_any())].into()
}

fn hash(content: &ConfigMap) -> String {
    let files = serde_json::json!([content.data, content.binary_data]).to_string();
    Sha256::digest(files)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
