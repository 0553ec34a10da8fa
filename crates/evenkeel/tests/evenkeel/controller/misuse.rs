//! Each mistake gets an error that names the fix.

use super::puppet::*;
use evenkeel::{Access, k8s_openapi::api::rbac::v1::ClusterRole};
use evenkeel_test::assert_settles;
use futures_util::FutureExt;

#[tokio::test]
async fn an_undeclared_use_names_the_line_to_add_and_sends_nothing() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, secret) = (puppet.next("a").await, Secret { metadata: rig.meta("s"), ..Secret::default() });
    fails(run.get::<Secret>("s").await, ErrorKind::Undeclared, "add `.reads::<Secret>()`");
    fails(run.list::<Secret>().await, ErrorKind::Undeclared, "add `.reads::<Secret>()`");
    fails(run.own(secret.clone()).await, ErrorKind::Undeclared, "add `.owns::<Secret>()`");
    fails(run.create(secret).await, ErrorKind::Undeclared, "add `.writes::<Secret>()`");
    fails(run.delete::<Widget>("a").await, ErrorKind::Undeclared, "add `.writes::<Widget>()`");
    assert_eq!(rig.proxy.count(Match::resource("secrets")) + rig.proxy.count(Match::writes()), 0);
}

#[tokio::test]
async fn a_live_read_needs_no_watch() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.uses(Access::<Secret>::read_live())).await;
    assert_eq!(puppet.next("a").await.get::<Secret>("s").await.unwrap(), None);
    assert_eq!((rig.proxy.count(Match::resource("secrets")), rig.proxy.count(Match::get("secrets"))), (1, 1));
}

#[tokio::test]
async fn a_child_that_would_be_collected_or_hidden_is_refused() {
    let rig = Rig::shared().await;
    let declare = |it: Controller<_>| it.cache(Watch::<ConfigMap>::new().labels("app=web"));
    let mut puppet = Puppet::start(&rig, &["a"], declare).await;
    let (run, mut elsewhere) = (puppet.next("a").await, rig.config_map("d", "1"));
    elsewhere.metadata.namespace = Some("default".into());
    fails(run.own(elsewhere).await, ErrorKind::Misuse, "use `apply`, and a finalizer");
    fails(run.own(rig.config_map("d", "1")).await, ErrorKind::Misuse, "widen the `Watch`");
    assert_eq!(rig.proxy.count(Match::writes()), 0);
}

#[tokio::test]
async fn a_context_is_refused_after_its_run() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let kept = Context::clone(&run);
    run.done();
    puppet.assert_rests(&rig).await;
    fails(kept.get::<ConfigMap>("d").await, ErrorKind::RunEnded, "cx.client().clone()");
    fails(kept.own(rig.config_map("d", "1")).await, ErrorKind::RunEnded, "cx.client().clone()");
}

#[tokio::test]
async fn two_controllers_with_one_name_and_a_cluster_scoped_child_of_a_namespaced_owner_are_refused_at_start() {
    let rig = Rig::shared().await;
    let operator = Operator::new("test").controller(Puppet::new("twin").0).controller(Puppet::new("twin").0);
    fails(operator.start(rig.options()).await, ErrorKind::Misuse, "twin");
    let operator = Operator::new("test").controller(Puppet::new("owner").0.owns::<ClusterRole>());
    fails(operator.start(rig.options()).await, ErrorKind::Misuse, "delete it in a finalizer");
}

#[tokio::test]
async fn the_assertion_that_a_second_run_writes_nothing_names_the_write() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let restless = Controller::new("restless", async |_: Arc<Widget>, cx: Context<Widget>| {
        cx.set_status(message(&fastrand::u64(..).to_string())).await?;
        Ok(Action::done())
    });
    let (restless, client) = (restless.cache(rig.watch_of::<Widget>()), rig.uncached().await);
    let assertion = std::panic::AssertUnwindSafe(assert_settles(&restless, &client, rig.key("a")));
    let panic = assertion.catch_unwind().await.unwrap_err().downcast::<String>().unwrap();
    assert!(panic.contains("wrote again") && panic.contains("apply the status of Widget"), "{panic}");
    fails(restless.run_once(&client, rig.key("missing")).await, ErrorKind::NotFound, "create it first");
}
