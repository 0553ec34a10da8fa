//! A kind with two versions, and its webhooks.

use std::net::{Ipv4Addr, SocketAddr};

use evenkeel::{Admission, Client, Failure, Handle, Operator, Options, Review, Verdict, Versions, kube::ResourceExt};
use evenkeel_test::Cluster;

pub const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub mod v1 {
    #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    #[kube(group = "webhooks.example.com", version = "v1", kind = "Disk", namespaced)]
    pub struct DiskSpec {
        pub gibibytes: i64,
    }
}

pub mod v2 {
    #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    #[kube(group = "webhooks.example.com", version = "v2", kind = "Disk", namespaced)]
    pub struct DiskSpec {
        pub mebibytes: i64,
    }
}

pub fn disk(name: &str, gibibytes: i64) -> v1::Disk {
    let mut disk = v1::Disk::new(name, v1::DiskSpec { gibibytes });
    disk.metadata.namespace = Some("default".into());
    disk
}

/// The conversions leave the metadata to the webhook.
pub fn versions() -> Versions<v1::Disk> {
    let to_hub = |disk: v2::Disk| match disk.spec.mebibytes {
        size if size % 1024 == 0 => Ok(v1::Disk::new("", v1::DiskSpec { gibibytes: size / 1024 })),
        _ => Err("the size is not whole gibibytes".into()),
    };
    let from_hub = |disk: v1::Disk| Ok(v2::Disk::new("", v2::DiskSpec { mebibytes: disk.spec.gibibytes * 1024 }));
    Versions::new().version(to_hub, from_hub)
}

pub async fn check_size(review: Review<v1::Disk>) -> Result<Verdict, Failure> {
    let size = review.object().spec.gibibytes;
    Ok(match review.before() {
        Some(before) if size < before.spec.gibibytes => Verdict::deny("a disk cannot shrink"),
        _ if size > 100 => Verdict::deny("at most 100 GiB"),
        _ if size > 90 => Verdict::allow().warn("near the limit"),
        _ => Verdict::allow(),
    })
}

pub async fn label_size(review: Review<v1::Disk>) -> Result<Verdict, Failure> {
    Ok(review.edit(|disk| {
        let size = disk.spec.gibibytes.to_string();
        disk.labels_mut().insert("size".into(), size);
    }))
}

pub fn limit() -> Admission<v1::Disk> {
    Admission::validate("limit", check_size)
}

pub fn labeller() -> Admission<v1::Disk> {
    Admission::mutate("label", label_size)
}

pub fn operator() -> Operator {
    Operator::new("disks").versions(versions()).admission(limit()).admission(labeller())
}

/// The operator registers its webhooks itself, at a URL.
pub fn by_url(cluster: &Cluster) -> Options {
    cluster.options().install_crds(true).webhook_address(ANY_PORT).webhook_url("https://127.0.0.1:0")
}

pub async fn start(operator: Operator, options: Options) -> Handle {
    let handle = operator.start(options).await.unwrap();
    handle.ready().await.unwrap();
    handle
}

pub async fn user(cluster: &Cluster) -> Client {
    Client::builder("user").config(cluster.config()).connect().await.unwrap()
}
