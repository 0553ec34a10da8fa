//! Namespaces and custom resource definitions, ready for use.

use http::{Method, StatusCode};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::rest::{Answer, segment};
use super::{Cluster, unique::unique};
use crate::error::{Context, Error, Result};
use crate::wait::{PATIENCE, Pace, until};

impl Cluster {
    /// Creates a namespace that no other call has, and returns its name: `prefix`, cut to fit, and a random suffix.
    ///
    /// With a real controller manager, it also waits for the `default` ServiceAccount, without which Pods are refused.
    pub async fn namespace(&self, prefix: &str) -> Result<String> {
        let api = self.api();
        let name = format!("{prefix:.52}-{}", unique());
        let namespace = json!({ "metadata": { "name": name } });
        api.post(&format!("create the namespace {name}"), "/api/v1/namespaces", &namespace).await?;
        if self.has_controller_manager() && self.real().is_some() {
            let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
            until(&format!("the controller manager to make the ServiceAccount {name}/default"), || async {
                Ok(api.get(&account).await?.status.is_success())
            })
            .await?;
        }
        Ok(name)
    }

    /// Creates or updates `crd`, and returns once each of its served versions is in discovery and answers. Calls
    /// may be repeated, and may overlap.
    ///
    /// A new definition restarts the controller manager, if there is one: its garbage collector would otherwise
    /// take up to 30 s to learn of the kind.
    pub async fn install_crd(&self, crd: CustomResourceDefinition) -> Result<()> {
        let api = self.api();
        let (group, plural) = (segment(&crd.spec.group), segment(&crd.spec.names.plural));
        let name = format!("{plural}.{group}");
        let action = format!("install the CustomResourceDefinition {name}");
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
        let applied = self.apply(&action, &path, &serde_json::to_value(&crd).or_cannot(&action)?).await?;
        let created = applied.status == StatusCode::CREATED;
        applied.success(&action)?;

        until(&format!("{name} to be established"), || async {
            established(&api.get(&path).await?.success(&action)?).or_cannot(&action)
        })
        .await?;
        for version in crd.spec.versions.iter().filter(|version| version.served) {
            let base = format!("/apis/{group}/{}", segment(&version.name));
            until(&format!("{base}/{plural} to be served"), || async {
                let discovery = api.get(&base).await?.body;
                // Any other failure is the kind's own, such as a conversion webhook that is not up yet.
                Ok(items(&discovery["resources"]).any(|resource| resource["name"] == plural)
                    && api.get(&format!("{base}/{plural}?limit=1")).await?.status != StatusCode::NOT_FOUND)
            })
            .await?;
        }

        if created
            && self.has_controller_manager()
            && let Some(real) = self.real()
        {
            real.restart_controller_manager().await?;
        }
        Ok(())
    }

    pub(super) async fn apply(&self, action: &str, path: &str, object: &Value) -> Result<Answer> {
        let path = format!("{path}?fieldManager=evenkeel-test&force=true");
        let mut pace = Pace::new(PATIENCE);
        loop {
            let answer = self.api().send(action, Method::PATCH, &path, Some(object)).await?;
            // Two applies can race to create.
            if answer.status != StatusCode::CONFLICT || !pace.pause().await {
                return Ok(answer);
            }
        }
    }
}

fn established(crd: &Value) -> Result<bool> {
    let condition = |kind: &str, status: &str| {
        items(&crd["status"]["conditions"]).find(|found| found["type"] == kind && found["status"] == status)
    };
    match condition("NamesAccepted", "False") {
        Some(refusal) => {
            Err(Error::new(format!("{}. Choose another name.", refusal["message"].as_str().unwrap_or(""))))
        }
        None => Ok(condition("Established", "True").is_some()),
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
