use super::{
    program::{call, copier},
    *,
};
use evenkeel::{
    ErrorKind, Event, Plan, Progress, Propagation, Remote,
    k8s_openapi::api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Namespace, Pod, Secret, ServiceAccount},
    },
    kube::{Api, api::PostParams},
};
use std::sync::Mutex;

fn map(name: &str, data: Value) -> ConfigMap {
    typed(json!({"metadata": {"name": name, "labels": {"set": "a"}}, "data": data}))
}

fn deployment(name: &str, replicas: i32, image: &str) -> Deployment {
    let (labels, container) = (json!({"app": name}), json!({"name": "web", "image": image}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    typed(
        json!({"metadata": {"name": name}, "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}}),
    )
}

impl Rig {
    async fn with_a_widget() -> Self {
        let rig = Self::shared().await;
        rig.other.create(rig.widget("w")).await.unwrap();
        rig
    }

    /// Also asserts that each write was a dry run.
    async fn plan<S: Send + Sync + 'static>(&self, controller: Controller<Widget, S>) -> Plan {
        let operator = Operator::new("other").controller(controller.plannable());
        let plan = operator.plan(self.options().leader_elect(true).install_crds(true)).await.unwrap();
        for write in self.proxy.requests(Match::writes()) {
            let says_so = |text: &str| text.contains("dryRun=All") || text.contains(r#""dryRun":["All"]"#);
            let place = if write.method() == "DELETE" { str::from_utf8(write.body()).unwrap() } else { write.query() };
            assert!(says_so(place), "{write:?}");
        }
        plan
    }

    async fn really_run<S: Send + Sync + 'static>(&self, controller: Controller<Widget, S>) {
        let run = controller.run_once(&self.other, self.key("w")).await.unwrap();
        assert!(run.result().is_ok(), "{run:?}");
    }
}

/// Each change in one line.
fn headings(plan: &Plan) -> Vec<String> {
    let json = plan.to_json();
    let changes = json["runs"].as_array().unwrap().iter().flat_map(|run| run["changes"].as_array().unwrap());
    let line = |it: &Value| {
        let mark = if it["restartsPods"] == true { "!" } else { "" };
        format!("{} {} {}{mark}", it["action"], it["object"]["kind"], it["object"]["name"]).replace('"', "")
    };
    changes.map(line).collect()
}

#[tokio::test]
async fn an_upgrade_is_shown_field_by_field_and_nothing_is_stored() {
    let release = |is_new: bool| {
        let reconcile = move |_, cx: Context<Widget>| async move {
            cx.own(deployment("rolled", 1, if is_new { "web:2" } else { "web:1" })).await?;
            cx.own(deployment("scaled", if is_new { 3 } else { 1 }, "web:1")).await?;
            cx.own(map("same", json!({"a": "1"}))).await?;
            cx.own(map(if is_new { "new" } else { "old" }, json!({"a": "1"}))).await?;
            cx.prune::<ConfigMap>().await?;
            cx.set_status_fields(json!({"seen": i64::from(is_new)})).await?;
            cx.event(Event::normal("Ran", "it ran"));
            Ok(Action::done())
        };
        let controller = Controller::new("web", reconcile).owns::<Deployment>().owns::<ConfigMap>();
        if is_new {
            controller.finalizer("test.evenkeel.dev/held", async |_, _| Ok(Cleanup::finished()))
        } else {
            controller
        }
    };
    let rig = Rig::with_a_widget().await;
    rig.really_run(release(false)).await;
    let unchanged = rig.plan(release(false)).await;
    assert_eq!((unchanged.is_empty(), &*unchanged.to_string()), (true, "Ran 1 object. No change was found.\n"));

    let before = rig.other.get::<Widget>(rig.key("w")).await.unwrap();
    let plan = rig.plan(release(true)).await;
    let wanted = [
        "change Widget w",
        "change Deployment rolled!",
        "change Deployment scaled",
        "create ConfigMap new",
        "delete ConfigMap old",
    ];
    assert_eq!((headings(&plan), plan.restarts_pods()), (wanted.map(String::from).into(), true), "{plan}");
    for line in [
        r#"    + metadata.finalizers: ["test.evenkeel.dev/held"]"#,
        "    ~ status.seen: 0 -> 1",
        &format!("  change Deployment {}  RESTARTS PODS", rig.key("rolled")),
        r#"    ~ spec.template.spec.containers[name=web].image: "web:1" -> "web:2""#,
        "    ~ spec.replicas: 1 -> 3",
        r#"    + data.a: "1""#,
        "Ran 1 object. 1 to create, 3 to change, 0 to replace, 1 to delete. 1 change restarts Pods.",
    ] {
        assert!(plan.to_string().lines().any(|it| it == line), "no {line:?} in\n{plan}");
    }
    let scaled = json!([{"path": "spec.replicas", "before": 1, "after": 3, "hidden": false}]);
    assert_eq!(plan.to_json()["runs"][0]["changes"][2]["fields"], scaled);
    assert_eq!(json!(rig.other.get::<Widget>(rig.key("w")).await.unwrap()), json!(before));
    assert_eq!(rig.proxy.count(Match::resource("events")) + rig.proxy.count(Match::resource("leases")), 0);

    rig.really_run(release(true)).await;
    assert!(rig.plan(release(true)).await.is_empty());
}

/// Makes several writes to each object, and notes what it is shown after each.
async fn busy(_: Arc<Widget>, cx: Context<Widget, Arc<Mutex<Vec<Value>>>>) -> Result<Action, Failure> {
    let look = async |result: Result<(), Error>| {
        let shown = |map: &Arc<ConfigMap>| json!([map.name_any(), map.data, map.labels()]);
        let listed = cx.list::<ConfigMap>().labels([("set", "a")]).await?;
        let live = cx.get::<ConfigMap>("kept").freshness(Freshness::Latest).await?;
        let outside = cx.client().get::<ConfigMap>(Key::new(cx.key().namespace().unwrap(), "made")).await?;
        let replicas = cx.get::<Deployment>("d").await?.map(|it| it.spec.as_ref().unwrap().replicas);
        let widget = cx.get::<Widget>("w").await?.unwrap();
        let maps =
            json!([Vec::from_iter(listed.iter().map(shown)), live.as_ref().map(shown), outside.as_ref().map(shown)]);
        let seen =
            json!([result.err().map(|it| format!("{:?}", it.kind())), maps, replicas, widget.status, widget.labels()]);
        cx.state().lock().unwrap().push(seen);
        Ok::<_, Error>(())
    };
    let patch = async |name: &str, patch| look(cx.patch::<ConfigMap>(name, patch).await.map(drop)).await;
    for name in ["kept", "made"] {
        look(cx.own(map(name, json!({"a": "2", "b": "1"}))).await.map(drop)).await?;
        patch(name, Patch::merge(json!({"data": {"c": "1"}}))).await?;
        look(cx.own(map(name, json!({"a": "1"}))).await.map(drop)).await?;
        let seen = cx.get::<ConfigMap>(name).await?.unwrap();
        look(cx.edit(&seen, |it| drop(it.data.as_mut().unwrap().remove("c"))).await.map(drop)).await?;
        look(cx.edit(&seen, |it| it.data = None).await.map(drop)).await?;
        look(cx.create(map(name, json!({}))).await.map(drop)).await?;
        look(cx.own(map(name, json!({"a": "tried"}))).dry_run().await.map(drop)).await?;
    }
    patch("kept", Patch::merge(json!({"data": {"from": "x"}}))).await?;
    patch("kept", Patch::json(json!([{"op": "move", "from": "/data/from", "path": "/data/to"}]))).await?;
    patch("kept", Patch::merge(json!({"metadata": {"labels": {"set": "b"}}}))).await?;
    for name in ["made", "kept"] {
        look(cx.delete::<ConfigMap>(name).await.map(drop)).await?;
    }
    look(cx.own(map("kept", json!({"again": "1"}))).await.map(drop)).await?;
    look(cx.scale::<Deployment>("d", 4).await).await?;
    look(cx.set_status_fields(json!({"seen": 1})).await.map(drop)).await?;
    look(cx.patch::<Widget>("w", Patch::merge(json!({"metadata": {"labels": {"x": "y"}}}))).await.map(drop)).await?;
    look(cx.set_status_fields(json!({"message": "done"})).await.map(drop)).await?;
    Ok(Action::done())
}

#[tokio::test]
async fn a_planned_run_is_shown_just_what_a_real_one_is() {
    let rig = Rig::with_a_widget().await;
    let first = async |_, cx: Context<Widget>| {
        cx.own(map("kept", json!({"a": "1"}))).await?;
        cx.own(deployment("d", 1, "web")).await.map(|_| Action::done()).map_err(Into::into)
    };
    rig.really_run(Controller::new("busy", first).owns::<ConfigMap>().owns::<Deployment>()).await;
    let [planned, real] = [(); 2].map(|()| Arc::<Mutex<Vec<Value>>>::default());
    let controller = |seen: &Arc<_>| {
        let controller =
            Controller::with_state("busy", Arc::clone(seen), busy).owns::<ConfigMap>().owns::<Deployment>();
        controller.uses(Access::<Deployment>::scale()).writes::<ConfigMap>().writes::<Widget>()
    };
    let plan = rig.plan(controller(&planned)).await;
    assert_eq!(headings(&plan), ["replace ConfigMap kept", "change Deployment d", "change Widget w"], "{plan}");
    rig.really_run(controller(&real)).await;
    let [planned, real] = [planned, real].map(|seen| seen.lock().unwrap().clone());
    assert_eq!((planned.len(), real.len()), (24, 24), "{plan}");
    for (step, (planned, real)) in planned.iter().zip(&real).enumerate() {
        assert_eq!(planned, real, "step {step}");
    }
}

#[tokio::test]
async fn no_run_is_shown_what_another_has_planned() {
    let rig = Rig::with_a_widget().await;
    rig.other.create(rig.widget("x")).await.unwrap();
    let reconcile = async |_, cx: Context<Widget>| {
        assert!(cx.get::<ConfigMap>("shared").await?.is_none());
        cx.own(map("shared", json!({}))).await?;
        Ok(Action::done())
    };
    let plan = rig.plan(Controller::new("one", reconcile).owns::<ConfigMap>().workers(1)).await;
    assert_eq!(headings(&plan), ["create ConfigMap shared"; 2], "{plan}");
}

#[tokio::test]
async fn what_has_no_dry_run_is_not_done_and_is_told() {
    let rig = Rig::with_a_widget().await;
    let pod: Pod = typed(json!({"metadata": rig.meta("p"), "spec": {"containers": [{"name": "a", "image": "a"}]}}));
    rig.other.patch::<ServiceAccount>(rig.key("default"), Patch::apply(json!({}))).await.unwrap();
    rig.other.create(pod).await.unwrap();
    let reconcile = async |_, cx: Context<Widget>| {
        assert!(cx.is_plan());
        let namespace = cx.key().namespace().unwrap();
        let maps = Api::<ConfigMap>::namespaced(cx.client().kube(), namespace);
        assert!(maps.get_opt("raw").await?.is_none());
        let refusal = maps.create(&PostParams::default(), &map("raw", json!({}))).await.unwrap_err();
        assert!(format!("{refusal:?}").contains("a plan stores nothing"), "{refusal:?}");
        let exec =
            http::Request::get(format!("/api/v1/namespaces/{namespace}/pods/p/exec")).header("upgrade", "websocket");
        assert!(cx.client().kube().request_text(exec.body(Vec::new())?).await.is_err());
        let proxied = cx.patch::<Pod>("p", Patch::merge(json!({}))).subresource("proxy").await;
        assert_eq!(proxied.unwrap_err().kind(), ErrorKind::Misuse);
        let work = cx.background::<(), _>("backup", 1, || -> std::future::Ready<_> { panic!("it was started") });
        assert!(matches!(work, Progress::Running));
        cx.client().patch::<ConfigMap>(Key::new(namespace, "aside"), Patch::apply(json!({"data": {"a": "1"}}))).await?;
        cx.evict(&cx.get::<Pod>("p").await?.unwrap()).await?;
        Err("it went\nwrong".into())
    };
    let controller = Controller::new("wild", reconcile).reads::<Pod>().uses(Access::<Pod>::evict());
    let plan = rig.plan(controller.uses(Access::<Pod>::subresource("proxy", &["patch"]))).await;
    assert_eq!(headings(&plan), ["create ConfigMap aside", "delete Pod p!"], "{plan}");
    for words in [
        "cannot foresee: it would send POST /api/v1/namespaces/",
        "pods/p/exec through `kube()`",
        "the subresource proxy has no dry run",
        "it would start the background work \"backup\"",
        "  the run failed: it went\\nwrong\n",
        "1 run failed, so more may change",
    ] {
        assert!(plan.to_string().contains(words), "no {words:?} in\n{plan}");
    }
    assert!(
        rig.proxy
            .requests(Match::any())
            .iter()
            .all(|it| !it.path().ends_with("/exec") && !it.path().ends_with("/proxy"))
    );
    assert!(rig.other.get::<Pod>(rig.key("p")).await.unwrap().is_some());
}

#[tokio::test]
async fn a_secrets_values_are_hidden_wherever_they_are_copied() {
    let rig = Rig::with_a_widget().await;
    let secret = |value: &str| json!({"metadata": {"name": "own"}, "stringData": {"password": value, "odd": format!("{}\"\\", &value[1..])}});
    rig.other
        .patch::<Secret>(rig.key("given"), Patch::apply(json!({"stringData": {"token": "sesame-42\n"}})))
        .await
        .unwrap();
    let release = |password: &'static str| {
        let reconcile = move |_, cx: Context<Widget>| async move {
            cx.own::<Secret>(typed(secret(password))).await?;
            let given = cx.get::<Secret>("given").await?.unwrap();
            let token = str::from_utf8(&given.data.as_ref().unwrap()["token"].0)?.trim();
            let data = json!({"url": format!("db://app:{password}@db"), "open": password.len().to_string(),
                "file": json!({"key": format!("{}\"\\", &password[1..])}).to_string()});
            cx.own(map("copies", data)).await?;
            if cx.is_plan() { Err(format!("{token} was refused").into()) } else { Ok(Action::done()) }
        };
        Controller::new("keys", reconcile).owns::<Secret>().owns::<ConfigMap>()
    };
    rig.really_run(release("hunter2")).await;
    let plan = rig.plan(release("swordfish")).await;
    let shown = format!("{plan}{}", plan.to_json());
    for value in ["unter2", "wordfish", "aHVudGVyMg", "c3dvcmRmaXNo", "sesame"] {
        assert!(!shown.contains(value), "{value} is in\n{shown}");
    }
    for line in
        ["~ data.password: (hidden) -> (hidden)", "~ data.url: (hidden) -> (hidden)", r#"~ data.open: "7" -> "9""#]
    {
        assert!(shown.contains(line), "no {line:?} in\n{shown}");
    }
}

#[tokio::test]
async fn children_are_planned_in_a_namespace_that_is_only_planned_and_in_another_cluster() {
    let rig = Rig::with_a_widget().await;
    let config = rig.proxy.config();
    let reconcile = move |_, cx: Context<Widget>| {
        let config = config.clone();
        async move {
            let (far, name) =
                (cx.cluster(Remote::config("far", config)).await?, format!("{}-new", cx.key().namespace().unwrap()));
            far.own::<Namespace>(typed(json!({"metadata": {"name": name}}))).await?;
            far.own::<ConfigMap>(typed(json!({"metadata": {"name": "inside", "namespace": name}}))).await?;
            assert_eq!(far.list::<ConfigMap>().owned().await?.len(), 1);
            assert!(
                Api::<ConfigMap>::namespaced(far.client().kube(), &name)
                    .delete("x", &Default::default())
                    .await
                    .is_err()
            );
            assert_eq!(cx.prune_all().await?, 0);
            Ok(Action::done())
        }
    };
    let plan = rig.plan(Controller::new("far", reconcile).owns_remotely()).await;
    let wanted =
        ["change Widget w".into(), format!("create Namespace {}-new", rig.namespace), "create ConfigMap inside".into()];
    assert_eq!((headings(&plan), &plan.to_json()["summary"]["failedRuns"]), (wanted.into(), &json!(0)), "{plan}");
    assert!(plan.to_string().contains("inside in the cluster far  (the server could not check it)"), "{plan}");
}

#[tokio::test]
async fn a_replaced_workload_and_a_finished_cleanup_are_shown() {
    let rig = Rig::with_a_widget().await;
    let release = |app: &'static str| {
        let reconcile = move |_, cx: Context<Widget>| async move {
            let child = Deployment { metadata: typed(json!({"name": "d"})), ..deployment(app, 1, "web") };
            cx.own(child).recreate_if_immutable(Propagation::Background).await?;
            Ok(Action::done())
        };
        Controller::new("web", reconcile)
            .owns::<Deployment>()
            .finalizer("test.evenkeel.dev/held", async |_, _| Ok(Cleanup::finished()))
    };
    rig.really_run(release("old")).await;
    let plan = rig.plan(release("new")).await;
    assert_eq!(headings(&plan), ["replace Deployment d!"], "{plan}");
    let fields = plan.to_json()["runs"][0]["changes"][0]["fields"].take();
    let paths = Vec::from_iter(
        fields.as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()).filter(|it| it.starts_with("spec")),
    );
    assert_eq!(paths, ["spec.selector.matchLabels.app", "spec.template.metadata.labels.app"]);

    rig.other.delete::<Widget>(rig.key("w")).await.unwrap();
    assert_eq!(headings(&rig.plan(release("new")).await), ["delete Widget w"]);
    assert!(rig.other.get::<Widget>(rig.key("w")).await.unwrap().is_some());
}

#[tokio::test]
async fn only_a_controller_that_allows_it_is_run() {
    let rig = Rig::with_a_widget().await;
    let wild =
        || Operator::new("test").controller(Controller::<Widget>::new("wild", async |_, _| panic!("it was run")));
    let refusal = wild().plan(rig.options()).await.unwrap_err().to_string();
    assert!(refusal.contains("add `.plannable()`"), "{refusal}");
    let plan = wild().controller(copier()).plan(rig.options()).await.unwrap().to_json();
    assert_eq!((&plan["controllersLeftOut"], &plan["summary"]["failedRuns"]), (&json!(["wild"]), &json!(0)));
}

#[tokio::test]
async fn the_command_exits_with_3_for_a_change_and_keeps_its_progress_out_of_the_json() {
    let rig = Rig::shared().await;
    let (crd, kubeconfig) = (json!(Widget::crd()), rig.kubeconfig_flag());
    let args = ["--leader-elect", &kubeconfig, "plan", "--namespace", &rig.namespace, "--output", "json"];
    assert_eq!(call(&crd, &args).await.status, 0);
    rig.other.create(rig.widget("w")).await.unwrap();
    let printed = call(&crd, &args).await;
    assert!(printed.status == 3 && printed.log.contains("1 of 1"), "{printed:?}");

    // Scripts rely on each of these names.
    let plan: Value = serde_json::from_str(&printed.out).unwrap();
    let summary = json!({
        "runs": 1, "create": 1, "change": 0, "replace": 0, "delete": 0,
        "restartsPods": 0, "failedRuns": 0, "unforeseenRuns": 0,
    });
    assert_eq!((&plan["version"], &plan["summary"]), (&json!(1), &summary));
    let change = &plan["runs"][0]["changes"][0];
    for (part, members) in [
        (&plan, "controllersLeftOut runs summary version"),
        (&plan["runs"][0], "changes controller failure primary unforeseen"),
        (&plan["runs"][0]["primary"], "apiVersion kind name namespace"),
        (change, "action checkedByServer cluster fields object restartsPods"),
        (&change["fields"][0], "after hidden path"),
    ] {
        assert!(members.split(' ').all(|name| part.get(name).is_some()), "{part} lacks one of: {members}");
    }
}

#[tokio::test]
async fn writes_that_take_two_steps_still_show_their_restarts() {
    let release = |image: &'static str| {
        let reconcile = move |_, cx: Context<Widget>| async move {
            let is_new = image == "new";
            let edited = |name: &str, pointer: &str, value: Value| {
                let mut object = json!(deployment(name, 1, image));
                object["spec"]["strategy"] = json!({});
                *object.pointer_mut(pointer).unwrap() = value;
                typed::<Deployment>(object)
            };
            let reselected = Deployment { metadata: typed(json!({"name": "orphaned"})), ..deployment(image, 1, image) };
            cx.own(reselected).recreate_if_immutable(Propagation::Orphan).await?;
            cx.own(edited("repaired", "/spec/strategy", if is_new { json!({"type": "Recreate"}) } else { json!({}) }))
                .await?;
            cx.own(deployment("patched", 1, image)).await?;
            let sidecar = json!({"spec": {"template": {"spec": {"containers": [{"name": "side", "image": "side"}]}}}});
            cx.patch::<Deployment>("patched", Patch::strategic(sidecar)).await?;
            let env = json!([if is_new { json!({"name": "PW"}) } else { json!({"name": "PW", "value": "hunter2"}) }]);
            cx.own(edited(
                "env",
                "/spec/template/spec/containers/0",
                json!({"name": "web", "image": "web", "env": env}),
            ))
            .await?;
            Ok(Action::done())
        };
        Controller::new("web", reconcile).owns::<Deployment>().writes::<Deployment>()
    };
    let rig = Rig::with_a_widget().await;
    rig.really_run(release("old")).await;
    let plan = rig.plan(release("new")).await;
    let wanted = [
        "replace Deployment orphaned!",
        "change Deployment repaired!",
        "change Deployment patched!",
        "change Deployment env!",
    ];
    assert_eq!(
        (headings(&plan), &plan.to_json()["summary"]["failedRuns"]),
        (wanted.map(String::from).into(), &json!(0)),
        "{plan}"
    );
    assert!(!plan.to_string().contains("hunter2"), "{plan}");
}

#[tokio::test]
async fn writes_that_overlap_are_both_planned() {
    let rig = Rig::with_a_widget().await;
    rig.other.create(rig.config_map("m", "1")).await.unwrap();
    let reconcile = async |_, cx: Context<Widget>| {
        let key = Key::new(cx.key().namespace().unwrap(), "m");
        let set = |name: &str| cx.client().patch::<ConfigMap>(&key, Patch::merge(json!({"data": {name: "1"}})));
        tokio::try_join!(set("a"), set("b"), set("c"))?;
        Ok(Action::done())
    };
    let plan = rig.plan(Controller::new("both", reconcile)).await;
    assert_eq!(plan.to_json()["runs"][0]["changes"][0]["fields"].as_array().unwrap().len(), 3, "{plan}");
}
