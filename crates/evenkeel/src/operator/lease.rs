//! The requests about the operator's Lease, as the core's candidate or member asks for them.

use crate::{
    client::named::Named,
    cluster::{Connection, waiter::Waiter},
    env,
    model::{Key, Kind, Result, upstream::api::coordination::v1},
};
use evenkeel_core::election::{self, Answer, Write};
use std::{sync::Arc, time::Instant};

pub(super) struct Lease {
    object: Named,
    /// New for each process, so that a restarted one never takes its predecessor's place for its own.
    pub identity: String,
}

impl Lease {
    pub fn new(connection: &Arc<Connection>, operator: &str, key: Key) -> Self {
        let (host, mut random) = (env::host_name().unwrap_or_else(|| operator.into()), env::random());
        let identity = format!("{host}_{:016x}{:08x}", random.u64(..), random.u32(..));
        Self { object: Named::new(connection, operator, Kind::of::<v1::Lease>(), key), identity }
    }

    pub fn key(&self) -> &Key {
        &self.object.key
    }

    pub fn watch(&self) -> Result<Waiter> {
        self.object.watch()
    }

    pub fn watch_whole(&self) -> Result<Waiter> {
        self.object.watch_whole()
    }

    pub fn shown_by(&self, whole: &Waiter) -> Option<election::Lease> {
        whole.shown()?.decode(&self.object.kind).ok().as_ref().map(election::Lease::parse)
    }

    pub async fn read(&self, deadline: Instant) -> Answer {
        answer_by(deadline, async { Ok(Answer::Read(self.object.get().await?.as_ref().map(election::Lease::parse))) })
            .await
    }

    pub async fn write(&self, Write { over, patch }: Write, deadline: Instant) -> Answer {
        let write = async {
            // A PUT would bring back a deleted Lease, whatever its condition.
            let stored = match over {
                Some(version) => self.object.patch_over(version, patch).await?,
                None => self.object.create(patch).await?,
            };
            Ok(Answer::Written(election::Lease::parse(&stored)))
        };
        answer_by(deadline, write).await
    }
}

async fn answer_by(deadline: Instant, request: impl Future<Output = Result<Answer>>) -> Answer {
    env::timeout_at(deadline, request).await.map_or(Answer::Silence, |answer| answer.unwrap_or_else(Answer::Failed))
}
