//! The tests of the `site` example, on a simulated cluster and on a real one.

#[path = "../../../../examples/site/tests/site/rig.rs"]
mod rig;
#[path = "../../../../examples/site/tests/site/sites.rs"]
mod sites;

use crate::{
    contestant::EVENKEEL,
    report::{Results, figure, rows},
};
use anyhow::{Result, anyhow};
use evenkeel_test::{Cluster, Identity, simulate};
use futures_util::{FutureExt, future::LocalBoxFuture};
use std::time::Instant;

const REAL: &str = "on a real server";

struct Test {
    name: &'static str,
    body: for<'a> fn(&'a Cluster, &'a Identity) -> LocalBoxFuture<'a, ()>,
}

macro_rules! test {
    ($name:ident) => {
        Test { name: stringify!($name), body: |cluster, account| sites::$name(cluster, account).boxed_local() }
    };
}

const PLAIN: [Test; 6] = [
    test!(a_site_waits_for_its_content_becomes_ready_and_follows_edits),
    test!(a_new_site_whose_content_exists_costs_one_run_and_three_writes),
    test!(a_thousand_changes_to_unrelated_config_maps_cause_no_run_and_no_write),
    test!(with_the_watches_held_a_run_reads_its_own_writes_and_makes_no_child_twice),
    test!(a_restart_over_two_hundred_settled_sites_sends_no_write),
    test!(a_second_run_writes_nothing),
];
const SWEEP: Test = test!(it_ends_the_same_under_every_sort_of_fault);
const IDLE_DAY: Test = test!(an_idle_day_costs_two_runs_and_no_write);

/// Wall time, in seconds.
struct Times {
    simulated: f64,
    real: f64,
}

/// Blocks, since each test has a runtime of its own, as under `cargo test`.
pub fn measure(rounds: usize, results: &mut Results) -> Result<()> {
    let work = || (0..rounds).try_for_each(|_| round(results));
    std::thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("a test has failed"))?
}

fn round(results: &mut Results) -> Result<()> {
    let began = Instant::now();
    let (cluster, account) = block_on(async {
        let cluster = Cluster::start().await?;
        let account = cluster.install_from(site_operator::operator()).await?;
        anyhow::Ok((cluster, account))
    })??;
    let start = began.elapsed().as_secs_f64();
    eprintln!("the real cluster's start and the install: {} s", figure(start));

    let mut plain = Times { simulated: 0.0, real: 0.0 };
    for test in &PLAIN {
        let times = on_both(test, &cluster, &account)?;
        plain.simulated += times.simulated;
        plain.real += times.real;
    }
    let sweep = on_both(&SWEEP, &cluster, &account)?;
    drop(cluster);

    results.add(&rows::SITE_TESTS, EVENKEEL.name, plain.simulated + sweep.simulated);
    results.add(&rows::SITE_TESTS, REAL, start + plain.real + sweep.real);
    results.add(&rows::SITE_TESTS_PLAIN, EVENKEEL.name, plain.simulated);
    results.add(&rows::SITE_TESTS_PLAIN, REAL, plain.real);
    results.add(&rows::IDLE_DAY, EVENKEEL.name, simulated(&IDLE_DAY));
    Ok(())
}

fn on_both(test: &Test, cluster: &Cluster, account: &Identity) -> Result<Times> {
    let simulated = simulated(test);
    let began = Instant::now();
    block_on((test.body)(cluster, account))?;
    let real = began.elapsed().as_secs_f64();
    eprintln!("{}: {} ms simulated, {} ms real", test.name, figure(simulated * 1e3), figure(real * 1e3));
    Ok(Times { simulated, real })
}

/// The time includes the cluster's start and the install, which each simulated test pays for.
fn simulated(test: &Test) -> f64 {
    let began = Instant::now();
    simulate(async |cluster| {
        let account = cluster.install_from(site_operator::operator()).await?;
        (test.body)(cluster, &account).await;
        anyhow::Ok(())
    });
    began.elapsed().as_secs_f64()
}

fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}
