//! Work that outlives a run: its tasks, and the wake-up at their end.

use super::outcome::Failure;
use crate::{
    env,
    model::{
        Error, Key,
        backoff::Backoff,
        kind::type_name,
        panic::{contain, contain_async},
    },
};
use evenkeel_core::{
    election::Fence,
    long_work::{Answer, Entry, Roster, State},
};
use parking_lot::Mutex;
use std::{
    any::Any,
    future::poll_fn,
    sync::{Arc, OnceLock},
    task::Poll,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

/// How far some work has got, from [`Context::background`](crate::Context::background).
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum Progress<T> {
    /// Its end will wake the primary.
    Running,
    /// It has ended. A panic is a failure.
    Done(Result<T, Failure>),
}

type Output = Arc<dyn Any + Send + Sync>;

/// Dropping it cancels the work.
struct Hold {
    cancel: CancellationToken,
    _on_drop: DropGuard,
    ended: CancellationToken,
}

/// One primary's work of one name.
#[derive(Clone)]
pub(super) struct Job {
    pub key: Key,
    pub uid: String,
    pub name: String,
    /// That of its bucket, or else of the controller.
    pub fence: Option<Arc<Fence>>,
}

/// The work of one controller.
pub(super) struct Background {
    backoff: Backoff,
    roster: Mutex<Roster<Hold, Output, Failure>>,
    /// It is set by the driver.
    pub wake: OnceLock<Box<dyn Fn(Key) + Send + Sync>>,
    /// Cancels all of it.
    stop: CancellationToken,
}

impl Background {
    pub fn new(backoff: Backoff, stop: CancellationToken) -> Self {
        Self { backoff, roster: Mutex::default(), wake: OnceLock::new(), stop }
    }

    pub fn ask<T, Fut>(self: &Arc<Self>, job: Job, id: String, work: impl FnOnce() -> Fut) -> Progress<T>
    where
        T: Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let (cancel, ended) = (self.stop.child_token(), CancellationToken::new());
        let hold = || Hold { cancel: cancel.clone(), _on_drop: cancel.clone().drop_guard(), ended: ended.clone() };
        let answer = self.roster.lock().ask(&job.uid, &job.name, id, hold);
        let (serial, failures, replaced) = match answer {
            Answer::Running => return Progress::Running,
            Answer::Failed(failure) => return Progress::Done(Err(failure)),
            Answer::Succeeded(output) => return Progress::Done(as_type(&output, &job)),
            Answer::Start { serial, failures, replaces } => (serial, failures, replaces),
        };
        let predecessor = match &replaced {
            Some(Entry { state: State::Running(hold), .. }) => Some(hold.ended.clone()),
            _ => None,
        };
        drop_contained(replaced);
        let delay = failures.checked_sub(1).map(|earlier| self.backoff.delay(earlier, &mut env::random()));
        let (this, work) = (self.clone(), contain(work));
        let task = async move {
            let _has_ended = ended.drop_guard();
            if let Some(predecessor) = predecessor {
                predecessor.cancelled().await;
            }
            let attempt = async {
                env::sleep(delay.unwrap_or_default()).await;
                Ok(Self::behind_the_fence(job.fence.as_deref(), work?).await)
            };
            // The work is dropped in here too, which may panic.
            let end = contain_async(async {
                tokio::select! {
                    biased;
                    () = cancel.cancelled() => Ok(State::Spent),
                    end = attempt => end,
                }
            });
            let panicked =
                |panic| State::Failed(format!("the background work {:?} panicked: {panic}", job.name).into());
            let end = end.await.flatten().unwrap_or_else(panicked);
            this.note_end(job, serial, end);
        };
        env::spawn(task.in_current_span());
        Progress::Running
    }

    /// The work is never polled once the fence has closed, even if the process was paused and nothing else has noticed.
    async fn behind_the_fence<T: Send + Sync + 'static>(
        fence: Option<&Fence>,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> State<Hold, Output, Failure> {
        let mut work = Box::pin(work);
        poll_fn(|cx| match fence.map_or(Ok(()), |fence| fence.check(env::now())) {
            Err(_) => Poll::Ready(State::Spent),
            Ok(()) => work
                .as_mut()
                .poll(cx)
                .map(|end| end.map_or_else(State::Failed, |it| State::Succeeded(Arc::new(it) as Output))),
        })
        .await
    }

    fn note_end(&self, job: Job, serial: u64, end: State<Hold, Output, Failure>) {
        let noted = self.roster.lock().ended(&job.uid, &job.name, serial, end);
        if let Some(wake) = self.wake.get().filter(|_| noted.is_ok()) {
            wake(job.key);
        }
        drop_contained(noted);
    }

    pub fn cancel(&self, uid: &str, name: &str) {
        let removed = self.roster.lock().give_up(uid, name).map(|state| match state {
            State::Running(hold) => {
                hold.cancel.cancel();
                State::Spent
            }
            ended => std::mem::replace(ended, State::Spent),
        });
        drop_contained(removed);
    }

    pub fn cancel_all_of(&self, uid: &str) {
        let removed = self.roster.lock().remove_all(uid);
        drop_contained(removed);
    }
}

fn as_type<T: Clone + 'static>(output: &Output, job: &Job) -> Result<T, Failure> {
    output.downcast_ref().cloned().ok_or_else(|| {
        let (name, wanted) = (&job.name, type_name::<T>());
        Error::misuse(format!(
            "the background work {name:?} gave no `{wanted}`; give each sort of work a name of its own"
        ))
        .into()
    })
}

/// It may hold a value of the user's.
fn drop_contained<T>(value: T) {
    let _ = contain(move || drop(value));
}
