//! Keeping the certificate fresh, and the API server's trust in it. Every replica does this, leader or not.

use super::{
    authority::{Authorities, Authority},
    certificate::{Certificate, Files},
    declared::Webhooks,
    registration::{Endpoint, Registered, Registration},
};
use crate::{
    client::{named::Named, persist::persist},
    cluster::Connection,
    env::{self, Happening, sleep},
    model::{
        Error, ErrorKind, Key, Kind, Result,
        backoff::PERSISTENT,
        json::{differences, merge_patch},
        upstream::api::core::v1::Secret,
    },
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{FutureExt, future::select_all};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::sync::Mutex;

/// Certificates follow the wall clock, which may jump, so no wait is longer than this.
const LONGEST_REST: Duration = Duration::from_secs(600);
/// Keeps a fight with another injector slow.
const SHORTEST_REST: Duration = Duration::from_millis(250);

pub(crate) fn secret_name(operator: &str) -> String {
    format!("{operator}-webhook-ca")
}

enum Issuer {
    Files(Files),
    Own { secret: Named, lifetime: Duration, signer: Option<Authority> },
}

pub(crate) struct Upkeep {
    connection: Arc<Connection>,
    webhooks: Arc<Webhooks>,
    registration: Registration,
    certificate: Arc<Certificate>,
    issuer: Issuer,
    /// Once the URL is registered only the bundle is kept up, so that replicas with two URLs do not fight.
    registered: bool,
}

/// What one round came to.
struct Round {
    bundle: String,
    rest: Duration,
}

impl Upkeep {
    /// Without `files`, it keeps its own CA in the namespace `home`.
    pub fn new(
        connection: &Arc<Connection>,
        (webhooks, registration): (Arc<Webhooks>, Registration),
        (certificate, files): (Arc<Certificate>, Option<Files>),
        (home, lifetime): (&str, Duration),
    ) -> Self {
        let key = Key::from_parts(home, &secret_name(&registration.operator));
        let secret = Named::new(connection, &registration.operator, Kind::of::<Secret>(), key);
        let issuer = files.map_or(Issuer::Own { secret, lifetime, signer: None }, Issuer::Files);
        Self { connection: connection.clone(), webhooks, registration, certificate, issuer, registered: false }
    }

    /// Gets a certificate and has it trusted, within the sync deadline. Returns the bundle.
    pub async fn begin(&mut self) -> Result<String> {
        let (connection, upkeep) = (self.connection.clone(), Mutex::new(self));
        persist(&connection, || async { upkeep.lock().await.round().await }).await.map(|round| round.bundle)
    }

    /// Never returns. A fault is logged and retried, while the last good certificate is served.
    pub async fn maintain(mut self) {
        let secret = if let Issuer::Own { secret, .. } = &self.issuer { Some(secret.clone()) } else { None };
        let mut watches: Vec<_> = self
            .targets(None)
            .into_iter()
            .map(|(named, _)| named)
            .chain(secret)
            .flat_map(|named| named.watch())
            .collect();
        let mut failures = 0;
        loop {
            let rest = match self.round().await {
                Ok(round) => {
                    failures = 0;
                    round.rest
                }
                Err(error) => {
                    if !error.is(ErrorKind::Conflict) {
                        self.connection.telemetry().emit(Happening::Setback { error: &error, outcome: "retrying" });
                    }
                    failures += 1;
                    PERSISTENT.delay(failures - 1, &mut env::random())
                }
            };
            sleep(SHORTEST_REST).await;
            let mut reasons = vec![sleep(rest.saturating_sub(SHORTEST_REST)).boxed()];
            reasons.extend(watches.iter_mut().map(|watch| watch.changed().boxed()));
            if let Issuer::Files(files) = &mut self.issuer {
                reasons.push(files.changed().boxed());
            }
            select_all(reasons).await;
        }
    }

    async fn round(&mut self) -> Result<Round> {
        let round = match &mut self.issuer {
            Issuer::Files(files) => {
                // Another replica's injection may be what woke this one, which must not answer with older files.
                files.refresh();
                Round { bundle: files.bundle(), rest: LONGEST_REST }
            }
            Issuer::Own { secret, lifetime, signer } => {
                let about = |error: Error| {
                    error.during(format_args!("cannot keep the webhook CA in the Secret {}", secret.key))
                };
                let now = env::wall_clock().as_duration().unsigned_abs();
                let authorities = agree(secret, now.as_secs(), *lifetime).await.map_err(about)?;
                if let Some(next) = authorities.signer(now.as_secs()).filter(|next| signer.as_ref() != Some(next)) {
                    let (chain, key) = next.sign(self.registration.hosts()).map_err(about)?;
                    self.certificate.set(chain.as_bytes(), key.as_bytes()).map_err(Error::config).map_err(about)?;
                    *signer = Some(next.clone());
                }
                let rest = authorities.next_change(now.as_secs()).map(|at| Duration::from_secs(at).saturating_sub(now));
                Round { bundle: authorities.bundle(), rest: rest.unwrap_or(LONGEST_REST).min(LONGEST_REST) }
            }
        };
        for (named, wanted) in self.targets(Some(&round.bundle)) {
            self.inject(&named, wanted, &round.bundle).await?;
        }
        self.registered = true;
        Ok(round)
    }

    /// Whoever mounts certificate files also injects their CA, unless we register a URL.
    fn targets(&self, bundle: Option<&str>) -> Vec<(Named, Value)> {
        if matches!((&self.issuer, &self.registration.endpoint), (Issuer::Files(_), Endpoint::Service(_))) {
            return Vec::new();
        }
        let target = |Registered { kind, name, object }| {
            (Named::new(&self.connection, &self.registration.operator, kind, name.into()), object)
        };
        self.registration.objects(&self.webhooks, bundle).into_iter().map(target).collect()
    }

    async fn inject(&self, named: &Named, wanted: Value, bundle: &str) -> Result<()> {
        let by_url = matches!(self.registration.endpoint, Endpoint::Url(_));
        let (place, is_crd) =
            if wanted.get("webhooks").is_some() { ("/webhooks", false) } else { ("/spec/conversion", true) };
        let Some(stored) = named.get().await? else {
            if by_url && !is_crd {
                named.create(wanted).await?;
            } else if !is_crd && !self.registered {
                tracing::warn!(
                    "there is no {} {}, so its webhooks are not called; apply the `manifests`, or pass --webhook-url",
                    named.kind,
                    named.key
                );
            }
            return Ok(());
        };
        let mut changed = stored.clone();
        if by_url
            && !self.registered
            && let (Some(wanted), Some(present)) = (wanted.pointer(place), changed.pointer_mut(place))
            && (!differences(wanted, present).is_empty() || has_leftovers(wanted, present))
        {
            *present = wanted.clone();
        }
        let hooks: Vec<&mut Value> = match changed.pointer_mut(place) {
            Some(Value::Array(hooks)) => hooks.iter_mut().collect(),
            conversion => conversion.and_then(|conversion| conversion.get_mut("webhook")).into_iter().collect(),
        };
        for config in hooks.into_iter().filter_map(|hook| hook.get_mut("clientConfig")?.as_object_mut()) {
            config.insert("caBundle".into(), STANDARD.encode(bundle).into());
        }
        if changed != stored {
            named.patch(&stored, merge_patch(&stored, &changed)).await?;
            tracing::info!("{} {} now trusts the webhook certificate", named.kind, named.key);
        }
        Ok(())
    }
}

/// Whether a stored webhook has a setting that is no longer declared, which [`differences`] takes for a default.
fn has_leftovers(wanted: &Value, present: &Value) -> bool {
    let settings = |hooks: &Value| -> Vec<_> {
        let hooks = hooks.as_array().into_iter().flatten();
        hooks.map(|hook| (hook["matchConditions"].is_array(), hook["reinvocationPolicy"] == "IfNeeded")).collect()
    };
    settings(wanted) != settings(present)
}

/// Every write is conditional, so of replicas that start together one wins, and the others take its authorities.
async fn agree(secret: &Named, now: u64, lifetime: Duration) -> Result<Authorities> {
    let stored = secret.get().await?;
    let known = stored.as_ref().map_or(Ok(Authorities::none()), Authorities::from_secret)?;
    let renewed = known.renewed(now, lifetime)?;
    match stored {
        Some(_) if renewed == known => {}
        Some(stored) => drop(secret.patch(&stored, renewed.to_secret()).await?),
        None => drop(secret.create(json!({"type": "Opaque", "data": renewed.to_secret()["data"]})).await?),
    }
    Ok(renewed)
}
