//! The pairs in `testdata` of k8s.io/api, which set every field of every kind.

use std::io::Write;
use std::path::Path;
use std::{env, fs};

use evenkeel_protobuf::{Deserializer, Envelope, Fields, Message, Wire};
use k8s_openapi::api::{apps, batch, core, rbac};
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::build::{differences, everything};

const VARIABLE: &str = "EVENKEEL_PROTOBUF_FIXTURES";

#[test]
fn every_pair_decodes_to_equal_values() {
    let Some(folder) = env::var_os(VARIABLE) else {
        // Not `eprintln!`, which the harness hides when a test passes.
        writeln!(std::io::stderr(), "skipped the upstream fixtures: {VARIABLE} is not set").unwrap();
        return;
    };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "pb")).collect();
    assert!(!paths.is_empty(), "{VARIABLE} names a folder without fixtures");
    let failures: Vec<String> = paths.iter().flat_map(|path| compare(path)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("compared {} pairs", paths.len());
}

fn compare(path: &Path) -> Vec<String> {
    let name = path.file_stem().unwrap().to_string_lossy();
    let body = fs::read(path).unwrap();
    let mut json: Value = serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
    let Envelope { api_version, kind, object } = Envelope::open(&body).unwrap();
    if name == "core.v1.WatchEvent" {
        return differences(&name, Some(&watch_event(object)), Some(&json));
    }
    let Some(message) = Message::find(api_version, kind) else { return vec![format!("{name}: no schema")] };
    if let Err(error) = message.check(object) {
        return vec![format!("{name}: {error}")];
    }
    let wire = message.deserializer(object, everything(api_version, kind));
    match (api_version, kind) {
        ("v1", "Pod") => same::<core::v1::Pod>(wire, &json),
        ("v1", "Node") => same::<core::v1::Node>(wire, &json),
        ("v1", "Secret") => same::<core::v1::Secret>(wire, &json),
        ("v1", "Service") => same::<core::v1::Service>(wire, &json),
        ("v1", "Event") => same::<core::v1::Event>(wire, &json),
        ("batch/v1", "CronJob") => same::<batch::v1::CronJob>(wire, &json),
        ("rbac.authorization.k8s.io/v1", "Role") => same::<rbac::v1::Role>(wire, &json),
        ("apps/v1", "ControllerRevision") => same::<apps::v1::ControllerRevision>(wire, &json),
        ("apps/v1", "Deployment") => same::<DynamicObject>(wire, &json),
        ("apps/v1", "StatefulSet") => {
            same::<apps::v1::StatefulSet>(wire, &json);
            // A server's JSON has these, from conversion code that the fixtures do not pass through.
            for claim in json["spec"]["volumeClaimTemplates"].as_array_mut().unwrap() {
                claim["apiVersion"] = "v1".into();
                claim["kind"] = "PersistentVolumeClaim".into();
            }
        }
        _ => {}
    }
    match serde::Deserialize::deserialize(wire) {
        Ok(value) => differences(&name, Some(&value), Some(&json)),
        Err(error) => vec![format!("{name}: {error}")],
    }
}

/// A watch event has no apiVersion or kind, and so no `Message`: it is taken apart with `Fields`.
fn watch_event(bytes: &[u8]) -> Value {
    let fields = |bytes| Fields::new(bytes).collect::<Result<Vec<_>, _>>().unwrap();
    let [(1, Wire::Bytes(event)), (2, Wire::Bytes(object))] = fields(bytes)[..] else { panic!("not an event") };
    let [(1, Wire::Bytes(raw))] = fields(object)[..] else { panic!("not a RawExtension") };
    json!({"type": str::from_utf8(event).unwrap(), "object": serde_json::from_slice::<Value>(raw).unwrap()})
}

fn same<T: DeserializeOwned + PartialEq + std::fmt::Debug>(wire: Deserializer<'_>, json: &Value) {
    assert_eq!(T::deserialize(wire).unwrap(), T::deserialize(json).unwrap());
}
