//! Subresources, faults in fields and reinvocation: on a real cluster, on a simulated one, and with none.

use evenkeel::{Admission, Operator, Review, Verdict, kube::ResourceExt};
use evenkeel_test::{Cluster, Proposal, eventually, simulate};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, ServiceAccount};
use k8s_openapi::api::policy::v1::Eviction;
use kube::api::{Api, Patch, PostParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::fixtures::{by_url, start};

fn typed<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

fn api<K>(cluster: &Cluster) -> Api<K>
where
    K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    Api::namespaced(cluster.client().unwrap(), "default")
}

fn refusal<T: std::fmt::Debug>(result: Result<T, kube::Error>) -> Value {
    match result {
        Err(kube::Error::Api(status)) => json!(status),
        other => panic!("{other:?}"),
    }
}

fn scale_limit() -> Admission<Deployment> {
    Admission::validate_subresource("limit", "scale", async |review: Review<Scale>| {
        let replicas = |scale: &Scale| scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0);
        Ok(match (review.before().map_or(0, replicas), replicas(review.object())) {
            (before, 51..) => {
                Verdict::invalid("spec.replicas", "at most 50").and_invalid("spec", format!("was {before}"))
            }
            _ => Verdict::allow(),
        })
    })
}

fn scale_to_odd() -> Admission<Deployment> {
    Admission::mutate_subresource("odd", "scale", async |review: Review<Scale>| {
        Ok(review.edit(|scale| *scale.spec.get_or_insert_default().replicas.get_or_insert(0) |= 1))
    })
}

/// Adds its name to the data each time that it is asked, and the label `signed`.
fn signer(name: &'static str) -> Admission<ConfigMap> {
    Admission::mutate(name, move |review: Review<ConfigMap>| async move {
        Ok(review.edit(|map| {
            map.data.get_or_insert_default().entry("order".into()).or_default().push_str(name);
            map.labels_mut().insert("signed".into(), "yes".into());
        }))
    })
}

#[test]
fn on_a_simulated_cluster() {
    simulate(scenarios);
}

/// Configurations are cluster-wide, so it has a cluster of its own.
#[tokio::test]
async fn on_a_real_cluster() {
    scenarios(&Cluster::start().await.unwrap()).await;
}

async fn scenarios(cluster: &Cluster) {
    let status =
        Admission::<Deployment>::validate_subresource("status", "status", async |review: Review<Deployment>| {
            Ok(Verdict::deny(format!("no {:?} of {}", review.subresource(), review.object().name_any())))
        });
    let eviction = Admission::<Pod>::validate_subresource("eviction", "eviction", async |review: Review<Eviction>| {
        Ok(Verdict::deny(format!("{} stays", review.object().name_any())))
    });
    let operator = Operator::new("parts").admission(scale_limit()).admission(scale_to_odd());
    let operator = operator.admission(status).admission(eviction);
    let operator = operator.admission(signer("a").labels("signed").reinvoke_if_needed());
    let operator = operator.admission(signer("b").reinvoke_if_needed()).admission(signer("c"));
    start(operator, by_url(cluster).namespaces(["default"])).await;

    // A real API server takes a moment to see each of the two configurations.
    let pod = json!({ "metadata": { "name": "web" }, "spec": { "containers": [{ "name": "web", "image": "web" }] } });
    api::<Pod>(cluster).create(&Default::default(), &typed(pod.clone())).await.unwrap();
    let (pods, dry) = (api::<Pod>(cluster), PostParams { dry_run: true, ..PostParams::default() });
    let eviction: Eviction = typed(json!({ "metadata": { "name": "web" } }));
    let evict = async || pods.create_subresource::<_, Value>("eviction", "web", &dry, &eviction).await.err();
    assert!(eventually("a denial", evict).await.to_string().contains("web stays"));

    let (maps, map) = (api::<ConfigMap>(cluster), typed(json!({ "metadata": { "name": "signed" } })));
    let data = eventually("an edit", async || maps.create(&dry, &map).await.unwrap().data).await;
    // `a` was left out at first, so it is not asked again, and `c` did not ask to be.
    assert_eq!(data["order"], "bcb");

    let (deployments, labels) = (api::<Deployment>(cluster), json!({ "app": "web" }));
    let template = json!({ "metadata": { "labels": labels }, "spec": pod["spec"] });
    let spec = json!({ "replicas": 60, "selector": { "matchLabels": labels }, "template": template });
    let web = typed(json!({ "metadata": { "name": "web" }, "spec": spec }));
    deployments.create(&Default::default(), &web).await.unwrap();
    let scale = async |replicas: i32| {
        deployments
            .patch_scale("web", &Default::default(), &Patch::Merge(json!({ "spec": { "replicas": replicas } })))
            .await
    };
    assert_eq!(scale(4).await.unwrap().spec.unwrap().replicas, Some(5));
    let refused = refusal(scale(50).await);
    let cause = |field, message| json!({ "reason": "FieldValueInvalid", "field": field, "message": message });
    assert_eq!(
        json!([refused["code"], refused["reason"], refused["details"]["kind"], refused["details"]["name"]]),
        json!([422, "Invalid", "Scale", "web"])
    );
    assert_eq!(refused["details"]["causes"], json!([cause("spec.replicas", "at most 50"), cause("spec", "was 5")]));

    let status = Patch::Merge(json!({ "status": { "replicas": 1 } }));
    let refused = refusal(deployments.patch_status("web", &Default::default(), &status).await);
    assert!(refused["code"] == 403 && refused["message"].as_str().unwrap().ends_with("no Some(\"status\") of web"));
}

