//! Objects that do not decode, and the largest and deepest that the server accepts.

use super::helpers::*;
use evenkeel::{Index, k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta, kube::Resource};
use serde::Deserialize;

/// A Widget whose size cannot be negative, though the schema allows it.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Widget)]
struct Unsigned {
    metadata: ObjectMeta,
    spec: UnsignedSpec,
}

#[derive(Clone, Debug, Deserialize)]
struct UnsignedSpec {
    size: u32,
}

#[tokio::test]
async fn an_object_that_does_not_decode_harms_no_other_is_named_and_never_reads_as_absent() {
    static BY_SIZE: Index<Unsigned> = Index::new("size", |widget| vec![widget.spec.size.to_string()]);
    let rig = Rig::shared().await;
    let put = |name, size: i64| rig.other.patch::<Widget>(rig.key(name), Patch::apply(json!({"spec": {"size": size}})));
    put("early", -1).await.unwrap();
    let client = rig.caching(rig.watch_of::<Unsigned>().index(&BY_SIZE)).await;
    let until_present = |name| client.wait_for::<Unsigned>(rig.key(name), |widget| widget.is_some()).timeout(PATIENCE);
    put("late", -2).await.unwrap();
    put("good", 1).await.unwrap();
    until_present("good").await.unwrap();

    for name in ["early", "late"] {
        let error = fails(client.get::<Unsigned>(rig.key(name)).await, ErrorKind::Undecodable, "spec.size");
        assert!(error.to_string().contains(&rig.key(name).to_string()), "{error}");
        fails(until_present(name).await, ErrorKind::Undecodable, name);
    }
    for freshness in [Freshness::Cached, Freshness::Latest] {
        let list = || client.list::<Unsigned>().freshness(freshness.clone());
        fails(list().await, ErrorKind::Undecodable, "early");
        fails(list().index(&BY_SIZE, "1").await, ErrorKind::Undecodable, "early");
        let listing = list().skip_undecodable().await.unwrap();
        assert_eq!((listing.len(), listing.undecodable().len()), (1, 2));
    }
    assert_eq!(names(client.list::<Widget>().await), ["early", "good", "late"]);
    let written = client.patch::<Unsigned>(rig.key("late"), set_label("a", "b")).await;
    fails(written, ErrorKind::Undecodable, "the write succeeded");

    assert_eq!(client.delete::<Unsigned>(rig.key("late")).await.unwrap(), Deleted::Gone);
    put("early", 2).await.unwrap();
    put("mark", 3).await.unwrap();
    until_present("mark").await.unwrap();
    assert_eq!(names(client.list::<Unsigned>().await), ["early", "good", "mark"]);
    assert_eq!(names(client.list::<Unsigned>().index(&BY_SIZE, "2").await), ["early"]);
}

#[tokio::test]
async fn the_largest_objects_pass_through_lists_watches_and_writes_and_larger_ones_are_invalid() {
    let rig = Rig::shared().await;
    // JSON writes each of these as six bytes.
    let mut widget = rig.widget("listed");
    widget.spec.note = "<".repeat(250_000);
    let text = "<".repeat(1 << 20);
    rig.other.create(widget.clone()).await.unwrap();
    let builder = rig.builder().cache(rig.watch_of::<Widget>()).cache(rig.watch_of::<ConfigMap>());
    let client = builder.connect().await.unwrap();
    assert!(client.get::<Widget>(rig.key("listed")).await.unwrap().unwrap().spec == widget.spec);

    rig.other.create(rig.config_map("a", &text)).await.unwrap();
    rig.until_value(&client, "a", Some(&text)).await;
    assert!(rig.value_in(&rig.other, "a").await == Some(text));
    let sized = |size| Widget { spec: WidgetSpec { size: 0, note: "x".repeat(size) }, ..rig.widget("watched") };
    rig.other.create(sized(1_570_000)).await.unwrap();
    let watched = client.wait_for::<Widget>(rig.key("watched"), |widget| widget.is_some()).timeout(PATIENCE);
    assert_eq!(watched.await.unwrap().unwrap().spec.note.len(), 1_570_000);

    for (size, words) in [(1_600_000, "too large"), (2_200_000, "larger than max"), (3_200_000, "413")] {
        fails(client.create(sized(size)).await.map(drop), ErrorKind::Invalid, words);
    }
    assert_eq!(rig.proxy.count(Match::create("widgets")), 3, "none is repeated");
}

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Widget)]
struct Shallow {
    metadata: ObjectMeta,
    note: String,
}

