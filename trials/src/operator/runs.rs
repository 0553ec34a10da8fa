//! Following a script, in a run or in a task.

use super::{
    calls::{self, Seen, Writing, state_of},
    stage::Actor,
};
use crate::model::{
    dice::Dice,
    history::{Answer, Run, RunId},
    objects::{NAMESPACE, Place, Unit},
    plan::{CallSort, Manner},
    script::{Ending, Part, Step},
};
use evenkeel::{
    Client, Context, Error, Failure, Key,
    kube::core::{DynamicObject, PartialObjectMeta},
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use std::{collections::BTreeMap, time::Duration};
use tokio::time::{sleep, timeout};

/// One call of a reconciler or a cleanup. However it ends, the history hears of that.
pub struct Running {
    actor: Actor,
    cx: Context<Unit>,
    controller: &'static str,
    id: RunId,
    seen: Mutex<BTreeMap<Place, Seen>>,
}

impl Running {
    pub fn begin(actor: Actor, controller: &'static str, unit: &Unit, cx: Context<Unit>, is_cleanup: bool) -> Self {
        let id = {
            let (history, process, primary) = (&mut *actor.stage.history.lock(), actor.process, state_of(unit));
            let (id, time, what) = (history.runs.len(), history.time, if is_cleanup { "cleans up" } else { "runs" });
            let began = history.note(format_args!("p{process} run {id} BEGINS: {controller} {what} {primary:?}"));
            history.runs.push(Run { process, controller, primary, is_cleanup, began, time, ended: None, ending: None });
            id
        };
        Self { actor, cx, controller, id, seen: Mutex::default() }
    }

    /// Gives the delay that the run asks for, if any.
    pub async fn follow_script(self) -> Result<Option<Duration>, Failure> {
        let script = self.actor.stage.next_script();
        for group in script.steps.split_inclusive(|step| !step.is(Manner::Concurrent)) {
            let results = join_all(group.iter().map(|step| self.take(step))).await;
            results.into_iter().collect::<Result<(), Error>>()?;
        }
        self.actor.stage.history.lock().runs[self.id].ending = Some(script.ending);
        match script.ending {
            Ending::Done => Ok(None),
            Ending::Again(delay) => Ok(Some(delay)),
            Ending::Failure => Err("as scripted".into()),
            Ending::Terminal => Err(Failure::terminal("as scripted")),
            // Past the panic hook, which listens for evenkeel's own.
            Ending::Panic => std::panic::resume_unwind(Box::new("as scripted")),
            Ending::Hang => std::future::pending().await,
        }
    }

    async fn take(&self, step: &Step) -> Result<(), Error> {
        let seen = self.seen.lock().get(&step.place).cloned().flatten();
        let call =
            self.actor.record(Some(self.id), step, seen.as_ref().map(state_of), |stamp| self.call(step, seen, stamp));
        let result =
            if step.is(Manner::Abandoned) { timeout(step.span / 16, call).await.unwrap_or(Ok(())) } else { call.await };
        if step.is(Manner::Forgiven) { Ok(()) } else { result }
    }

    async fn call(&self, step: &Step, seen: Seen, stamp: String) -> Result<Answer, Error> {
        let writing = Writing { cx: &self.cx, controller: self.controller, step, stamp };
        let object = match step.sort {
            CallSort::List => return calls::list(self.cx.list(), step, &seen).await,
            CallSort::Delete => return writing.delete(&seen).await,
            CallSort::Prune => return writing.prune().await,
            CallSort::SetStatus | CallSort::SetStatusField => return writing.status().await,
            CallSort::Event => return Ok(writing.event()),
            CallSort::Wait => {
                sleep(step.span).await;
                return Ok(Answer::Nothing);
            }
            CallSort::Get if step.part == Part::Value => {
                return calls::view(self.cx.get(step.place.name.as_str()), step, &seen).await;
            }
            CallSort::Get if step.is(Manner::Metadata) => {
                let get = self.cx.get::<PartialObjectMeta<DynamicObject>>(step.place.name.as_str());
                return Ok(Answer::One(calls::get(get, step, &seen).await?.as_ref().map(state_of)));
            }
            CallSort::Get => calls::get(self.cx.get(step.place.name.as_str()), step, &seen).await?,
            _ => writing.object(seen).await?,
        };
        if !step.is(Manner::DryRun) && step.sort != CallSort::CreateGenerated {
            self.seen.lock().insert(step.place.clone(), object.clone());
        }
        Ok(Answer::One(object.as_ref().map(state_of)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let history = &mut *self.actor.stage.history.lock();
        let ending = history.runs[self.id].ending;
        let ended = history.note(format_args!("p{} run {} ENDS: {ending:?}", self.actor.process, self.id));
        history.runs[self.id].ended = Some(ended);
    }
}

/// Reads now and then, from before the caches have synced, for as long as storms come.
pub async fn keep_reading(actor: Actor, client: Client) -> Result<(), Failure> {
    loop {
        let (mut step, pause) = {
            let random = &mut *actor.stage.random.lock();
            (Step::draw(&actor.stage.plan, random), random.span(Duration::from_millis(500)))
        };
        step.manners.retain(|manner| ![Manner::Owned, Manner::AtLeast, Manner::Metadata].contains(manner));
        if step.sort != CallSort::List {
            (step.sort, step.part) = (CallSort::Get, Part::Whole);
        }
        let read = async |_| match step.sort {
            CallSort::List => calls::list(client.list(), &step, &None).await,
            _ => {
                let found =
                    calls::get(client.get::<DynamicObject>(Key::new(NAMESPACE, &step.place.name)), &step, &None)
                        .await?;
                Ok(Answer::One(found.as_ref().map(state_of)))
            }
        };
        // The history has its error.
        let _ = actor.record(None, &step, None, read).await;
        sleep(pause).await;
        while !actor.stage.is_stormy() {
            sleep(Duration::from_secs(1)).await;
        }
    }
}
