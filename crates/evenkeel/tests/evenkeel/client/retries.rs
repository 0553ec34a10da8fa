//! Deadlines, safe retries and lost responses.

use super::helpers::*;

fn append() -> Patch {
    Patch::json(json!([{"op": "copy", "from": "/data/value", "path": "/data/copy"}]))
}

#[tokio::test]
async fn a_read_is_repeated_after_a_broken_connection_and_a_server_error() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    rig.other_puts("a", "1").await;
    let faults = |read: Match| {
        [rig.proxy.drop_response(read.clone().times(1)), rig.proxy.respond(read.times(1), Reply::status(503))]
    };
    let _faults = [faults(Match::get(MAPS)), faults(Match::list(MAPS))];
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("1"));
    assert_eq!(names(client.list::<ConfigMap>().namespace(&rig.namespace).await), ["a"]);
    assert_eq!(rig.proxy.count(Match::any()), 6);
}

#[tokio::test]
async fn a_refusal_has_a_kind_and_the_servers_words_and_is_not_repeated() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    for (code, kind) in [(400, ErrorKind::Invalid), (403, ErrorKind::Forbidden), (404, ErrorKind::UnknownKind)] {
        let fault = rig.proxy.respond(Match::get(MAPS), Reply::status(code).body("plain\n  words"));
        let error = fails(client.get::<ConfigMap>(rig.key("a")).await, kind, "plain words");
        assert_eq!((error.code(), fault.hits()), (Some(code), 1));
    }
}

#[tokio::test]
async fn a_silent_or_failing_server_ends_a_call_with_the_cause() {
    let rig = Rig::shared().await;
    let client = rig.builder().request_timeout(SHORT_TIMEOUT).connect().await.unwrap();
    let _muted = rig.proxy.mute(Match::resource(MAPS));
    let _failing = rig.proxy.respond(Match::resource("secrets"), Reply::status(503));
    let calls = async {
        tokio::join!(
            client.get::<ConfigMap>(rig.key("a")).into_future(),
            client.list::<ConfigMap>().into_future(),
            client.patch::<ConfigMap>(rig.key("a"), append()).into_future(),
            client.get::<Secret>(rig.key("a")).into_future(),
        )
    };
    let (get, list, patch, failing) = tokio::time::timeout(PATIENCE, calls).await.unwrap();
    fails(get, ErrorKind::Timeout, "did not answer within 2s");
    fails(list, ErrorKind::Timeout, "list configmaps");
    fails(patch, ErrorKind::OutcomeUnknown, "did not answer");
    fails(failing, ErrorKind::Unavailable, "503");
    assert_eq!(rig.proxy.count(Match::patch(MAPS)), 1);
}

#[tokio::test]
async fn a_throttled_write_is_repeated_no_sooner_than_the_server_asked() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    rig.other_puts("a", "1").await;
    let throttle =
        |seconds| rig.proxy.respond(Match::patch(MAPS).times(1), Reply::status(429).header("Retry-After", seconds));
    let _briefly = throttle("1");
    client.patch::<ConfigMap>(rig.key("a"), append()).await.unwrap();
    let [first, second] = &rig.proxy.requests(Match::patch(MAPS))[..] else { panic!("two attempts are needed") };
    assert!(second.arrived() - first.arrived() >= Duration::from_secs(1));

    let _for_too_long = throttle("120");
    let error = fails(client.patch::<ConfigMap>(rig.key("a"), append()).await, ErrorKind::Unavailable, "429");
    assert_eq!(error.retry_after(), Some(Duration::from_secs(120)));
}

#[tokio::test]
async fn a_create_whose_response_is_lost_makes_one_object_and_returns_it() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let mut generated = rig.config_map("", "1");
    generated.metadata.generate_name = Some("b-".into());
    let mut made = Vec::new();
    for map in [rig.config_map("a", "1"), generated] {
        let lost = rig.proxy.drop_response(Match::create(MAPS).times(1));
        made.push(client.create(map).await.unwrap().name_any());
        assert_eq!(lost.hits(), 1);
    }
    assert_eq!(names(client.list::<ConfigMap>().await), made);
    assert_eq!(names(rig.other.list::<ConfigMap>().namespace(&rig.namespace).await), made);
}

#[tokio::test]
async fn a_create_that_times_out_and_lands_later_makes_one_object() {
    let rig = Rig::shared().await;
    let client = rig.builder().request_timeout(SHORT_TIMEOUT).connect().await.unwrap();
    let mut map = rig.config_map("", "1");
    map.metadata.generate_name = Some("a-".into());
    let late = rig.proxy.delay_request(Match::create(MAPS).times(1));
    let made = client.create(map).await.unwrap();
    late.lift();
    let status = eventually("the first attempt", async || rig.proxy.requests(Match::create(MAPS))[0].status()).await;
    assert_eq!(status, 409);
    assert_eq!(names(rig.other.list::<ConfigMap>().namespace(&rig.namespace).await), [made.name_any()]);
}

