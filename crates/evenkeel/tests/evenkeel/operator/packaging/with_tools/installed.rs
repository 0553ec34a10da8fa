//! The life of an install on a real control plane, with the operator running as the installed account.

use super::{
    super::program::{Call, DIALS, TEXTS, WIDGETS, Wordy, manifests},
    Desk,
};
use crate::support::{Widget, WidgetSpec};
use evenkeel::{
    Client, Key,
    k8s_openapi::api::coordination::v1::Lease,
    kube::{CustomResourceExt, api::ObjectMeta},
};
use evenkeel_test::{Cluster, eventually};
use serde_json::{Value, json};
use std::process::Stdio;

const HOME: &str = "platform";
/// The first release's CRDs differ from the second's, and so does its webhook.
const FIRST: &str = "--image=shop:1 --no-crd-descriptions --with-network-policy --with-user-roles";
const SECOND: &str = "--image=shop:2 --namespace=default";

struct Site {
    cluster: Cluster,
    desk: Desk,
    client: Client,
}

impl Site {
    async fn start() -> Self {
        let cluster = Cluster::start().await.unwrap();
        let client = Client::builder("test").config(cluster.config()).connect().await.unwrap();
        Self { desk: Desk::new(Some(cluster.kubeconfig())), cluster, client }
    }

    fn kubectl(&self, args: &str) -> String {
        self.desk.run(&format!("{} {args}", self.cluster.kubectl().display()))
    }

    fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {object} --namespace={HOME} --output=json"))).unwrap()
    }

    fn container(&self) -> Value {
        self.get("deployment/shop")["spec"]["template"]["spec"]["containers"][1].take()
    }

    /// Those of the admission webhook and the conversion webhook.
    fn client_configs(&self) -> [Value; 2] {
        [
            self.get("validatingwebhookconfiguration/shop")["webhooks"][0]["clientConfig"].take(),
            self.get(&format!("crd/{DIALS}"))["spec"]["conversion"]["webhook"]["clientConfig"].take(),
        ]
    }

    /// Stands in for the kubelet until the operator has led, reconciled a new Widget and injected its CA.
    async fn run_operator(&self, widget: &str) {
        let account = self.cluster.service_account(HOME, "shop").await.unwrap();
        let args = serde_json::from_value(self.container()["args"].take()).unwrap();
        let call = Call { args, ..manifests("") }
            .with(["--kubeconfig", account.kubeconfig().to_str().unwrap()])
            .with(["health-probe", "metrics", "webhook"].map(|server| format!("--{server}-bind-address=127.0.0.1:0")));
        let mut command = tokio::process::Command::from(call.command());
        let mut operator = command.env("RUST_LOG", "warn").stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();

        self.kubectl(&format!("wait --for=condition=Established crd/{WIDGETS}"));
        let metadata =
            ObjectMeta { namespace: Some("default".into()), name: Some(widget.into()), ..Default::default() };
        let spec = WidgetSpec { size: 7, ..WidgetSpec::default() };
        self.client.create(Widget { metadata, spec, status: None }).await.unwrap();
        let seen = async || self.client.get::<Widget>(Key::new("default", widget)).await.unwrap()?.status.clone()?.seen;
        assert_eq!(eventually("the status", seen).await, 7);
        let is_injected = |config: &Value| config["caBundle"].is_string();
        eventually("the CA", async || self.client_configs().iter().all(is_injected).then_some(())).await;

        operator.kill().await.unwrap();
        // Or the next one would wait for it to run out.
        self.client.delete::<Lease>(Key::new(HOME, "shop")).await.unwrap();
    }

    /// `deploy` installs or upgrades what a call of `manifests` writes.
    async fn lives(&self, deploy: impl Fn(Call), uninstall: impl Fn()) {
        deploy(manifests(FIRST).edited("extend"));
        assert_eq!(self.container()["image"], "shop:1");
        self.run_operator("first").await;
        let injected = self.client_configs();
        assert!(injected.iter().all(|config| config["service"]["namespace"] == HOME), "{injected:?}");

        // No operator runs now, so none can put back what an upgrade wipes.
        deploy(manifests(SECOND).edited("extend"));
        assert_eq!(self.client_configs(), injected);
        assert_eq!(self.container()["image"], "shop:2");
        assert!(self.get(&format!("crd/{DIALS}"))["spec"].to_string().contains("A dial."));
        assert!(self.get("validatingwebhookconfiguration/shop")["webhooks"].to_string().contains("[\"default\"]"));
        self.has_every_text();
        self.run_operator("second").await;

        uninstall();
        let kinds = "deployment,service,serviceaccount,poddisruptionbudget,role,rolebinding,clusterrolebinding";
        assert_eq!(self.get(&format!("{kinds} --selector=app.kubernetes.io/name=shop"))["items"], json!([]));
        assert_eq!(self.get("validatingwebhookconfigurations")["items"], json!([]));
        for crd in [WIDGETS, DIALS] {
            assert_eq!(self.get(&format!("crd/{crd}"))["metadata"].get("deletionTimestamp"), None);
        }
        assert_eq!(self.client.list::<Widget>().namespace("default").await.unwrap().len(), 2);

        deploy(manifests(SECOND).edited("extend"));
        assert_eq!(self.client_configs()[1], injected[1]);
    }

    fn has_every_text(&self) {
        let schema = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
        assert_eq!(self.get(&format!("crd/{WIDGETS}")).pointer(schema), json!(Wordy::crd()).pointer(schema));
        let (container, deployment) = (self.container(), self.get("deployment/shop"));
        for (at, text) in TEXTS.into_iter().enumerate() {
            assert_eq!(container["env"][at]["value"].as_str().unwrap_or_default(), text);
            assert_eq!(deployment["spec"]["template"]["metadata"]["annotations"][format!("text-{at}")], text);
        }
    }
}

async fn lives_as_a_release(helm: &str, major: &str) {
    let site = Site::start().await;
    assert!(site.desk.run(&format!("{helm} version --short")).starts_with(major));
    let deploy = |call: Call| {
        call.to("helm", &site.desk.path("chart")).succeeds();
        site.desk.run(&format!("{helm} upgrade --install any chart --namespace={HOME} --create-namespace"));
    };
    site.lives(deploy, || drop(site.desk.run(&format!("{helm} uninstall any --namespace={HOME}")))).await;
}

#[tokio::test]
#[ignore = "needs helm"]
async fn helm_4_installs_upgrades_and_uninstalls_the_chart() {
    lives_as_a_release("helm", "v4.").await;
}

#[tokio::test]
#[ignore = "needs helm"]
async fn helm_3_installs_upgrades_and_uninstalls_the_chart() {
    lives_as_a_release("helm3", "v3.").await;
}

#[tokio::test]
#[ignore = "needs kustomize"]
async fn the_base_is_installed_over_the_printed_manifests_upgraded_and_uninstalled() {
    let site = Site::start().await;
    let apply = |yaml: String| {
        site.desk.write("all.yaml", yaml);
        site.kubectl("apply --server-side --filename=all.yaml");
    };
    apply(manifests("").with(["--install-namespace", HOME]).edited("extend").succeeds());
    site.has_every_text();

    let deploy = |call: Call| {
        call.with(["--install-namespace", HOME]).to("kustomize", &site.desk.path("base")).succeeds();
        apply(site.desk.run("kustomize build base"));
    };
    site.lives(deploy, || drop(site.kubectl("delete --kustomize=base/operator"))).await;
}
