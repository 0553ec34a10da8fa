//! Installing an operator as its users will.

use std::path::Path;
use std::process::{Command, Stdio};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::Value;

use super::identity::MARKER_GROUP;
use super::{Cluster, Identity, unique};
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

    /// Applies an operator's manifests with kubectl, and returns the identity of the one ServiceAccount in them.
    ///
    /// It returns once their CRDs are served and their RBAC rules are in force. Run the operator as that identity, and
    /// a missing permission fails the test. Its Deployment runs nothing, because there is no kubelet. Calls may be
    /// repeated, and may overlap.
    ///
    /// Nothing answers behind its Service either, so its admission webhooks are installed to fail open. To have them
    /// called, start the operator with a webhook URL.
    pub async fn install(&self, manifests: &str) -> Result<Identity> {
        // kubectl reads them, since its YAML is not quite anybody else's: `0440` is octal, and a List is its items.
        let text =
            self.run_kubectl(&["patch", "--local", "--type=json", "--patch=[]", "--output=json"], manifests).await?;
        let objects = serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<Vec<Value>, _>>();
        let mut objects = objects.or_cannot(ACTION)?;
        let webhooks = objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut()).flatten();
        for webhook in webhooks.filter(|webhook| webhook["clientConfig"]["service"].is_object()) {
            webhook["failurePolicy"] = "Ignore".into();
        }
        let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
        let [account] = of_kind("ServiceAccount").collect::<Vec<_>>()[..] else {
            return Err(Error::new(format!("cannot {ACTION}: they must hold exactly one ServiceAccount")));
        };
        for crd in of_kind("CustomResourceDefinition") {
            self.install_crd(serde_json::from_value(crd.clone()).or_cannot(ACTION)?).await?;
        }

        // Not as a List, which kubectl checks by rules of its own that refuse a null in an enum.
        let stream: String = objects.iter().map(|object| format!("{object}\n")).collect();
        self.run_kubectl(&["apply", "--server-side", "--force-conflicts"], &stream).await?;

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

    /// What kubectl prints, with `manifests` as its file.
    async fn run_kubectl(&self, args: &[&str], manifests: &str) -> Result<Vec<u8>> {
        let file = self.plan.dir.write(&format!("manifests-{}", unique()), manifests)?;
        let mut kubectl = Command::new(self.kubectl());
        kubectl.arg("--kubeconfig").arg(self.kubeconfig());
        kubectl.arg("--cache-dir").arg(self.plan.dir.path().join("kubectl"));
        // A person's preferences can add flags to a command.
        kubectl.env("KUBERC", "off");
        kubectl.args(args).arg("--filename").arg(file).stdin(Stdio::null());
        let output = blocking(move || kubectl.output().or_cannot("run kubectl")).await?;
        if !output.status.success() {
            return Err(Error::new(format!("cannot {ACTION}: {}", String::from_utf8_lossy(&output.stderr).trim())));
        }
        Ok(output.stdout)
    }
}
