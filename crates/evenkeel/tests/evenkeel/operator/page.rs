//! The page that says why each object ran.

use crate::{
    controller::puppet::*,
    http::{exchange, get, loopback},
};
use evenkeel::{Options, Remote};
use std::net::SocketAddr;
use tokio::{net::TcpStream, process::Command};

const MARKUP: &str = r#"<script>document.title = "broken"</script><b id="injected">&amp;"#;
const PASSWORD: &str = "hunter2-hunter2";

async fn start(options: Options) -> (Puppet, SocketAddr) {
    let (controller, puppet) = Puppet::new("puppet");
    let operator = Operator::new("test").controller(controller.owns::<ConfigMap>().owns::<Secret>());
    let operator = operator.start(options.debug_address(loopback())).await.unwrap();
    operator.ready().await.unwrap();
    (puppet.within(&operator), operator.debug_address().unwrap())
}

async fn api(address: SocketAddr, path: &str) -> Value {
    let (status, body) = get(address, path).await.unwrap();
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// Gives the Widget `a` two runs, of which the second fails. Returns the page's address, and the query for `a`.
async fn story(rig: &Rig) -> (SocketAddr, String) {
    rig.other_makes(&["a"]).await;
    rig.other_puts("input", "1").await;
    let (mut puppet, address) = start(rig.options()).await;
    for (round, result) in [("1", Ok(Action::done())), ("2", Err(Failure::terminal(MARKUP)))] {
        rig.other_puts("input", round).await;
        let run = puppet.next("a").await;
        tokio::join!(run.value("input"), run.value("missing"));
        run.list::<ConfigMap>().labels("tier=x").await.unwrap();
        run.own(rig.config_map("steady", "1")).await.unwrap();
        let data = [("password".to_owned(), format!("{PASSWORD}{round}"))].into();
        run.own(Secret { metadata: rig.meta("login"), string_data: Some(data), ..Secret::default() }).await.unwrap();
        run.end(result);
        puppet.assert_rests(rig).await;
    }
    (address, format!("?controller=puppet&object={}", rig.key("a")))
}

#[tokio::test]
async fn a_run_shows_what_woke_it_who_did_that_what_it_read_and_wrote_and_how_it_ended() {
    let rig = Rig::shared().await;
    let (address, query) = story(&rig).await;
    let (view, key) = (api(address, &format!("/api/object{query}")).await, |name| rig.key(name).to_string());
    let (last, first) = (&view["runs"][0], &view["runs"][1]);
    assert_eq!((&first["cause"], &first["acts"][4]["created"]), (&json!("start"), &json!(true)));
    assert_eq!(last["cause"], format!("ConfigMap {} changed", key("input")));
    assert_eq!((&last["changedBy"], &last["changedFields"]), (&json!("other"), &json!(["data.value"])));
    assert_eq!((&last["outcome"], &last["error"]), (&json!("terminal"), &json!(MARKUP)));
    let secret = format!("apply Secret {}", key("login"));
    assert_eq!(
        last["acts"],
        json!([
            {"act": "get", "object": format!("Widget {}", key("a")), "found": true},
            {"act": "get", "object": format!("ConfigMap {}", key("input")), "found": true},
            {"act": "get", "object": format!("ConfigMap {}", key("missing")), "found": false},
            {"act": "list", "query": format!("ConfigMap in {} with tier=x", rig.namespace), "found": 0},
            {"act": "skip", "object": format!("ConfigMap {}", key("steady"))},
            {"act": "write", "action": secret, "created": false, "fields": ["data.password"], "error": null},
        ])
    );
    let relations: Vec<_> = view["waitsOn"].as_array().unwrap().iter().map(|wait| &wait["relation"]).collect();
    assert_eq!(relations, ["absent", "read", "listed", "owned", "owned"]);

    let overview = api(address, "/api/overview").await;
    assert_eq!(overview["controllers"][0]["failing"]["first"][0]["object"], key("a"));
    let secrets = overview["caches"].as_array().unwrap().iter().find(|it| it["name"].to_string().contains("secrets"));
    assert_eq!(secrets.unwrap()["objects"], 1);
    for path in ["/", "/api/overview", &format!("/object{query}"), &format!("/api/object{query}")] {
        let body = get(address, path).await.unwrap().1;
        assert!(!body.contains(PASSWORD) && !body.contains("aHVudGVy"), "{body}");
        assert!(path.starts_with("/api") || (!body.contains("<script") && body.contains("&lt;script")), "{body}");
    }
}

#[tokio::test]
async fn what_is_in_another_cluster_is_shown_with_that_cluster() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let (controller, puppet) = Puppet::new("puppet");
    let operator = Operator::new("test").controller(controller.owns::<ConfigMap>().owns_remotely());
    let operator = operator.start(rig.options().debug_address(loopback())).await.unwrap();
    let (mut puppet, address) = (puppet.within(&operator), operator.debug_address().unwrap());
    let (run, elsewhere) = (puppet.next("a").await, Rig::shared().await);
    let far = Remote::config("far", rig.cluster.config()).namespaces([&elsewhere.namespace]);
    run.cluster(far).await.unwrap().own(elsewhere.config_map("copy", "1")).await.unwrap();
    run.done();

    let path = format!("/api/object?controller=puppet&object={}", rig.key("a"));
    let view = eventually("the run", async || Some(api(address, &path).await).filter(|it| it["totalRuns"] == 1)).await;
    let (key, place) = (elsewhere.key("copy").to_string(), "in the cluster far");
    assert_eq!(view["waitsOn"], json!([{"relation": "owned", "kind": "ConfigMap", "place": place, "subject": key}]));
    let action = format!("apply ConfigMap {key} {place}");
    assert!(view["runs"][0]["acts"].as_array().unwrap().iter().any(|act| act["action"] == action), "{view}");

    elsewhere.other_puts("copy", "2").await;
    puppet.next("a").await.done();
    let view = eventually("the run", async || Some(api(address, &path).await).filter(|it| it["totalRuns"] == 2)).await;
    assert_eq!(view["runs"][0]["cause"], format!("ConfigMap {key} changed {place}"));
}

