use super::{gatekeeper, options, start};
use crate::{
    http::{get, loopback, metric},
    support::{Rig, Widget},
};
use evenkeel::{
    Access, Admission, ErrorKind, Operation, Operator, Patch, Review, Verdict,
    k8s_openapi::{
        api::core::v1::{ConfigMap, Pod, Secret},
        apimachinery::pkg::apis::meta::v1::ObjectMeta,
    },
    kube::{Resource, ResourceExt},
};
use evenkeel_test::{Match, eventually};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::time::Duration;

#[tokio::test]
async fn a_validating_webhook_is_told_who_does_what_to_which_objects() {
    let rig = Rig::shared().await;
    let tell = Admission::validate("tell", async |review: Review<Widget>| {
        let (before, after) = (review.before().map(|widget| widget.spec.size), review.object().spec.size);
        let masters = review.user().groups.iter().flatten().any(|group| group == "system:masters");
        Ok(Verdict::deny(format!(
            "{:?} {before:?} {after} dry={} admin={masters}",
            review.operation(),
            review.is_dry_run()
        )))
    });
    let mut watched = rig.widget("watched");
    watched.labels_mut().insert("watched".into(), "yes".into());
    rig.other.create(watched.clone()).await.unwrap();
    let tell = tell.operations([Operation::Create, Operation::Update, Operation::Delete]).labels("watched");
    start(&rig, gatekeeper(&rig).admission(tell), options(&rig)).await;

    rig.other.create(rig.widget("unlabelled")).await.unwrap();
    let errors = [
        rig.other.create(watched).dry_run().await.unwrap_err(),
        rig.other.patch::<Widget>(rig.key("watched"), Patch::merge(json!({"spec": {"size": 2}}))).await.unwrap_err(),
        rig.other.delete::<Widget>(rig.key("watched")).await.unwrap_err(),
    ];
    let told = ["Create None 0 dry=true", "Update Some(0) 2 dry=false", "Delete Some(0) 0 dry=false"];
    for (error, told) in errors.iter().zip(told) {
        assert!(
            error.kind() == ErrorKind::Forbidden && error.to_string().contains(&format!("{told} admin=true")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_mutation_keeps_the_fields_that_its_type_lacks() {
    #[derive(Clone, Deserialize, Serialize, Resource)]
    #[resource(inherit = Pod)]
    struct Images {
        metadata: ObjectMeta,
        spec: Spec,
    }
    #[derive(Clone, Deserialize, Serialize)]
    struct Spec {
        containers: Vec<Container>,
    }
    #[derive(Clone, Deserialize, Serialize)]
    struct Container {
        name: String,
        image: String,
    }
    let rig = Rig::shared().await;
    let mirror = Admission::mutate("mirror", async |review: Review<Images>| {
        Ok(review.edit(|pod| {
            pod.labels_mut().insert("a/b".into(), "c".into());
            pod.spec.containers[0].image.insert_str(0, "mirror/");
            pod.spec.containers.insert(0, Container { name: "sidecar".into(), image: "proxy".into() });
        }))
    });
    start(&rig, gatekeeper(&rig).admission(mirror), options(&rig)).await;

    let spec = json!({"hostname": "kept", "containers": [{"name": "app", "image": "app", "args": ["kept"]}]});
    let pod = Pod { metadata: rig.meta("pod"), spec: serde_json::from_value(spec).unwrap(), status: None };
    let mutated = async || {
        Some(rig.other.create(pod.clone()).dry_run().await.unwrap()).filter(|pod| pod.labels().contains_key("a/b"))
    };
    let spec = json!(eventually("the mutation", mutated).await.spec);
    let app = &spec["containers"][1];
    assert_eq!(
        json!([spec["hostname"], spec["containers"][0]["name"], app["image"], app["args"]]),
        json!(["kept", "sidecar", "mirror/app", ["kept"]])
    );
    assert_eq!(spec["containers"][0].get("args"), None);
}

#[tokio::test]
async fn a_handler_that_fails_panics_or_edits_without_leave_fails_its_one_call() {
    let rig = Rig::shared().await;
    let moody = |name: &'static str| {
        let moody = Admission::validate(name, async |review: Review<Widget>| match &*review.object().spec.note {
            "fail" => Err("out of ink".into()),
            "panic" => panic!("out of ink"),
            "edit" => Ok(review.edit(|widget| widget.spec.size = 1)),
            "hang" => std::future::pending().await,
            _ => Ok(Verdict::allow().warn("two\nlines")),
        });
        moody.labels([("hook", name)])
    };
    let open = moody("open").fail_open().timeout(Duration::from_secs(1));
    let operator = start(&rig, gatekeeper(&rig).admission(moody("closed")).admission(open), options(&rig)).await;
    let create = async |hook: &str, note: &str| {
        // Not through evenkeel's client, which would repeat a 500.
        let api = evenkeel::kube::Api::<Widget>::namespaced(rig.other.kube(), &rig.namespace);
        let mut object = rig.widget(&format!("{hook}-{note}"));
        object.labels_mut().insert("hook".into(), hook.into());
        object.spec.note = note.into();
        api.create(&Default::default(), &object).await.map(drop).map_err(|error| error.to_string())
    };
    for (note, reason) in [("fail", "out of ink"), ("panic", "it panicked: out of ink"), ("edit", "Admission::mutate")]
    {
        let error = create("closed", note).await.unwrap_err();
        assert!(error.contains(reason), "{error}");
        create("open", note).await.unwrap();
    }
    create("open", "hang").await.unwrap();
    create("closed", "fine").await.unwrap();
    let calls = |code| {
        format!(
            r#"controller_runtime_webhook_requests_total{{code="{code}",webhook="/validate/widgets.test.evenkeel.dev/closed"}}"#
        )
    };
    assert_eq!((metric(&operator, &calls(500)), metric(&operator, &calls(200))), (3.0, 1.0));
    eventually("no call in flight", async || {
        (metric(&operator, "controller_runtime_webhook_requests_in_flight") == 0.0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_object_that_does_not_decode_is_denied_without_quoting_a_secret() {
    #[derive(Clone, Deserialize, Resource)]
    #[resource(inherit = Secret)]
    struct Numbers {
        metadata: ObjectMeta,
        #[serde(rename = "data")]
        _data: std::collections::BTreeMap<String, u8>,
    }
    let rig = Rig::shared().await;
    let numbers = Admission::validate("numbers", async |_: Review<Numbers>| Ok(Verdict::allow()));
    start(&rig, gatekeeper(&rig).admission(numbers), options(&rig)).await;
    let secret = Patch::apply(json!({"data": {"pin": "bWFya2Vk"}}));
    let error = rig.other.patch::<Secret>(rig.key("a"), secret).await.unwrap_err().to_string();
    assert!(error.contains("does not decode as `Numbers`: data.pin") && !error.contains("bWFya2Vk"), "{error}");
}

#[tokio::test]
async fn a_process_that_serves_a_webhook_is_ready_and_answers_while_its_caches_are_not() {
    let rig = Rig::shared().await;
    let _unsynced = rig.proxy.mute(Match::list("configmaps"));
    let key = rig.key("reason");
    rig.other.create(rig.config_map("reason", "gate")).await.unwrap();
    let gate = Admission::validate("gate", move |review: Review<Widget>| {
        let reason = review.client().get::<ConfigMap>(&key);
        async move { Ok(Verdict::deny(&reason.await?.unwrap().data.as_ref().unwrap()["value"])) }
    });
    let operator = Operator::new(&rig.namespace).uses(Access::<ConfigMap>::read()).admission(gate);
    let operator = operator.start(options(&rig).probe_address(loopback())).await.unwrap();
    eventually("the webhook to be called", async || super::is_called(&rig).await.then_some(())).await;
    assert_eq!(get(operator.probe_address().unwrap(), "/readyz").await.unwrap().0, 200);
    assert_eq!(operator.client().caches()[0].last_contact(), None);
}

#[tokio::test]
async fn a_webhook_that_the_server_would_refuse_is_reported_at_start() {
    let rig = Rig::shared().await;
    let hook = |name: &str| Admission::validate(name, async |_: Review<Widget>| Ok(Verdict::allow()));
    for (webhook, fault) in [
        (hook("a/b"), "its name must be"),
        (hook("gate"), "two webhooks have the path"),
        (hook("a").operations([]), "names none"),
        (hook("a").timeout(Duration::from_secs(31)), "1 to 30 s"),
        (hook("a").labels("size>1"), "cannot use < or >"),
        (hook("a").namespace_labels("a b"), "selector is not valid"),
    ] {
        let error = gatekeeper(&rig).admission(webhook).start(options(&rig)).await.unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
}
