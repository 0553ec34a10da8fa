//! The cache and the client, without a controller.

use crate::support::*;
use evenkeel::Watch;
use evenkeel_test::Match;

#[tokio::test]
async fn a_write_is_read_while_the_watch_is_held() {
    let rig = Rig::shared().await;
    let client = rig.builder().cache(Watch::<Widget>::new().namespaces([&rig.namespace])).connect().await.unwrap();
    let _held = rig.proxy.hold(Match::watch("widgets"));
    let made = client.create(rig.widget("a")).await.unwrap();
    assert_eq!(client.get::<Widget>(rig.key("a")).await.unwrap().unwrap().metadata, made.metadata);
    assert_eq!(rig.proxy.count(Match::get("widgets")), 0);
}
