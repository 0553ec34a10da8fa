use crate::model::{
    dice::Dice,
    history::{Answer, Call, History, ProcessId, RunId},
    objects::Found,
    plan::Plan,
    script::{Script, Step},
};
use evenkeel::Error;
use fastrand::Rng;
use parking_lot::Mutex;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// What all the processes of a day share.
pub struct Stage {
    pub plan: Plan,
    pub history: Mutex<History>,
    pub random: Mutex<Rng>,
    /// Real reconcilers do much the same in each run, which is what lets applies be skipped.
    habit: Script,
    is_stormy: AtomicBool,
}

impl Stage {
    pub fn new(plan: Plan, history: History, mut random: Rng) -> Self {
        let habit = Script::draw(&plan, &mut random);
        Self {
            plan,
            history: Mutex::new(history),
            random: Mutex::new(random),
            habit,
            is_stormy: AtomicBool::new(false),
        }
    }

    pub fn is_stormy(&self) -> bool {
        self.is_stormy.load(Relaxed)
    }

    pub fn set_stormy(&self, is_stormy: bool) {
        self.is_stormy.store(is_stormy, Relaxed);
    }

    pub(super) fn next_script(&self) -> Script {
        let random = &mut *self.random.lock();
        let mut script = Script::draw(&self.plan, random);
        match random.u8(..3) {
            0 => script.steps.clone_from(&self.habit.steps),
            1 => script.steps = [&script.steps[..1], &self.habit.steps].concat(),
            _ => {}
        }
        if random.one_in(4) {
            script.steps.reverse();
        }
        if self.is_stormy() { script } else { script.calmed() }
    }
}

/// One process's place on the stage.
#[derive(Clone)]
pub struct Actor {
    pub stage: Arc<Stage>,
    pub process: ProcessId,
}

impl Actor {
    /// Makes a call, and writes down its beginning and its end. `call` is given the stamp.
    pub(super) async fn record<Fut: Future<Output = Result<Answer, Error>>>(
        &self,
        run: Option<RunId>,
        step: &Step,
        given: Found,
        call: impl FnOnce(String) -> Fut,
    ) -> Result<(), Error> {
        let (process, id) = (self.process, self.stage.history.lock().calls.len());
        let stamp = format!("s{id}");
        {
            let history = &mut *self.stage.history.lock();
            let Step { sort, place, manners, value, color, .. } = step;
            let began = history
                .note(format_args!("p{process} run {run:?} {stamp}: {sort:?} {place:?} {manners:?} {value} {color}"));
            history.calls.push(Call {
                process,
                run,
                step: step.clone(),
                stamp: stamp.clone(),
                given,
                began,
                end: None,
            });
        }
        let result = call(stamp).await;
        let history = &mut *self.stage.history.lock();
        let ended = history.note(format_args!("p{process} run {run:?} s{id} gives {result:?}"));
        let outcome = result.as_ref().map(drop).map_err(Clone::clone);
        history.calls[id].end = Some((ended, result.map_err(|error| error.kind())));
        outcome
    }
}
