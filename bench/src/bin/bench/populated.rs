//! A control plane with 20,000 Pods that never change, which several scenarios share.

use crate::{
    Args,
    caches::{PODS, REPLICAS, fill_pods},
    pods::Generator,
    stage::{Stage, Truth},
};
use anyhow::Result;
use bench::cache::placements;

pub struct Populated {
    pub stage: Stage,
    pub truth: Truth,
    /// The answer to `view`.
    pub placements: u64,
}

impl Populated {
    pub async fn start(args: &Args) -> Result<Self> {
        let (stage, mut truth, mut sum) = (Stage::start(args).await?, Truth::default(), 0_u64);
        let mut generator = Generator::new(PODS);
        let pods = generator.pods(PODS, REPLICAS).inspect(|pod| {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            sum = sum.wrapping_add(placements([(name, pod["spec"]["nodeName"].as_str())]));
        });
        fill_pods(&stage, pods, &mut truth).await?;
        Ok(Self { stage, truth, placements: sum })
    }
}