#[tokio::test]
async fn the_deepest_objects_are_cached_and_can_be_read_through_a_type_that_skips_the_depth() {
    let rig = Rig::shared().await;
    let (kind, definition) = rig.loose_kind();
    rig.cluster.install_crd(definition).await.unwrap();
    // Kubernetes 1.30 cannot list anything deeper. Nested objects make `managedFields` as deep.
    let arrays = ["[".repeat(9990), "]".repeat(9990)].concat();
    let objects = [r#"{"a":"#.repeat(200), "1".into(), "}".repeat(200)].concat();
    let put = async |name: &str, deep: &str| {
        let head = format!(r#""apiVersion":"{}","kind":"Blob","metadata":{{"name":"{name}"}}"#, kind.api_version());
        let body = format!(r#"{{{head},"note":"read","deep":{deep}}}"#);
        rig.post_raw(&kind, "application/json", body.into()).await.unwrap();
    };
    put("arrays-listed", &arrays).await;
    put("objects-listed", &objects).await;
    let watch = || rig.watch_of::<DynamicObject>().kind(&kind);
    let clients = [rig.caching(watch()).await, rig.caching(watch().metadata_only()).await, rig.uncached().await];
    put("arrays-watched", &arrays).await;
    put("objects-watched", &objects).await;
    put("plain", "1").await;

    for client in &clients {
        let plain = async || client.get::<DynamicObject>(rig.key("plain")).kind(&kind).await.unwrap();
        eventually("the last object", plain).await;
        let listing = client.list::<DynamicObject>().kind(&kind).skip_undecodable().await.unwrap();
        assert_eq!((listing.len(), listing.undecodable().len()), (1, 4));
        let shallow = client.list::<Shallow>().kind(&kind).await.unwrap();
        assert_eq!(shallow.iter().map(|blob| &blob.note).collect::<Vec<_>>(), ["read"; 5]);
        assert_eq!(client.list::<PartialObjectMeta<Widget>>().kind(&kind).await.unwrap().len(), 5);
    }
    let patch = clients[0].patch::<PartialObjectMeta<Widget>>(rig.key("arrays-listed"), set_label("a", "b"));
    assert_eq!(patch.kind(&kind).await.unwrap().labels().len(), 1);
    assert_eq!(clients[0].delete::<Shallow>(rig.key("arrays-listed")).kind(&kind).await.unwrap(), Deleted::Gone);
}

#[tokio::test]
async fn an_object_whose_metadata_is_not_utf_8_does_not_stop_its_kind() {
    let rig = Rig::shared().await;
    // Only a client that writes protobuf can store this. The server does not check an owner's name.
    let is_controller = vec![6 << 3, 1];
    let owner = [field(1, "Pod"), field(3, b"caf\xe9"), field(4, "uid"), field(5, "v1"), is_controller].concat();
    let data = field(2, [field(1, "value"), field(2, "1")].concat());
    let map = [field(1, [field(1, "odd"), field(13, owner)].concat()), data].concat();
    let watching = rig.caching_maps().await;
    rig.post_raw(&Kind::of::<ConfigMap>(), PROTOBUF, envelope("ConfigMap", &map)).await.unwrap();
    let stored = rig.other.get::<ConfigMap>(rig.key("odd")).await.unwrap().unwrap();
    assert_eq!(stored.owner_references()[0].name, "caf\u{fffd}");

    let listing = rig.builder().cache(rig.watch_of::<ConfigMap>()).cache_sync_timeout(Duration::from_secs(20));
    let clients = [listing.connect().await.unwrap(), watching];
    for client in &clients {
        rig.pass_barrier(client).await;
        assert_eq!(client.get(rig.key("odd")).await.unwrap(), Some(stored.clone()));
    }
    rig.other_deletes("odd").await;
    for client in &clients {
        rig.until_value(client, "odd", None).await;
    }
}
