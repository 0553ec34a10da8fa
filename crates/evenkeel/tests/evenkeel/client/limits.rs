//! A response past the limit is refused, and says so.

use super::helpers::*;

#[tokio::test]
async fn an_endless_object_is_refused_in_a_get_a_list_and_a_watch() {
    let rig = Rig::shared().await;
    let endless = |start: &str| Reply::status(200).body([start.as_bytes(), &vec![b' '; 65 << 20]].concat());
    let client = rig.caching_maps().await;

    let fault = rig.proxy.respond(Match::watch(MAPS).times(1), endless(r#"{"type":"ADDED","object":{"#));
    rig.proxy.end_watches(Match::watch(MAPS));
    let error = eventually("the watch to fail", async || client.caches()[0].error().cloned()).await;
    assert!(error.to_string().contains("limit of 64 MiB"), "{error}");
    fault.lift();

    let _get = rig.proxy.respond(Match::get("secrets"), endless("{"));
    let _list = rig.proxy.respond(Match::list("secrets"), endless(r#"{"items":[{"#));
    fails(client.get::<Secret>(rig.key("a")).await, ErrorKind::Unavailable, "limit of 64 MiB");
    fails(client.list::<Secret>().namespace(&rig.namespace).await, ErrorKind::Unavailable, "limit of 64 MiB");
    rig.pass_barrier(&client).await;
}

#[tokio::test]
async fn a_long_discovery_document_and_an_endless_answer_of_a_subresource_are_refused() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;

    let resources = format!(r#"{{"resources":[{}{{}}]}}"#, "{},".repeat(1 << 20));
    let fault = rig.proxy.respond(Match::any(), Reply::status(200).body(resources));
    fails(client.discover("v1", "Pod").await, ErrorKind::Unavailable, "limit of 2 MiB");
    fault.lift();

    let _fault = rig.proxy.respond(Match::create("secrets"), Reply::status(201).body(vec![b' '; 65 << 20]));
    let answer = client.subresource::<Secret>(rig.key("a"), "any").create::<serde_json::Value>(serde_json::json!({}));
    fails(answer.await, ErrorKind::OutcomeUnknown, "limit of 64 MiB");
}
