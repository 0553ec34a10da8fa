//! Replicas of one operator, whose runs check each other through a ledger.

use super::*;
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

pub const WIDGET_COUNT: usize = 24;

pub struct Stage {
    rig: Rig,
    pub ledger: Arc<Mutex<Ledger>>,
}

/// By the name of a Widget.
#[derive(Default)]
pub struct Ledger {
    /// The replica that has a run under way.
    running: BTreeMap<String, usize>,
    /// The number that its last confirmed write put in its ConfigMap.
    written: BTreeMap<String, i64>,
    pub last_run_by: BTreeMap<String, usize>,
    /// Their runs do not end until they are taken out.
    pub stuck: BTreeSet<String>,
    pub broken: Vec<String>,
    replicas: usize,
}

pub struct Replica {
    pub number: usize,
    pub handle: Handle,
    pub proxy: Proxy,
}

impl Deref for Stage {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.ledger.lock().broken.is_empty(), "{:?}", self.ledger.lock().broken);
    }
}

pub fn widget_names() -> impl Iterator<Item = String> {
    (0..WIDGET_COUNT).map(|number| format!("w{number}"))
}

impl Stage {
    pub async fn real() -> Self {
        Self::of(Rig::shared().await).await
    }

    pub async fn simulated() -> Self {
        Self::of(Rig::private(Cluster::builder()).await).await
    }

    async fn of(rig: Rig) -> Self {
        for name in widget_names() {
            rig.other_makes(&[&name]).await;
        }
        Self { rig, ledger: Arc::default() }
    }

    pub async fn replica(&self) -> Replica {
        self.replica_with(|operator, controller| operator.controller(controller), |options| options.shard(true)).await
    }

    pub async fn replica_with(
        &self,
        declare: impl FnOnce(Operator, Controller<Widget, Run>) -> Operator,
        choose: impl FnOnce(Options) -> Options,
    ) -> Replica {
        let proxy = Proxy::start(self.cluster.config()).await.unwrap();
        let number = {
            let mut ledger = self.ledger.lock();
            ledger.replicas += 1;
            ledger.replicas
        };
        let controller = Controller::with_state("count", Run(self.ledger.clone(), number), reconcile);
        let controller = controller.owns::<ConfigMap>().backoff(SECOND / 10, 5 * SECOND).sharded();
        let options = choose(self.options().config(proxy.config()));
        Replica { number, handle: declare(Operator::new("test"), controller).start(options).await.unwrap(), proxy }
    }

    /// Waits until they have divided all the buckets evenly.
    pub async fn until_balanced(&self, replicas: &[&Replica]) {
        until("a balance", async || {
            let counts = Vec::from_iter(replicas.iter().map(|replica| replica.buckets()));
            counts.iter().sum::<usize>() == 128 && counts.iter().all(|count| *count >= 128 / counts.len())
        })
        .await;
    }

    pub async fn replicas<const N: usize>(&self) -> [Replica; N] {
        let mut replicas = Vec::new();
        for _ in 0..N {
            replicas.push(self.replica().await);
        }
        self.until_balanced(&Vec::from_iter(&replicas)).await;
        self.resize_all(1).await;
        self.until_all_are(1).await;
        replicas.try_into().ok().unwrap()
    }

    pub async fn resize(&self, name: &str, size: i64) {
        self.other_patches::<Widget>(name, json!({"spec": {"size": size}})).await;
    }

    pub async fn resize_all(&self, size: i64) {
        for name in widget_names() {
            self.resize(&name, size).await;
        }
    }

    pub async fn until_all_are(&self, size: i64) {
        let is_done = |ledger: &Ledger, name: String| ledger.written.get(&name) == Some(&size);
        until("every Widget", async || widget_names().all(|name| is_done(&self.ledger.lock(), name))).await;
    }

    pub fn size_of(&self, name: &str) -> i64 {
        self.ledger.lock().written.get(name).copied().unwrap_or_default()
    }

    /// The Widgets whose last run was this replica's.
    pub fn served_by(&self, replica: &Replica) -> Vec<String> {
        let ledger = self.ledger.lock();
        ledger.last_run_by.iter().filter(|(_, by)| **by == replica.number).map(|(name, _)| name.clone()).collect()
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.ledger.lock().running.contains_key(name)
    }
}

impl Replica {
    pub fn buckets(&self) -> usize {
        metric(&self.handle, "evenkeel_shard_buckets") as usize
    }
}

/// The ledger, and the replica's number.
pub struct Run(Arc<Mutex<Ledger>>, usize);

struct Running<'a>(&'a Run, String);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.0.lock().running.remove(&self.1);
    }
}

/// Copies the Widget's size to a ConfigMap. Sizes only grow.
async fn reconcile(widget: Arc<Widget>, cx: Context<Widget, Run>) -> Result<Action, Failure> {
    let (run @ Run(ledger, replica), name) = (cx.state(), widget.name_any());
    let (rival, _running) = (ledger.lock().running.insert(name.clone(), *replica), Running(run, name.clone()));
    let confirmed = ledger.lock().written.get(&name).copied().unwrap_or_default();
    let copied = cx.get::<ConfigMap>(&name).await?.map_or(0, |map| value(&map).parse().unwrap());
    let is_stale = copied.min(widget.spec.size) < confirmed;
    ledger.lock().broken.extend(rival.map(|rival| format!("{name} runs on {rival} and on {replica}")));
    ledger.lock().broken.extend(is_stale.then(|| format!("{replica} sees {name} before its size {confirmed}")));
    ledger.lock().last_run_by.insert(name.clone(), *replica);

    while ledger.lock().stuck.contains(&name) {
        tokio::time::sleep(SECOND / 20).await;
    }
    let copy = json!({"metadata": {"name": name}, "data": {"value": widget.spec.size.to_string()}});
    cx.own(serde_json::from_value::<ConfigMap>(copy)?).await?;
    ledger.lock().written.insert(name, widget.spec.size);
    Ok(Action::done())
}
