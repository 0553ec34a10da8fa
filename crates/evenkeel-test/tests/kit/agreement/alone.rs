//! What has no real counterpart to compare with in a test: seeds, virtual time, faults, and refusals to guess.

use std::time::Duration;

use evenkeel_test::simulated::{Answer, Pulled, Server, Time, Watch};
use serde_json::{Value, json};

use super::bodies::{self, Dice};
use super::generated::{KINDS, seeds};
use super::request::{MERGE, Request};
use super::scripted::{DEFINITIONS, delete, named};
use super::steps::Steps;
use super::twins::decode;

const START: Time = Duration::from_secs(1_800_000_000);
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn send(server: &mut Server, request: Request) -> (u16, Value) {
    let Answer::Response(response) = server.handle(START, request.signed()) else {
        panic!("{request} got no response")
    };
    (response.status().as_u16(), decode(response.body()))
}

fn create(server: &mut Server, name: &str) -> u64 {
    assert_eq!(send(server, Request::post(MAPS, named(name))).0, 201);
    server.revision()
}

fn watch(server: &mut Server, request: Request) -> Box<Watch> {
    let Answer::Watch(watch) = server.handle(START, request.with("watch", true).signed()) else { panic!("no watch") };
    watch
}

fn watch_from(server: &mut Server, version: u64) -> Box<Watch> {
    watch(server, Request::get(MAPS).with("resourceVersion", version))
}

/// Each event's type and its object's name, version or code, and then how the watch stands.
fn drain(server: &mut Server, now: Time, watch: &mut Watch) -> Vec<String> {
    let mut seen = Vec::new();
    loop {
        let event = match server.pull(now, watch) {
            Pulled::Event(line) => decode(&line),
            end => return [seen, vec![format!("{end:?}")]].concat(),
        };
        let (object, metadata) = (&event["object"], &event["object"]["metadata"]);
        let subject = metadata.get("name").or(metadata.get("resourceVersion")).unwrap_or(&object["code"]);
        seen.push(format!("{} {subject}", event["type"]).replace('"', ""));
    }
}

/// The answers to a generated sequence, each of whose requests `disturb` may change.
fn transcript(seed: u64, disturb: impl Fn(&mut Dice, &mut Request)) -> Vec<(u16, Value)> {
    let mut server = Server::new(seed, START);
    server.set_controller_manager(START, seed.is_multiple_of(2));
    let mut steps = Steps::new(Dice(fastrand::Rng::with_seed(seed)), KINDS[seed as usize % KINDS.len()], "default");
    let mut answers = Vec::new();
    for definition in [bodies::widgets(), bodies::gadgets()] {
        let mut request = Request::post(DEFINITIONS, definition);
        disturb(&mut steps.dice, &mut request);
        answers.push(send(&mut server, request));
    }
    for _ in 0..50 {
        let mut request = steps.next();
        disturb(&mut steps.dice, &mut request);
        let answer = send(&mut server, request.clone());
        steps.learn(&request, &answer.1);
        answers.push(answer);
    }
    answers
}

#[test]
fn a_seed_gives_the_same_answers() {
    for seed in seeds(7) {
        assert_eq!(transcript(seed, |_, _| ()), transcript(seed, |_, _| ()), "EVENKEEL_SEED={seed}");
    }
    let uid = |seed| send(&mut Server::new(seed, START), Request::post(MAPS, named("a"))).1["metadata"]["uid"].take();
    assert_ne!(uid(1), uid(2));
}

#[test]
fn a_mangled_request_gets_a_status_or_an_object() {
    fn mangle(dice: &mut Dice, value: &mut Value) {
        let mut inside: Vec<_> = match value {
            Value::Object(fields) if !fields.is_empty() && !dice.one_in(8) => fields.values_mut().collect(),
            Value::Array(items) if !items.is_empty() && !dice.one_in(4) => items.iter_mut().collect(),
            _ => {
                let strange = json!([
                    null, true, -1, i64::MIN, i64::MAX, u64::MAX, 1e300, "", "é/~", [], [null], [[]], {},
                    { "$patch": 1 },
                ]);
                return *value = dice.pick(strange.as_array().unwrap());
            }
        };
        let index = dice.0.usize(..inside.len());
        mangle(dice, inside[index]);
    }
    let disturb = |dice: &mut Dice, request: &mut Request| {
        if dice.one_in(2) {
            mangle(dice, &mut request.body);
        }
        if dice.one_in(8) {
            let name = dice.pick(&[
                "limit",
                "continue",
                "resourceVersion",
                "labelSelector",
                "fieldSelector",
                "gracePeriodSeconds",
            ]);
            request.query.push((name, dice.pick(&["", "0", "-1", "9223372036854775807", "é in (", "!", "=="]).into()));
        }
    };
    for seed in seeds(70) {
        for (code, body) in transcript(seed, disturb) {
            let is_well_formed =
                if code < 300 { body["kind"].is_string() } else { body["code"] == code || code == 404 };
            assert!(is_well_formed, "EVENKEEL_SEED={seed}: {code} {body}");
        }
    }
}