#[test]
#[should_panic(expected = "does not model a webhook on serviceaccounts/token")]
fn a_simulated_cluster_issues_no_token_past_a_webhook() {
    simulate(async |cluster| {
        let token = async |_: Review<TokenRequest>| Ok(Verdict::deny("no"));
        let token = Admission::<ServiceAccount>::validate_subresource("token", "token", token);
        start(Operator::new("parts").admission(token), by_url(cluster)).await;
        let (accounts, post) = (api::<ServiceAccount>(cluster), PostParams::default());
        accounts.create(&post, &typed(json!({ "metadata": { "name": "a" } }))).await.unwrap();
        refusal(accounts.create_token_request("a", &post, &TokenRequest::default()).await);
    });
}

#[test]
#[should_panic(expected = "does not model the CEL of a webhook's matchConditions")]
fn a_simulated_cluster_does_not_guess_at_a_match_condition() {
    simulate(async |cluster| {
        start(Operator::new("parts").admission(signer("a").match_condition("never", "false")), by_url(cluster)).await;
        let map = typed(json!({ "metadata": { "name": "a" } }));
        refusal(api::<ConfigMap>(cluster).create(&Default::default(), &map).await);
    });
}

#[tokio::test]
async fn a_proposal_on_a_subresource_reaches_only_the_webhooks_of_that() {
    let scale =
        |replicas: i32| json!({ "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": { "replicas": replicas } });
    let proposal = Proposal::update(scale(1), scale(98)).subresource("scale");
    let verdict = proposal.ask(scale_limit()).await.unwrap();
    assert_eq!(verdict.field_faults(), [("spec.replicas", "at most 50"), ("spec", "was 1")]);
    assert_eq!((verdict.is_allowed(), verdict.denial()), (false, Some("spec.replicas: at most 50; spec: was 1")));
    assert_eq!(proposal.edited::<Value>(&proposal.ask(scale_to_odd()).await.unwrap()).unwrap(), scale(99));

    let closed = Admission::validate("closed", async |_: Review<Deployment>| Ok(Verdict::deny("closed")));
    assert!(proposal.ask(closed).await.unwrap().is_allowed());
    assert!(Proposal::update(scale(1), scale(98)).ask(scale_limit()).await.unwrap().is_allowed());
}

#[tokio::test]
async fn a_fault_keeps_an_earlier_reason_and_warning_and_drops_an_edit() {
    let proposal = Proposal::create(ConfigMap::default());
    let both = async |_: Review<ConfigMap>| Ok(Verdict::deny("closed").warn("mind").and_invalid("data", "is empty"));
    let verdict = proposal.ask(Admission::validate("both", both)).await.unwrap();
    assert_eq!(verdict.field_faults(), [("", "closed"), ("data", "is empty")]);
    assert_eq!(verdict.warnings(), ["mind"]);

    // A validating webhook that kept its edit would fail.
    let edit =
        async |review: Review<ConfigMap>| Ok(review.edit(|map| map.immutable = Some(true)).and_invalid("a", "b"));
    assert_eq!(proposal.ask(Admission::validate("edit", edit)).await.unwrap().denial(), Some("a: b"));
}
