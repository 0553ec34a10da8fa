//! evenkeel as an operator under load, on its defaults. The setting `elect` turns the election on, and `shard` shards.

use anyhow::{Context as _, Result, bail};
use bench::{
    Job, Task,
    cache::{self, Marked},
    kinds::Site,
    loads::{BURST, LARGE_CHILD, LARGE_CHILDREN, SECRETS, SHARED, SPREAD, ZONE},
    tally,
};
use evenkeel::{Object, Options, Remote, View, prelude::*};
use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret, Service, ServiceAccount};
use std::time::Duration;

static ZONES: View<Node, Option<String>> = View::new("zone", |node| node.labels().get(ZONE).cloned());

#[tokio::main]
async fn main() -> Result<()> {
    tally::begin();
    let task = Task::given()?;
    let (operator, shared) = (Operator::new("bench"), || Watch::<ConfigMap>::new().namespaces([SHARED]));
    let operator = match task.job {
        Job::Zones => operator.controller(tallied(zones).reads::<Node>()),
        Job::Labelled => operator.controller(tallied(labelled).reads::<ConfigMap>()),
        Job::Busy => operator.controller(tallied(busy).cache(shared())),
        Job::Negative => operator.controller(tallied(negative).cache(shared())),
        Job::Bodies => operator.controller(tallied(bodies).cache(Watch::<Secret>::new().metadata_only())),
        Job::Skips => {
            operator.controller(tallied(skips).owns::<ConfigMap>().cache(Watch::<ConfigMap>::new().metadata_only()))
        }
        Job::Burst => operator.controller(tallied(burst).owns::<ConfigMap>()),
        Job::Spread => {
            operator.controller(tallied(spread).reads::<Secret>().reads::<Service>().reads::<ServiceAccount>())
        }
        Job::OnePod => operator.controller(tallied(one_pod).reads::<Pod>()),
        Job::Clusters => operator.controller(tallied(clusters).reads::<Secret>()),
        Job::Waits => operator.controller(Controller::new("load", waits).sharded()),
        _ => bail!("that is a job for another program"),
    };
    let mut options =
        Options::default().kubeconfig(&task.kubeconfig).leader_elect(task.has("elect")).shard(task.has("shard"));
    if !task.namespace.is_empty() {
        options = options.namespaces(task.namespace.split(','));
    }
    let handle = operator.start(options).await?;
    handle.ready().await?;
    tally::serve(async || Ok(handle.stop().await?)).await
}

/// A controller whose runs give their answers to the tally.
fn tallied<K: Object, Run>(run: fn(Arc<K>, Context<K>) -> Run) -> Controller<K>
where
    Run: Future<Output = Result<u64>> + Send + 'static,
{
    Controller::new("load", move |primary: Arc<K>, cx| async move {
        let answer = run(primary.clone(), cx).await.inspect_err(|error| eprintln!("a run failed: {error:#}"))?;
        tally::ran(&*primary, answer);
        Ok(Action::done())
    })
}

async fn present<T: Object + Marked, K: Object>(cx: &Context<K>, key: impl Into<Key>) -> Result<u64> {
    Ok(cx.get::<T>(key).await?.context("an object is missing")?.fingerprint())
}

async fn zones(_: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    let zones = cx.list::<Node>().view(&ZONES).await?;
    Ok(cache::placements(zones.iter().map(|(key, zone)| (key.name(), zone.as_deref()))))
}

async fn labelled(site: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    Ok(cache::digest(cx.list::<ConfigMap>().labels([("site", site.spec.content.as_str())]).await?))
}

async fn busy(_: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    present::<ConfigMap, _>(&cx, Key::new(SHARED, "busy")).await
}

async fn negative(site: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    let selector = format!("pace notin (busy,{})", site.spec.content);
    Ok(cache::digest(cx.list::<ConfigMap>().namespace(SHARED).labels(selector).await?))
}

/// With the generation, so that the driver can tell each run from the one before.
fn stamped(site: &Site, answer: usize) -> u64 {
    answer as u64 + site.metadata.generation.unwrap_or_default().unsigned_abs()
}

async fn bodies(site: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    let mut size = 0;
    for number in 0..SECRETS {
        size += cache::size(&*cx.get(format!("secret-{number}")).await?.context("a Secret is missing")?);
    }
    Ok(stamped(&site, size))
}

fn child(number: usize, size: usize) -> ConfigMap {
    let mut map = ConfigMap { data: Some([("value".into(), "x".repeat(size))].into()), ..Default::default() };
    map.metadata.name = Some(format!("child-{number}"));
    map
}

async fn skips(site: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    for number in 0..LARGE_CHILDREN {
        cx.own(child(number, LARGE_CHILD)).await?;
    }
    Ok(stamped(&site, LARGE_CHILDREN))
}

async fn burst(_: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    Ok(try_join_all((0..BURST).map(|number| cx.own(child(number, 1)).into_future())).await?.len() as u64)
}

async fn spread(map: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<u64> {
    if map.name_any() != SPREAD {
        return Ok(0);
    }
    let others = [
        present::<Secret, _>(&cx, SPREAD).await?,
        present::<Service, _>(&cx, SPREAD).await?,
        present::<ServiceAccount, _>(&cx, SPREAD).await?,
    ];
    Ok(others.into_iter().fold(map.fingerprint(), u64::wrapping_add))
}

async fn one_pod(site: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    let (namespace, name) = site.spec.content.split_once('/').context("the Site names no Pod")?;
    present::<Pod, _>(&cx, Key::new(namespace, name)).await
}

async fn clusters(site: Arc<Site>, cx: Context<Site>) -> Result<u64> {
    let cluster = cx.cluster(Remote::secret(&site.spec.content, "value").namespaces([SHARED])).await?;
    let key = Key::new(SHARED, SPREAD);
    let found = cluster.get::<ConfigMap>(&key).await?.zip(cluster.get::<ServiceAccount>(&key).await?);
    Ok(found.is_some().into())
}

async fn waits(site: Arc<Site>, _: Context<Site>) -> Result<Action, Failure> {
    tokio::time::sleep(Duration::from_millis(50)).await;
    tally::ran(&*site, 0);
    Ok(Action::after(Duration::from_millis(1)))
}
