//! An operator that audits the CRDs of an API group.
//!
//! CRDs are among the largest objects in a cluster. It watches them all by metadata alone, and reads a body only for
//! a CRD that somebody has asked about.

use evenkeel::{kube::core::PartialObjectMeta, prelude::*};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A standing audit of the CRDs in one API group.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v1", kind = "CrdAudit", status = "CrdAuditStatus")]
#[kube(printcolumn = r#"{"name": "Audited", "type": "integer", "jsonPath": ".status.audited"}"#)]
pub struct CrdAuditSpec {
    /// The group, such as `cert-manager.io`.
    pub group: String,
}

/// What the audit found.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct CrdAuditStatus {
    /// How many CRDs the group has.
    pub audited: u32,
    /// One line for each fault.
    pub findings: Vec<String>,
}

async fn reconcile(audit: Arc<CrdAudit>, cx: Context<CrdAudit>) -> Result<Action, Failure> {
    let mut status = CrdAuditStatus::default();
    // A CRD's name is its plural and its group, so metadata is enough to choose.
    for name in cx.list::<PartialObjectMeta<Crd>>().await?.iter().map(|crd| crd.name_any()) {
        // The same `get` as on a full cache. It fetches the body, and remembers it until the CRD changes.
        if name.split_once('.').is_some_and(|(_, group)| group == audit.spec.group)
            && let Some(crd) = cx.get::<Crd>(&name).await?
        {
            status.audited += 1;
            status.findings.extend(findings(&crd));
        }
    }
    cx.set_status(status).await?;
    Ok(Action::done())
}

fn findings(crd: &Crd) -> Vec<String> {
    let stored = crd.status.as_ref().and_then(|status| status.stored_versions.as_deref()).unwrap_or_default();
    let mut findings = Vec::new();
    for version in &crd.spec.versions {
        let mut find = |fault| findings.push(format!("{} {}: {fault}", crd.name_any(), version.name));
        let schema = version.schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref());
        if schema.is_some_and(|schema| schema.x_kubernetes_preserve_unknown_fields == Some(true)) {
            find("it accepts any field");
        }
        if !version.storage && stored.contains(&version.name) {
            find("objects may still be stored in it, so it cannot be removed");
        }
    }
    findings
}

/// The program, with CRDs cached as `crds` says. The reconciler is the same either way.
pub fn operator_with(crds: Watch<Crd>) -> Operator {
    Operator::new("crd-audit").crd::<CrdAudit>().controller(Controller::new("audit", reconcile).cache(crds))
}

/// The whole program.
pub fn operator() -> Operator {
    operator_with(Watch::new().metadata_only())
}
