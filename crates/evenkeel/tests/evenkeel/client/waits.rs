//! `wait_for`. The tests of healing wait through it too, so they show that it survives each fault.

use super::helpers::*;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[tokio::test]
async fn a_wait_checks_the_present_state_first() {
    let rig = Rig::shared().await;
    let stored = rig.other_puts("a", "1").await;
    rig.other_puts("deleted", "1").await;
    let client = rig.caching_maps().await;
    rig.other_deletes("deleted").await;
    rig.pass_barrier(&client).await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let present = client.wait_for::<ConfigMap>(rig.key("a"), |map| map.is_some());
    assert_eq!(present.timeout(Duration::ZERO).await.unwrap(), Some(stored));
    let absent = client.wait_for::<ConfigMap>(rig.key("deleted"), |map| map.is_none());
    assert_eq!(absent.timeout(Duration::MAX).await.unwrap(), None);
}

#[tokio::test]
async fn our_own_write_ends_a_wait_while_the_watch_is_held() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let create = client.create(rig.config_map("a", "1")).into_future();
    tokio::join!(rig.until_value(&client, "a", Some("1")), create).1.unwrap();
    let delete = client.delete::<ConfigMap>(rig.key("a")).into_future();
    tokio::join!(rig.until_value(&client, "a", None), delete).1.unwrap();
}

#[tokio::test]
async fn our_own_write_ends_a_wait_even_if_the_cache_must_ask_what_it_did() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let _lost = rig.proxy.drop_response(Match::patch(MAPS));
    let patch = client.patch::<ConfigMap>(rig.key("a"), set_value("2")).into_future();
    let wait = client.wait_for::<ConfigMap>(rig.key("a"), |map| map.map(value) == Some("2"));
    let (waited, patched) = tokio::join!(wait.timeout(Duration::from_secs(30)).into_future(), patch);
    fails(patched, ErrorKind::OutcomeUnknown, "lost");
    waited.unwrap();
}

#[tokio::test]
async fn five_thousand_waiters_use_one_watch_and_a_change_costs_only_those_of_its_key() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let checks = Arc::new(AtomicUsize::new(0));
    let wait = |n: usize| {
        let checks = checks.clone();
        let until = move |map: Option<&ConfigMap>| {
            checks.fetch_add(1, Relaxed);
            map.is_some()
        };
        tokio::spawn(client.wait_for(rig.key(&(n / 100).to_string()), until).timeout(PATIENCE).into_future())
    };
    let mut waiters: Vec<_> = (0..5000).map(wait).collect();
    eventually("every first check", async || (checks.load(Relaxed) == 5000).then_some(())).await;
    rig.other_puts("49", "1").await;
    for waiter in waiters.split_off(4900) {
        assert_eq!(waiter.await.unwrap().unwrap().unwrap().name_any(), "49");
    }
    rig.pass_barrier(&client).await;
    assert_eq!(checks.load(Relaxed), 5100);
    rig.other_fills(49).await;
    for waiter in waiters {
        assert!(waiter.await.unwrap().unwrap().is_some());
    }
    assert_eq!((rig.proxy.open(Match::watch(MAPS)), rig.proxy.count(Match::list(MAPS))), (1, 1));
    assert_eq!(rig.proxy.count(Match::get(MAPS)), 0);
}

#[tokio::test]
async fn a_wait_that_cannot_end_says_why() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let never = |key| client.wait_for::<ConfigMap>(key, |_| false).timeout(Duration::from_millis(10));
    fails(never(rig.key("a")).await, ErrorKind::Timeout, &rig.key("a").to_string());
    fails(never(Key::new("elsewhere", "a")).await, ErrorKind::NotCached, "elsewhere");
    fails(never("a".into()).await, ErrorKind::Misuse, "needs a namespace");
    fails(client.wait_for::<Secret>(rig.key("a"), |_| true).await, ErrorKind::Undeclared, "Watch::<Secret>");
}

#[tokio::test]
async fn a_wait_outlasts_a_body_that_cannot_be_fetched_and_its_timeout_names_the_obstacle() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching(rig.watch_of::<ConfigMap>().metadata_only()).await;
    let denied = rig.proxy.respond(Match::get(MAPS), Reply::status(403));
    let impatient = client.wait_for::<ConfigMap>(rig.key("a"), |_| true).timeout(SHORT_TIMEOUT);
    let deny_for_a_while = async {
        fails(impatient.await, ErrorKind::Timeout, "403");
        denied.lift();
    };
    tokio::join!(rig.until_value(&client, "a", Some("1")), deny_for_a_while);
}
