//! The messages to a controller's driver. One queue carries them all, because the tracker relies on their order.

use super::runner::Finished;
use crate::{
    env::metrics::Gauge,
    model::{CacheId, Key},
};
use evenkeel_core::{
    journal::Interest,
    scheduler::{Admission, Backlog, Gap, Scheduler},
    tracker::News,
};
use parking_lot::{Mutex, MutexGuard};
use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
};
use tokio::sync::oneshot;

/// Messages that are taken in before the next runs start, so that a burst of changes costs one run.
const BATCH: usize = 256;

pub(super) enum Message {
    Changed(Arc<News>),
    Missed(Box<Gap>),
    Asked(Key, Interest),
    Ended(Key, Box<Finished>),
    WorkEnded(Key),
    /// The state of a watch, a link or a kind has changed. `None` concerns every primary.
    State(Option<CacheId>, Arc<str>),
    Rescoped(CacheId),
    /// The replica serves other buckets now.
    Resharded,
    SteppedAside(Key),
    CameBack(Key, oneshot::Sender<()>),
    Inspect(Box<dyn FnOnce(&Scheduler) + Send>),
}

pub(super) struct Inbox {
    state: Mutex<State>,
    changes_waiting: Gauge,
}

struct State {
    queue: VecDeque<Queued>,
    backlog: Backlog,
    reader: Option<Waker>,
    is_closed: bool,
}

enum Queued {
    Step { news: Arc<News>, bytes: usize },
    Gap,
    Other(Message),
}

/// The driver's end. Once it is dropped, so is every message.
pub(super) struct Receiver(pub Arc<Inbox>);

impl Inbox {
    pub fn open(primaries: CacheId, changes_waiting: Gauge) -> Receiver {
        let state = State { queue: VecDeque::new(), backlog: Backlog::new(primaries), reader: None, is_closed: false };
        Receiver(Arc::new(Self { state: Mutex::new(state), changes_waiting }))
    }

    pub fn send(&self, message: Message) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        // A question matters only to the messages after it, and they wake the driver.
        let can_wait = matches!(message, Message::Asked(..)) && state.queue.len() < BATCH;
        state.queue.push_back(Queued::Other(message));
        if !can_wait {
            wake_reader(state);
        }
    }

    pub fn send_step(&self, news: Arc<News>) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        match state.backlog.admit(&news) {
            Admission::Queued { bytes } => state.queue.push_back(Queued::Step { news, bytes }),
            Admission::OpensGap => state.queue.push_back(Queued::Gap),
            Admission::Dropped => {}
        }
        self.changes_waiting.set(state.backlog.steps() as f64);
        wake_reader(state);
    }
}

fn wake_reader(mut state: MutexGuard<'_, State>) {
    let reader = state.reader.take();
    drop(state);
    reader.into_iter().for_each(Waker::wake);
}

impl Receiver {
    pub fn poll_batch(&self, cx: &Context<'_>, messages: &mut Vec<Message>) -> Poll<()> {
        let State { queue, backlog, reader, .. } = &mut *self.0.state.lock();
        if queue.is_empty() {
            queue.shrink_to(BATCH);
            *reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        messages.extend(queue.drain(..queue.len().min(BATCH)).map(|queued| match queued {
            Queued::Step { news, bytes } => {
                backlog.delivered(bytes);
                Message::Changed(news)
            }
            Queued::Gap => Message::Missed(Box::new(backlog.close_gap())),
            Queued::Other(message) => message,
        }));
        self.0.changes_waiting.set(backlog.steps() as f64);
        Poll::Ready(())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_closed = true;
        let unread = std::mem::take(&mut state.queue);
        self.0.changes_waiting.set(0.0);
        drop((state, unread));
    }
}
