//! Reads and writes as a ServiceAccount.

use super::*;
use evenkeel::k8s_openapi::api::rbac::v1::{Role, RoleBinding};

on_both!(
    an_account_is_never_answered_from_a_cache_that_it_may_not_read,
    an_account_owns_with_its_own_rights_and_the_controller_reads_that_back,
    impersonation_needs_its_declaration_and_a_plain_login,
);

impl Rig {
    async fn let_tenant_use_maps(&self) {
        let role = json!({"rules": [{"apiGroups": [""], "resources": [MAPS], "verbs": ["*"]}]});
        let binding = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "maps"},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": "tenant"}]});
        self.other.patch::<Role>(self.key("maps"), Patch::apply(role)).await.unwrap();
        self.other.patch::<RoleBinding>(self.key("maps"), Patch::apply(binding)).await.unwrap();
    }
}

async fn an_account_is_never_answered_from_a_cache_that_it_may_not_read(stage: Stage) {
    stage.other_puts("d", "1").await;
    stage.let_tenant_use_maps().await;
    let mut puppet = Puppet::start(&stage, &["a"], |it| it.uses(Access::impersonate())).await;
    let turn = puppet.next("a").await;
    let read_as = async |account| turn.cluster(Remote::home().as_account(account)).await?.get::<ConfigMap>("d").await;
    assert_eq!(turn.value("d").await.unwrap(), "1");
    until("the tenant's read", async || read_as("tenant").await.is_ok_and(|map| map.is_some())).await;
    fails(read_as("nobody").await, ErrorKind::Forbidden, "as the ServiceAccount");

    stage.other.delete::<RoleBinding>(stage.key("maps")).await.unwrap();
    until("the refusal", async || {
        stage.proxy.end_watches(Match::watch(MAPS));
        read_as("tenant").await.is_err_and(|error| error.kind() == ErrorKind::Forbidden)
    })
    .await;
}

async fn an_account_owns_with_its_own_rights_and_the_controller_reads_that_back(stage: Stage) {
    stage.let_tenant_use_maps().await;
    let operator = stage.start_composer().await;
    stage.ask("a", &[map("d").by("tenant"), child("v1", "Secret", "s").by("tenant")]).await;
    stage.says("a", "cannot list resource \"secrets\"").await;
    stage.until_it_has("d", true).await;
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
    assert!(!stage.has("d").await);
    operator.stop().await.unwrap();

    let mut puppet = Puppet::start(&stage, &["b"], |it| it.uses(Access::impersonate())).await;
    let (turn, _lag) = (puppet.next("b").await, stage.proxy.hold(Match::watch(MAPS)));
    let tenant = turn.cluster(Remote::home().as_account("tenant")).await.unwrap();
    tenant.apply(stage.config_map("e", "1")).await.unwrap();
    assert_eq!(turn.value("e").await.unwrap(), "1");
}

async fn impersonation_needs_its_declaration_and_a_plain_login(stage: Stage) {
    let mut puppet = Puppet::start(&stage, &["a"], |it| it.uses(Access::impersonate().names(["tenant"]))).await;
    let turn = puppet.next("a").await;
    fails(turn.cluster(Remote::home().as_account("admin")).await, ErrorKind::Undeclared, "may not impersonate");

    let mut config = stage.far.proxy.config();
    config.auth_info.impersonate_groups = Some(vec!["system:masters".into()]);
    let mock = stage.far.proxy.respond(Match::get("namespaces"), Reply::status(403));
    let there = turn.cluster(Remote::config("far", config).as_account("tenant")).await.unwrap();
    fails(there.apply(stage.config_map("d", "1")).await, ErrorKind::Config, "impersonates somebody already");
    assert_eq!(stage.far.proxy.count(Match::any()), mock.hits());

    // As in a kubeconfig with `as-groups: []`, which names nobody.
    let mut config = stage.far.proxy.config();
    config.auth_info.impersonate_groups = Some(Vec::new());
    let there = turn.cluster(Remote::config("plain", config).as_account("tenant")).await.unwrap();
    fails(there.apply(stage.config_map("d", "1")).await, ErrorKind::Forbidden, "tenant");
}
