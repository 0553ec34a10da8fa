//! The rules that narrow declarations give are enough, and allow no more. Each operator runs under its own.

use super::*;
use evenkeel::{
    k8s_openapi::api::{
        core::v1::{Event as StoredEvent, ServiceAccount},
        rbac::v1::{Role, RoleBinding},
    },
    kube::Api,
};

async fn run_of(rig: &Rig, declare: impl Fn(Controller<Widget>) -> Controller<Widget>) -> (Turn, Puppet) {
    rig.other_makes(&["a"]).await;
    let controller = || {
        let (controller, puppet) = Puppet::new("puppet");
        (declare(controller), puppet)
    };
    let mut puppet = rig.start_with_own_rights(controller).await;
    (puppet.next("a").await, puppet)
}

fn secret(rig: &Rig, name: &str) -> Secret {
    typed(json!({"metadata": rig.meta(name)}))
}

#[track_caller]
fn is_forbidden<T: std::fmt::Debug>(result: Result<T, evenkeel::kube::Error>) {
    assert!(result.as_ref().is_err_and(|error| error.to_string().contains("forbidden")), "{result:?}");
}

#[tokio::test]
async fn a_single_verb_allows_that_verb_alone() {
    let rig = Rig::shared().await;
    rig.other.create(secret(&rig, "s")).await.unwrap();
    let (run, _puppet) = run_of(&rig, |it| {
        it.without_status()
            .uses(Access::<Secret>::patch())
            .uses(Access::<Secret>::list_live())
            .uses(Access::<ServiceAccount>::create())
            .uses(Access::<StatefulSet>::delete())
    })
    .await;
    rig.other.create(rig.stateful_set("db", "1Gi")).await.unwrap();
    run.patch::<Secret>("s", set_label("a", "1")).await.unwrap();
    assert_eq!(names(run.list::<Secret>().await), ["s"]);
    run.create::<ServiceAccount>(typed(json!({"metadata": {"name": "s"}}))).await.unwrap();
    assert_eq!(run.delete::<StatefulSet>("db").await.unwrap(), Deleted::Gone);

    fails(run.get::<Secret>("s").await, ErrorKind::Undeclared, "may not read");
    fails(run.delete::<Secret>("s").await, ErrorKind::Undeclared, "may not write");
    fails(run.create(secret(&rig, "t")).await, ErrorKind::Undeclared, "may not write");
    fails(run.set_status(message("a")).await, ErrorKind::Undeclared, "status");
    let secrets = Api::<Secret>::namespaced(run.client().kube(), &rig.namespace);
    is_forbidden(secrets.get("s").await);
    is_forbidden(secrets.delete("s", &Default::default()).await);
    let status = Patch::merge(json!({"status": message("a")}));
    fails(run.client().patch::<Widget>(rig.key("a"), status).status().await, ErrorKind::Forbidden, "widgets/status");
}

#[tokio::test]
async fn named_objects_are_cached_and_owned_with_no_right_to_any_other() {
    let rig = Rig::shared().await;
    for name in ["read", "private", "a-written"] {
        rig.other.create(secret(&rig, name)).await.unwrap();
    }
    let (run, mut puppet) = run_of(&rig, |it| {
        it.uses(Access::<Secret>::read().names(["read"]))
            .uses(Access::<Secret>::own().names(["owned"]))
            .uses(Access::<Secret>::delete().names(["a-written"]))
    })
    .await;
    run.own(secret(&rig, "owned")).await.unwrap();
    run.delete::<Secret>("a-written").await.unwrap();
    for freshness in [Freshness::Cached, Freshness::Latest] {
        assert_eq!(names(run.list::<Secret>().freshness(freshness).await), ["owned", "read"]);
    }
    fails(run.get::<Secret>("private").await, ErrorKind::Undeclared, "`.names(..)`");
    fails(run.patch::<Secret>("read", set_label("a", "1")).await, ErrorKind::Undeclared, "`.names(..)`");
    fails(run.create(secret(&rig, "owned")).await, ErrorKind::Undeclared, "use `apply`");
    let secrets = Api::<Secret>::namespaced(run.client().kube(), &rig.namespace);
    is_forbidden(secrets.get("private").await);
    is_forbidden(secrets.list(&Default::default()).await);
    run.done();
    rig.other_patches::<Secret>("read", json!({"stringData": {"a": "b"}})).await;
    puppet.next("a").await;
}

#[tokio::test]
async fn a_role_beyond_the_operators_rights_names_escalate_and_bind_which_then_allow_it() {
    for is_declared in [false, true] {
        let rig = Rig::shared().await;
        let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]});
        let role = |name| typed::<Role>(json!({"metadata": rig.meta(name), "rules": [rule]}));
        rig.other.create(role("given")).await.unwrap();
        let (run, _puppet) = run_of(&rig, |it| match it.owns::<Role>().owns::<RoleBinding>() {
            it if is_declared => it.uses(Access::<Role>::escalate()).uses(Access::<Role>::bind().names(["given"])),
            it => it,
        })
        .await;
        let target = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "given"});
        let binding = typed::<RoleBinding>(json!({"metadata": {"name": "b"}, "roleRef": target}));
        for result in [run.own(role("made")).await.map(drop), run.own(binding).await.map(drop)] {
            if is_declared {
                result.unwrap();
            } else {
                fails(result, ErrorKind::Forbidden, "`Access::<Role>::escalate()`");
            }
        }
    }
}

#[tokio::test]
async fn an_event_on_another_object_goes_to_its_namespace_once_that_is_declared() {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    let (map, secret) = (elsewhere.other_puts("m", "1").await, rig.other.create(secret(&rig, "s")).await.unwrap());
    let (run, _puppet) = run_of(&rig, |it| it.uses(Access::<ConfigMap>::events())).await;
    fails(
        run.event_on(&secret, Event::normal("Seen", "")),
        ErrorKind::Undeclared,
        "`.uses(Access::<Secret>::events())`",
    );
    run.event_on(&map, Event::normal("Seen", "hello")).unwrap();
    assert_eq!(elsewhere.note("Seen").await, "hello");
    let event: Arc<StoredEvent> = elsewhere.events("Seen").await.remove(0);
    let about = &event.involved_object;
    assert_eq!((about.kind.as_deref(), &about.uid), (Some("ConfigMap"), &map.uid()));
}

#[tokio::test]
async fn a_declaration_that_can_never_work_is_refused_at_the_start() {
    let rig = Rig::shared().await;
    for (access, remedy) in [
        (Access::<Secret>::list_live().names(["a"]), "`Access::read_live()`"),
        (Access::read().names([""; 0]), "names none"),
        (Access::write().by_label(), "`Access::own()`"),
        (Access::bind(), "a Role or a ClusterRole"),
    ] {
        let operator = Operator::new("test").controller(Puppet::new("puppet").0.uses(access));
        fails(operator.start(rig.options()).await, ErrorKind::Misuse, remedy);
    }
}
