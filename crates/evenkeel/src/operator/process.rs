#[cfg(feature = "servers")]
use super::options::Addresses;
use super::{exposition, stage::Progress};
use crate::{
    client::Client,
    cluster::Connection,
    controller::inspector::Inspector,
    env::{self, Happening, metrics::series},
    model::panic::contain,
};
use evenkeel_core::election::Fence;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use tokio_util::sync::CancellationToken;

/// Encodes some of the user's metrics.
pub(super) type Exposition = Box<dyn Fn() -> String + Send + Sync>;

/// What all the parts of a running operator share.
pub(super) struct Process {
    pub name: String,
    pub connection: Arc<Connection>,
    /// That of the webhooks and of the tasks on every replica.
    pub client: Client,
    /// Those that the supervisor has started. Nothing else is locked under this.
    pub controllers: Mutex<Vec<Inspector>>,
    /// The clients of the controllers that it ended with, whose caches its metrics still show.
    pub last_clients: OnceLock<Vec<Client>>,
    /// `None` without an election.
    pub fence: Option<Arc<Fence>>,
    pub expositions: Vec<Exposition>,
    pub stop: CancellationToken,
    pub progress: Progress,
    #[cfg(feature = "servers")]
    pub addresses: Addresses,
}

impl Process {
    pub fn controllers(&self) -> Vec<Inspector> {
        self.controllers.lock().clone()
    }

    /// Each controller's client, and its own.
    pub fn clients(&self) -> Vec<Client> {
        self.controllers().iter().map(|it| &it.runner.client).chain([&self.client]).cloned().collect()
    }

    /// Lets go of the user's reconcilers and their state, however long a handle lives.
    pub fn drop_controllers(&self) {
        let controllers = std::mem::take(&mut *self.controllers.lock());
        self.last_clients.get_or_init(|| controllers.iter().map(|it| it.runner.client.clone()).collect());
    }

    pub fn metrics(&self) -> String {
        let (connection, telemetry) = (&self.connection, self.connection.telemetry());
        connection.caches().iter().for_each(|cache| drop(cache.status()));
        let tasks = connection.runtime.metrics().num_alive_tasks() + connection.background.tasks();
        series(&telemetry.metrics.tasks, &[("name", &self.name)]).set(tasks as f64);
        series(&telemetry.metrics.hot_bytes, &[("name", &self.name)]).set(connection.hot.bytes() as f64);
        series(&telemetry.metrics.hot_budget, &[("name", &self.name)]).set(connection.hot.budget() as f64);
        let mut text = String::new();
        for encode in &self.expositions {
            match contain(encode) {
                Ok(own) => exposition::append(&mut text, &own),
                Err(message) => {
                    let code = "the function that was given to `Operator::metrics`";
                    telemetry.emit(Happening::Panic { code, object: None, message: &message });
                }
            }
        }
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &telemetry.metrics.registry);
        text
    }

    pub fn is_leader(&self) -> bool {
        self.fence.as_ref().is_none_or(|fence| fence.check(env::now()).is_ok())
    }
}
