//! A connection that stays open and carries nothing, as when a load balancer forgets it.

use crate::{
    contestant::*,
    fixtures::Fixtures,
    relay::Relay,
    report::{Results, rows},
    stage::{Stage, Truth},
};
use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::Instant;

pub async fn measure(stage: &Stage, results: &mut Results) -> Result<()> {
    let (mut fixtures, mut truth) = (Fixtures::new(), Truth::default());
    let secret = fixtures.object("Secret", "default", "watched", json!({}));
    let mut change = async || {
        let version = stage.put("secrets", [secret.clone()], &mut truth).await?;
        anyhow::Ok((format!("await default/watched {version}"), truth.digest(true)))
    };
    // All rounds at once, since they only wait. kube-runtime is left out: it waits for about five minutes.
    let (relay, mut field) = (Relay::start(stage).await?, Vec::new());
    for contestant in stage.turns(&[EVENKEEL, GO]) {
        field.push(stage.spawn(contestant, &["secrets"], &relay.route)?.ready().await?);
    }
    // A change that arrives shows that each watch is open.
    let (command, answer) = change().await?;
    try_join_all(field.iter_mut().map(|running| running.timed(&command, answer))).await?;

    relay.silence();
    let (began, (command, answer)) = (Instant::now(), change().await?);
    let waits = field.iter_mut().map(async |running| {
        running.timed(&command, answer).await?;
        anyhow::Ok((running.name, began.elapsed().as_secs_f64()))
    });
    try_join_all(waits).await?.into_iter().for_each(|(name, seconds)| results.add(&rows::SILENCE, name, seconds));
    Ok(())
}
