//! Runs a test on one thread and virtual time.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::process::{ExitCode, Termination};
use std::sync::Arc;
use std::time::Duration;

use evenkeel::simulation::Simulation;
use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, sleep_until};

use crate::cluster::Cluster;
use crate::world::{Connection, World};

const SEED: &str = "EVENKEEL_SEED";
const SEEDS: &str = "EVENKEEL_SEEDS";
/// A body that nothing wakes for this long is taken to hang.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// Runs `body` against a simulated [`Cluster`], on this thread and virtual time. Call it from a plain `#[test]`.
///
/// It needs no binary, socket or file. Tokio's clock jumps ahead whenever every task waits, so timers cost nothing.
/// Within `body`, [`Cluster::start`] and [`Proxy::start`](crate::Proxy::start) make simulated ones too, and evenkeel's
/// clients and operators reach nothing else. Whatever still runs when `body` returns is dropped.
///
/// Like a test, `body` returns `()` or a `Result`.
///
/// ```
/// use std::time::Duration;
///
/// evenkeel_test::simulate(async |cluster| {
///     cluster.load("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}").await?;
///     cluster.advance(Duration::from_secs(60 * 24 * 60 * 60)).await;
///     cluster.restart_api_server().await
/// });
/// ```
///
/// # Seeds
///
/// A seed decides how long each message takes, and so the order of things, as well as each name, UID and jitter. One
/// seed gives the same requests at the same times, unless the code under test reads the system's clock or draws lots of
/// its own, as a `HashMap` and a `select!` that is not `biased` do.
///
/// The seed is 0, or `EVENKEEL_SEED`. With `EVENKEEL_SEEDS=n`, `body` runs for `n` seeds from that one on, each time
/// in a new simulation.
///
/// # Panics
///
/// At the first seed that fails, which it prints. A seed fails if:
///
/// - `body` panics or returns an error;
/// - anybody has sent a request that the simulated server does not model, whatever became of the refusal;
/// - `body` hangs, which is to wait for a virtual day other than in [`Cluster::advance`].
///
/// It also panics within a Tokio runtime, and if either variable is not a number.
#[track_caller]
pub fn simulate<T: Termination>(body: impl AsyncFn(&Cluster) -> T) {
    assert!(
        Handle::try_current().is_err(),
        "cannot simulate within a Tokio runtime: call `simulate` from a plain #[test], not a #[tokio::test]"
    );
    let (first, count) = (number(SEED).unwrap_or(0), number(SEEDS).unwrap_or(1));
    assert!(count > 0, "{SEEDS} is 0, so nothing would be tested: set it to 1 or more");
    for seed in (0..count).map(|offset| first.wrapping_add(offset)) {
        let replay = format!("The simulation failed with the seed {seed}. Replay it with {SEED}={seed}");
        match catch_unwind(AssertUnwindSafe(|| run(seed, &body))) {
            Ok(Ok(())) => {}
            Ok(Err(failure)) => panic!("{failure}\n{replay}"),
            Err(panic) => {
                eprintln!("{replay}");
                resume_unwind(panic);
            }
        }
    }
}

#[track_caller]
fn number(variable: &str) -> Option<u64> {
    let text = env::var_os(variable).filter(|text| !text.is_empty())?;
    match text.to_string_lossy().trim().parse() {
        Ok(number) => Some(number),
        Err(_) => panic!("{variable} is {text:?}: set it to a whole number, or unset it"),
    }
}

/// One seed. A panic of the body passes through.
fn run<T: Termination>(seed: u64, body: &impl AsyncFn(&Cluster) -> T) -> Result<(), String> {
    // Without I/O, so that a real socket fails at once, and does not race the virtual clock.
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.map_err(|error| format!("cannot start a runtime: {error}"))?;
    let context = runtime.enter();
    let world = World::new(seed);
    let _entered = world.enter();
    let network = world.clone();
    let _simulation = Simulation::enter(world.random().u64(..), World::START, move |config| {
        Arc::new(Connection::new(network.clone(), config))
    });
    drop(context);

    let test = async {
        let cluster = Cluster::start().await.map_err(|error| error.to_string())?;
        match unless_it_hangs(&world, body(&cluster)).await?.report() {
            ExitCode::SUCCESS => Ok(()),
            _ => Err("the test returned the error above".to_owned()),
        }
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(test)));
    // The tasks that are left go while their world is still there.
    drop(runtime);

    let unmodelled: String = world.unmodelled().iter().map(|refusal| format!("\n  {refusal}")).collect();
    if !unmodelled.is_empty() {
        // It comes first, since it is the likely cause of any other failure.
        return Err(format!("the simulated server refused what it does not model:{unmodelled}"));
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

async fn unless_it_hangs<T>(world: &World, body: impl Future<Output = T>) -> Result<T, String> {
    let mut body = pin!(body);
    let mut alarm = pin!(sleep_until(Instant::now() + LONGEST_WAIT));
    std::future::poll_fn(|cx| {
        // The alarm polls the body too, which is no sign of life.
        if !alarm.is_elapsed() {
            world.note_busy_until(Instant::now());
        }
        let polled = body.as_mut().poll(cx).map(Ok);
        if polled.is_pending() {
            alarm.as_mut().reset(world.busy_until() + LONGEST_WAIT);
            return alarm.as_mut().poll(cx).map(|()| {
                Err("the test hangs: it has waited for a virtual day. To pass time, use `Cluster::advance`. \
                     To wait for another thread or a socket, use a real cluster."
                    .to_owned())
            });
        }
        polled
    })
    .await
}
