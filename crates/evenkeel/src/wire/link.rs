//! The way to one cluster for good, with credentials that come and go.
//!
//! Credentials are fetched on a thread that is started for it. So a plugin blocks no runtime, and no request waits for a
//! task of another runtime, which may be blocked.

use super::{
    config::{ConfigSource, Target, tls_provider},
    credentials::{Credentials, now},
    dialer::Dialer,
    http::{Body, Failure, Http},
    pool::{Pool, Purpose, Seated, addresser},
    untrusted,
};
use crate::{
    env,
    model::{
        Error, ErrorKind, Result,
        panic::contain,
        upstream::kube::{self, config::AuthInfo},
    },
};
use bytes::Bytes;
use evenkeel_core::traffic::Sender;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::oneshot;

/// A renewal that takes longer may hang for good, so the next one does not wait for it.
const LONGEST_RENEWAL: Duration = Duration::from_secs(60);

pub(crate) struct Link {
    way: Way,
    pub host: String,
    pub default_namespace: String,
    /// Its credentials are all in memory, so there are no newer ones to fetch.
    pub is_inline: bool,
    /// Its configuration names somebody to impersonate.
    pub impersonates: bool,
}

enum Way {
    Sockets(Sockets),
    Substitute(Arc<dyn Http>),
}

/// A request that waits for nothing more, and of which nothing has left.
pub(super) enum Ready {
    Seated(Box<Seated>),
    Substitute(Arc<dyn Http>, Box<http::Request<Bytes>>),
}

impl Ready {
    /// Makes one attempt, with no deadline.
    pub async fn send(self) -> Result<http::Response<Body>, Failure> {
        match self {
            Self::Seated(seated) => seated.send().await,
            Self::Substitute(http, request) => http.send(*request).await.map_err(Failure::Unanswered),
        }
    }
}

impl Link {
    pub(super) fn over(http: Arc<dyn Http>, host: &str, default_namespace: &str) -> Self {
        let (host, default_namespace) = (host.into(), default_namespace.into());
        Self { way: Way::Substitute(http), host, default_namespace, is_inline: false, impersonates: false }
    }

    /// Waits for credentials and a connection. The URI is a path and a query.
    pub(super) async fn prepare(&self, request: http::Request<Bytes>) -> Result<Ready, String> {
        let session = match &self.way {
            Way::Sockets(sockets) => sockets.session().await?,
            Way::Substitute(http) => return Ok(Ready::Substitute(http.clone(), Box::new(request))),
        };
        let pool = match env::sender() {
            Sender::Lease => &session.lease,
            _ if env::on_background_thread() => &session.background,
            _ => &session.program,
        };
        pool.seat(request).await.map(|seated| Ready::Seated(Box::new(seated)))
    }

    /// Reads the credentials again after a 401. Never changes the cluster.
    pub(super) async fn renew_credentials(&self) -> Result<(), String> {
        match &self.way {
            Way::Sockets(sockets) => sockets.renew_after_refusal().await,
            Way::Substitute(http) => http.renew_credentials().await,
        }
    }
}

/// Finds the cluster and fetches the credentials. It does not contact the server.
pub(crate) async fn connect(source: ConfigSource) -> Result<Link> {
    let is_inline = matches!(&source, ConfigSource::Given(config) if untrusted::is_inline(config));
    let open = move || {
        tls_provider()?;
        let target = source.find()?;
        let (host, default_namespace) = (target.host().to_owned(), target.config.default_namespace.clone());
        let refused = |fault| Error::config(format!("cannot set up a connection to {host}: {fault}"));
        if target.config.cluster_url.scheme().is_none() && !host.is_empty() {
            return Err(refused("the server's URL must begin with https:// or http://".into()));
        }
        let impersonates = impersonates(&target.config);
        let session = Session::open(target, None).map_err(|fault| refused(format!("{fault}; check the kubeconfig")))?;
        let state = State { session: Arc::new(session), renewal: None };
        Ok(Link {
            way: Way::Sockets(Sockets(Arc::new(Mutex::new(state)))),
            host,
            default_namespace,
            is_inline,
            impersonates,
        })
    };
    if is_inline {
        return contain(open)
            .unwrap_or_else(|_| Err(Error::config("the kubeconfig cannot be used; check its credentials")));
    }
    on_own_thread(open).await.map_err(|fault| Error::new(ErrorKind::TaskFailed, fault))?
}

pub(super) fn impersonates(config: &kube::Config) -> bool {
    let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = &config.auth_info;
    [impersonate, impersonate_uid].into_iter().flatten().any(|name| !name.is_empty())
        || impersonate_groups.as_ref().is_some_and(|groups| !groups.is_empty())
        || impersonate_user_extra.as_ref().is_some_and(|extra| !extra.is_empty())
        || config.headers.iter().any(|(name, _)| name.as_str().starts_with("impersonate-"))
}