#[test]
fn a_watch_gets_bookmarks_and_ends_on_time() {
    let mut server = Server::new(0, START);
    let version = create(&mut server, "a");
    let request = Request::get(MAPS).with("resourceVersion", version).with("allowWatchBookmarks", true);
    let mut watch = watch(&mut server, request.with("timeoutSeconds", 100));
    send(&mut server, Request::post("/api/v1/namespaces/default/secrets", named("a")));
    let bookmark = format!("BOOKMARK {}", version + 1);
    assert_eq!(drain(&mut server, START, &mut watch), ["Idle"]);
    for (seconds, expected) in [(60, &[&bookmark, "Idle"][..]), (98, &[&bookmark, "Idle"]), (100, &["Ended"])] {
        assert_eq!(watch.next_timer(), START + Duration::from_secs(seconds));
        assert_eq!(drain(&mut server, watch.next_timer(), &mut watch), expected);
    }
}

#[test]
fn a_streaming_list_marks_its_end() {
    let mut server = Server::new(0, START);
    create(&mut server, "b");
    let version = create(&mut server, "a");
    let request = Request::get(MAPS).with("sendInitialEvents", true).with("allowWatchBookmarks", true);
    assert_eq!(send(&mut server, request.clone().with("watch", true)).0, 422);
    let mut watch = watch(&mut server, request.with("resourceVersionMatch", "NotOlderThan"));
    assert_eq!(drain(&mut server, START, &mut watch), ["ADDED a", "ADDED b", &format!("BOOKMARK {version}"), "Idle"]);
}

#[test]
fn compaction_expires_watches_and_pages() {
    let mut server = Server::new(0, START);
    let [old, _] = ["a", "b"].map(|name| create(&mut server, name));
    let page = |token: &Value| Request::get(MAPS).with("limit", 1).with("continue", token.as_str().unwrap_or_default());
    let first = send(&mut server, page(&Value::Null)).1;
    let mut open = watch_from(&mut server, old);
    create(&mut server, "c");
    server.compact();
    let mut late = watch_from(&mut server, old);
    assert_eq!(drain(&mut server, START, &mut late), ["ERROR 410", "Ended"]);
    assert_eq!(drain(&mut server, START, &mut open), ["ADDED b", "ADDED c", "Idle"]);
    let (code, expired) = send(&mut server, page(&first["metadata"]["continue"]));
    assert_eq!(code, 410);
    assert_eq!(send(&mut server, page(&expired["metadata"]["continue"])).1["items"][0]["metadata"]["name"], "b");
}

#[test]
fn a_restart_cuts_watches_and_a_restore_turns_versions_back() {
    let mut server = Server::new(0, START);
    let (old, backup) = (create(&mut server, "a"), server.backup());
    let new = create(&mut server, "b");
    let mut open = watch_from(&mut server, new);
    server.restart();
    assert_eq!(drain(&mut server, START, &mut open), ["Cut"]);
    let mut resumed = watch_from(&mut server, old);
    assert_eq!(drain(&mut server, START, &mut resumed), ["ERROR 410", "Ended"]);

    server.restore(START, &backup);
    assert_eq!(send(&mut server, Request::get(format!("{MAPS}/b"))).0, 404);
    assert_eq!(send(&mut server, Request::get(MAPS).with("resourceVersion", new)).0, 504);
    let mut ahead = watch_from(&mut server, new);
    assert_eq!(create(&mut server, "missed"), new);
    create(&mut server, "seen");
    assert_eq!(drain(&mut server, START, &mut ahead), ["ADDED seen", "Idle"]);
}

