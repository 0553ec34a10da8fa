//! The link to another cluster: its present credentials, its connection, and the probes that the core's `Reach` hears.

use super::{connection::Connection, server::Fetch};
use crate::{
    env::{self, Happening, Signal},
    model::{
        CacheId, ClusterId, ClusterName, Error, ErrorKind, HashMap, Key, Kind, Result, Shape, digest,
        upstream::{api::core::v1::Namespace, kube},
    },
    wire::{
        config::{ConfigSource, is_same_server},
        line::Login,
        transport::Repeat,
        untrusted,
    },
};
use evenkeel_core::{
    reach::{Condition, LEAST_PAUSE, PROBE_TIMEOUT, Reach, Shift},
    traffic::Sender,
};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Hears that a link's condition or connection has changed. It is called with the link locked, so it only takes note.
pub(crate) type LinkListener = dyn Fn(&Arc<str>) + Send + Sync;

/// The links that are open, whose Secrets are all in one cluster. It holds none alive.
#[derive(Default)]
pub(crate) struct Links(Mutex<HashMap<ClusterName, Weak<RemoteLink>>>);

impl Links {
    pub fn open(&self, home: &Arc<Connection>, name: &ClusterName) -> Arc<RemoteLink> {
        let mut links = self.0.lock();
        if let Some(link) = links.get(name).and_then(Weak::upgrade) {
            return link;
        }
        if links.len() == links.capacity() {
            links.retain(|_, link| link.strong_count() > 0);
        }
        let link = RemoteLink::start(home.clone(), name.clone());
        links.insert(name.clone(), Arc::downgrade(&link));
        link
    }

    pub fn find(&self, name: &ClusterName) -> Option<Arc<RemoteLink>> {
        self.0.lock().get(name)?.upgrade()
    }

    /// Sorted by name.
    pub fn all(&self) -> Vec<Arc<RemoteLink>> {
        let mut links: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        links.sort_by_cached_key(|link| link.name.to_string());
        links
    }
}

pub(crate) struct RemoteLink {
    pub name: ClusterName,
    pub id: CacheId,
    home: Arc<Connection>,
    state: Mutex<State>,
    /// Whoever holds it is logging in.
    offering: tokio::sync::Mutex<()>,
    changed: Signal,
    probe_is_due: Signal,
    _probing: DropGuard,
}

#[derive(Default)]
struct State {
    present: Option<Current>,
    reach: Reach,
    listeners: Vec<Weak<LinkListener>>,
}

struct Current {
    connection: Arc<Connection>,
    config: kube::Config,
    /// Of what `config` was made from.
    digest: u64,
}

/// What the metrics and the page show of a link.
pub(crate) struct LinkStatus {
    pub condition: Condition,
    pub watches: usize,
    pub bytes: usize,
}

impl RemoteLink {
    fn start(home: Arc<Connection>, name: ClusterName) -> Arc<Self> {
        let (stop, (state, offering, changed, probe_is_due)) = (CancellationToken::new(), Default::default());
        let (id, _probing) = (CacheId(env::next_id()), stop.clone().drop_guard());
        let link = Arc::new(Self { name, id, home, state, offering, changed, probe_is_due, _probing });
        link.home.background.spawn(stop, env::on_behalf_of(Sender::Probe, keep_probing(Arc::downgrade(&link))));
        link
    }

