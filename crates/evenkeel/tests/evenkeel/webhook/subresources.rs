//! Webhooks on subresources, and faults in fields, as kubectl meets them.

use super::{gatekeeper, options, start};
use crate::support::Rig;
use evenkeel::{
    Admission, Failure, Operation, Review, Verdict,
    k8s_openapi::api::{apps::v1::Deployment, autoscaling::v1::Scale},
};
use serde_json::json;

/// What it prints on standard error is the error.
async fn kubectl(rig: &Rig, args: &str) -> Result<(), String> {
    let (mut kubectl, cache) = (tokio::process::Command::new(rig.cluster.kubectl()), tempfile::tempdir().unwrap());
    kubectl.arg("--kubeconfig").arg(rig.cluster.kubeconfig()).arg("--cache-dir").arg(cache.path());
    let output = kubectl.args(["--namespace", &rig.namespace]).args(args.split(' ')).output().await.unwrap();
    output.status.success().then_some(()).ok_or_else(|| String::from_utf8(output.stderr).unwrap())
}

/// The example in `Admission`'s documentation.
#[tokio::test]
async fn a_limit_on_replicas_holds_against_kubectl_scale() {
    fn limit(replicas: Option<i32>) -> Verdict {
        if replicas > Some(50) { Verdict::invalid("spec.replicas", "at most 50") } else { Verdict::allow() }
    }
    let edits = Admission::validate("replica-limit", async |review: Review<Deployment>| {
        Ok(limit(review.object().spec.as_ref().and_then(|spec| spec.replicas)))
    });
    let scaling =
        Admission::<Deployment>::validate_subresource("scale-limit", "scale", async |review: Review<Scale>| {
            Ok(limit(review.object().spec.as_ref().and_then(|spec| spec.replicas)))
        });
    let rig = Rig::shared().await;
    start(&rig, gatekeeper(&rig).admission(edits).admission(scaling), options(&rig)).await;

    kubectl(&rig, "create deployment web --image=web").await.unwrap();
    kubectl(&rig, "scale deployment web --replicas=50").await.unwrap();
    for (args, kind) in [
        ("scale deployment web --replicas=99", "Scale"),
        // With a precondition it updates, and without one it patches.
        ("scale deployment web --current-replicas=50 --replicas=99", "Scale"),
        (r#"patch deployment web --patch={"spec":{"replicas":99}}"#, "Deployment"),
    ] {
        let error = kubectl(&rig, args).await.unwrap_err();
        assert!(error.contains(&format!("The {kind} \"web\" is invalid: spec.replicas: at most 50")), "{error}");
    }
    let stored = rig.other.get::<Deployment>(rig.key("web")).await.unwrap().unwrap();
    assert_eq!(json!(stored.spec)["replicas"], 50);
}

#[tokio::test]
async fn a_webhook_that_its_subresource_would_slip_past_is_reported_at_start() {
    async fn allow<B>(_: Review<B>) -> Result<Verdict, Failure> {
        Ok(Verdict::allow())
    }
    let of_scale = |name: &str| Admission::<Deployment>::validate_subresource("a", name, allow::<Scale>);
    let rig = Rig::shared().await;
    for (webhook, fault) in [
        (Admission::validate_subresource("a", "scale", allow::<Deployment>), "take a `Review<Scale>`"),
        (of_scale("status"), "take a `Review<Deployment>`"),
        (of_scale("scale").labels("team"), "use `.namespace_labels(..)`"),
        (of_scale("scale").operations([Operation::Create]), "always `Operation::Update`"),
        (of_scale("deployments/scale"), "cannot be a subresource"),
        (of_scale("exec"), "would never be asked"),
    ] {
        let error = gatekeeper(&rig).admission(webhook).start(options(&rig)).await.unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
}
