//! The status of one Pod, in any phase.

use super::{
    push,
    template::{Owner, Shape},
};
use crate::pods::Generator;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Pulling,
    Running,
    Crashing,
    Ended(u8),
}

/// A Pod that no Node has room for has no `hostIP`.
pub fn status(generator: &mut Generator, shape: &Shape, spec: &Value, host: &str, created: &str) -> Value {
    let class = if spec["containers"][0].get("resources").is_some() { "Burstable" } else { "BestEffort" };
    let (state, phase) = match (generator.random.u8(..100), shape.owner) {
        (0..2, _) => {
            let message = format!("0/500 nodes are available: {} Insufficient cpu.", generator.random.u16(1..500));
            let condition = json!({"type": "PodScheduled", "status": "False", "lastProbeTime": null,
                "lastTransitionTime": created, "reason": "Unschedulable", "message": message});
            return json!({"phase": "Pending", "qosClass": class, "conditions": [condition]});
        }
        (2..4, _) => (State::Pulling, "Pending"),
        (4..14, Owner::Job) => (State::Ended(1), "Failed"),
        (14..90, Owner::Job) => (State::Ended(0), "Succeeded"),
        (4..7, _) => (State::Crashing, "Running"),
        _ => (State::Running, "Running"),
    };
    let ip = if spec["hostNetwork"] == true { host.into() } else { generator.address() };
    let mut status = json!({"phase": phase, "qosClass": class, "startTime": created,
        "hostIP": host, "hostIPs": [{"ip": host}], "podIP": ip, "podIPs": [{"ip": ip}]});
    let started = generator.time();
    for name in ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"] {
        let readiness = name.ends_with("Ready");
        let mut condition = json!({"type": name, "status": "True", "lastProbeTime": null,
            "lastTransitionTime": if readiness { &started } else { created }});
        if readiness && state != State::Running {
            let reason = if matches!(state, State::Ended(_)) { "PodCompleted" } else { "ContainersNotReady" };
            (condition["status"], condition["reason"]) = (json!("False"), json!(reason));
        }
        push(&mut status["conditions"], condition);
    }
    for (list, statuses, state) in
        [("initContainers", "initContainerStatuses", State::Ended(0)), ("containers", "containerStatuses", state)]
    {
        for container in spec[list].as_array().into_iter().flatten() {
            push(&mut status[statuses], container_status(generator, container, state, &started));
        }
    }
    status
}

fn container_status(generator: &mut Generator, container: &Value, state: State, started: &str) -> Value {
    let (image, running) = (container["image"].as_str().unwrap_or_default(), state == State::Running);
    let mut status = json!({"name": container["name"], "image": image, "imageID": "", "ready": running, "started": running, "restartCount": 0});
    for mount in container["volumeMounts"].as_array().into_iter().flatten() {
        let mut mount = mount.clone();
        if mount["readOnly"] == true {
            mount["recursiveReadOnly"] = json!("Disabled");
        }
        push(&mut status["volumeMounts"], mount);
    }
    let id = format!("containerd://{}", generator.hex(64));
    status["state"] = match state {
        State::Pulling => {
            let message = format!("Back-off pulling image {image:?}");
            status["state"] = json!({"waiting": {"reason": "ImagePullBackOff", "message": message}});
            return status;
        }
        State::Running => json!({"running": {"startedAt": started}}),
        State::Crashing => json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting"}}),
        State::Ended(code) => ended(generator, &id, code, started),
    };
    if state == State::Crashing || running && generator.chance(0.15) {
        let earlier = format!("containerd://{}", generator.hex(64));
        status["lastState"] = ended(generator, &earlier, 137, started);
        status["restartCount"] = json!(generator.random.u8(1..40));
    }
    let repository = image.split(':').next().unwrap_or_default();
    (status["containerID"], status["imageID"]) = (json!(id), json!(format!("{repository}@sha256:{}", digest(image))));
    status
}

fn ended(generator: &mut Generator, id: &str, code: u8, started: &str) -> Value {
    json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" },
        "startedAt": started, "finishedAt": generator.time(), "containerID": id}})
}

/// The same for each Pod that runs the image.
fn digest(image: &str) -> String {
    let mut random = fastrand::Rng::with_seed(bench::cache::fingerprint(image, ""));
    (0..64).map(|_| random.digit(16)).collect()
}
