//! Reads and writes in a plan, which go through the run's draft.

use super::scope::Scope;
use crate::{
    cluster::server::Fetch,
    env,
    model::{Key, Kind, Result, RunId},
    wire::{
        request::Request,
        transport::{Repeat, Transport},
    },
};
use evenkeel_core::{
    object::Record,
    plan::{Draft, DryRuns, Subject, Trial},
    write::{Outgoing, Reply, WriteOptions},
};
use std::sync::Arc;

impl Scope {
    /// `None` outside a plan.
    #[inline]
    pub(super) fn draft(&self) -> Option<&Arc<Draft>> {
        self.run.as_ref().map_or(&self.client, |run| &run.home).draft.as_ref()
    }

    /// Whose writes to one object wait for each other. In a plan all do, since each is laid over the last.
    pub(super) fn author(&self) -> Option<RunId> {
        self.draft().map(|_| RunId(u64::MAX)).or(self.run.as_ref().map(|run| run.id))
    }

    /// The object as the run has planned it, or else as it is `stored`.
    pub(super) async fn as_planned(
        &self,
        kind: &Kind,
        key: &Key,
        stored: impl Future<Output = Result<Option<Arc<Record>>>>,
    ) -> Result<Option<Arc<Record>>> {
        let Some(draft) = self.draft() else { return stored.await };
        match draft.get(self.client.connection.id, kind, key) {
            Some(planned) => Ok(planned),
            None => stored.await.inspect(|stored| draft.note_secrets(kind, stored)),
        }
    }

    pub(super) async fn try_write(
        &self,
        draft: &Draft,
        (kind, key): (&Kind, &Key),
        write: &Outgoing,
        options: &WriteOptions,
    ) -> Result<Reply> {
        let (cluster, cluster_name) = (self.client.connection.id, self.cluster_name().cloned());
        let subject = Subject { cluster, cluster_name, kind: kind.clone(), key: key.clone() };
        let dry = WriteOptions { dry_run: true, ..options.clone() };
        let server = &Server { transport: self.transport(), kind, key, options: dry };
        Trial { draft, server, subject, options }.write(write).await
    }
}

struct Server<'a> {
    transport: &'a Transport,
    kind: &'a Kind,
    key: &'a Key,
    options: WriteOptions,
}

impl DryRuns for Server<'_> {
    async fn stored(&self) -> Result<Option<Arc<Record>>> {
        Fetch::latest(self.kind, self.key).from(self.transport).await
    }

    async fn dry_run(&self, write: &Outgoing) -> Result<Reply> {
        let request = Request::write(self.kind, self.key, write, &self.options);
        self.transport.call(&request, Repeat::EvenIfItMayHaveLanded, None).await.result
    }

    fn random(&self) -> fastrand::Rng {
        env::random()
    }
}
