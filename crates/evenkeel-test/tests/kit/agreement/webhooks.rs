//! Admission and conversion. One function answers the reviews of both servers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};

use super::request::{APPLY, MERGE, Request};
use super::scripted::{definition_in, delete, twins};
use super::twins::{Twins, decode};

/// `None` is a webhook that fails.
fn answer(path: &str, review: &Value) -> Option<Value> {
    let (request, object) = (&review["request"], &review["request"]["object"]);
    let mut response = match path {
        "mutate" => {
            // The object shows what the webhook was told.
            let fields = ["operation", "name", "kind", "resource", "requestKind", "subResource", "dryRun"];
            let (specs, manager) =
                ([&request["oldObject"]["spec"], &object["spec"]], &request["options"]["fieldManager"]);
            let told = json!([fields.map(|field| &request[field]), specs, manager]);
            let patch =
                json!([{ "op": "add", "path": "/metadata/annotations", "value": { "told": told.to_string() } }]);
            json!({ "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string()) })
        }
        "validate" => {
            let subject = if object.is_null() { &request["oldObject"] } else { object };
            let refused = subject["metadata"]["labels"]["refuse"] == request["operation"];
            json!({ "allowed": !refused, "status": { "code": 403, "reason": "Forbidden", "message": "no" } })
        }
        "convert" => {
            let converted =
                request["objects"].as_array()?.iter().map(|object| convert(object, &request["desiredAPIVersion"]));
            json!({ "result": { "status": "Success" }, "convertedObjects": converted.collect::<Value>() })
        }
        _ => return None,
    };
    response["uid"] = request["uid"].clone();
    Some(json!({ "apiVersion": review["apiVersion"], "kind": review["kind"], "response": response }))
}

/// What v1 calls `limits`, v2 calls `bounds`.
fn convert(object: &Value, api_version: &Value) -> Value {
    let (from, to) =
        if api_version.as_str().unwrap().ends_with("v2") { ("limits", "bounds") } else { ("bounds", "limits") };
    let mut object = object.clone();
    object["apiVersion"] = api_version.clone();
    if let Some(value) = object.get_mut("spec").and_then(|spec| spec.as_object_mut()?.remove(from)) {
        object["spec"][to] = value;
    }
    object
}

/// Serves [`answer`] to both servers until the process ends. Returns the `clientConfig` for a path.
fn serve(twins: &mut Twins) -> impl Fn(&str) -> Value + use<> {
    twins.webhook = |call| {
        let answer = answer(call.url.rsplit('/').next().unwrap(), &decode(&call.review));
        answer.map(|answer| answer.to_string().into()).ok_or_else(|| "500".into())
    };
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der()).into();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_no_client_auth().with_single_cert(vec![cert.der().clone()], key);
    let (tls, listener) = (Arc::new(tls.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let tls = tls.clone();
            std::thread::spawn(move || respond(tls, socket));
        }
    });
    move |path| json!({ "url": format!("https://{address}/{path}"), "caBundle": BASE64_STANDARD.encode(cert.pem()) })
}

