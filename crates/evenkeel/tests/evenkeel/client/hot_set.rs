//! What is read again and again stays decoded, within a budget, and for only as long as it is read.

use super::helpers::*;
use evenkeel::Listing;

fn shared_objects(one: &Listing<ConfigMap>, other: &Listing<ConfigMap>) -> usize {
    one.iter().zip(other).filter(|(one, other)| Arc::ptr_eq(one, other)).count()
}

#[tokio::test]
async fn lists_past_the_budget_decode_only_what_does_not_fit_and_all_caches_share_it() {
    const BUDGET: usize = 1_600_000;
    let rig = Rig::shared().await;
    for n in 0..20 {
        rig.other_puts(&n.to_string(), &"x".repeat(100_000)).await;
    }
    let mut widget = rig.widget("large");
    widget.spec.note = "x".repeat(500_000);
    rig.other.create(widget).await.unwrap();
    let client =
        rig.builder().cache(rig.watch_of::<ConfigMap>()).cache(rig.watch_of::<Widget>()).hot_set_budget(BUDGET);
    let client = client.connect().await.unwrap();
    let held = || client.caches().iter().map(|cache| cache.bytes()).sum::<usize>();
    let (packed, mut last) = (held(), client.list::<ConfigMap>().await.unwrap());
    assert_eq!(held(), packed, "one pass keeps nothing");
    let mut kept = Vec::new();
    for _ in 0..24 {
        let next = client.list::<ConfigMap>().await.unwrap();
        kept.push(shared_objects(&last, &next));
        last = next;
    }
    let mean = kept[4..].iter().sum::<usize>() / 20;
    assert!((12..=15).contains(&mean), "{kept:?}");
    for _ in 0..500 {
        client.get::<Widget>(rig.key("large")).await.unwrap();
    }
    assert!((BUDGET - 500_000..=BUDGET).contains(&(held() - packed)), "{}", held() - packed);
}

#[tokio::test]
async fn bodies_that_are_read_in_every_pass_are_fetched_no_more_however_many_fit_the_budget() {
    let rig = Rig::shared().await;
    for n in 0..24 {
        rig.other_puts(&n.to_string(), &"x".repeat(500_000)).await;
    }
    let (client, mut fetches) = (rig.caching(rig.watch_of::<ConfigMap>().metadata_only()).await, Vec::new());
    for _ in 0..6 {
        assert_eq!(client.list::<ConfigMap>().await.unwrap().len(), 24);
        fetches.push(rig.proxy.count(Match::get(MAPS)));
    }
    assert_eq!(fetches[1], fetches[5], "{fetches:?}");
}

#[test]
fn a_large_list_is_hot_at_once_and_is_let_go_after_some_idle_minutes() {
    evenkeel_test::simulate(async |cluster| {
        let client = Client::builder("test").config(cluster.config()).cache(Watch::<ConfigMap>::new());
        let (other, key) =
            (Client::builder("other").config(cluster.config()).connect().await?, Key::new("default", "0"));
        for n in 0..1000 {
            let map = json!({"metadata": {"namespace": "default", "name": n.to_string()}});
            other.create(serde_json::from_value::<ConfigMap>(map)?).await?;
        }
        let client = client.connect().await?;
        let (first, second) = (client.list().await?, client.list().await?);
        assert_eq!(shared_objects(&first, &second), first.len());
        let favourite = client.get::<ConfigMap>(&key).await?.unwrap();
        for _ in 0..4 {
            cluster.advance(Duration::from_secs(50)).await;
            assert!(Arc::ptr_eq(&favourite, &client.get(&key).await?.unwrap()));
        }
        assert_eq!(shared_objects(&first, &client.list().await?), 1);
        anyhow::Ok(())
    });
}
