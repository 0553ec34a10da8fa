//! One day: its storms, its calms, and the verdict.

use crate::{
    model::{
        dice::Dice,
        history::History,
        plan::{Meddling, Plan},
    },
    operator::Stage,
    promises::{check_history, check_rest},
    world::World,
};
use fastrand::Rng;
use std::{
    cell::RefCell,
    panic,
    sync::{Arc, Once},
    time::Duration,
};

const STORMS: usize = 3;
const STORMY_STEP: Duration = Duration::from_millis(16);
/// How long a calm may take to bring rest. A watch backs off for up to 30 s, and so does an object that is slowed.
const PATIENCE: Duration = Duration::from_secs(150);
/// A restore that no version gives away is caught by the hourly relist.
const PATIENCE_AFTER_A_RESTORE: Duration = Duration::from_mins(75);

thread_local! {
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// What came of one day.
#[derive(Debug)]
pub struct Outcome {
    /// The promise that was broken, if one was.
    pub breach: Option<String>,
    /// How many runs there were.
    pub runs: usize,
    /// How many calls they and the tasks made.
    pub calls: usize,
    /// The plan, and then every request, call and change in order. Empty unless it was asked for.
    pub story: Vec<String>,
}

/// Lives through the day that `seed` stands for. It must not be called within a runtime.
pub fn live(seed: u64, tells_story: bool) -> Outcome {
    listen_for_panics();
    let mut random = Rng::with_seed(seed);
    let (plan, mut history) =
        (Plan { reads_parts: matches!(seed % 5, 2 | 3), ..Plan::draw(&mut random) }, History::default());
    history.story = tells_story.then(|| vec![format!("{plan:?}")]);
    let stage = Arc::new(Stage::new(plan, history, random.fork()));
    let mut world = World::new(stage.clone(), random.fork());
    let at_rest = (0..STORMS).try_for_each(|_| {
        storm(&mut world, &stage, &mut random);
        calm(&mut world, &stage)?;
        // One change by itself, which no other wake-up can stand in for.
        world.meddle(random.pick(&stage.plan.meddlings));
        calm(&mut world, &stage)
    });
    let history = &mut *stage.history.lock();
    let failure = PANIC.take().map(|panic| format!("nothing panics: {panic}"));
    let failure = failure.or(world.crash.take().map(|error| format!("a passing fault ends no operator: {error}")));
    let failure = failure.or(world.unmodelled().first().cloned());
    let breach = failure.or_else(|| check_history(history, &stage.plan).and(at_rest).err());
    Outcome {
        breach,
        runs: history.runs.len(),
        calls: history.calls.len(),
        story: history.story.take().unwrap_or_default(),
    }
}

fn storm(world: &mut World, stage: &Stage, random: &mut Rng) {
    stage.history.lock().note(format_args!("STORM"));
    stage.set_stormy(true);
    let plan = &stage.plan;
    plan.units.iter().for_each(|_| world.meddle(Meddling::ResizeUnit));
    for _ in 0..random.usize(3..14) {
        match random.u8(..8) {
            0 | 1 if !plan.upsets.is_empty() => world.upset(random.pick(&plan.upsets)),
            2 => world.meddle(Meddling::ResizeUnit),
            _ => world.meddle(random.pick(&plan.meddlings)),
        }
        world.run_for(random.span(Duration::from_millis(700)), STORMY_STEP);
    }
    // A lost wake-up shows only if no later run hides it, so the last runs are best those that write.
    world.run_for(random.span(Duration::from_secs(1)), STORMY_STEP);
}

/// Waits for rest. Runs only read, so that it must come.
fn calm(world: &mut World, stage: &Stage) -> Result<(), String> {
    stage.history.lock().note(format_args!("CALM"));
    stage.set_stormy(false);
    let patience = if stage.history.lock().restored.is_some() { PATIENCE_AFTER_A_RESTORE } else { PATIENCE };
    let (began, mut verdict) = (world.now, Err("runs that only read come to rest".into()));
    while world.now - began < patience {
        let (runs, span) = (
            stage.history.lock().runs.len(),
            ((world.now - began) / 4).clamp(Duration::from_millis(500), Duration::from_secs(20)),
        );
        let span = Duration::from_millis(span.as_millis() as u64);
        world
            .run_for(span, if stage.plan.is_elected { Duration::from_millis(128) } else { Duration::from_millis(512) });
        let history = stage.history.lock();
        if let Some(processes) = world.undisturbed().filter(|_| history.runs.len() == runs) {
            verdict = check_rest(&history, &stage.plan, &processes);
        }
        if verdict.is_ok() {
            break;
        }
    }
    verdict
}

/// evenkeel contains a panic in its tasks, so a broken invariant of the core would otherwise pass unseen.
fn listen_for_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            usual(panic);
        }));
    });
    PANIC.take();
}
