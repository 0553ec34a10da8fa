//! A plain wish is carried out, though the server refuses the plain request.

use super::*;
use evenkeel::k8s_openapi::api::core::v1::Service;

/// The same parts with one collection emptied, in each of the ways.
fn emptied() -> (Parts, [(&'static str, Parts); 4]) {
    let full: Parts =
        typed(json!({"counts": {"a": 1}, "nested": {"note": "a"}, "members": [{"name": "a", "counts": {"a": 1}}]}));
    let but = |change: fn(&mut Parts)| {
        let mut parts = full.clone();
        change(&mut parts);
        parts
    };
    let cases = [
        ("map", but(|it| it.counts.clear())),
        ("struct", but(|it| it.nested.note = None)),
        ("keyed-list", but(|it| it.members.clear())),
        ("map-in-an-item", but(|it| it.members[0].counts.clear())),
    ];
    (full, cases)
}

/// Has one run set a Gadget's status. Gives what is then stored, or the run's failure.
async fn status_after(
    rig: &Rig,
    client: &Client,
    name: &str,
    status: impl Serialize + Send + Sync + 'static,
) -> Result<Parts, String> {
    let controller = Controller::new("status", move |_, cx: Context<Gadget>| {
        let write = cx.set_status_fields(&status);
        async { Ok(write.await.map(|_| Action::done())?) }
    });
    let run = controller.cache(rig.watch_of::<Gadget>()).run_once(client, rig.key(name)).await.unwrap();
    run.result().map_err(Failure::to_string)?;
    Ok(rig.stored::<Gadget>(name).await.unwrap().status.clone().unwrap_or_default())
}

#[tokio::test]
async fn a_status_is_written_when_a_collection_loses_its_last_entry() {
    let (rig, mut cases, (full, emptied)) = (Rig::with_gadgets().await, Cases::default(), emptied());
    let client = rig.uncached().await;
    for (name, empty) in emptied {
        rig.other.create(rig.gadget(name, GadgetSpec::default())).await.unwrap();
        for status in [&full, &empty, &empty, &full] {
            cases.expect(name, status_after(&rig, &client, name, status.clone()).await.as_ref(), Ok(status));
        }
    }
    cases.finish();
}

#[tokio::test]
async fn a_status_that_may_not_be_null_is_written_when_it_loses_its_last_field() {
    let rig = Rig::with_gadgets().await;
    rig.other.create(rig.gadget("a", GadgetSpec::default())).await.unwrap();
    let client = rig.uncached().await;
    for status in [json!({"counts": {"a": 1}}), json!({})] {
        assert_eq!(status_after(&rig, &client, "a", status.clone()).await, Ok(typed(status)));
    }
}

#[tokio::test]
async fn a_childs_spec_is_written_when_a_collection_loses_its_last_entry() {
    let (rig, mut cases, (full, emptied)) = (Rig::with_gadgets().await, Cases::default(), emptied());
    let mut puppet = Puppet::start(&rig, &["a"], Controller::owns::<Gadget>).await;
    let run = puppet.next("a").await;
    for (name, empty) in emptied {
        for parts in [&full, &empty, &empty, &full] {
            let spec = GadgetSpec { parts: Some(parts.clone()), ..GadgetSpec::default() };
            let result = run.own(rig.gadget(name, spec.clone())).await;
            let stored = rig.stored::<Gadget>(name).await.unwrap();
            cases.expect(name, result.map(|_| &stored.spec).map_err(|error| error.to_string()), Ok(&spec));
        }
    }
    cases.finish();
}

/// Owns `child`, lets another writer send the JSON patch `drift`, and owns it again. Then owns it without the field at
/// the pointer `dropped`.
async fn is_repaired<K: Object<DynamicType = ()> + Serialize>(rig: &Rig, child: K, drift: Value, dropped: &str) {
    let (name, mut intent) = (child.name_any(), json!(child));
    let mut puppet = Puppet::start(rig, &["a"], Controller::owns::<K>).await;
    let mut own = async |intent: &Value, next| {
        let run = puppet.next("a").await;
        run.own::<K>(typed(intent.clone())).await.unwrap();
        run.end(Ok(next));
        json!(rig.stored::<K>(&name).await.unwrap())
    };
    let first = own(&intent, Action::done()).await;
    rig.other.patch::<K>(rig.key(&name), Patch::json(drift)).await.unwrap();
    let repaired = own(&intent, Action::again()).await;
    assert_eq!((&repaired["spec"], &repaired["metadata"]["uid"]), (&first["spec"], &first["metadata"]["uid"]));

    let (parent, field) = dropped.rsplit_once('/').unwrap();
    intent.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(field).unwrap();
    assert_eq!(own(&intent, Action::done()).await.pointer(dropped), None);
}

async fn port_is_repaired(name: Option<&str>) {
    let rig = Rig::shared().await;
    let ports = json!([{"name": name, "port": 80, "appProtocol": "http"}]);
    let service: Service = typed(json!({"metadata": rig.meta("web"), "spec": {"ports": ports}}));
    let drift = json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]);
    is_repaired(&rig, service, drift, "/spec/ports/0/appProtocol").await;
}

#[tokio::test]
async fn a_named_port_that_somebody_renumbers_is_repaired() {
    port_is_repaired(Some("http")).await;
}

#[tokio::test]
async fn an_unnamed_port_that_somebody_renumbers_is_repaired() {
    port_is_repaired(None).await;
}

const CONTAINER: &str = "/spec/template/spec/containers/0";

/// A JSON patch that puts `value` in the place of a part of the container.
fn switch(path: &str, value: Value) -> Value {
    json!([{"op": "replace", "path": format!("{CONTAINER}/{path}"), "value": value}])
}

#[tokio::test]
async fn a_variable_that_somebody_switches_to_a_reference_is_repaired() {
    let rig = Rig::shared().await;
    let child = rig.deployment("web", json!({"env": [{"name": "MODE", "value": "ours"}]}));
    let drift = switch("env/0", json!({"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}));
    is_repaired(&rig, child, drift, &format!("{CONTAINER}/env")).await;
}

#[tokio::test]
async fn a_probe_that_somebody_switches_to_another_handler_is_repaired() {
    let rig = Rig::shared().await;
    let child = rig.deployment("web", json!({"livenessProbe": {"httpGet": {"port": 80}}}));
    let drift = switch("livenessProbe", json!({"tcpSocket": {"port": 80}}));
    is_repaired(&rig, child, drift, &format!("{CONTAINER}/livenessProbe")).await;
}
