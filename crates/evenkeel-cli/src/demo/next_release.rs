//! The site operator as it might be after one careless change.

use evenkeel::prelude::*;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use site_operator::{Site, deployment_for, service_for};

pub const LABEL: &str = "app.kubernetes.io/version";

async fn reconcile(site: Arc<Site>, cx: Context<Site>) -> Result<Action, Failure> {
    let Some(content) = cx.get::<ConfigMap>(&site.spec.content).await? else { return Ok(Action::done()) };
    let (mut deployment, mut service) = (deployment_for(&site, &content), service_for(&site));
    let template = deployment.spec.get_or_insert_default().template.metadata.get_or_insert_default();
    for metadata in [template, &mut service.metadata] {
        metadata.labels.get_or_insert_default().insert(LABEL.into(), "2".into());
    }
    cx.own(deployment).await?;
    cx.own(service).await?;
    Ok(Action::done())
}

pub fn operator() -> Operator {
    let sites = Controller::new("site", reconcile).reads::<ConfigMap>().owns::<Deployment>().owns::<Service>();
    Operator::new("site-operator").controller(sites.plannable())
}
