//! Kinds that come late, go and return.

use super::helpers::*;

async fn remove_crd(rig: &Rig, kind: &Kind) {
    let definitions = rig.other.discover("apiextensions.k8s.io/v1", "CustomResourceDefinition").await.unwrap();
    let remove = rig.other.delete::<DynamicObject>(format!("{}.{}", kind.plural(), kind.group()));
    assert_eq!(remove.kind(&definitions).await.unwrap(), Deleted::Terminating);
    let list = async || rig.other.list::<DynamicObject>().kind(kind).await;
    eventually("the CRD to go", async || list().await.err().filter(|error| error.code() == Some(404))).await;
}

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
        remove_crd(&rig, &kind).await;
        rig.proxy.end_watches(Match::watch("blobs"));
        let goes = client.wait_for::<DynamicObject>(rig.key(name), |blob| blob.is_none());
        goes.kind(&kind).timeout(PATIENCE).await.unwrap();
        assert_eq!(client.caches()[0].error().map(Error::kind), Some(ErrorKind::UnknownKind));
        held.lift();
    }
}

#[tokio::test]
async fn a_default_added_to_the_schema_reaches_the_cache_though_no_version_changes() {
    let rig = Rig::shared().await;
    let (kind, definition) = rig.loose_kind();
    rig.cluster.install_crd(definition.clone()).await.unwrap();
    let stored = rig.other.create(rig.dynamic("a", json!({}))).kind(&kind).await.unwrap();
    let client = rig.caching(rig.watch_of::<DynamicObject>().kind(&kind)).await;
    let mut definition = json!(definition);
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"colour": {"type": "string", "default": "red"}});
    rig.cluster.install_crd(serde_json::from_value(definition).unwrap()).await.unwrap();
    let is_red = |blob: Option<&DynamicObject>| blob.is_some_and(|blob| blob.data["colour"] == "red");
    let defaulted = client.wait_for(rig.key("a"), is_red).kind(&kind).timeout(PATIENCE).await.unwrap().unwrap();
    assert_eq!(defaulted.resource_version(), stored.resource_version());
}

#[tokio::test]
async fn our_write_to_an_optional_kind_that_has_just_come_is_read_and_a_404_in_flight_does_not_undo_it() {
    let rig = Rig::shared().await;
    let (kind, definition) = rig.loose_kind();
    let client = rig.caching(rig.watch_of::<DynamicObject>().kind(&kind).optional()).await;
    let in_flight = rig.proxy.delay_response(Match::list("blobs").times(1));
    in_flight.wait_hits(1).await;
    rig.cluster.install_crd(definition).await.unwrap();
    client.create(rig.dynamic("a", json!({}))).kind(&kind).await.unwrap();
    let next_list = rig.proxy.delay_request(Match::list("blobs").times(1));
    in_flight.lift();
    next_list.wait_hits(1).await;
    assert!(client.get::<DynamicObject>(rig.key("a")).kind(&kind).await.unwrap().is_some());
}

#[tokio::test]
async fn an_optional_kind_whose_crd_has_gone_unnoticed_reads_as_empty_when_asked_live() {
    let rig = Rig::shared().await;
    let (kind, definition) = rig.loose_kind();
    rig.cluster.install_crd(definition.clone()).await.unwrap();
    rig.other.create(rig.dynamic("a", json!({}))).kind(&kind).await.unwrap();
    let client = rig.caching(rig.watch_of::<DynamicObject>().kind(&kind).optional()).await;
    rig.proxy.mute(Match::watch("blobs")).lift();
    remove_crd(&rig, &kind).await;
    for freshness in [Freshness::Latest, Freshness::Cached] {
        assert_eq!(client.get::<DynamicObject>(rig.key("a")).kind(&kind).freshness(freshness).await.unwrap(), None);
    }
}
