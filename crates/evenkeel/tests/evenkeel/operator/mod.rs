//! The whole process: start and stop, election, metrics and misuse.

mod election;
mod exposition;
mod hand_over;
mod health;
mod life;
mod manifests;
mod metrics;
mod own_flags;
mod packaging;
mod page;
mod replica;

use crate::support::Widget;
use evenkeel::{Action, Controller};
use std::{sync::Arc, time::Duration};
use tokio::sync::{Semaphore, mpsc};

/// The test's end of a controller whose runs announce themselves, and then wait to be let go.
struct Runs {
    begun: mpsc::UnboundedReceiver<Arc<Widget>>,
    gate: Arc<Semaphore>,
}

impl Runs {
    fn controller(name: &str) -> (Controller<Widget>, Self) {
        let ((announce, begun), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
        let runs = Self { begun, gate: gate.clone() };
        let controller = Controller::new(name, move |widget, _| {
            let (gate, _) = (gate.clone(), announce.send(widget));
            async move {
                let _ = gate.acquire().await;
                Ok(Action::done())
            }
        });
        (controller, runs)
    }

    /// Lets every run end, from now on.
    fn open(&self) {
        self.gate.close();
    }

    async fn next(&mut self) -> Arc<Widget> {
        tokio::time::timeout(Duration::from_secs(60), self.begun.recv()).await.expect("no run began").unwrap()
    }
}
