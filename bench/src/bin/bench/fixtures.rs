//! Small objects for the operators under load, and the edits of their primaries.

use crate::{
    contestant::Running,
    pods::Generator,
    stage::{Stage, Truth},
};
use anyhow::{Context, Result, ensure};
use bench::{kinds::GROUP, operator::now, tally::EDITED};
use serde_json::{Value, json};

pub struct Fixtures(Generator);

/// The primaries of one namespace.
pub struct Sites {
    pub namespace: String,
    all: Vec<Value>,
    /// Each edit takes the next Site, so that no run stands for two edits.
    edits: usize,
}

impl Fixtures {
    pub fn new() -> Self {
        Self(Generator::new(0))
    }

    /// An object of the core group, with a UID of its own.
    pub fn object(&mut self, kind: &str, namespace: &str, name: &str, mut content: Value) -> Value {
        (content["apiVersion"], content["kind"]) = (json!("v1"), json!(kind));
        let metadata = &mut content["metadata"];
        (metadata["namespace"], metadata["name"], metadata["uid"]) =
            (json!(namespace), json!(name), json!(self.0.uid()));
        content
    }

    /// A new namespace, with a Site for each content.
    pub async fn sites(&mut self, stage: &Stage, contents: impl IntoIterator<Item = String>) -> Result<Sites> {
        let namespace = stage.cluster.namespace("load").await?;
        let sites = contents.into_iter().enumerate().map(|(number, content)| {
            let content = json!({"metadata": {"generation": 1}, "spec": {"content": content, "replicas": 1}});
            let mut site = self.object("Site", &namespace, &format!("site-{number}"), content);
            site["apiVersion"] = json!(format!("{GROUP}/v1"));
            site
        });
        let (all, path) = (sites.collect::<Vec<_>>(), format!("/apis/{GROUP}/v1/sites"));
        stage.fill(&format!("{GROUP}/sites"), &path, all.iter().cloned(), &mut Truth::default()).await?;
        Ok(Sites { namespace, all, edits: 0 })
    }
}

/// The contents of this many Sites that each name an object of their own.
pub fn numbered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("content-{number}"))
}

impl Sites {
    pub fn count(&self) -> u64 {
        self.all.len() as u64
    }

    /// Edits one Site, and returns its generation.
    pub async fn edit(&mut self, stage: &Stage) -> Result<u64> {
        // A prime stride, so that the edited Sites lie all over any queue.
        self.edits += 1;
        let number = self.edits * 7919 % self.all.len();
        let site = &mut self.all[number];
        let generation = site["metadata"]["generation"].as_u64().context("no generation")? + 1;
        (site["metadata"]["generation"], site["spec"]["replicas"]) = (json!(generation), json!(generation));
        site["metadata"]["annotations"][EDITED] = json!(now().to_string());
        stage.put(&format!("{GROUP}/sites"), [site.clone()], &mut Truth::default()).await?;
        Ok(generation)
    }
}

impl Running {
    /// Waits until the answers of its runs add up to this.
    pub async fn answers(&mut self, sum: u64) -> Result<()> {
        let answer = self.ask(&format!("sum {sum}")).await?;
        ensure!(answer == sum, "the runs of {} are too slow, or have read something else", self.name);
        Ok(())
    }

    /// Waits until it has followed this many edits. Returns the seconds that the slowest took.
    pub async fn follows(&mut self, edits: usize) -> Result<f64> {
        Ok(self.ask(&format!("edits {edits}")).await? as f64 / 1e9)
    }
}
