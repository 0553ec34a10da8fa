//! Installing an operator as its users will.

use std::path::Path;
use std::process::{Command, Stdio};

use evenkeel::Operator;
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::Value;

use super::identity::MARKER_GROUP;
use evenkeel::simulation::documents;

use super::{Cluster, Identity};
use crate::error::{Context, Error, Result};
use crate::wait::blocking;

const ACTION: &str = "install the manifests";

impl Cluster {
    /// As [`install`](Self::install), with what `program manifests` prints. In an operator's own tests, the program is
    /// `env!("CARGO_BIN_EXE_<name>")`.
    pub async fn install_operator(&self, program: impl AsRef<Path>) -> Result<Identity> {
        let (action, mut print) =
            (format!("run `{} manifests`", program.as_ref().display()), Command::new(program.as_ref()));
        print.arg("manifests").stdin(Stdio::null());
        let manifests = blocking(move || match print.output().or_cannot(&action)? {
            output if output.status.success() => String::from_utf8(output.stdout).or_cannot(&action),
            output => Err(Error::new(format!("cannot {action}: {}", String::from_utf8_lossy(&output.stderr).trim()))),
        });
        self.install(&manifests.await?).await
    }

    /// As [`install`](Self::install), with what the command `manifests` would print for `operator`. It runs no program
    /// of the operator's, and does not start it.
    pub async fn install_from(&self, operator: Operator) -> Result<Identity> {
        self.install_objects(evenkeel::simulation::default_manifests(operator).or_cannot(ACTION)?).await
    }

    /// Applies an operator's manifests, and returns the identity of the one ServiceAccount in them. A real cluster
    /// takes them from kubectl, and a simulated one as in [`load`](Self::load).
    ///
    /// It returns once their CRDs are served and their RBAC rules are in force. Run the operator as that identity, and
    /// a missing permission fails the test. Its Deployment runs nothing, because there is no kubelet. Calls may be
    /// repeated, and may overlap.
    ///
    /// Nothing answers behind its Service either, so its admission webhooks are installed to fail open. To have them
    /// called, start the operator with a webhook URL. In a simulation a webhook address is enough, since the Service
    /// then leads to it.
    pub async fn install(&self, manifests: &str) -> Result<Identity> {
        self.install_objects(self.read_manifests(manifests).await?).await
    }

    async fn install_objects(&self, mut objects: Vec<Value>) -> Result<Identity> {
        let webhooks = objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut()).flatten();
        for webhook in webhooks.filter(|webhook| webhook["clientConfig"]["service"].is_object()) {
            webhook["failurePolicy"] = "Ignore".into();
        }
        let accounts = objects.iter().filter(|object| object["kind"] == "ServiceAccount");
        let [account] = accounts.collect::<Vec<_>>()[..] else {
            return Err(Error::new(format!("cannot {ACTION}: they must hold exactly one ServiceAccount")));
        };
        self.apply_manifests(&objects).await?;

        let part = |field: &str| account["metadata"][field].as_str().unwrap_or("default");
        let identity = self.service_account(part("namespace"), part("name")).await?;
        // The authorizer hears of roles in order, so once it knows these, it knows those of the manifests.
        let nothing = PolicyRule {
            api_groups: Some(vec![MARKER_GROUP.into()]),
            resources: Some(vec!["nothing".into()]),
            verbs: vec!["get".into()],
            ..PolicyRule::default()
        };
        for namespace in [None, Some(part("namespace"))] {
            identity.grant(namespace, [nothing.clone()]).await?;
        }
        Ok(identity)
    }

    async fn read_manifests(&self, manifests: &str) -> Result<Vec<Value>> {
        let Some(real) = self.real() else { return documents::parse(manifests).or_cannot(ACTION) };
        // Its users will apply them with kubectl, whose YAML is not quite anybody else's.
        let print = ["patch", "--local", "--type=json", "--patch=[]", "--output=json"];
        let text = real.run_kubectl(ACTION, &print, manifests).await?;
        serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>().or_cannot(ACTION)
    }

    async fn apply_manifests(&self, objects: &[Value]) -> Result<()> {
        let Some(real) = self.real() else { return self.load_objects(objects.to_vec()).await };
        for crd in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            self.install_crd(serde_json::from_value(crd.clone()).or_cannot(ACTION)?).await?;
        }
        // Not as a List, which kubectl checks by rules of its own that refuse a null in an enum.
        let stream: String = objects.iter().map(|object| format!("{object}\n")).collect();
        real.run_kubectl(ACTION, &["apply", "--server-side", "--force-conflicts"], &stream).await.map(drop)
    }
}
