//! The story. Nothing is told as seen until the API server has shown it.

use super::{NAMESPACE, kubelet::Kubelet, meter::Meter, next_release};
use crate::ui::{self, BOLD, CYAN, DIM, GREEN, MAGENTA, YELLOW};
use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::styling::Style;
use evenkeel::{Client, Handle, Key, Object, Options, Patch, kube::ResourceExt};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Service},
};
use serde_json::json;
use site_operator::Site;
use std::{
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::time::{sleep, timeout};

const SITE: &str = "shop";
const CONTENT: &str = "pages";
const HASH: &str = "examples.evenkeel.dev/content-hash";
const PATIENCE: Duration = Duration::from_secs(90);
const IDLE: Duration = Duration::from_secs(1);

pub struct Demo {
    user: Client,
    meter: Meter,
    kubelet: Kubelet,
    has_controller_manager: bool,
}

impl Demo {
    pub fn new(user: Client, operator: &Handle, has_controller_manager: bool) -> Self {
        let kubelet = Kubelet { client: user.clone(), has_pods: has_controller_manager };
        Self { user, meter: Meter::new(operator), kubelet, has_controller_manager }
    }

    pub async fn play(&mut self, options: Options) -> Result<()> {
        self.wait_for_content().await.context("step 1 did not happen")?;
        self.become_ready().await.context("step 2 did not happen")?;
        self.follow_changes().await.context("step 3 did not happen")?;
        self.collect_children().await.context("step 4 did not happen")?;
        self.plan_an_upgrade(options).await.context("step 5 did not happen")?;
        ui::blank();
        ui::done(format_args!("In all: {BOLD}{}{BOLD:#}", self.meter.total()));
        Ok(())
    }

    /// The visitor's Site needs it.
    pub fn into_kubelet(self) -> Kubelet {
        self.kubelet
    }

    async fn wait_for_content(&mut self) -> Result<()> {
        ui::heading("1. A Site waits for a ConfigMap that does not exist");
        self.create_site().await?;
        did(format_args!("creates Site {SITE}, whose content is ConfigMap {CONTENT}"));
        seen(self.site_is("ContentMissing").await?);
        self.cost("").await;

        sleep(IDLE).await;
        did(format_args!("does nothing for {} s", IDLE.as_secs()));
        let idle = self.meter.read().await;
        ensure!(idle.runs == 0, "the Site did not rest while it waited: {idle}");
        cost(idle, "there is no timer");

        let created = Instant::now();
        self.set_content("<h1>Opening soon</h1>").await?;
        did(format_args!("creates ConfigMap {CONTENT}"));
        let state = self.site_is("Progressing").await?;
        seen(format_args!("{state} {DIM}after {} ms{DIM:#}", created.elapsed().as_millis()));
        self.cost("reading the missing ConfigMap had subscribed to it").await;
        Ok(())
    }

    async fn become_ready(&mut self) -> Result<()> {
        ui::heading("2. It has a Deployment and a Service, and becomes Ready");
        let deployment = self.child::<Deployment>("the Deployment", |_| true).await?;
        seen(format_args!("Deployment {SITE} is owned by {}", owner(&*deployment)?));
        let service = self.child::<Service>("the Service", |_| true).await?;
        seen(format_args!("Service {SITE} is owned by {}", owner(&*service)?));
        self.play_kubelet().await?;
        seen(self.site_is("Available").await?);
        self.cost("a change to the Deployment's status wakes its owner").await;
        Ok(())
    }

    async fn follow_changes(&mut self) -> Result<()> {
        ui::heading("3. An edit rolls the Deployment, and a deleted Service comes back");
        let old = hash(&*self.child("the Deployment", |_| true).await?);
        self.set_content("<h1>Open</h1>").await?;
        did(format_args!("edits ConfigMap {CONTENT}"));
        let new = hash(&*self.child("a new Pod template", |deployment| hash(deployment) != old).await?);
        seen(format_args!("Deployment {SITE} has a new content hash: {old} → {new}"));
        self.play_kubelet().await?;
        if self.has_controller_manager {
            let rolled = async || {
                let pods = self.user.list::<Pod>().namespace(NAMESPACE).await?;
                let all_new = pods.iter().all(|pod| pod.annotations().get(HASH) == Some(&new));
                Ok(pods.iter().next().filter(|_| all_new).map(|pod| pod.name_any()))
            };
            seen(format_args!("the old Pod is gone, and only {} is left", until("the old Pod to go", rolled).await?));
        }
        self.site_is("Available").await?;
        self.cost("each status that the rollout reports can wake it").await;

        let old = self.child::<Service>("the Service", |_| true).await?.uid();
        self.user.delete::<Service>(key(SITE)).await?;
        did(format_args!("deletes Service {SITE}"));
        let new = self.child::<Service>("the Service to come back", |service| service.uid() != old).await?.uid();
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        seen(format_args!("Service {SITE} is back, with a new UID: {old:.8} → {new:.8}"));
        self.cost("").await;
        Ok(())
    }

    async fn collect_children(&mut self) -> Result<()> {
        ui::heading("4. A deleted Site's children are collected");
        if !self.has_controller_manager {
            tell(YELLOW, "skipped", "the garbage collector is part of kube-controller-manager, and there is none");
            return Ok(());
        }
        self.user.delete::<Site>(key(SITE)).await?;
        did(format_args!("deletes Site {SITE}"));
        until("the garbage collector", async || {
            let gone = self.user.get::<Deployment>(key(SITE)).await?.is_none()
                && self.user.get::<Service>(key(SITE)).await?.is_none()
                && self.user.list::<Pod>().namespace(NAMESPACE).await?.is_empty();
            Ok(gone.then_some(()))
        })
        .await?;
        seen("its Deployment, its Service and its Pod are gone");
        self.cost("the garbage collector followed the owner references").await;
        Ok(())
    }

    async fn plan_an_upgrade(&mut self, options: Options) -> Result<()> {
        ui::heading("5. A plan shows what the next release would do, before it runs");
        self.create_site().await?;
        did(format_args!("creates Site {SITE} again"));
        self.child::<Service>("the Service", |_| true).await?;
        let before = self.child::<Deployment>("the Deployment", |_| true).await?;
        did(format_args!("runs `plan` with a release that adds the label {}", next_release::LABEL));
        let plan = next_release::operator().plan(options).await?;
        ensure!(plan.restarts_pods(), "the plan shows no restart:\n{plan}");
        plan.to_string().lines().for_each(|line| ui::line(format_args!("         {line}")));
        let after = self.child::<Deployment>("the Deployment", |_| true).await?;
        ensure!(after.spec == before.spec, "the plan has changed the Deployment");
        seen(format_args!("Deployment {SITE} is as it was"));
        Ok(())
    }

    async fn create_site(&self) -> Result<()> {
        self.user.patch::<Site>(key(SITE), Patch::apply(json!({"spec": {"content": CONTENT}}))).await?;
        Ok(())
    }

    async fn set_content(&self, page: &str) -> Result<()> {
        self.user.patch::<ConfigMap>(key(CONTENT), Patch::apply(json!({"data": {"index.html": page}}))).await?;
        Ok(())
    }

    async fn play_kubelet(&self) -> Result<()> {
        let pass = async || Ok(Some(self.kubelet.pass().await?).filter(|marked| !marked.is_empty()));
        let marked = until("something to mark ready", pass).await?.join(" and ");
        did(format_args!("plays the kubelet, as there is none, and marks {marked} ready"));
        Ok(())
    }

    /// Waits until the Site's `Ready` condition has this reason, and describes it.
    async fn site_is(&self, reason: &str) -> Result<String> {
        until(&format!("the Site to be {reason}"), async || {
            let site = self.user.get::<Site>(key(SITE)).await?;
            let mut conditions = site.iter().flat_map(|site| &site.status).flat_map(|status| &status.conditions);
            let ready = conditions.find(|condition| condition.type_ == "Ready" && condition.reason == reason);
            Ok(ready.map(|ready| format!("Ready={} {BOLD}{reason}{BOLD:#}: {}", ready.status, ready.message)))
        })
        .await
    }

    async fn child<K: Object>(&self, what: &str, wanted: impl Fn(&K) -> bool) -> Result<Arc<K>> {
        until(what, async || Ok(self.user.get::<K>(key(SITE)).await?.filter(|child| wanted(child)))).await
    }

    async fn cost(&mut self, remark: &str) {
        cost(self.meter.read().await, remark);
    }
}

async fn until<T>(what: &str, look: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    let poll = async {
        loop {
            match look().await? {
                Some(found) => return Ok(found),
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    let waited = ui::progress(&format!("Waiting for {what}"), timeout(PATIENCE, poll)).await;
    waited.map_err(|_| anyhow!("waited {PATIENCE:?} in vain for {what}"))?
}

fn key(name: &str) -> Key {
    Key::new(NAMESPACE, name)
}

fn owner(child: &impl ResourceExt) -> Result<String> {
    let owner = child.owner_references().first().with_context(|| format!("{} has no owner", child.name_any()))?;
    Ok(format!("{} {}", owner.kind, owner.name))
}

fn hash(deployment: &Deployment) -> String {
    let annotations = deployment.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref()?.annotations.as_ref());
    annotations.and_then(|annotations| annotations.get(HASH)).cloned().unwrap_or_default()
}

fn did(text: impl Display) {
    tell(CYAN, "demo", text);
}

fn seen(text: impl Display) {
    tell(GREEN, "seen", text);
}

fn cost(cost: impl Display, remark: &str) {
    match remark {
        "" => tell(MAGENTA, "cost", format_args!("{BOLD}{cost}{BOLD:#}")),
        _ => tell(MAGENTA, "cost", format_args!("{BOLD}{cost}{BOLD:#}  {DIM}· {remark}{DIM:#}")),
    }
}

fn tell(style: Style, label: &str, text: impl Display) {
    ui::line(format_args!("   {style}{label}{style:#}  {text}"));
}
