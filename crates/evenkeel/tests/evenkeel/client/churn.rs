//! Many writers at once on a few keys, with a watch that keeps up and then lags. No ordering is arranged.

use super::helpers::*;
use futures_util::future::join_all;
use std::collections::HashMap;

const KEYS: usize = 4;

fn version(map: &ConfigMap) -> u64 {
    map.resource_version().unwrap().parse().unwrap()
}

/// Writes and reads at random, and checks that no read is older than anything that this task has been given.
async fn work(rig: &Rig, client: &Client, seed: u64) {
    let (mut random, mut floors) = (fastrand::Rng::with_seed(seed), HashMap::<String, u64>::new());
    for step in 0..40 {
        let (name, text) = (random.usize(..KEYS).to_string(), format!("{seed}-{step}"));
        let mut map = rig.config_map(&name, &text);
        map.labels_mut().insert("app".into(), if random.u8(..4) == 0 { "db" } else { "web" }.into());
        let get = |freshness| client.get::<ConfigMap>(rig.key(&name)).freshness(freshness);
        let result = match random.u8(..7) {
            0 => client.create(map).await.map(Some),
            1 => client.apply(map).force(true).await.map(Some),
            2 => client.patch(rig.key(&name), set_value(&text)).await.map(Some),
            3 => client.patch(rig.key(&name), Patch::merge(json!({}))).await.map(Some),
            4 => get(Freshness::Latest).await,
            5 => get(Freshness::Any).await,
            _ => client.delete::<ConfigMap>(rig.key(&name)).await.map(|_| None),
        };
        let raced = [ErrorKind::AlreadyExists, ErrorKind::NotFound, ErrorKind::Conflict];
        let given = result.unwrap_or_else(|error| {
            assert!(raced.contains(&error.kind()), "seed {seed}: {error:?}");
            None
        });
        let floor = floors.entry(name.clone()).or_default();
        *floor = given.map_or(*floor, |map| version(&map).max(*floor));
        if let Some(read) = get(Freshness::Cached).await.unwrap() {
            assert!(version(&read) >= *floor, "seed {seed}, step {step}: {} after {floor}", version(&read));
            *floor = version(&read);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn under_churn_no_read_goes_back_nothing_is_taken_for_a_restore_and_the_cache_ends_equal_to_the_server() {
    for metadata_only in [false, true] {
        let rig = Arc::new(Rig::shared().await);
        let watch = rig.watch_of::<ConfigMap>().labels("app=web");
        let client = rig.caching(if metadata_only { watch.metadata_only() } else { watch }).await;
        let other = Client::builder("other").config(rig.cluster.config()).cache(rig.watch_of::<ConfigMap>());
        let other = other.connect().await.unwrap();
        let spawn = |client: &Client| {
            let (rig, client) = (rig.clone(), client.clone());
            tokio::spawn(async move { work(&rig, &client, fastrand::u64(..)).await })
        };
        for lagging in [false, true] {
            let _held = lagging.then(|| rig.proxy.hold(Match::watch(MAPS)));
            join_all([&client, &client, &client, &other].map(spawn)).await.into_iter().for_each(Result::unwrap);
        }
        rig.pass_barrier(&client).await;
        // A body fetch would mend a stale cache, so the metadata is compared.
        let state = async |client: &Client| {
            let list = client.list::<PartialObjectMeta<ConfigMap>>().namespace(&rig.namespace).labels("app=web");
            list.await.unwrap().iter().map(|map| map.metadata.clone()).collect::<Vec<_>>()
        };
        assert_eq!(state(&client).await, state(&rig.other).await);
        let of_one_name = rig.proxy.count(Match::list(MAPS).query_contains("fieldSelector"));
        assert_eq!(rig.proxy.count(Match::list(MAPS).query_contains("labelSelector")) - of_one_name, 1);
    }
}
