//! An archive in memory, since a simulation has no sockets or files.

use database::{Archive, Snapshot};
use evenkeel::Failure;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

#[derive(Clone, Default)]
pub struct Shelf {
    /// How long each backup takes.
    takes: Duration,
    begun: Arc<Mutex<Vec<String>>>,
    kept: Arc<Mutex<Vec<String>>>,
}

impl Shelf {
    pub fn taking(takes: Duration) -> Self {
        Self { takes, ..Self::default() }
    }

    pub fn begun(&self) -> Vec<String> {
        self.begun.lock().unwrap().clone()
    }

    pub fn kept(&self) -> Vec<String> {
        self.kept.lock().unwrap().clone()
    }
}

impl Archive for Shelf {
    fn save(&self, snapshot: Snapshot) -> impl Future<Output = Result<(), Failure>> + Send + use<> {
        let shelf = self.clone();
        async move {
            shelf.begun.lock().unwrap().push(snapshot.name.clone());
            tokio::time::sleep(shelf.takes).await;
            shelf.kept.lock().unwrap().push(snapshot.name);
            Ok(())
        }
    }
}
