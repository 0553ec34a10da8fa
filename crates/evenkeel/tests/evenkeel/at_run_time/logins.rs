//! Credentials, names and accounts that are odd or that change.

use super::*;
use evenkeel::k8s_openapi::api::rbac::v1::RoleBinding;
use tokio::time::Instant;

on_both!(
    an_account_is_not_shown_what_others_wrote_beyond_its_watch,
    a_controller_added_as_an_account_cannot_act_as_another,
    no_odd_kubeconfig_shows_its_credential,
    a_kubeconfig_with_empty_paths_works_as_with_kubectl,
    a_run_never_writes_to_the_cluster_of_another_configuration,
);

async fn an_account_is_not_shown_what_others_wrote_beyond_its_watch(stage: Stage) {
    grant_maps(&stage, "tenant", json!({"verbs": ["get", "list", "watch"], "resourceNames": ["d"]})).await;
    let mut puppet = roaming(&stage).await;
    let turn = puppet.next("a").await;
    let only_d = Watch::<ConfigMap>::new().fields("metadata.name=d");
    let tenant = turn.cluster(Remote::home().as_account("tenant").cache(only_d)).await.unwrap();
    until("its watch", async || tenant.get::<ConfigMap>("d").await.is_ok()).await;
    turn.apply(stage.config_map("d", "1")).await.unwrap();
    turn.apply(stage.config_map("e", "1")).await.unwrap();
    assert_eq!(turn.value("e").await.unwrap(), "1");
    assert!(!matches!(tenant.get::<ConfigMap>("e").await, Ok(Some(_))));
    assert!(!matches!(tenant.get::<ConfigMap>("e").ignore_selectors().await, Ok(Some(_))));
    assert_eq!(names(tenant.list::<ConfigMap>().await), ["d"]);
    let nobody = turn.cluster(Remote::home().as_account("nobody")).await.unwrap();
    fails(nobody.apply(stage.config_map("e", "1")).await, ErrorKind::Forbidden, "");
    fails(nobody.patch::<ConfigMap>("e", set_value("1")).await, ErrorKind::Forbidden, "");
    fails(nobody.client().get::<ConfigMap>(stage.key("e")).await, ErrorKind::Forbidden, "");
    fails(nobody.get::<Widget>("a").await, ErrorKind::Forbidden, "");
}

async fn a_controller_added_as_an_account_cannot_act_as_another(stage: Stage) {
    grant_maps(&stage, "tenant", json!({"verbs": ["get", "list", "watch"]})).await;
    grant_maps(&stage, "admin", json!({"verbs": ["*"]})).await;
    stage.other_makes(&["a"]).await;
    let (operator, (controller, mut puppet)) = (stage.start(Operator::new("test")).await, Puppet::new("puppet"));
    let tenant = Remote::home().as_account(stage.key("tenant"));
    operator.add_in(tenant, controller.uses(Access::impersonate())).await.unwrap();
    let turn = puppet.next("a").await;
    let as_admin =
        async { turn.cluster(Remote::home().as_account("admin")).await?.apply(stage.config_map("d", "1")).await };
    as_admin.await.unwrap_err();
}

async fn no_odd_kubeconfig_shows_its_credential(stage: Stage) {
    const HIDDEN: &str = "hunter2hunter2";
    let mut puppet = roaming(&stage).await;
    let (turn, config) = (puppet.next("a").await, stage.far.proxy.config());
    let (scheme, host) = (config.cluster_url.scheme_str().unwrap(), config.cluster_url.authority().unwrap());
    let _outage = stage.far.proxy.respond(Match::any(), Reply::status(503));
    let mut shown = Vec::new();
    let oddities = [
        ("/clusters/0/cluster/server", json!(format!("{scheme}://admin:{HIDDEN}@{host}"))),
        ("/clusters/0/cluster/server", json!(format!("ftp://admin:{HIDDEN}@{host}"))),
        ("/clusters/0/cluster/server", json!(format!("admin:{HIDDEN}@{host}"))),
        ("/clusters/0/cluster/server", json!(format!("{scheme}://{host}/?token={HIDDEN}"))),
        ("/users/0/user", json!({"token": [HIDDEN]})),
        ("/users/0/user", json!(HIDDEN)),
        ("/users/0/user", json!({"client-key-data": format!("{HIDDEN}!"), "client-certificate-data": HIDDEN})),
        ("/users/0/user", json!({"client-key-data": HIDDEN})),
        ("/current-context", json!("other")),
        ("/contexts/0/context/user", json!("other")),
        ("", json!(HIDDEN)),
    ];
    for (n, (part, odd)) in oddities.into_iter().enumerate() {
        let (mut file, name) = (kubeconfig(&config), format!("odd-{n}"));
        *file.pointer_mut(part).unwrap() = odd;
        stage.put_secret(&name, file.to_string()).await;
        until("the Secret", async || turn.get::<Secret>(name.as_str()).await.unwrap().is_some()).await;
        let error = turn.cluster(Remote::secret(name, "value")).await.unwrap_err();
        shown.push(format!("{error} {error:?}"));
    }
    shown.push(puppet.operator().metrics());
    shown.retain(|text| text.contains(HIDDEN));
    assert!(shown.is_empty(), "{shown:#?}");
}

/// Templates leave such fields, and kubectl takes an empty one for none.
async fn a_kubeconfig_with_empty_paths_works_as_with_kubectl(stage: Stage) {
    let (_operator, mut file) = (stage.start_composer().await, kubeconfig(&stage.far.proxy.config()));
    file["clusters"][0]["cluster"]["certificate-authority"] = json!("");
    file["users"][0]["user"]["client-key"] = json!("");
    stage.put_secret("templated", file.to_string()).await;
    stage.ask("a", &[map("d").at("templated")]).await;
    assert_eq!(stage.says("a", "").await, "done");
}

