//! Kinds that come late, go and return.

use super::helpers::*;

#[tokio::test]
async fn a_required_kind_is_awaited_until_the_deadline_and_then_the_cause_is_named() {
    let rig = Rig::shared().await;
    let (kind, definition) = rig.loose_kind();
    let connect =
        |limit| rig.builder().cache(rig.watch_of::<DynamicObject>().kind(&kind)).cache_sync_timeout(limit).connect();
    let install_late = async {
        fails(connect(SHORT_TIMEOUT).await, ErrorKind::NotSynced, "install its CRD");
        fails(rig.other.get::<DynamicObject>(rig.key("a")).kind(&kind).await, ErrorKind::UnknownKind, "Blob");
        rig.cluster.install_crd(definition).await.unwrap();
    };
    assert!(tokio::join!(connect(PATIENCE), install_late).0.unwrap().caches()[0].error().is_none());
}

#[tokio::test]
async fn an_optional_kind_that_is_not_served_reads_as_empty_at_every_freshness() {
    let rig = Rig::shared().await;
    let (kind, _) = rig.loose_kind();
    let client = rig.caching(rig.watch_of::<DynamicObject>().kind(&kind).optional()).await;
    for freshness in [Freshness::Cached, Freshness::Any, Freshness::Latest] {
        let get = client.get::<DynamicObject>(rig.key("a")).kind(&kind).freshness(freshness.clone());
        assert_eq!(get.await.unwrap(), None);
        assert!(client.list::<DynamicObject>().kind(&kind).freshness(freshness).await.unwrap().is_empty());
    }
    fails(client.create(rig.dynamic("a", json!({}))).kind(&kind).await, ErrorKind::UnknownKind, "install its CRD");
}

#[tokio::test]
async fn an_optional_kind_is_followed_as_its_crd_comes_goes_and_returns() {
    let rig = Rig::shared().await;
    let (kind, definition) = rig.loose_kind();
    let definitions = rig.other.discover("apiextensions.k8s.io/v1", "CustomResourceDefinition").await.unwrap();
    let client = rig.caching(rig.watch_of::<DynamicObject>().kind(&kind).optional()).await;
    for name in ["first", "second"] {
        let appears = client.wait_for::<DynamicObject>(rig.key(name), |blob| blob.is_some());
        let appears = tokio::spawn(appears.kind(&kind).timeout(PATIENCE).into_future());
        rig.cluster.install_crd(definition.clone()).await.unwrap();
        rig.other.create(rig.dynamic(name, json!({}))).kind(&kind).await.unwrap();
        appears.await.unwrap().unwrap();
        assert_eq!(names(client.list::<DynamicObject>().kind(&kind).await), [name]);

        // The deletions of its objects are missed, so only the 404 can empty the cache.
        let held = rig.proxy.hold(Match::watch("blobs"));
        let remove = rig.other.delete::<DynamicObject>(definition.name_any()).kind(&definitions);
        assert_eq!(remove.await.unwrap(), Deleted::Terminating);
        let list = async || rig.other.list::<DynamicObject>().kind(&kind).await;
        eventually("the CRD to go", async || list().await.err().filter(|error| error.code() == Some(404))).await;
        rig.proxy.end_watches(Match::watch("blobs"));
        let goes = client.wait_for::<DynamicObject>(rig.key(name), |blob| blob.is_none());
        goes.kind(&kind).timeout(PATIENCE).await.unwrap();
        assert_eq!(client.caches()[0].error().map(Error::kind), Some(ErrorKind::UnknownKind));
        held.lift();
    }
}
