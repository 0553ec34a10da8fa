//! [`Http`] over hyper: one cluster for good, with credentials that come and go.
//!
//! Credentials are fetched on a thread that is started for it. So a plugin blocks no runtime, and no request waits for a
//! task of another runtime, which may be blocked.

use super::{
    config::{ConfigSource, Target, tls_provider},
    credentials::{Credentials, now},
    http::{Body, Http, Unanswered},
    pool::{Pool, Runtime},
};
use crate::{
    env,
    model::{Error, ErrorKind, Result},
};
use bytes::Bytes;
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
    pub http: Arc<dyn Http>,
    pub host: String,
    pub default_namespace: String,
}

/// Finds the cluster and fetches the credentials. It does not contact the server.
pub(crate) async fn connect(source: ConfigSource) -> Result<Link> {
    let open = move || {
        tls_provider()?;
        let target = source.find()?;
        let (host, default_namespace) = (target.host().to_owned(), target.config.default_namespace.clone());
        let refused = |fault| Error::config(format!("cannot set up a connection to {host}: {fault}"));
        if target.config.cluster_url.scheme().is_none() && !host.is_empty() {
            return Err(refused("the server's URL must begin with https:// or http://".into()));
        }
        let session = Session::open(target, None).map_err(|fault| refused(format!("{fault}; check the kubeconfig")))?;
        let state = State { session: Arc::new(session), renewal: None };
        Ok(Link { http: Arc::new(Hyper(Arc::new(Mutex::new(state)))), host, default_namespace })
    };
    on_own_thread(open).await.map_err(|fault| Error::new(ErrorKind::TaskFailed, fault))?
}

/// One set of credentials, and the connections that present it.
#[derive(Clone)]
struct Session {
    target: Target,
    credentials: Credentials,
    program: Pool,
    background: Pool,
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
        let (program, background) = (Pool::new(&config, Runtime::Program)?, Pool::new(&config, Runtime::Background)?);
        Ok(Self { target, credentials, program, background })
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
struct Hyper(Arc<Mutex<State>>);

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

impl Hyper {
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
}

impl Http for Hyper {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>> {
        let this = self.clone();
        Box::pin(async move {
            let session = this.session().await.map_err(|cause| Unanswered { cause, may_have_arrived: false })?;
            let pool = if env::on_background_thread() { &session.background } else { &session.program };
            pool.send(request).await
        })
    }

    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            loop {
                let session = self.0.lock().session.clone();
                let Some(renewal) = self.renew(Reason::Refusal, &session) else { continue };
                let outcome = renewal.outcome.await;
                // One for an expiry has not read the kubeconfig.
                if renewal.reason == Reason::Refusal || outcome.is_err() {
                    return outcome;
                }
            }
        })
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
