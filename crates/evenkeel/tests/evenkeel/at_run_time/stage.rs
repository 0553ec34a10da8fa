//! Two clusters, and a controller whose Widgets list the children that they want in them.

use super::*;
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel::{k8s_openapi::api::core::v1::Namespace, kube::Config};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use std::ops::Deref;
use tokio::sync::OnceCell;

/// It derefs to the operator's own cluster. Both have a namespace of the same name, and the Secret `far` leads to the other.
pub struct Stage {
    pub home: Rig,
    pub far: Rig,
}

impl Deref for Stage {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.home
    }
}

impl Stage {
    pub async fn real() -> Self {
        static FAR: OnceCell<Arc<Cluster>> = OnceCell::const_new();
        Self::of(Rig::shared().await, FAR.get_or_init(|| start(Cluster::builder())).await.clone()).await
    }

    pub async fn simulated() -> Self {
        Self::of(Rig::private(Cluster::builder()).await, start(Cluster::builder()).await).await
    }

    pub async fn of(home: Rig, far: Arc<Cluster>) -> Self {
        let stage = Self { far: home.twin_in(far).await, home };
        stage.put_kubeconfig("far", &stage.far.proxy.config()).await;
        stage
    }

    pub async fn put_kubeconfig(&self, name: &str, config: &Config) {
        self.put_secret(name, evenkeel_test::inline_kubeconfig(config).unwrap()).await;
    }

    pub async fn put_secret(&self, name: &str, value: impl AsRef<[u8]>) {
        let secret = json!({"data": {"value": STANDARD.encode(value)}});
        self.other.patch::<Secret>(self.key(name), Patch::apply(secret)).await.unwrap();
    }

    /// Has the Widget want these, and does not wait.
    pub async fn ask(&self, widget: &str, children: &[Wanted]) {
        let spec = json!({"spec": {"note": json!(children).to_string()}});
        self.other.patch::<Widget>(self.key(widget), Patch::apply(spec)).await.unwrap();
    }

    pub async fn want(&self, widget: &str, children: &[Wanted]) {
        self.ask(widget, children).await;
        self.says(widget, "done").await;
    }

    /// Waits until a run of the Widget's present spec has said this.
    pub async fn says(&self, widget: &str, text: &str) -> String {
        eventually(&format!("{widget} to say {text}"), async || {
            let widget = self.stored::<Widget>(widget).await?;
            let status = widget.status.as_ref().filter(|status| status.seen == widget.metadata.generation)?;
            status.message.clone().filter(|message| message.contains(text))
        })
        .await
    }

    pub async fn start_composer(&self) -> Handle {
        self.start(Operator::new("test").controller(composer())).await
    }
}

impl Rig {
    pub async fn twin_in(&self, cluster: Arc<Cluster>) -> Self {
        let other = Client::builder("other").config(cluster.config()).connect().await.unwrap();
        other.patch::<Namespace>(&self.namespace, Patch::apply(json!({}))).await.unwrap();
        Self { namespace: self.namespace.clone(), proxy: Proxy::start(cluster.config()).await.unwrap(), other, cluster }
    }

    pub async fn has(&self, map: &str) -> bool {
        self.stored::<ConfigMap>(map).await.is_some()
    }

    pub async fn until_it_has(&self, map: &str, is_there: bool) {
        until(&format!("{map} to be there: {is_there}"), async || self.has(map).await == is_there).await;
    }

    pub async fn delete_widget(&self, name: &str) {
        self.other.delete::<Widget>(self.key(name)).await.unwrap();
    }
}

pub fn kubeconfig(config: &Config) -> Value {
    let pem =
        |der: &Vec<u8>| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der));
    let authority = config.root_cert.as_ref().map(|all| STANDARD.encode(all.iter().map(pem).collect::<String>()));
    json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": config.cluster_url.to_string(), "certificate-authority-data": authority}}],
        "users": [{"name": "it", "user": config.auth_info}],
    })
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Wanted {
    pub cluster: Option<String>,
    pub account: Option<String>,
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

pub fn child(api_version: &str, kind: &str, name: &str) -> Wanted {
    Wanted { api_version: api_version.into(), kind: kind.into(), name: name.into(), ..Wanted::default() }
}

pub fn map(name: &str) -> Wanted {
    child("v1", "ConfigMap", name)
}

impl Wanted {
    pub fn at(self, secret: &str) -> Self {
        Self { cluster: Some(secret.into()), ..self }
    }

    pub fn by(self, account: &str) -> Self {
        Self { account: Some(account.into()), ..self }
    }

    async fn own(&self, cx: &Context<Widget>) -> Result<(), Error> {
        let mut remote = match &self.cluster {
            Some(secret) => Remote::secret(secret, "value").namespaces(cx.key().namespace()),
            None => Remote::home(),
        };
        if let Some(account) = &self.account {
            remote = remote.as_account(account);
        }
        let cluster = cx.cluster(remote).await?;
        let kind = cluster.discover(&self.api_version, &self.kind).await?;
        let metadata = json!({"name": self.name, "labels": {"made": "yes"}});
        let object: DynamicObject = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        cluster.own(object).kind(&kind).await.map(drop)
    }
}

/// It goes on past every failure, prunes all the same, and puts the first in the status.
pub async fn compose(widget: Arc<Widget>, cx: Context<Widget>) -> Result<Action, Failure> {
    let wanted: Vec<Wanted> = serde_json::from_str(&widget.spec.note).unwrap_or_default();
    let mut results = join_all(wanted.iter().map(|child| child.own(&cx))).await;
    results.push(cx.prune_all().await.map(drop));
    let failure = results.into_iter().find_map(Result::err);
    let text = failure.as_ref().map_or("done".into(), |error| format!("{error:?}"));
    cx.set_status(WidgetStatus { seen: widget.metadata.generation, ..message(&text) }).await?;
    failure.map_or(Ok(Action::done()), |error| Err(error.into()))
}

/// It retries nothing, so whatever it recovers from has woken it.
pub fn composer() -> Controller<Widget> {
    let never = Duration::from_secs(24 * 3600);
    retrying_composer().backoff(never, never)
}

pub fn retrying_composer() -> Controller<Widget> {
    Controller::new("composer", compose).reads::<Secret>().uses(Access::any_kind()).uses(Access::impersonate())
}

pub fn operator_of(controller: Controller<Widget>) -> Operator {
    Operator::new("test").controller(controller)
}

pub fn runs(operator: &Handle) -> f64 {
    metric(operator, "controller_runtime_reconcile_total")
}