/// One set of credentials, and the connections that present it.
#[derive(Clone)]
struct Session {
    target: Target,
    credentials: Credentials,
    program: Arc<Pool>,
    background: Arc<Pool>,
    lease: Arc<Pool>,
}

impl Session {
    /// Blocks. The connections of `last` are kept if its credentials are still the present ones.
    fn open(target: Target, last: Option<&Self>) -> Result<Self, String> {
        let credentials = Credentials::fetch(&target.config.auth_info, last.map(|last| &last.credentials))?;
        if let Some(last) = last.filter(|last| last.credentials.is_same_as(&credentials)) {
            return Ok(Self { credentials, ..last.clone() });
        }
        let mut config = target.config.clone();
        config.auth_info = credentials.user.clone();
        let (dialer, of_background) = (Arc::new(Dialer::new(&config)?), addresser(&config)?);
        Ok(Self {
            target,
            credentials,
            program: Pool::new(Purpose::Program, &dialer, addresser(&config)?),
            background: Pool::new(Purpose::Background, &dialer, of_background.clone()),
            lease: Pool::new(Purpose::Lease, &dialer, of_background),
        })
    }

    fn renewed(&self, reason: Reason) -> Result<Self, String> {
        match reason {
            Reason::Expiry => Self::open(self.target.clone(), Some(self)),
            Reason::Refusal => Self::open(self.target.read_again().map_err(|error| error.to_string())?, None),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Expiry,
    /// The kubeconfig is read again too.
    Refusal,
}

/// The lock is never held across an await or any I/O.
#[derive(Clone)]
struct Sockets(Arc<Mutex<State>>);

struct State {
    session: Arc<Session>,
    renewal: Option<Renewal>,
}

#[derive(Clone)]
struct Renewal {
    reason: Reason,
    began: Instant,
    outcome: Shared<BoxFuture<'static, Result<(), String>>>,
}

impl Sockets {
    /// The session to send with. It waits only for credentials that have run out.
    async fn session(&self) -> Result<Arc<Session>, String> {
        let session = self.0.lock().session.clone();
        let now = now();
        let Some(life) = session.credentials.life.filter(|life| life.renew_at <= now) else { return Ok(session) };
        let renewal = self.renew(Reason::Expiry, &session);
        if let Some(renewal) = renewal.filter(|_| life.ends_at <= now) {
            renewal.outcome.await?;
        }
        Ok(self.0.lock().session.clone())
    }

    /// Joins the renewal that is under way, or starts one. `None` if `stale` has been replaced already.
    fn renew(&self, reason: Reason, stale: &Arc<Session>) -> Option<Renewal> {
        let mut state = self.0.lock();
        if !Arc::ptr_eq(&state.session, stale) {
            return None;
        }
        if state.renewal.as_ref().is_none_or(|renewal| env::now() - renewal.began > LONGEST_RENEWAL) {
            let (this, stale, began) = (self.clone(), stale.clone(), env::now());
            let outcome = on_own_thread(move || this.finish(began, stale.renewed(reason)));
            state.renewal = Some(Renewal { reason, began, outcome: outcome.map(Result::flatten).boxed().shared() });
        }
        state.renewal.clone()
    }

    fn finish(&self, began: Instant, renewed: Result<Session, String>) -> Result<(), String> {
        let mut state = self.0.lock();
        let is_latest = state.renewal.take_if(|renewal| renewal.began == began).is_some();
        match renewed {
            Ok(session) if is_latest || state.renewal.is_some() => state.session = Arc::new(session),
            // A later one has finished first.
            Ok(_) => {}
            Err(fault) => {
                // The next attempt is when they run out, and its caller hears of the fault.
                if let Some(life) = &mut Arc::make_mut(&mut state.session).credentials.life {
                    life.renew_at = life.ends_at;
                }
                return Err(fault);
            }
        }
        Ok(())
    }

    async fn renew_after_refusal(&self) -> Result<(), String> {
        loop {
            let session = self.0.lock().session.clone();
            let Some(renewal) = self.renew(Reason::Refusal, &session) else { continue };
            let outcome = renewal.outcome.await;
            // One for an expiry has not read the kubeconfig.
            if renewal.reason == Reason::Refusal || outcome.is_err() {
                return outcome;
            }
        }
    }
}

fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, String>> + Send + 'static {
    let (report, result) = oneshot::channel();
    let started = env::spawn_thread("evenkeel-login", move || drop(report.send(work())));
    async move {
        started.map_err(|error| format!("cannot start a thread for the credentials: {error}; raise the limits"))?;
        result.await.map_err(|_| "fetching the credentials panicked".into())
    }
}
