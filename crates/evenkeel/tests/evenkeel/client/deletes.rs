//! Deletions. The watches are held, so each read shows what the deletion itself taught the cache.

use super::helpers::*;
use evenkeel::{Propagation, k8s_openapi::api::core::v1::Pod};

#[tokio::test]
async fn a_cached_object_is_deleted_by_one_request_that_names_its_uid() {
    let rig = Rig::shared().await;
    let stored = rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let before = rig.proxy.count(Match::any());
    assert_eq!(client.delete::<ConfigMap>(rig.key("a")).await.unwrap(), Deleted::Gone);
    assert_eq!(rig.value_in(&client, "a").await, None);
    assert_eq!(rig.proxy.count(Match::any()), before + 1);
    let sent: Value = serde_json::from_slice(rig.proxy.requests(Match::delete(MAPS))[0].body()).unwrap();
    assert_eq!(sent["preconditions"]["uid"], json!(stored.uid()));
    assert_eq!(client.delete::<ConfigMap>(rig.key("a")).await.unwrap(), Deleted::Gone);
}

#[tokio::test]
async fn a_plain_delete_takes_a_successor_that_the_cache_has_not_seen_and_it_stays_absent() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let mut changes = client.changes();
    let held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_deletes("a").await;
    rig.other_puts("a", "2").await;
    rig.other_puts("mark", "1").await;
    assert_eq!(client.delete::<ConfigMap>(rig.key("a")).await.unwrap(), Deleted::Gone);
    assert_eq!((rig.value_in(&client, "a").await, rig.value_in(&rig.other, "a").await), (None, None));
    held.release(3);
    rig.until_value(&client, "mark", Some("1")).await;
    assert_eq!(rig.value_in(&client, "a").await, None);
    held.lift();
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, ["a: 1 -> -", "mark: - -> 1"]);
}

#[tokio::test]
async fn a_delete_by_uid_spares_a_successor() {
    let rig = Rig::shared().await;
    let first = rig.other_puts("a", "1").await.uid().unwrap();
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_deletes("a").await;
    let second = rig.other_puts("a", "2").await.uid().unwrap();
    let delete = |uid: &str| client.delete::<ConfigMap>(rig.key("a")).uid(uid);
    fails(delete(&first).await, ErrorKind::Conflict, &first);
    fails(delete("").await, ErrorKind::Invalid, "UID is empty");
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("2"));
    assert_eq!(delete(&second).await.unwrap(), Deleted::Gone);
    assert_eq!(rig.value_in(&client, "a").await, None);
}

#[tokio::test]
async fn a_conflict_that_no_condition_of_ours_caused_is_not_taken_for_gone() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let _refused = rig.proxy.respond(Match::delete(MAPS), Reply::status(409));
    for client in [rig.uncached().await, rig.caching_maps().await] {
        fails(client.delete::<ConfigMap>(rig.key("a")).await, ErrorKind::Conflict, "delete ConfigMap");
    }
}

#[tokio::test]
async fn the_propagation_policy_decides_whether_the_object_stays_for_its_children() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    for (policy, finalizer) in [(Propagation::Foreground, "foregroundDeletion"), (Propagation::Orphan, "orphan")] {
        client.create(rig.config_map("a", "1")).await.unwrap();
        let delete = |policy| client.delete::<ConfigMap>(rig.key("a")).propagation(policy);
        assert_eq!(delete(policy).await.unwrap(), Deleted::Terminating);
        assert_eq!(client.get::<ConfigMap>(rig.key("a")).await.unwrap().unwrap().finalizers(), [finalizer]);
        assert_eq!(delete(Propagation::Background).await.unwrap(), Deleted::Gone);
        assert_eq!(rig.value_in(&client, "a").await, None);
    }
}

#[tokio::test]
async fn removing_the_last_finalizer_reads_as_a_deletion() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let held = rig.proxy.hold(Match::watch(MAPS));
    let mut map = rig.config_map("a", "1");
    map.finalizers_mut().push(FINALIZER.into());
    client.create(map).await.unwrap();
    assert_eq!(client.delete::<ConfigMap>(rig.key("a")).await.unwrap(), Deleted::Terminating);
    rig.other_puts("mark", "1").await;
    let terminating = client.get::<ConfigMap>(rig.key("a")).await.unwrap().unwrap();
    assert!(terminating.metadata.deletion_timestamp.is_some());
    let last = client.edit(&terminating, |map| map.finalizers_mut().clear()).await.unwrap();
    assert_eq!(last.resource_version(), terminating.resource_version());
    assert_eq!(rig.value_in(&client, "a").await, None);
    held.release(3);
    rig.until_value(&client, "mark", Some("1")).await;
    assert_eq!(rig.value_in(&client, "a").await, None);
}

#[tokio::test]
async fn the_outcome_is_right_for_every_shape_of_answer() {
    let rig = Rig::shared().await;
    let containers = json!([{"name": "c", "image": "i"}]);
    let job = json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": containers}}}});
    let cases = [
        ("v1", "ServiceAccount", json!({}), Deleted::Gone),
        ("v1", "Pod", json!({"spec": {"containers": containers}}), Deleted::Gone),
        ("v1", "Pod", json!({"spec": {"containers": containers, "nodeName": "n"}}), Deleted::Terminating),
        ("batch/v1", "Job", job, Deleted::Gone),
        ("test.evenkeel.dev/v1", "Widget", json!({"spec": {}}), Deleted::Gone),
        ("v1", "Namespace", json!({}), Deleted::Terminating),
    ];
    for (api_version, name, body, expected) in cases {
        let kind = rig.other.discover(api_version, name).await.unwrap();
        let mut object = rig.dynamic(&format!("{}-doomed", rig.namespace), body);
        object.metadata.namespace.take_if(|_| !kind.is_namespaced());
        let watch = if kind.is_namespaced() { rig.watch_of() } else { Watch::<DynamicObject>::new() };
        let client = rig.caching(watch.kind(&kind)).await;
        let _held = rig.proxy.hold(Match::watch(kind.plural()));
        let key = Key::of(&*client.create(object).kind(&kind).await.unwrap());
        assert_eq!(client.delete::<DynamicObject>(&key).kind(&kind).await.unwrap(), expected, "{name}");
        for reader in [&client, &rig.other] {
            let left = reader.get::<DynamicObject>(&key).kind(&kind).await.unwrap();
            let terminating = left.map(|object| object.metadata.deletion_timestamp.is_some());
            assert_eq!(terminating, (expected == Deleted::Terminating).then_some(true), "{name}");
        }
    }
}

#[tokio::test]
async fn a_grace_period_is_rounded_up_and_zero_removes_a_running_pod() {
    let rig = Rig::shared().await;
    let spec = json!({"spec": {"nodeName": "worker", "containers": [{"name": "db", "image": "db"}]}});
    rig.other.patch::<Pod>(rig.key("db"), Patch::apply(spec)).await.unwrap();
    let client = rig.caching(rig.watch_of::<Pod>()).await;
    let _held = rig.proxy.hold(Match::watch("pods"));
    let delete = async |millis| client.delete::<Pod>(rig.key("db")).grace_period(Duration::from_millis(millis)).await;
    let shown = async || client.get::<Pod>(rig.key("db")).await.unwrap();
    assert_eq!(delete(19_001).await.unwrap(), Deleted::Terminating);
    assert_eq!(shown().await.unwrap().metadata.deletion_grace_period_seconds, Some(20));
    assert_eq!((delete(0).await.unwrap(), shown().await), (Deleted::Gone, None));
}