fn respond(tls: Arc<rustls::ServerConfig>, socket: TcpStream) -> Option<()> {
    let mut stream = BufReader::new(rustls::StreamOwned::new(rustls::ServerConnection::new(tls).ok()?, socket));
    loop {
        let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut body = vec![0; head.iter().find_map(|line| line.strip_prefix("Content-Length: "))?.parse().ok()?];
        stream.read_exact(&mut body).ok()?;
        let answer = answer(head[0].split(['/', '?', ' ']).nth(2)?, &decode(&body));
        let (code, body) = answer.map_or((500, String::new()), |answer| (200, answer.to_string()));
        let head = format!("HTTP/1.1 {code} -\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
        stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()?;
    }
}

#[tokio::test]
async fn admission_webhooks_are_told_and_obeyed_alike() {
    let (mut twins, group) = (twins().await, "admission.example.com");
    let config = serve(&mut twins);
    twins.install(&definition_in(group)).await;
    let hook = |name: &str, path: &str, policy: &str, label: Option<&str>| {
        let rule = json!({
            "operations": ["*"], "apiGroups": [group], "apiVersions": ["v1"],
            "resources": ["widgets", "widgets/status"],
        });
        let mut hook = json!({
            "name": format!("{name}.example.com"), "clientConfig": config(path), "rules": [rule],
            "failurePolicy": policy,
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
        });
        hook["objectSelector"] = json!({ "matchLabels": label.map(|label| json!({ "broken": label })) });
        hook
    };
    let mut mutator = hook("a", "mutate", "Fail", None);
    mutator["rules"][0]["operations"] = json!(["CREATE", "UPDATE"]);
    let validators = [
        hook("a", "validate", "Fail", None),
        hook("b", "broken", "Fail", Some("fail")),
        hook("c", "broken", "Ignore", Some("ignore")),
    ];
    for (kind, hooks) in [("mutating", json!([mutator])), ("validating", json!(validators))] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
        twins.unchecked(&Request::post(path, json!({ "metadata": { "name": group }, "webhooks": hooks }))).await;
    }
    let namespace = twins.namespace.clone();
    let path = |version: &str, rest: &str| format!("/apis/{group}/{version}/namespaces/{namespace}/widgets{rest}");
    let create = |version: &str, name: &str, labels: Value| {
        let metadata = json!({ "name": name, "labels": labels });
        Request::post(
            path(version, ""),
            json!({ "apiVersion": format!("{group}/{version}"), "kind": "Widget", "metadata": metadata, "spec": {} }),
        )
    };
    let refused = create("v1", "a", json!({ "refuse": "CREATE" }));
    twins.await_real(&refused.clone().with("dryRun", "All"), |code, _| code == 403).await;
    let dry = create("v1", "a", json!({})).with("dryRun", "All");
    twins.await_real(&dry, |_, widget| widget["metadata"]["annotations"].is_object()).await;

    for (code, request) in [
        (403, refused),
        (201, dry),
        (201, create("v1", "a", json!({ "refuse": "DELETE" }))),
        (201, create("v2", "b", json!({ "broken": "ignore" }))),
        (500, create("v1", "c", json!({ "broken": "fail" }))),
        (200, Request::patch(path("v1", "/a"), MERGE, json!({ "spec": { "note": "x" } })).with("fieldManager", "one")),
        (200, Request::patch(path("v1", "/a/status"), MERGE, json!({ "status": { "replicas": 1 } }))),
        (403, Request::patch(path("v2", "/a"), MERGE, json!({ "metadata": { "labels": { "refuse": "UPDATE" } } }))),
        (403, delete(path("v1", "/a"))),
        (200, delete(path("v1", "/b"))),
    ] {
        twins.expect(code, request).await;
    }
}

#[tokio::test]
async fn a_field_is_owned_across_converted_versions() {
    let (mut twins, group) = (twins().await, "conversion.example.com");
    let config = serve(&mut twins);
    let mut definition = definition_in(group);
    let fields =
        &mut definition["spec"]["versions"][1]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    fields["bounds"] = fields.as_object_mut().unwrap().remove("limits").unwrap();

    let webhook = json!({ "clientConfig": config("convert"), "conversionReviewVersions": ["v1"] });
    definition["spec"]["conversion"] = json!({ "strategy": "Webhook", "webhook": webhook });
    twins.install(&definition).await;

    let namespace = twins.namespace.clone();
    let widgets = |version: &str| format!("/apis/{group}/{version}/namespaces/{namespace}/widgets");
    let apply = |manager: &str, version: &str, spec: Value| {
        let widget = json!({
            "apiVersion": format!("{group}/{version}"), "kind": "Widget", "metadata": { "name": "a" }, "spec": spec,
        });
        Request::patch(widgets(version) + "/a", APPLY, widget).with("fieldManager", manager)
    };
    let mut watches = twins.watch(Request::get(widgets("v2"))).await;
    for (code, request) in [
        (201, apply("one", "v1", json!({ "limits": { "a": "x", "b": "x" } }))),
        (409, apply("two", "v2", json!({ "bounds": { "a": "y" } }))),
        (200, apply("two", "v2", json!({ "bounds": { "a": "x", "c": "x" } }))),
        (200, apply("one", "v2", json!({ "note": "x" }))),
        (200, Request::patch(widgets("v1") + "/a", MERGE, json!({ "spec": { "limits": { "c": "y" } } }))),
        (200, Request::get(widgets("v2"))),
        (200, delete(widgets("v2") + "/a")),
    ] {
        twins.expect(code, request).await;
    }
    assert_eq!(twins.drain(&mut watches).await.len(), 5);
}

/// An operator asks this to know its own requests in a review.
#[tokio::test]
async fn a_user_is_told_their_name_alike() {
    let mut twins = twins().await;
    let review = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({}));
    let (real, simulated) = (twins.real(&review).await, twins.simulated(&review));
    assert_eq!((real.0, simulated.0), (201, 201));
    for field in ["/apiVersion", "/kind", "/status/userInfo/username", "/status/userInfo/groups"] {
        assert_eq!(real.1.pointer(field).unwrap(), simulated.1.pointer(field).unwrap());
    }
}
