//! Namespaces that come and go.

use super::*;
use evenkeel::k8s_openapi::api::core::v1::Namespace;
use futures_util::StreamExt;

on_both!(
    a_namespace_is_served_while_it_matches_and_left_as_it_is,
    a_namespace_that_comes_wakes_only_those_who_read_across_it,
    a_namespace_that_has_not_synced_is_no_absence,
    a_terminating_namespace_is_served_until_the_finalizers_are_done,
);

impl Rig {
    /// Another namespace of the same cluster, behind the same proxy for the operator.
    pub async fn neighbour(&self) -> Self {
        Self::on(self.cluster.clone()).await
    }

    pub async fn select(&self, namespace: &str, is_selected: bool) {
        let label = set_label("tenant", if is_selected { &self.namespace } else { "" });
        self.other.patch::<Namespace>(namespace, label).await.unwrap();
    }

    pub fn by_selector(&self) -> Options {
        let options = Options::default().config(self.proxy.config()).install_namespace(&self.namespace);
        options.namespace_selector([("tenant", self.namespace.as_str())])
    }
}

async fn a_namespace_is_served_while_it_matches_and_left_as_it_is(stage: Stage) {
    let operator = operator_of(composer().finalizer(FINALIZER, async |_, _| Ok(Cleanup::finished())));
    let operator = operator.start(stage.by_selector()).await.unwrap();
    operator.ready().await.unwrap();
    stage.ask("a", &[map("d")]).await;
    stage.select(&stage.namespace, true).await;
    stage.says("a", "done").await;

    stage.select(&stage.namespace, false).await;
    assert!(stage.note("LeftSelector").await.contains(FINALIZER));
    until("its watch to stop", async || stage.proxy.open(Match::watch(WIDGETS)) == 0).await;
    assert!(stage.has("d").await);

    stage.ask("a", &[map("e")]).await;
    stage.select(&stage.namespace, true).await;
    stage.until_it_has("d", false).await;
    let everywhere = stage.proxy.requests(Match::resource(WIDGETS));
    assert!(everywhere.iter().all(|request| request.path().contains(&stage.namespace)));
}

async fn a_namespace_that_comes_wakes_only_those_who_read_across_it(stage: Stage) {
    let next_door = stage.neighbour().await;
    next_door.other_puts("theirs", "1").await;
    stage.other_makes(&["across", "local"]).await;
    let (controller, puppet) = Puppet::new("puppet");
    let operator = stage.start(operator_of(controller).cache(Watch::<ConfigMap>::new())).await;
    let (mut puppet, mut changes) = (puppet.within(&operator), operator.client().changes::<ConfigMap>());
    let count = async |turn: &Turn| turn.list::<ConfigMap>().all_namespaces().labels("!app").count().await.unwrap();
    let (across, local) = puppet.both().await;
    assert_eq!((count(&across).await, local.value("d").await), (0, None));
    across.done();
    local.done();
    until("rest", async || is_idle(&operator)).await;

    operator.add_namespace(&next_door.namespace).await.unwrap();
    assert!(operator.client().get::<ConfigMap>(next_door.key("theirs")).await.unwrap().is_some());
    assert_eq!(changes.next().await.unwrap().unwrap().key().name(), "theirs");
    let across = puppet.next("across").await;
    assert_eq!(count(&across).await, 1);
    across.done();
    puppet.assert_rests(&stage).await;
    assert_eq!(stage.proxy.count(full_lists().namespace(&stage.namespace)), 1);

    operator.remove_namespace(&next_door.namespace).await.unwrap();
    let across = puppet.next("across").await;
    fails(across.get::<ConfigMap>(next_door.key("theirs")).await, ErrorKind::NotCached, "does not cover");
    until("its watch to stop", async || stage.proxy.open(Match::watch(MAPS)) == 1).await;
}

async fn a_namespace_that_has_not_synced_is_no_absence(stage: Stage) {
    let (next_door, mut puppet) = (stage.neighbour().await, Puppet::of_a(&stage).await);
    let old = puppet.next("a").await;
    let _slow = stage.proxy.delay_request(Match::list(MAPS).namespace(&next_door.namespace));
    puppet.operator().add_namespace(&next_door.namespace).await.unwrap();
    // It began with the old namespaces, so it runs again.
    old.done();
    let turn = puppet.next("a").await;
    fails(turn.list::<ConfigMap>().all_namespaces().await, ErrorKind::NotSynced, "has not synced");
    assert_eq!(turn.value("d").await, None);
}

async fn a_terminating_namespace_is_served_until_the_finalizers_are_done(stage: Stage) {
    let operator =
        stage.start(operator_of(composer().finalizer(FINALIZER, async |_, _| Ok(Cleanup::finished())))).await;
    stage.want("a", &[]).await;
    stage.other.delete::<Namespace>(&stage.namespace).await.unwrap();
    operator.remove_namespace(&stage.namespace).await.unwrap();
    // As the namespace controller would.
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
    until("its watch to stop", async || stage.proxy.open(Match::watch(WIDGETS)) == 0).await;
}
