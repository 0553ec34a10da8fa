//! One container of a shape.

use super::push;
use crate::pods::Generator;
use serde_json::{Value, json};

/// Only one that `serves` has ports and probes.
pub fn container(generator: &mut Generator, name: &str, volumes: &[Value], serves: bool) -> Value {
    let image = format!("{}.example/{}/{name}:{}", generator.word(), generator.word(), generator.version());
    let mut container = json!({
        "name": name, "image": image, "imagePullPolicy": if generator.chance(0.2) { "Always" } else { "IfNotPresent" },
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    match generator.random.u8(..4) {
        0 => container["command"] = json!([format!("/usr/local/bin/{name}")]),
        1 if !serves => container["command"] = json!(["sh", "-ec", script(generator)]),
        _ => {}
    }
    for _ in 0..few(generator, 12) {
        push(
            &mut container["args"],
            json!(format!("--{}-{}={}", generator.word(), generator.word(), generator.slug(5))),
        );
    }
    for _ in 0..few(generator, 20) {
        push(&mut container["env"], variable(generator));
    }
    if generator.chance(0.15) {
        container["envFrom"] = json!([{"configMapRef": {"name": format!("{name}-environment")}}]);
    }
    for volume in volumes {
        if generator.chance(0.6) {
            let path = format!("/etc/{}/{}", generator.word(), generator.slug(4));
            let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": generator.chance(0.5)});
            push(&mut container["volumeMounts"], mount);
        }
    }
    for (bound, chance) in [("requests", 0.7), ("limits", 0.4)] {
        if generator.chance(chance) {
            let [cpu, memory] = [10, 32].map(|step| step * generator.random.u32(1..30));
            container["resources"][bound] = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        }
    }
    match generator.random.u8(..5) {
        0 | 1 => {
            container["securityContext"] = json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]}});
        }
        2 => container["securityContext"] = json!({"runAsUser": generator.random.u16(..), "runAsGroup": 0}),
        _ => {}
    }
    if serves {
        serve(generator, &mut container);
    }
    container
}

/// Usually far fewer than `most`.
fn few(generator: &mut Generator, most: u8) -> usize {
    (generator.random.f64().powi(3) * f64::from(most)).round() as usize
}

fn script(generator: &mut Generator) -> String {
    let lines = (0..generator.random.u8(1..8)).map(|_| {
        let (service, port) = (generator.word(), generator.random.u16(3000..10_000));
        format!("until nc -z {service} {port}; do echo waiting for {}; sleep 2; done\n", generator.word())
    });
    lines.collect()
}

fn variable(generator: &mut Generator) -> Value {
    let mut variable = generator.variable();
    let source = match generator.random.u8(..8) {
        0 => json!({"secretKeyRef": {"name": generator.word(), "key": generator.word()}}),
        1 => json!({"configMapKeyRef": {"name": generator.word(), "key": generator.word(), "optional": true}}),
        2 => json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}),
        _ => return variable,
    };
    json!({"name": variable["name"].take(), "valueFrom": source})
}

fn serve(generator: &mut Generator, container: &mut Value) {
    let port = generator.random.u16(3000..10_000);
    for offset in 0..generator.random.u16(..4) {
        let name = format!("{}-{offset}", generator.word());
        push(&mut container["ports"], json!({"name": name, "containerPort": port + offset, "protocol": "TCP"}));
    }
    for (probe, chance) in [("livenessProbe", 0.55), ("readinessProbe", 0.55), ("startupProbe", 0.15)] {
        if !generator.chance(chance) {
            continue;
        }
        container[probe] = json!({"timeoutSeconds": generator.random.u8(1..6), "successThreshold": 1,
            "periodSeconds": 5 * generator.random.u8(1..7), "failureThreshold": generator.random.u8(3..9)});
        let (way, how) = match generator.random.u8(..6) {
            0 => ("exec", json!({"command": ["sh", "-c", format!("/opt/{}/check", generator.word())]})),
            1 => ("tcpSocket", json!({"port": port})),
            2 => ("grpc", json!({"port": port, "service": ""})),
            _ => ("httpGet", json!({"path": format!("/{}", generator.word()), "port": port, "scheme": "HTTP"})),
        };
        container[probe][way] = how;
    }
    if generator.chance(0.1) {
        container["lifecycle"] = json!({"preStop": {"exec": {"command": ["sleep", "15"]}}});
    }
}
