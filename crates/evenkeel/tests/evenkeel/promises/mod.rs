//! The rules that hold across the library, one to a file.

mod absences;
mod children;
mod conditions;
mod drift;
mod ecosystem;
mod edges;
mod guards;
mod mock;
mod order;
mod refusals;
mod reporting;
mod user_code;
mod wake_ups;
mod whole_data;

use crate::controller::puppet::{Turn, *};
use evenkeel::{
    Cleanup, Object, Options,
    k8s_openapi::api::apps::v1::Deployment,
    kube::{CustomResource, CustomResourceExt, Resource},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};
use tokio::{runtime, sync::OnceCell};

/// A custom resource with free-form fields, and with collections that are written even when they are empty.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[kube(group = "test.evenkeel.dev", version = "v1", kind = "Gadget", namespaced, status = "Parts", schema = "disabled")]
#[serde(default)]
pub struct GadgetSpec {
    values: Option<Value>,
    tolerations: Option<Vec<Value>>,
    parts: Option<Parts>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub struct Parts {
    counts: BTreeMap<String, i64>,
    nested: Nested,
    /// Keyed by name.
    members: Vec<Member>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
struct Nested {
    note: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Member {
    name: String,
    counts: BTreeMap<String, i64>,
}

impl Rig {
    /// On the shared cluster, which then serves Gadgets.
    async fn with_gadgets() -> Self {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        let object = |properties| json!({"type": "object", "properties": properties});
        let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let counts = json!({"type": "object", "additionalProperties": {"type": "integer"}});
        let parts = object(json!({
            "counts": counts,
            "nested": object(json!({"note": {"type": "string"}})),
            "members": {
                "type": "array",
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["name"],
                "items": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}, "counts": counts}},
            },
        }));
        let spec = object(json!({"values": free, "tolerations": {"type": "array", "items": free}, "parts": parts}));
        let mut definition = Gadget::crd();
        definition.spec.versions[0].schema =
            typed(json!({"openAPIV3Schema": object(json!({"spec": spec, "status": parts}))}));
        let rig = Self::shared().await;
        INSTALLED.get_or_init(async || rig.cluster.install_crd(definition).await.unwrap()).await;
        rig
    }

    fn gadget(&self, name: &str, spec: GadgetSpec) -> Gadget {
        Gadget { metadata: self.meta(name), spec, status: None }
    }

    /// A Deployment of one container, which has these fields as well.
    fn deployment(&self, name: &str, mut container: Value) -> Deployment {
        (container["name"], container["image"]) = ("app".into(), "app".into());
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        typed(json!({"metadata": self.meta(name), "spec": {"selector": {"matchLabels": labels}, "template": template}}))
    }

    /// An election in which only the watch of the Lease can end a term during a test.
    fn electing(&self) -> Options {
        const HOUR: Duration = Duration::from_secs(3600);
        self.options().leader_elect(true).leader_election_timings(3 * HOUR, 2 * HOUR, HOUR)
    }

    /// Returns once the cache of `client` shows the object as it is stored now.
    async fn until_caught_up<K: Object>(&self, client: &Client, name: &str) {
        let version = self.stored::<K>(name).await.and_then(|stored| stored.resource_version());
        let is_current = move |object: Option<&K>| object.and_then(K::resource_version) == version;
        client.wait_for(self.key(name), is_current).timeout(PATIENCE).await.unwrap();
    }

    async fn stored_value(&self, name: &str) -> Option<String> {
        self.value_in(&self.other, name).await
    }

    /// Another writer makes a Widget that has the finalizer already.
    async fn other_makes_held(&self, name: &str) {
        let mut widget = self.widget(name);
        widget.finalizers_mut().push(FINALIZER.into());
        self.other.create(widget).await.unwrap();
    }

    pub async fn until_widget_is_gone(&self, name: &str) {
        until("the Widget to go", async || self.stored::<Widget>(name).await.is_none()).await;
    }
}

impl Puppet {
    /// As [`of_a`](Self::of_a), under an election.
    async fn elected(rig: &Rig) -> Self {
        rig.other_makes(&["a"]).await;
        let (controller, puppet) = Self::new("puppet");
        let operator = Operator::new("test").controller(controller.writes::<ConfigMap>());
        puppet.within(&operator.start(rig.electing()).await.unwrap())
    }
}

fn typed<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

/// What a call came to, in a form that can be compared.
fn outcome<T>(result: Result<T, Error>) -> Result<(), ErrorKind> {
    result.map(drop).map_err(|error| error.kind())
}

/// Gathers the cases of a table that went wrong, so that one failure names them all.
#[derive(Default)]
#[must_use]
struct Cases(Vec<String>);

impl Cases {
    fn expect<T: PartialEq + std::fmt::Debug>(&mut self, case: impl std::fmt::Display, found: T, wanted: T) {
        if found != wanted {
            self.0.push(format!("{case}: found {found:?}, wanted {wanted:?}"));
        }
    }

    #[track_caller]
    fn finish(self) {
        assert!(self.0.is_empty(), "{}", self.0.join("\n"));
    }
}

async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}

/// Keeps this thread from all else, as careless user code does.
fn block_until(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() && began.elapsed() < 3 * PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A runtime for code that blocks, so that the test's own goes on.
struct Elsewhere(Option<runtime::Runtime>);

impl Elsewhere {
    fn with_threads(count: usize) -> Self {
        Self(Some(runtime::Builder::new_multi_thread().worker_threads(count).enable_all().build().unwrap()))
    }

    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> tokio::task::JoinHandle<T> {
        self.0.as_ref().unwrap().spawn(work)
    }
}

impl Drop for Elsewhere {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

/// A controller whose runs do nothing.
fn idle(name: &str) -> Controller<Widget> {
    Controller::new(name, async |_, _| Ok(Action::done()))
}

/// Gives `controller` a cleanup that finishes at once, and counts its calls.
fn counting_cleanups(controller: Controller<Widget>, finalizer: &str) -> (Controller<Widget>, Arc<AtomicUsize>) {
    let cleanups = Arc::new(AtomicUsize::new(0));
    let count = cleanups.clone();
    let cleanup = move |_, _| {
        count.fetch_add(1, Relaxed);
        async { Ok(Cleanup::finished()) }
    };
    (controller.finalizer(finalizer, cleanup), cleanups)
}

/// A ConfigMap that names the run's primary as its controller, without having gone through `own`.
fn controlled_map(rig: &Rig, run: &Turn, name: &str, value: &str) -> ConfigMap {
    let mut map = rig.config_map(name, value);
    map.owner_references_mut().extend(run.widget.controller_owner_ref(&()));
    map
}

/// Whether anything that has happened so far leads to a run. It does not wait for one that never comes.
async fn runs_again(puppet: &mut Puppet, rig: &Rig) -> bool {
    let rested = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(puppet.assert_rests(rig))).await;
    rested.is_err_and(|panic| panic.downcast_ref::<String>().is_some_and(|text| text == "a ran"))
}

fn with_tolerations(rig: &Rig, name: &str, tolerations: Vec<Value>) -> Gadget {
    rig.gadget(name, GadgetSpec { tolerations: Some(tolerations), ..GadgetSpec::default() })
}

fn keyed(keys: &[&str]) -> Vec<Value> {
    keys.iter().map(|key| json!({"key": key})).collect()
}

async fn stored_tolerations(rig: &Rig, name: &str) -> Vec<Value> {
    rig.stored::<Gadget>(name).await.unwrap().spec.tolerations.clone().unwrap()
}
