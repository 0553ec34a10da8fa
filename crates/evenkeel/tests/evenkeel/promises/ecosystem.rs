//! Things work as they do elsewhere in the ecosystem.

use super::*;

#[tokio::test]
async fn a_custom_resource_may_have_a_finalizer_without_a_slash() {
    const BARE: &str = "documents.example.org";
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let (controller, cleanups) = counting_cleanups(idle("holder"), BARE);
    let _operator = rig.start(Operator::new("test").controller(controller)).await;
    until("the finalizer", async || rig.stored::<Widget>("a").await.unwrap().finalizers() == [BARE]).await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    rig.until_widget_is_gone("a").await;
    assert_ne!(cleanups.load(Relaxed), 0);
}

#[tokio::test]
async fn no_page_of_a_metadata_only_list_asks_for_more_than_500_objects() {
    let rig = Rig::shared().await;
    rig.other_fills(501).await;
    let client = rig.caching(rig.watch_of::<ConfigMap>().metadata_only()).await;
    for freshness in [Freshness::Cached, Freshness::Latest] {
        assert_eq!(client.list::<PartialObjectMeta<ConfigMap>>().freshness(freshness).await.unwrap().len(), 501);
    }
    let pages = rig.proxy.requests(Match::list(MAPS));
    let limit = |query: &str| query.split('&').find_map(|pair| pair.strip_prefix("limit=")?.parse::<usize>().ok());
    let limits: Vec<_> = pages.iter().map(|page| limit(page.query())).collect();
    assert!(limits.iter().all(|limit| matches!(limit, Some(1..=500))), "{limits:?}");
}