#[tokio::test]
async fn it_lists_a_bounded_number_of_objects_and_a_search_finds_the_rest() {
    let rig = Rig::shared().await;
    let (mut puppet, address) = start(rig.options()).await;
    for n in 0..60 {
        rig.other_makes(&[&format!("w-{n:02}")]).await;
        puppet.any().await.done();
    }
    eventually("the last run to end", async || is_idle(puppet.operator()).then_some(())).await;
    let recent = async |query| api(address, &format!("/api/overview{query}")).await["controllers"][0]["recent"].take();
    let (all, found) = (recent("").await, recent("?search=w-00").await);
    assert_eq!((&all["total"], all["first"].as_array().unwrap().len()), (&json!(60), 50));
    let (_, page) = get(address, "/").await.unwrap();
    assert!(page.contains(r##"href="#caches""##) && page.contains(r#"id="caches""#));
    assert_eq!(found["first"][0]["object"], rig.key("w-00").to_string());

    rig.other.delete::<Widget>(rig.key("w-00")).await.unwrap();
    eventually("it to be forgotten", async || (recent("").await["total"] == 59).then_some(())).await;
    let (status, body) = get(address, "/object?controller=puppet&object=%22%3E%3Cimg%3E").await.unwrap();
    assert!(status == 404 && !body.contains("<img"), "{body}");
}

#[tokio::test]
async fn it_is_read_only_and_refuses_a_host_that_it_was_not_told_to_serve() {
    let rig = Rig::shared().await;
    let (_puppet, address) = start(rig.options().debug_host("operator.internal")).await;
    for (method, host, expected) in [
        ("GET", "localhost:1234", 200),
        ("GET", "[::1]:1234", 200),
        ("GET", "Operator.Internal", 200),
        ("GET", "example.com", 403),
        ("GET", "localhost.example.com", 403),
        ("GET", "192.0.2.1", 403),
        ("GET", "", 403),
        ("POST", "localhost", 405),
    ] {
        let request = format!("{method} / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        let (status, _) = exchange(TcpStream::connect(address).await.unwrap(), request.as_bytes()).await.unwrap();
        assert_eq!(status, expected, "{method} {host}");
    }
}

#[tokio::test]
async fn a_standby_names_the_leader() {
    let rig = Rig::shared().await;
    let (_leader, leader) = start(rig.options().leader_elect(true)).await;
    let name = async |address| api(address, "/api/overview").await["leader"].as_str().map(String::from);
    let holder = eventually("a leader", async || name(leader).await).await;
    let (_standby, standby) = start(rig.options().leader_elect(true)).await;
    assert_eq!(eventually("the standby to know", async || name(standby).await).await, holder);
    let overview = api(standby, "/api/overview").await;
    assert_eq!((&overview["leading"], &overview["controllers"][0]["atWork"]), (&json!(false), &json!(false)));
}

#[tokio::test]
#[ignore = "needs `chromium` on PATH; .ci/run runs it"]
async fn in_a_browser_text_stays_text_and_the_policy_blocks_nothing() {
    let rig = Rig::shared().await;
    let (address, query) = story(&rig).await;
    for (path, shown) in
        [("/".into(), "<dt>Failing</dt><dd>1</dd>"), (format!("/object{query}"), r#"class="node absent""#)]
    {
        let (profile, mut browser) = (tempfile::tempdir().unwrap(), Command::new("chromium"));
        browser.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
        browser.args(["--disable-background-networking", "--disable-component-update", "--enable-logging=stderr"]);
        browser.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // Chromium will not start as root with its sandbox on.
        let is_root = std::os::unix::fs::MetadataExt::uid(&profile.path().metadata().unwrap()) == 0;
        browser.args(is_root.then_some("--no-sandbox")).arg(format!("--user-data-dir={}", profile.path().display()));
        let output = browser.arg("--dump-dom").arg(format!("http://{address}{path}")).kill_on_drop(true).output();
        let output = tokio::time::timeout(PATIENCE, output).await.unwrap().expect("cannot run chromium");

        let (dom, log) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(dom.contains(shown) && dom.contains(" · evenkeel</title>"), "{dom}\n{log}");
        assert!(dom.contains("&lt;script&gt;") && !dom.contains("<b id="), "{dom}");
        assert!(!log.contains("CONSOLE"), "{log}");
    }
}
