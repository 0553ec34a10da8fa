use super::{get::Get, permission::Permission, run::RunState, scope::Scope, venue::Venue};
use crate::{
    cluster::{
        Connection,
        remote::RemoteLink,
        watch::{CheckedWatch, Watch, check_namespace},
    },
    model::{
        ClusterName, Destination, Error, Key, Kind, Object, Result,
        destination::Reference,
        upstream::{
            api::core::v1::{Secret, ServiceAccount},
            kube,
        },
    },
};
use evenkeel_core::journal::Interest;
use std::{collections::BTreeSet, fmt, sync::Arc};

/// A cluster to work in, and an identity there, for [`Context::cluster`](crate::Context::cluster) and
/// [`Handle::add_in`](crate::Handle::add_in). A fault in it is reported by the call that uses it.
///
/// All who give one Secret and key, or one name, share a connection. New credentials for the same server are
/// taken up with no relist. Another server, or a cluster that has been rebuilt at the same address, is a new cluster.
#[derive(Clone)]
#[must_use]
pub struct Remote {
    source: Source,
    account: Option<Key>,
    namespaces: Namespaces,
    watches: Vec<Result<CheckedWatch>>,
}

#[derive(Clone)]
enum Source {
    Home,
    Secret(Key, String),
    /// A primary records only the name.
    Config(String, Option<Arc<kube::Config>>),
}

#[derive(Clone)]
enum Namespaces {
    /// The account's own, or else all.
    Usual,
    All,
    These(BTreeSet<String>),
}

impl Remote {
    /// The cluster of the kubeconfig under `key` in a Secret. Cluster API's key is `"value"`.
    ///
    /// The kubeconfig counts as a tenant's input, so its credentials must be inline. One whose context has a plugin, an
    /// auth provider, a file's path or a proxy fails with [`Config`](crate::ErrorKind::Config), and nothing is run or read.
    pub fn secret(secret: impl Into<Key>, key: &str) -> Self {
        Self::new(Source::Secret(secret.into(), key.into()))
    }

    /// The cluster of a configuration that the program trusts. `name` stands for it in metrics, and in the primaries that
    /// have children there, so keep it for good.
    ///
    /// The configuration is stored nowhere. So that children can be deleted after a restart, open it in the cleanup of a
    /// [`finalizer`](crate::Controller::finalizer) too.
    pub fn config(name: impl Into<String>, config: kube::Config) -> Self {
        Self::new(Source::Config(name.into(), Some(Arc::new(config))))
    }

    /// The controller's own cluster. Without [`as_account`](Self::as_account), its calls are those of the `Context`.
    pub fn home() -> Self {
        Self::new(Source::Home)
    }

    fn new(source: Source) -> Self {
        Self { source, account: None, namespaces: Namespaces::Usual, watches: Vec::new() }
    }

    /// Reads and writes as this ServiceAccount, by impersonation. At home, that needs
    /// [`Access::impersonate`](crate::Access::impersonate).
    ///
    /// The account has watches of its own, in its namespace unless you name others. Once it loses a right, its reads fail
    /// within the request timeout.
    pub fn as_account(self, account: impl Into<Key>) -> Self {
        Self { account: Some(account.into()), ..self }
    }

