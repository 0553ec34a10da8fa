//! One cache, read and written through different Rust types.

use super::helpers::*;
use evenkeel::{
    k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::ObjectMeta},
    kube::Resource,
};
use serde::{Deserialize, Serialize};

#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = Deployment)]
struct Images {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Spec {
    template: Template,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Template {
    spec: Containers,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Containers {
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Container {
    name: String,
    image: String,
}

#[tokio::test]
async fn an_edit_through_a_narrower_type_keeps_what_it_does_not_model_even_inside_lists() {
    let rig = Rig::shared().await;
    let kind = Kind::of::<Images>();
    let containers = json!([{"name": "c", "image": "0", "args": ["kept"]}]);
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": containers}});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": {"a": "b"}}, "template": template});
    rig.other.create(rig.dynamic("d", json!({"spec": spec}))).kind(&kind).await.unwrap();
    for (image, metadata_only) in [("1", None), ("2", Some(false)), ("3", Some(true))] {
        let client = match metadata_only {
            None => rig.uncached().await,
            Some(false) => rig.caching(rig.watch_of::<Images>()).await,
            Some(true) => rig.caching(rig.watch_of::<Images>().metadata_only()).await,
        };
        let seen = client.get::<Images>(rig.key("d")).await.unwrap().unwrap();
        client.edit(&seen, |images| images.spec.template.spec.containers[0].image = image.into()).await.unwrap();
        let whole = client.get::<DynamicObject>(rig.key("d")).kind(&kind).await.unwrap().unwrap();
        let container = &whole.data["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(
            json!([whole.data["spec"]["replicas"], container["image"], container["args"]]),
            json!([3, image, ["kept"]])
        );
    }
}

#[tokio::test]
async fn a_dynamic_object_takes_every_verb_once_it_is_given_its_kind() {
    let rig = Rig::shared().await;
    let kind = Kind::of::<Widget>();
    let client = rig.caching(rig.watch_of::<DynamicObject>().kind(&kind)).await;
    let _held = rig.proxy.hold(Match::watch("widgets"));
    let sized = |size: i64| json!({"spec": {"size": size}});
    let size = async || client.get::<Widget>(rig.key("a")).await.unwrap().map(|widget| widget.spec.size);
    fails(client.get::<DynamicObject>(rig.key("a")).await, ErrorKind::Misuse, ".kind(&kind)");
    fails(client.create(rig.dynamic("a", sized(1))).await, ErrorKind::Misuse, ".kind(&kind)");

    client.create(rig.dynamic("a", sized(1))).kind(&kind).await.unwrap();
    assert_eq!(size().await, Some(1));
    let seen = client.apply(rig.dynamic("a", sized(2))).kind(&kind).force(true).await.unwrap();
    assert_eq!(size().await, Some(2));
    let seen = client.edit(&seen, |object| object.data["spec"]["size"] = 3.into()).kind(&kind).await.unwrap();
    assert_eq!(size().await, Some(3));
    client.replace(DynamicObject::clone(&seen).data(sized(4))).kind(&kind).await.unwrap();
    assert_eq!(size().await, Some(4));
    client.patch::<DynamicObject>(rig.key("a"), Patch::merge(sized(5))).kind(&kind).await.unwrap();
    assert_eq!(size().await, Some(5));
    assert_eq!(names(client.list::<DynamicObject>().kind(&kind).await), ["a"]);
    let wait = client.wait_for::<DynamicObject>(rig.key("a"), |object| object.is_some());
    assert_eq!(wait.kind(&kind).timeout(PATIENCE).await.unwrap().unwrap().data["spec"]["size"], 5);
    client.delete::<DynamicObject>(rig.key("a")).kind(&kind).await.unwrap();
    assert_eq!(size().await, None);
}

#[tokio::test]
async fn a_dynamic_object_is_the_same_from_a_get_a_list_and_a_cache() {
    let rig = Rig::shared().await;
    let kind = Kind::of::<ConfigMap>();
    rig.other_puts("a", "1").await;
    let got = rig.other.get::<DynamicObject>(rig.key("a")).kind(&kind).await.unwrap().unwrap();
    assert_eq!(got.types.as_ref().unwrap().kind, "ConfigMap");
    for client in [rig.uncached().await, rig.caching_maps().await] {
        let listed = client.list::<DynamicObject>().kind(&kind).namespace(&rig.namespace).await.unwrap();
        assert_eq!(listed.iter().next(), Some(&got));
    }
}

#[tokio::test]
async fn metadata_is_read_and_written_without_harm_to_the_body() {
    type Meta = PartialObjectMeta<ConfigMap>;
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    rig.other_puts("a", "1").await;
    let seen = client.get::<Meta>(rig.key("a")).await.unwrap().unwrap();
    assert_eq!(names(client.list::<Meta>().namespace(&rig.namespace).await), ["a"]);
    assert_eq!(rig.proxy.count(Match::any().metadata_only(false)), 0);

    client.edit(&seen, |meta| drop(meta.labels_mut().insert("edited".into(), "1".into()))).await.unwrap();
    let applied = Meta { metadata: rig.labelled_map("a", ("applied", "1")).metadata, ..Meta::default() };
    client.apply(applied).await.unwrap();
    let seen = client.patch::<Meta>(rig.key("a"), set_label("patched", "1")).await.unwrap();
    fails(client.replace(Meta::clone(&seen)).await, ErrorKind::Misuse, "would erase the rest");
    let whole = client.get::<ConfigMap>(rig.key("a")).await.unwrap().unwrap();
    assert_eq!((value(&whole), whole.labels().len()), ("1", 3));
    assert_eq!(client.delete::<Meta>(rig.key("a")).await.unwrap(), Deleted::Gone);
    assert_eq!(rig.value_in(&client, "a").await, None);
}

#[tokio::test]
async fn metadata_and_bodies_come_from_one_cache_so_neither_runs_ahead() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS).metadata_only(false));
    client.create(rig.config_map("a", "1")).await.unwrap();
    rig.other_puts("a", "2").await;
    let meta = client.get::<PartialObjectMeta<ConfigMap>>(rig.key("a")).await.unwrap().unwrap();
    assert_eq!(meta.metadata, client.get::<ConfigMap>(rig.key("a")).await.unwrap().unwrap().metadata);
    assert_eq!((rig.proxy.count(Match::watch(MAPS)), rig.proxy.count(Match::get(MAPS))), (1, 0));
}
