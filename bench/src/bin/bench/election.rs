//! What an election adds to the listing of a large kind. It is counted in bytes, whatever the requests look like.

use crate::{
    contestant::*,
    fixtures::Fixtures,
    populated::Populated,
    relay::Relay,
    report::{Results, rows},
    stage::Stage,
};
use anyhow::{Result, bail, ensure};
use std::time::Duration;

const SITES: usize = 10;
/// No list is under way if a second brings fewer bytes than this. The Lease never stops bringing some.
const TRICKLE: u64 = 20_000;

/// The bytes that have come through a relay, once no more are coming.
async fn received(relay: &Relay) -> Result<f64> {
    for _ in 0..120 {
        let before = relay.received();
        tokio::time::sleep(Duration::from_secs(1)).await;
        if relay.received() - before < TRICKLE {
            return Ok(relay.received() as f64);
        }
    }
    bail!("the operator never stops listing")
}

async fn replica(stage: &Stage, contestant: Contestant) -> Result<(Running, Relay)> {
    let relay = Relay::start(stage).await?;
    Ok((stage.spawn(contestant, &["one-pod"], &relay.route)?.ready().await?, relay))
}

pub async fn measure(Populated { stage, truth, .. }: &Populated, results: &mut Results) -> Result<()> {
    let pods = || truth.0.iter().step_by(truth.0.len() / SITES);
    let sum = pods().fold(0_u64, |sum, (_, [whole, _])| sum.wrapping_add(*whole));
    Fixtures::new().sites(stage, pods().map(|(key, _)| key.clone())).await?;

    let (mut alone, relay) = replica(stage, EVENKEEL).await?;
    alone.answers(sum).await?;
    let one_list = received(&relay).await?;
    drop(alone);

    let (mut leader, relay) = replica(stage, EVENKEEL_ELECTED).await?;
    leader.answers(sum).await?;
    results.add(&rows::ELECTED_START, leader.name, received(&relay).await? / one_list);

    let (mut standby, relay) = replica(stage, EVENKEEL_ELECTED).await?;
    let before = received(&relay).await?;
    ensure!(standby.ask("runs").await? == 0, "the standby has run");
    leader.ask("stop").await?;
    standby.answers(sum).await?;
    results.add(&rows::HAND_OVER, standby.name, 100.0 * (received(&relay).await? - before) / one_list);
    standby.ask("stop").await.map(drop)
}