fn opener(name: &str) -> Controller<Widget> {
    Controller::new(name, async |_, cx: Context<Widget>| {
        cx.cluster(Remote::secret("far", "value")).await?.get::<ConfigMap>("d").await?;
        Ok(Action::done())
    })
    .backoff(60 * MINUTE, 60 * MINUTE)
}

/// Waits for rest, and fails at once if runs only go on.
async fn assert_few_runs(operator: &Handle) {
    let began = Instant::now();
    until("half a minute, or too many runs", async || runs(operator) > 50.0 || began.elapsed() > MINUTE / 2).await;
    assert!(runs(operator) <= 50.0, "{} runs in {:?}", runs(operator), began.elapsed());
}

#[test]
fn a_controller_whose_cache_lacks_the_secret_does_not_take_the_cluster_from_another() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        stage.other_makes(&["a"]).await;
        let blind = opener("blind").cache(Watch::<Secret>::new().labels("app=web"));
        let operator = stage.start(operator_of(opener("seeing").reads::<Secret>()).controller(blind)).await;
        assert_few_runs(&operator).await;
        let events = stage.events("ReconcileFailed").await;
        let said: Vec<_> = events.iter().map(|it| (&it.reporting_component, &it.message)).collect();
        assert_eq!(metric(&operator, "evenkeel_cluster_up"), 1.0, "{said:#?}");
    });
}

#[test]
fn an_account_that_lost_its_right_is_refused_within_the_request_timeout() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        grant_maps(&stage, "tenant", json!({"verbs": ["*"]})).await;
        let _operator = stage.start_composer().await;
        stage.want("a", &[map("d").by("tenant")]).await;
        stage.other.delete::<RoleBinding>(stage.key("tenant")).await.unwrap();
        cluster.advance(MINUTE).await;
        stage.ask("a", &[map("d").by("tenant"), map("d").by("tenant")]).await;
        assert!(stage.says("a", "").await.contains("Forbidden"));
        cluster.advance(10 * MINUTE).await;
        grant_maps(&stage, "tenant", json!({"verbs": ["*"]})).await;
        let granted = Instant::now();
        stage.says("a", "done").await;
        assert!(granted.elapsed() < 32 * SECOND, "{:?}", granted.elapsed());
    });
}

#[test]
fn a_client_that_outlives_its_run_works_once_the_cluster_is_back() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let mut puppet = roaming(&stage).await;
        let turn = puppet.next("a").await;
        let client = turn.cluster(far_of(&stage)).await.unwrap().client();
        turn.done();
        let outage = stage.far.proxy.respond(Match::any(), Reply::status(503));
        // This run only looks after its background work.
        puppet.next("a").await.done();
        cluster.advance(5 * MINUTE).await;
        outage.lift();
        cluster.advance(5 * MINUTE).await;
        client.get::<ConfigMap>(stage.key("d")).await.unwrap();
    });
}

/// Two namespaces may each have a primary that calls its cluster `edge`. A refusal would do.
async fn a_run_never_writes_to_the_cluster_of_another_configuration(stage: Stage) {
    let mut puppet = Puppet::start(&stage, &["a", "b"], |it| it.workers(2)).await;
    let (a, b) = puppet.both().await;
    let write = async |turn: &Context<Widget>, rig: &Rig, name| {
        turn.cluster(Remote::config("edge", rig.proxy.config())).await?.apply(rig.config_map(name, "1")).await
    };
    let _ = tokio::join!(write(&a, &stage.far, "for-far"), write(&b, &stage.home, "for-home"));
    assert_eq!((stage.has("for-far").await, stage.far.has("for-home").await), (false, false));
}

/// As YAML's `token: |` leaves it, or `echo` without `-n`.
async fn put_a_token_with_a_newline(stage: &Stage, secret: &str) {
    let mut file = kubeconfig(&stage.far.proxy.config());
    let token = &mut file["users"][0]["user"]["token"];
    *token = format!("{}\n", token.as_str().unwrap()).into();
    stage.put_secret(secret, file.to_string()).await;
}

#[tokio::test]
async fn a_token_that_ends_in_a_newline_is_used_or_refused_by_name() {
    let stage = Stage::real().await;
    put_a_token_with_a_newline(&stage, "saved").await;
    let mut puppet = roaming(&stage).await;
    if let Err(error) = puppet.next("a").await.cluster(Remote::secret("saved", "value")).await {
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains("token"), "{error:?}");
    }
}

#[tokio::test]
async fn an_added_controller_outlasts_a_token_that_ends_in_a_newline() {
    let stage = Stage::real().await;
    let operator = stage.start(Operator::new("test")).await;
    operator.add_in(far_of(&stage), holding("there")).await.unwrap();
    stage.far.other_makes(&["a"]).await;
    until_held(&stage.far, "a").await;
    let mended = async {
        put_a_token_with_a_newline(&stage, "far").await;
        until("the refusal", async || metric(&operator, "evenkeel_cluster_up") == 0.0).await;
        stage.put_kubeconfig("far", &stage.far.proxy.config()).await;
        stage.far.other_makes(&["b"]).await;
        until_held(&stage.far, "b").await;
    };
    tokio::select! {
        () = mended => {}
        ended = operator.join() => panic!("the operator has ended: {ended:?}"),
    }
}