    /// Watches only these namespaces, so that Roles are enough.
    pub fn namespaces(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { namespaces: Namespaces::These(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Watches every namespace, for an account that may.
    pub fn all_namespaces(self) -> Self {
        Self { namespaces: Namespaces::All, ..self }
    }

    /// How `T` is cached there, once a run reads it. The default is whole.
    pub fn cache<T: Object>(mut self, watch: Watch<T>) -> Self {
        self.watches.push(watch.check());
        self
    }

    /// As a primary records it.
    pub(super) fn recorded(Destination { cluster, account }: &Destination) -> Self {
        let source = match cluster {
            None => Source::Home,
            Some(ClusterName::Secret(secret, key)) => Source::Secret(secret.key(), key.clone()),
            Some(ClusterName::Config(name)) => Source::Config(name.clone(), None),
        };
        Self { account: account.as_ref().map(Reference::key), ..Self::new(source) }
    }

    /// A bare name takes `namespace`. The venue has no link yet.
    pub(crate) fn check(&self, namespace: Option<&str>) -> Result<Venue> {
        let locate = |kind: Kind, key: &Key| kind.locate(key.clone(), namespace);
        let cluster = match &self.source {
            Source::Home => None,
            Source::Secret(secret, key) => {
                Some(ClusterName::Secret(Reference::to(&locate(Kind::of::<Secret>(), secret)?), key.clone()))
            }
            Source::Config(name, _) => Some(ClusterName::Config(name.clone())),
        };
        let account = self.account.as_ref().map(|key| locate(Kind::of::<ServiceAccount>(), key)).transpose()?;
        if let Some(account) = account.as_ref().filter(|account| account.to_string().contains(':')) {
            return Err(Error::invalid(format!("{account:?} cannot be a ServiceAccount; leave out the colon")));
        }
        let namespaces = match &self.namespaces {
            Namespaces::Usual => account.as_ref().and_then(Key::namespace).map(|name| [name.into()].into()),
            Namespaces::All => None,
            Namespaces::These(names) if names.is_empty() => {
                return Err(Error::misuse("`Remote::namespaces` names none; use `.all_namespaces()` to mean all"));
            }
            Namespaces::These(names) => Some(names.clone()),
        };
        namespaces.iter().flatten().try_for_each(|name| check_namespace(name))?;
        let mut watches = Vec::new();
        self.watches.iter().cloned().try_for_each(|watch| watch?.merge_into(&mut watches))?;
        let destination = Destination { cluster, account: account.as_ref().map(Reference::to) };
        if destination.is_home() && (namespaces.is_some() || !watches.is_empty()) {
            return Err(Error::misuse("`Remote::home()` has the controller's caches; declare them on the controller"));
        }
        Ok(Venue { destination, namespaces, watches, link: None })
    }

    pub(crate) fn given_config(&self) -> Option<&kube::Config> {
        if let Source::Config(_, config) = &self.source { config.as_deref() } else { None }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Remote");
        match &self.source {
            Source::Home => &mut fields,
            Source::Secret(secret, _) => fields.field("secret", secret),
            Source::Config(name, _) => fields.field("config", name),
        };
        fields.field("account", &self.account).finish_non_exhaustive()
    }
}

/// The scope of a run's calls there. It fails if the cluster is down, and the run is then woken when it is up.
pub(crate) async fn visit(run: &Arc<RunState>, remote: &Remote) -> Result<Scope> {
    run.check_running()?;
    let venue = remote.check(run.key().namespace()).inspect_err(|_| run.visits.lock().intentions.doubt_all())?;
    let cluster = venue.destination.cluster.clone();
    enter(run, remote, venue).await.inspect_err(|_| run.visits.lock().intentions.doubt_cluster(cluster.as_ref()))
}

async fn enter(run: &Arc<RunState>, remote: &Remote, mut venue: Venue) -> Result<Scope> {
    let home = Scope::of_run(run);
    if venue.destination.is_home() {
        return Ok(home);
    }
    let mut connection = run.home.connection.clone();
    if let Some(name) = &venue.destination.cluster {
        let unreachable = |error: Error| error.during(format_args!("cannot reach the cluster {name}"));
        if matches!(remote.source, Source::Config(_, None)) && !run.mandate.demand.knows(name) {
            let fault =
                "this process has not been given its configuration; open it with `cx.cluster(..)`, in a cleanup too";
            return Err(unreachable(Error::config(fault)));
        }
        let link = run.mandate.demand.link(&connection, name);
        connection = connect(run, &link, remote).await.map_err(unreachable)?;
        venue.link = Some(link);
    }
    if let Some(account) = venue.destination.account.as_ref().map(Reference::key) {
        if venue.link.is_none() {
            let kind = home.resolve::<ServiceAccount>(None, &Permission::Impersonate)?.kind;
            home.locate(&kind, account.clone(), &Permission::Impersonate)?;
        }
        connection = connection.as_account(&account)?;
    }
    Ok(Scope { client: Arc::new(run.home.in_cluster(&connection)), run: Some(run.clone()), venue: Some(venue.into()) })
}

async fn connect(run: &Arc<RunState>, link: &RemoteLink, remote: &Remote) -> Result<Arc<Connection>> {
    if let Some(connection) = run.visits.lock().connections.get(&link.name) {
        return Ok(connection.clone());
    }
    match (&link.name, remote.given_config()) {
        (ClusterName::Secret(secret, key), _) => {
            let (name, cache) = (secret.key(), run.home.cache_of(&Kind::of::<Secret>()));
            let secret = Get::<Secret>::new(Scope::of_run(run), name.clone()).await?;
            // Another controller may see it, and be using the link.
            if let Some(used) = cache.filter(|used| secret.is_none() && used.cache.spec.is_selective()) {
                let spec = &used.cache.spec;
                return Err(Error::config(format!(
                    "the cache `{spec}` has no Secret {name}; make it, or make it match"
                )));
            }
            link.offer_secret(secret.as_deref().map(|secret| kubeconfig_in(secret, key))).await;
        }
        (_, Some(config)) => link.offer_config(config).await,
        (_, None) => {}
    }
    let connection = loop {
        if link.verdict().is_none() {
            run.aside(link.wait(RemoteLink::verdict)).await.ok();
        }
        // No interest has kept it so far.
        run.mandate.demand.link(&run.home.connection, &link.name);
        // After the wait, so that its end does not wake this very run.
        run.ask(Interest::in_state_of(link.id));
        if let Some(verdict) = link.verdict() {
            break verdict?;
        }
    };
    if remote.given_config().is_some_and(|config| !link.is_for(connection.id, config)) {
        return Err(Error::config("another server has been given this name meanwhile; give each its own"));
    }
    Ok(run.visits.lock().connections.entry(link.name.clone()).or_insert(connection).clone())
}

pub(crate) fn kubeconfig_in<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}
