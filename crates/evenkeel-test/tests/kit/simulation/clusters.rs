//! What a test does to a simulated cluster, and what an operator makes of it.

use std::time::Duration;

use evenkeel::{ErrorKind, Patch, prelude::*};
use evenkeel_test::{Cluster, Match, Proxy, Reply, eventually, simulate};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::Api;
use serde_json::json;

use super::copier::{User, operator};
use crate::support::{Wire, on_both};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

on_both!(
    the_clusters_proxy_has_the_operators_writes_and_not_the_tests,
    an_installed_operator_has_only_its_own_permissions
);

async fn the_clusters_proxy_has_the_operators_writes_and_not_the_tests(cluster: &Cluster) {
    let user = User::new(cluster, cluster.config()).await;
    let writes = Match::writes().namespace(&user.namespace);
    let _refusal = cluster.proxy().respond(writes.clone().times(1), Reply::status(503));
    let operator = operator().start(cluster.options().namespaces([&user.namespace])).await.unwrap();
    user.write("a", "one").await;
    user.await_copy("a", "one").await;
    let began = tokio::time::Instant::now();
    cluster.advance(Duration::from_millis(50)).await;
    assert!(began.elapsed() >= Duration::from_millis(50));
    operator.stop().await.unwrap();

    let path = format!("/api/v1/namespaces/{}/secrets/a", user.namespace);
    let sent = cluster.proxy().requests(writes);
    let sent: Vec<_> = sent.iter().map(|write| (write.path(), write.status())).collect();
    assert_eq!(sent, [(&*path, Some(503)), (&*path, Some(201))]);
}

async fn an_installed_operator_has_only_its_own_permissions(cluster: &Cluster) {
    let account = cluster.install_from(operator()).await.unwrap();
    let user = User::new(cluster, cluster.config()).await;
    let operator = operator().start(account.options().namespaces([&user.namespace])).await.unwrap();
    user.write("a", "one").await;
    user.await_copy("a", "one").await;
    assert_eq!(cluster.proxy().count(Match::patch("secrets").namespace(&user.namespace)), 1);

    let maps = Api::<ConfigMap>::namespaced(operator.client().kube(), &user.namespace);
    let refusal = maps.delete("a", &Default::default()).await.unwrap_err();
    assert!(matches!(&refusal, kube::Error::Api(status) if status.code == 403), "{refusal}");
    operator.stop().await.unwrap();
}

#[test]
fn an_advance_runs_each_timer_at_its_time_and_the_server_keeps_the_same_clock() {
    let renew = async |_, cx: Context<ConfigMap>| {
        cx.patch::<ConfigMap>(cx.key(), Patch::merge(json!({"data": {"renewed": "yes"}}))).await?;
        Ok(Action::after(DAY / 4))
    };
    simulate(async |cluster| {
        let user = User::new(cluster, cluster.config()).await;
        user.write("a", "one").await;
        let operator = Operator::new("renewer").controller(Controller::new("renew", renew).writes::<ConfigMap>());
        operator.start(cluster.options()).await.unwrap();
        cluster.advance(DAY - DAY / 8).await;

        let renewals = cluster.proxy().requests(Match::writes());
        let pauses = renewals.windows(2).map(|pair| (pair[1].arrived() - pair[0].arrived()).as_secs());
        assert_eq!(pauses.collect::<Vec<_>>(), [DAY.as_secs() / 4; 3]);
        user.write("b", "one").await;
        let later = user.client.get::<ConfigMap>(user.key("b")).await.unwrap().unwrap();
        assert_eq!(json!(later.metadata.creation_timestamp), "2027-01-16T05:00:00Z");
    });
}

#[test]
fn two_clusters_share_nothing_and_a_stopped_one_is_gone() {
    simulate(async |first| {
        let second = Cluster::start().await.unwrap();
        let users = [User::new(first, first.config()).await, User::new(&second, second.config()).await];
        for (cluster, user) in [first, &second].into_iter().zip(&users) {
            operator().start(cluster.options()).await.unwrap();
            user.write("a", &user.namespace).await;
            user.await_copy("a", &user.namespace).await;
            assert_eq!(user.client.list::<Secret>().await.unwrap().len(), 1);
        }
        let mut watch = Wire::connect(second.config()).await.watch("/api/v1/pods", "0", "application/json").await;
        second.stop().await.unwrap();
        assert!(watch.end().await.is_err());
        assert_eq!(users[1].client.list::<Secret>().await.unwrap_err().kind(), ErrorKind::Unavailable);
        users[0].write("a", "two").await;
        users[0].await_copy("a", "two").await;
    });
}