#[test]
fn a_lagging_cache_shows_the_past_to_those_who_allow_it() {
    let mut server = Server::new(0, START);
    let [old, new] = ["a", "b"].map(|name| create(&mut server, name));
    server.set_lag(Some(old));
    let mut count = |version: &str| {
        let (code, list) = send(&mut server, Request::get(MAPS).with("resourceVersion", version));
        list["items"].as_array().map(Vec::len).ok_or(code)
    };
    assert_eq!([count("0"), count(""), count(&new.to_string())], [Ok(1), Ok(2), Err(504)]);
    let mut watch = watch_from(&mut server, 0);
    assert_eq!(drain(&mut server, START, &mut watch), ["ADDED a", "Idle"]);
    server.set_lag(None);
    assert_eq!(drain(&mut server, START, &mut watch), ["ADDED b", "Idle"]);
}

#[test]
fn an_event_expires_after_an_hour() {
    let (mut server, events) = (Server::new(0, START), "/api/v1/namespaces/default/events");
    send(&mut server, Request::post(events, named("a")));
    let due = server.next_timer().unwrap();
    assert_eq!(due, START + Duration::from_secs(3600));
    server.tick(due);
    assert_eq!((send(&mut server, Request::get(format!("{events}/a"))).0, server.next_timer()), (404, None));
}

#[test]
fn garbage_waits_for_the_controller_manager_and_a_circle_is_broken() {
    let mut server = Server::new(0, START);
    let made = ["a", "b"].map(|name| send(&mut server, Request::post(MAPS, named(name))).1["metadata"].take());
    for (name, owner) in [("a", &made[1]), ("b", &made[0])] {
        let owner = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "name": owner["name"], "uid": owner["uid"],
            "blockOwnerDeletion": true,
        });
        send(
            &mut server,
            Request::patch(format!("{MAPS}/{name}"), MERGE, json!({ "metadata": { "ownerReferences": [owner] } })),
        );
    }
    send(&mut server, delete(format!("{MAPS}/a")).with("propagationPolicy", "Foreground"));
    assert_eq!(send(&mut server, Request::get(MAPS)).1["items"].as_array().unwrap().len(), 2);
    server.set_controller_manager(START, true);
    assert_eq!(send(&mut server, Request::get(MAPS)).1["items"], json!([]));
}

#[test]
fn a_webhook_is_asked_again_if_the_object_changes_meanwhile() {
    let mut server = Server::new(0, START);
    create(&mut server, "a");
    let rule =
        json!({ "operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["*"], "resources": ["configmaps"] });
    let hook = json!({
        "name": "a.example.com", "clientConfig": { "service": { "namespace": "n", "name": "s", "path": "/p" } },
        "rules": [rule], "objectSelector": { "matchLabels": { "checked": "yes" } },
    });
    let configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    send(&mut server, Request::post(configurations, json!({ "metadata": { "name": "a" }, "webhooks": [hook] })));
    let label =
        |key: &str| Request::patch(format!("{MAPS}/a"), MERGE, json!({ "metadata": { "labels": { key: "yes" } } }));
    let mut answer = server.handle(START, label("checked").signed());
    assert_eq!(send(&mut server, label("other")).0, 200);
    let mut shown = Vec::new();
    while let Answer::Call(paused) = answer {
        assert_eq!(paused.call().url, "https://s.n.svc:443/p");
        let request = decode(&paused.call().review)["request"].take();
        shown.push(request["object"]["metadata"]["labels"].clone());
        let reply = json!({ "kind": "AdmissionReview", "response": { "uid": request["uid"], "allowed": true } });
        answer = server.resume(START, *paused, Ok(reply.to_string().into()));
    }
    assert_eq!(shown, [json!({ "checked": "yes" }), json!({ "checked": "yes", "other": "yes" })]);
    assert_eq!(send(&mut server, Request::get(format!("{MAPS}/a"))).1["metadata"]["labels"], shown[1]);
}

#[test]
fn what_is_not_modelled_says_so() {
    let mut server = Server::new(0, START);
    let requests = [
        Request::get("/api/v1/namespaces/default/pods/a/log"),
        Request::get("/api/v1/pods").with("fieldSelector", "spec.restartPolicy=Always"),
        Request::get("/apis/autoscaling/v1/horizontalpodautoscalers"),
        Request::get("/openapi/v3/apis/apps/v1"),
        Request::get("/metrics"),
        Request::post("/apis/authentication.k8s.io/v1/tokenreviews", json!({})),
        Request::post("/apis/apiregistration.k8s.io/v1/apiservices", named("a")),
        Request { accept: "application/vnd.kubernetes.protobuf".into(), ..Request::get(MAPS) },
    ];
    for request in requests.clone() {
        let (code, status) = send(&mut server, request);
        assert!(code == 405 && status["message"].as_str().unwrap().ends_with("use a real cluster"), "{status}");
    }
    assert_eq!(server.unmodelled().len(), requests.len());
}
