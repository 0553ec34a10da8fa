//! An operator that serves the files of a ConfigMap as a web site.
//!
//! It has no watch to wire up, no timer, and no check for what already exists.

mod children;
mod site;

pub use children::{deployment_for, service_for};
pub use site::{Site, SiteSpec, SiteStatus};

use evenkeel::{Error, ErrorKind, prelude::*};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};

async fn reconcile(site: Arc<Site>, cx: Context<Site>) -> Result<Action, Failure> {
    // Reading is subscribing: this Site runs again when the ConfigMap appears, changes or goes.
    let Some(content) = cx.get::<ConfigMap>(&site.spec.content).await? else {
        cx.set_status(SiteStatus::waiting(&site)).await?;
        return Ok(Action::done());
    };
    // Server-side apply with an owner reference. Sends nothing when nothing would change.
    let deployment = cx.own(deployment_for(&site, &content)).await?;
    cx.own(service_for(&site)).await?;
    cx.set_status(SiteStatus::of(&site, &deployment)).await?;
    Ok(Action::done())
}

/// Shows on the Site what its author must mend, such as `cpu: lots`. A passing fault leaves its status alone.
async fn report(site: Arc<Site>, cx: Context<Site>, failure: Arc<Failure>) -> Result<(), Failure> {
    if let Some(ErrorKind::Invalid | ErrorKind::NotOwned) = failure.error().downcast_ref().map(Error::kind) {
        cx.set_status(SiteStatus::stuck(&site, &failure)).await?;
    }
    Ok(())
}

/// The declarations start the caches and give the RBAC rules.
pub fn controller() -> Controller<Site> {
    Controller::new("site", reconcile)
        .reads::<ConfigMap>()
        .owns::<Deployment>()
        .owns::<Service>()
        .on_failure(report)
        .sharded()
        .plannable()
}

/// The whole program.
pub fn operator() -> Operator {
    Operator::new("site-operator").crd::<Site>().controller(controller())
}