#[test]
fn an_operator_outlasts_an_outage_and_follows_a_restore() {
    simulate(async |cluster| {
        let user = User::new(cluster, cluster.config()).await;
        user.write("a", "one").await;
        let backup = cluster.backup().await.unwrap();
        operator().start(cluster.options()).await.unwrap();
        user.await_copy("a", "one").await;

        cluster.stop_api_server().await.unwrap();
        assert!(cluster.namespace("none").await.unwrap_err().to_string().contains("refused"));
        cluster.advance(Duration::from_secs(5)).await;
        assert_eq!(cluster.proxy().open(Match::watch("configmaps")), 0);
        cluster.start_api_server().await.unwrap();
        user.write("a", "two").await;
        user.await_copy("a", "two").await;

        cluster.restore(&backup).await.unwrap();
        cluster.advance(Duration::from_secs(600)).await;
        assert_eq!(user.copy_of("a").await.as_deref(), Some("one"));
    });
}

#[test]
fn a_compaction_expires_a_watch_that_was_away() {
    simulate(async |cluster| {
        let user = User::new(cluster, cluster.config()).await;
        operator().start(cluster.options()).await.unwrap().ready().await.unwrap();
        let gap = cluster.proxy().cut(Match::watch("configmaps"));
        user.write("a", "one").await;
        user.write("a", "two").await;
        cluster.compact().await.unwrap();
        gap.lift();
        user.await_copy("a", "two").await;
        assert_eq!((cluster.proxy().expired(), cluster.proxy().count(Match::writes())), (1, 1));
    });
}

#[test]
fn only_a_controller_manager_collects_garbage_and_finishes_namespaces() {
    simulate(async |_| {
        for collects in [false, true] {
            let cluster = Cluster::builder().controller_manager(collects).start().await.unwrap();
            let user = User::new(&cluster, cluster.config()).await;
            operator().start(cluster.options()).await.unwrap();
            user.write("a", "one").await;
            user.await_copy("a", "one").await;
            user.client.delete::<ConfigMap>(user.key("a")).await.unwrap();
            assert_eq!(user.copy_of("a").await.is_none(), collects);

            let namespaces = Api::<Namespace>::all(cluster.client().unwrap());
            namespaces.delete(&user.namespace, &Default::default()).await.unwrap();
            assert_eq!(namespaces.get_opt(&user.namespace).await.unwrap().is_none(), collects);
        }
    });
}

#[test]
fn an_identity_gains_and_loses_permissions() {
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]});
    let rule: PolicyRule = serde_json::from_value(rule).unwrap();
    simulate(async |cluster| {
        let identity = cluster.identity("reader", []).await.unwrap();
        let wire = Wire::connect(identity.config()).await;
        let status = async || wire.status("/api/v1/namespaces/default/configmaps").await;
        assert_eq!(status().await, 403);
        identity.grant(Some("default"), [rule.clone()]).await.unwrap();
        assert_eq!(status().await, 200);
        identity.revoke(Some("default")).await.unwrap();
        assert_eq!(status().await, 403);
    });
}

#[test]
fn a_standby_takes_over_from_a_leader_whose_proxy_has_gone() {
    simulate(async |cluster| {
        let user = User::new(cluster, cluster.config()).await;
        let proxy = Proxy::start(cluster.config()).await.unwrap();
        let leader = operator().start(cluster.options().config(proxy.config()).leader_elect(true)).await.unwrap();
        eventually("a leader", async || leader.is_leader().then_some(())).await;
        let standby = operator().start(cluster.options().leader_elect(true)).await.unwrap();

        // Nor does a write that the proxy was keeping back arrive later.
        let late = proxy.delay_request(Match::write("secrets"));
        user.write("a", "one").await;
        late.wait_hits(1).await;
        drop((proxy, late));
        assert!(leader.join().await.is_err());
        assert_eq!((user.copy_of("a").await, standby.is_leader()), (None, false));
        user.await_copy("a", "one").await;
    });
}

#[test]
fn a_watch_ends_as_soon_as_its_definition_goes() {
    use futures_util::AsyncReadExt;
    evenkeel_test::simulate(async |cluster| {
        cluster.load(super::replay::RULED).await.unwrap();
        let client = cluster.client().unwrap();
        let watch = http::Request::get("/apis/example.com/v1/passes?watch=true").body(Vec::new()).unwrap();
        let mut events = Box::pin(client.request_stream(watch).await.unwrap());
        let delete = async {
            cluster.advance(Duration::from_secs(1)).await;
            let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/passes.example.com";
            client.request_text(http::Request::delete(path).body(Vec::new()).unwrap()).await.unwrap();
        };
        let mut sent = Vec::new();
        let (end, ()) =
            tokio::join!(tokio::time::timeout(Duration::from_secs(2), events.read_to_end(&mut sent)), delete);
        assert_eq!(end.expect("the watch is still open").unwrap(), 0);
    });
}