    pub fn listen(&self, listener: Weak<LinkListener>) {
        let listeners = &mut self.state.lock().listeners;
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    /// Takes what its Secret holds now. The outer `None` is no Secret, and the inner one no such key.
    pub async fn offer_secret(&self, kubeconfig: Option<Option<&[u8]>>) {
        let ClusterName::Secret(secret, key) = &self.name else { return };
        let secret = secret.key();
        let fault = match kubeconfig {
            None => format!("the Secret {secret} does not exist; make it, with a kubeconfig under {key:?}"),
            Some(None) => format!("the Secret {secret} has no key {key:?}; put a kubeconfig there"),
            Some(Some(bytes)) => {
                let refused = |fault| Error::config(format!("the kubeconfig in the Secret {secret} {fault}"));
                return self.offer(digest(bytes), || untrusted::read(bytes).map_err(refused)).await;
            }
        };
        self.withdraw(Error::config(fault));
    }

    pub async fn offer_config(&self, config: &kube::Config) {
        let kube::Config { cluster_url, root_cert, tls_server_name, proxy_url, headers, auth_info, .. } = config;
        let user = serde_json::json!(auth_info).to_string();
        let digest = digest((cluster_url, root_cert, tls_server_name, proxy_url, headers, user));
        self.offer(digest, || Ok(config.clone())).await;
    }

    async fn offer(&self, digest: u64, config: impl FnOnce() -> Result<kube::Config>) {
        let _turn = self.offering.lock().await;
        let is_known =
            |it: &State| !it.reach.is_withdrawn() && it.present.as_ref().is_some_and(|it| it.digest == digest);
        if is_known(&self.state.lock()) {
            return;
        }
        let log_in = async {
            let config = config()?;
            Ok((Login::with(ConfigSource::Given(Box::new(config.clone()))).await?, config))
        };
        match log_in.await {
            Ok((login, config)) => self.take_up(login, config, digest),
            Err(error) => self.withdraw(error),
        }
    }

    fn take_up(&self, login: Login, config: kube::Config, digest: u64) {
        self.change(|state| match state.present.as_mut().filter(|it| is_same_server(&it.config, &config)) {
            Some(present) => {
                present.connection.transport.line.log_in(login);
                (present.config, present.digest) = (config, digest);
                state.reach.renewed();
                Aftermath { retry: Some(Retry::Soon), ..Aftermath::default() }
            }
            None => {
                let connection = self.home.to_another_cluster(&self.name, login);
                let retired = state.present.replace(Current { connection, config, digest }).map(|it| it.connection);
                state.reach = Reach::default();
                Aftermath { news: retired.is_some().then_some("has a new server"), retired, retry: None }
            }
        });
        self.probe_soon();
    }

    fn withdraw(&self, cause: Error) {
        self.change(|state| {
            let news = state.reach.withdraw(cause, env::now()).then_some("has no credentials");
            Aftermath { news, ..Aftermath::default() }
        });
    }

    /// `login` is the one that the probe was sent with.
    fn hear(&self, (cluster, login): (ClusterId, u64), probe: Result<Option<String>>) {
        self.change(|State { present, reach, .. }| {
            let present = present.as_mut().filter(|it| it.connection.id == cluster && it.digest == login);
            let Some(present) = present else { return Aftermath::default() };
            let (news, retry, retired) = match reach.hear(probe) {
                None => return Aftermath::default(),
                Some(Shift::WentDown) => ("is down", None, None),
                Some(Shift::CameUp) => ("is up", Some(Retry::Soon), None),
                Some(Shift::CameUpUnproven) => ("is up", Some(Retry::WithAList), None),
                Some(Shift::Rebuilt) => {
                    let new = self.home.to_another_cluster(&self.name, present.connection.transport.line.login());
                    ("has been rebuilt", None, Some(std::mem::replace(&mut present.connection, new)))
                }
            };
            Aftermath { news: Some(news), retry, retired }
        });
    }

    /// Changes the state, and tells the connection and everybody who listens.
    fn change(&self, change: impl FnOnce(&mut State) -> Aftermath) {
        let mut state = self.state.lock();
        let Aftermath { news, retry, retired } = change(&mut state);
        let cause = if let Condition::Down(cause) = &state.reach.condition { Some(cause.clone()) } else { None };
        let connection = state.present.as_ref().map(|present| present.connection.clone());
        connection.iter().for_each(|connection| declare(connection, cause.clone()));
        let news: Option<Arc<str>> = news.map(|news| format!("the cluster {} {news}", self.name).into());
        if let Some(news) = &news {
            state.listeners.iter().filter_map(Weak::upgrade).for_each(|listener| listener(news));
        }
        drop(state);
        if let Some(retired) = retired {
            declare(&retired, Some(Error::new(ErrorKind::Unavailable, "this connection to it has been replaced")));
            retired.stop_watches();
        }
        if let Some((connection, retry)) = connection.zip(retry) {
            for feed in connection.feeds() {
                feed.update(|mirror| match retry {
                    Retry::WithAList if mirror.health.has_listed => _ = mirror.health.request_relist(),
                    _ => mirror.health.nudge(),
                });
            }
        }
        self.changed.raise();
        if let Some(news) = &news {
            self.home.telemetry().emit(Happening::Cluster { news, cause: cause.as_ref() });
        }
    }

    /// The connection if the cluster is up, or why it is down. `None` until a probe has told.
    pub fn verdict(&self) -> Option<Result<Arc<Connection>>> {
        let state = self.state.lock();
        match (&state.reach.condition, &state.present) {
            (Condition::Down(cause), _) => Some(Err(cause.clone())),
            (Condition::Up, Some(present)) => Some(Ok(present.connection.clone())),
            _ => None,
        }
    }

    pub fn has_credentials(&self) -> bool {
        self.state.lock().present.is_some()
    }

    pub fn is_withdrawn(&self) -> bool {
        self.state.lock().reach.is_withdrawn()
    }

    /// Whether its present credentials are for the server of this configuration.
    pub fn is_for(&self, cluster: ClusterId, config: &kube::Config) -> bool {
        let state = self.state.lock();
        state.present.as_ref().is_some_and(|it| it.connection.id == cluster && is_same_server(&it.config, config))
    }

    /// Whether the connection is still the one to use, whenever the cluster is up.
    pub fn leads_to(&self, cluster: ClusterId) -> bool {
        self.state.lock().present.as_ref().is_some_and(|present| present.connection.id == cluster)
    }

    /// Waits for a state of which `outcome` makes something.
    pub async fn wait<T>(&self, outcome: impl Fn(&Self) -> Option<T>) -> T {
        let mut changes = self.changed.hearer();
        loop {
            if let Some(outcome) = outcome(self) {
                return outcome;
            }
            changes.raised().await;
        }
    }

    pub fn probe_soon(&self) {
        self.probe_is_due.raise();
    }

    pub fn status(&self) -> LinkStatus {
        let state = self.state.lock();
        let (condition, connection) =
            (state.reach.condition.clone(), state.present.as_ref().map(|it| it.connection.clone()));
        drop(state);
        let feeds = connection.map(|connection| connection.feeds()).unwrap_or_default();
        let bytes = feeds.iter().map(|feed| feed.read(|it| it.store.records(None).map(|it| it.bytes()).sum::<f64>()));
        LinkStatus { condition, watches: feeds.len(), bytes: bytes.sum::<f64>() as usize }
    }

    /// What to probe, with the digest of its credentials. It lets go of a connection that has long had none.
    fn to_probe(&self) -> Option<(Arc<Connection>, u64)> {
        if self.state.lock().reach.is_abandoned(env::now()) && self.has_credentials() {
            self.change(|state| {
                let abandoned = state.present.take_if(|_| state.reach.is_withdrawn());
                Aftermath { retired: abandoned.map(|it| it.connection), ..Aftermath::default() }
            });
        }
        let state = self.state.lock();
        state.present.as_ref().filter(|_| !state.reach.is_withdrawn()).map(|it| (it.connection.clone(), it.digest))
    }
}

/// What follows from a change of a link.
#[derive(Default)]
struct Aftermath {
    /// It completes the sentence "the cluster ...".
    news: Option<&'static str>,
    retry: Option<Retry>,
    retired: Option<Arc<Connection>>,
}

/// What the watches are to do.
#[derive(Clone, Copy)]
enum Retry {
    Soon,
    WithAList,
}

fn declare(connection: &Connection, cause: Option<Error>) {
    connection.transport.line.outage.iter().for_each(|outage| outage.declare(cause.clone()));
}

/// It holds the link only between its waits.
async fn keep_probing(link: Weak<RemoteLink>) {
    while let Some((mut is_due, target)) = link.upgrade().map(|it| (it.probe_is_due.hearer(), it.to_probe())) {
        if let Some((connection, login)) = &target {
            let probe = Box::pin(probe(connection)).await;
            link.upgrade().inspect(|link| link.hear((connection.id, *login), probe));
        }
        let has_probed = target.is_some();
        drop(target);
        let Some(pause) = link.upgrade().map(|it| it.state.lock().reach.pause(&mut env::random())) else { return };
        let least = if has_probed { LEAST_PAUSE.min(pause) } else { Default::default() };
        env::sleep(least).await;
        let _ = env::timeout(pause - least, is_due.raised()).await;
    }
}

/// The UID of `kube-system`.
async fn probe(connection: &Connection) -> Result<Option<String>> {
    let (kind, key, transport) = (Kind::of::<Namespace>(), Key::from("kube-system"), &connection.transport);
    let fetch = Fetch { shape: Shape::Metadata, repeat: Repeat::Never, ..Fetch::latest(&kind, &key) };
    let found = env::timeout(PROBE_TIMEOUT, fetch.from(transport)).await.map_err(|_| {
        let host = &transport.line.host;
        let message = format!("the API server at {host} did not answer within {PROBE_TIMEOUT:?}; check the network");
        Error::new(ErrorKind::Unavailable, message)
    })?;
    Ok(found?.map(|namespace| namespace.uid().into()))
}
