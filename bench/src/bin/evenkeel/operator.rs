//! evenkeel as an operator, on its defaults.

use anyhow::{Result, bail};
use bench::{Job, Task, kinds::Site, operator};
use evenkeel::{Options, prelude::*};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};

#[tokio::main]
async fn main() -> Result<()> {
    let task = Task::given()?;
    match task.job {
        Job::Sites => operate(&task, Controller::new("site", converge).owns::<Deployment>().owns::<Service>()).await,
        Job::Readers => operate(&task, Controller::new("reader", read)).await,
        _ => bail!("that is a job for a cache"),
    }
}

async fn operate(task: &Task, controller: Controller<Site>) -> Result<()> {
    let options = Options::default().kubeconfig(&task.kubeconfig).namespaces([&task.namespace]);
    let handle = Operator::new("bench").controller(controller.reads::<ConfigMap>()).start(options).await?;
    handle.ready().await?;
    operator::serve().await
}

async fn converge(site: Arc<Site>, cx: Context<Site>) -> Result<Action, Failure> {
    operator::started(&site);
    let Some(content) = cx.get::<ConfigMap>(&site.spec.content).await? else { return Ok(Action::done()) };
    let deployment = cx.own(site.deployment(&content)?).await?;
    cx.own(site.service()?).await?;
    cx.set_status(site.status_from(&deployment)).await?;
    Ok(Action::done())
}

async fn read(site: Arc<Site>, cx: Context<Site>) -> Result<Action, Failure> {
    operator::started(&site);
    std::hint::black_box(cx.get::<ConfigMap>(&site.spec.content).await?);
    Ok(Action::done())
}
