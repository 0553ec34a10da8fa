//! evenkeel's cache of Pods, read only through a view. It answers `view`, as in `bench::cache`.

use anyhow::{Result, ensure};
use bench::{Task, cache::placements};
use evenkeel::{Client, View, Watch};
use k8s_openapi::api::core::v1::Pod;

static NODE: View<Pod, Option<String>> = View::new("node", |pod| pod.spec.as_ref()?.node_name.clone());

#[tokio::main]
async fn main() -> Result<()> {
    let task = Task::given()?;
    let client = Client::builder("bench").kubeconfig(&task.kubeconfig).cache(Watch::<Pod>::new()).connect().await?;
    let mut commands = bench::ready();
    while let Some(command) = commands.recv().await {
        ensure!(command == "view", "there is no command {command:?}");
        let nodes = client.list::<Pod>().view(&NODE).await?;
        println!("{}", placements(nodes.iter().map(|(key, node)| (key.name(), node.as_deref()))));
    }
    Ok(())
}