#[tokio::test]
async fn a_create_whose_response_is_lost_does_not_claim_somebody_elses_object() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let _lost = rig.proxy.drop_response(Match::create(MAPS).times(1));
    fails(rig.uncached().await.create(rig.config_map("a", "1")).await, ErrorKind::OutcomeUnknown, "already exists");
}

#[tokio::test]
async fn an_apply_whose_response_is_lost_is_repeated() {
    let rig = Rig::shared().await;
    let _lost = rig.proxy.drop_response(Match::patch(MAPS).times(1));
    assert_eq!(value(&rig.uncached().await.apply(rig.config_map("a", "1")).await.unwrap()), "1");
    assert_eq!(rig.proxy.count(Match::patch(MAPS)), 2);
}

#[tokio::test]
async fn a_patch_whose_response_is_lost_is_not_repeated_and_the_next_read_tells_what_happened() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let lost = rig.proxy.drop_response(Match::patch(MAPS));
    fails(client.patch::<ConfigMap>(rig.key("a"), set_value("2")).await, ErrorKind::OutcomeUnknown, "read the object");
    assert_eq!((rig.value_in(&client, "a").await.as_deref(), lost.hits()), (Some("2"), 1));
}

#[tokio::test]
async fn a_conditional_write_is_repeated_and_never_reports_a_conflict_with_itself() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let seen = rig.other_puts("a", "1").await;
    let edit = |seen, value| client.edit(seen, |map: &mut ConfigMap| map.data = rig.config_map("a", value).data);
    let _never_arrives = rig.proxy.cut(Match::patch(MAPS).times(1));
    let seen = edit(&seen, "2").await.unwrap();
    let _lands_unheard = rig.proxy.drop_response(Match::patch(MAPS).times(1));
    fails(edit(&seen, "3").await, ErrorKind::OutcomeUnknown, "a response was lost");
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("3"));
}

#[tokio::test]
async fn a_delete_whose_response_is_lost_is_repeated_only_under_a_uid() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    rig.other_puts("b", "1").await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let _lost = ["a", "b"].map(|name| rig.proxy.drop_response(Match::delete(MAPS).name(name).times(1)));
    assert_eq!(client.delete::<ConfigMap>(rig.key("a")).await.unwrap(), Deleted::Gone);
    assert_eq!(rig.value_in(&client, "a").await, None);
    fails(rig.uncached().await.delete::<ConfigMap>(rig.key("b")).await, ErrorKind::OutcomeUnknown, "delete ConfigMap");
    assert_eq!(["a", "b"].map(|name| rig.proxy.count(Match::delete(MAPS).name(name))), [2, 1]);
}

#[tokio::test]
async fn a_500_that_certainly_stored_nothing_is_not_an_unknown_outcome() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    rig.other_puts("a", "1").await;
    let patch = |patch| client.patch::<ConfigMap>(rig.key("a"), patch);
    let keyless = Patch::strategic(json!({"metadata": {"ownerReferences": [{"name": "no-uid"}]}}));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"});
    patch(Patch::merge(json!({"metadata": {"ownerReferences": [owner]}}))).await.unwrap();
    fails(patch(keyless).await, ErrorKind::Invalid, "merge key");

    // The proxy speaks no TLS, so it makes a webhook that is down.
    let url = rig.proxy.config().cluster_url.to_string().replace("http:", "https:");
    let webhook = json!({
        "name": "down.evenkeel.dev",
        "clientConfig": {"url": url},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": rig.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [MAPS], "operations": ["UPDATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let kind = rig.other.discover("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration").await.unwrap();
    let configuration = Patch::apply(json!({"webhooks": [webhook]}));
    rig.other.patch::<DynamicObject>(&rig.namespace, configuration).kind(&kind).await.unwrap();
    let refused = eventually("the webhook to be called", async || patch(set_value("2")).await.err()).await;
    fails(Err::<(), _>(refused), ErrorKind::Unavailable, "down.evenkeel.dev");
    rig.other.delete::<DynamicObject>(&rig.namespace).kind(&kind).await.unwrap();
}

#[tokio::test]
async fn a_write_that_a_stopping_server_turns_away_is_repeated() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let status = json!({"kind": "Status", "message": "apiserver is shutting down", "code": 503});
    let refusal = Reply::status(503).header("Content-Type", "application/json").body(status.to_string());
    let refused = rig.proxy.respond(Match::patch(MAPS).times(1), refusal);
    rig.uncached().await.patch::<ConfigMap>(rig.key("a"), append()).await.unwrap();
    assert_eq!(refused.hits(), 1);
}
