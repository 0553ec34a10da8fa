//! Which namespaces an operator serves, if not all, and moving its clients along as those come and go.

use super::{options::Options, term::Term};
use crate::{
    client::{
        Client,
        lineage::Lineage,
        state::{ClientState, Layout},
    },
    cluster::{Connection, Listener, server::Fetch, watch::CheckedWatch},
    controller::{inspector::Inspector, needs::Needs},
    env::{self, Happening, Signal},
    model::{CacheSpec, Error, Key, Kind, Result, Shape, upstream::api::core::v1::Namespace},
};
use evenkeel_core::{demand::HeldPrimaries, store::Step};
use futures_util::future::join_all;
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

/// A new namespace is served once its watches have synced, or after this long. Reads that need one that has not then fail.
const SYNC_PATIENCE: Duration = Duration::from_secs(2);
/// How often a namespace is looked at that is served only for its finalizers.
const LINGER_PERIOD: Duration = Duration::from_secs(1);

type Names = BTreeSet<String>;

pub(super) struct Namespaces {
    connection: Arc<Connection>,
    term: Option<Arc<Term>>,
    /// Those of the options.
    given: Arc<Names>,
    /// It caches those that match the selector.
    pub selected: Option<Client>,
    state: Mutex<State>,
    /// Whoever holds it is moving the clients.
    moving: tokio::sync::Mutex<()>,
    changed: Arc<Changed>,
}

struct State {
    /// Those that were given by name.
    named: Names,
    served: Arc<Names>,
    /// Some are served that are no longer wanted.
    lingers: bool,
    clients: Vec<Weak<Lineage>>,
}

#[derive(Default)]
struct Changed(Signal);

impl Listener for Changed {
    fn changed(&self, step: &Step) {
        if step.before.is_none() || step.after.is_none() {
            self.0.raise();
        }
    }
}

impl Namespaces {
    /// `None` for an operator that serves all.
    pub fn new(connection: &Arc<Connection>, options: &Options, term: Option<Arc<Term>>) -> Result<Option<Self>> {
        let (selector, changed) = (options.selector()?, Arc::<Changed>::default());
        if selector.is_none() && options.namespaces.is_none() {
            return Ok(None);
        }
        let selected = selector.map(|labels| {
            let spec = CacheSpec { labels, metadata_only: true, ..CacheSpec::everything(Kind::of::<Namespace>()) };
            let layout = Layout::of(vec![CheckedWatch::implied(spec)]);
            let client = Lineage::fixed(ClientState::new(connection, "namespaces".into()), layout);
            client.listen(client.present().caches[0].cache.id, &(Arc::downgrade(&changed) as _), |_| ());
            Client(client)
        });
        let named = options.namespaces.clone().unwrap_or_default();
        let given = Arc::new(named.clone());
        let state = Mutex::new(State { served: given.clone(), named, lingers: false, clients: Vec::new() });
        Ok(Some(Self {
            connection: connection.clone(),
            term,
            given,
            selected,
            state,
            moving: Default::default(),
            changed,
        }))
    }

    /// A client with these needs, which follows.
    pub fn client(&self, bare: ClientState, needs: &Needs) -> Result<Client> {
        let served = self.state.lock().served.clone();
        let client = Lineage::following(bare.requiring(&self.given), needs.lay_out(self.selected.is_some()), &served)?;
        let clients = &mut self.state.lock().clients;
        clients.retain(|client| client.strong_count() > 0);
        clients.push(Arc::downgrade(&client));
        Ok(Client(client))
    }

    pub fn set_wanted(&self, namespace: String, is_wanted: bool) {
        let named = &mut self.state.lock().named;
        _ = if is_wanted { named.insert(namespace) } else { named.remove(&namespace) };
        self.changed.0.raise();
    }

    /// Never returns, unless the selected namespaces cannot be listed.
    pub async fn follow(&self, controllers: impl Fn() -> Vec<Inspector>) -> Result<()> {
        let mut changes = self.changed.0.hearer();
        loop {
            self.catch_up(&controllers()).await?;
            if self.state.lock().lingers {
                let _ = env::timeout(LINGER_PERIOD, changes.raised()).await;
            } else {
                changes.raised().await;
            }
        }
    }

    /// Gives every client the namespaces that are wanted now.
    pub async fn catch_up(&self, controllers: &[Inspector]) -> Result<()> {
        let _turn = self.moving.lock().await;
        let mut wanted = self.selected_now().await?;
        wanted.extend(self.state.lock().named.iter().cloned());
        let (before, mut lingers) = (self.state.lock().served.clone(), false);
        for leaving in &*before - &wanted {
            if self.must_keep(&leaving, controllers).await {
                lingers |= wanted.insert(leaving);
            }
        }
        let served = if wanted == *before { before.clone() } else { Arc::new(wanted) };
        self.move_clients(&served, controllers).await?;
        for (these, those, is_served) in [(&served, &before, true), (&before, &served, false)] {
            let emit = |name: &String| self.connection.telemetry().emit(Happening::Namespace { name, is_served });
            these.difference(those).for_each(emit);
        }
        let mut state = self.state.lock();
        (state.served, state.lingers) = (served, lingers);
        Ok(())
    }

    async fn selected_now(&self) -> Result<Names> {
        let Some(selected) = self.selected.as_ref().map(|client| client.0.present()) else { return Ok(Names::new()) };
        selected.synced().await?;
        let mut names = Names::new();
        for feed in selected.caches.iter().flat_map(|used| used.cache.feeds(None)) {
            feed.read(|mirror| names.extend(mirror.store.records(None).map(|it| it.key.name().into())));
        }
        Ok(names)
    }

    async fn move_clients(&self, served: &Arc<Names>, controllers: &[Inspector]) -> Result<()> {
        let clients: Vec<_> = self.state.lock().clients.iter().filter_map(Weak::upgrade).collect();
        let mut moves = Vec::new();
        for client in clients {
            if let Some(next) = client.prepare(served)? {
                self.term.iter().for_each(|term| term.inherit(&next));
                moves.push((client, next));
            }
        }
        let _ = env::timeout(SYNC_PATIENCE, join_all(moves.iter().map(|(_, next)| next.synced()))).await;
        let moving = if moves.is_empty() { &[] } else { controllers };
        moving.iter().for_each(|it| it.runner.follow_namespaces(true));
        moves.into_iter().for_each(|(client, next)| client.move_on_to(next));
        moving.iter().for_each(|it| it.runner.follow_namespaces(false));
        Ok(())
    }

    async fn must_keep(&self, namespace: &str, controllers: &[Inspector]) -> bool {
        let held = controllers.iter().filter(|it| it.runner.client.connection().id == self.connection.id);
        let held = held.map(|it| it.runner.held_primaries(namespace)).max().unwrap_or(HeldPrimaries::None);
        let is_terminating = async {
            let (kind, key) = (Kind::of::<Namespace>(), Key::from(namespace));
            let found = Fetch { shape: Shape::Metadata, ..Fetch::latest(&kind, &key) }.from(&self.connection.transport);
            Ok::<_, Error>(found.await?.is_some_and(|namespace| namespace.terminating))
        };
        held.keep_their_namespace(is_terminating).await
    }
}
