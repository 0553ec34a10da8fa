//! An operator in a process of its own, with the environment that a test gives it.

use crate::support::{Rig, Widget};
use evenkeel::{
    Action, Context, Controller, Failure, Key, Operator, Patch,
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    kube::{Api, ResourceExt},
};
use evenkeel_test::eventually;
use serde_json::json;
use std::{
    env, fs,
    process::{self, ExitCode, Stdio},
    sync::Arc,
    time::Duration,
};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};
use tracing::Instrument;
use tracing_subscriber::fmt::format::FmtSpan;

/// Its arguments, as JSON.
const CALL: &str = "EVENKEEL_TEST_TRACED";
/// With this, it has a subscriber of its own.
pub const OWN_LOGGER: &str = "EVENKEEL_TEST_OWN_LOGGER";
pub const SECRET: &str = "hunter2";

/// Writes a Secret and a ConfigMap that have the Widget's name. The server refuses the Secret of `bad`.
async fn reconcile(widget: Arc<Widget>, cx: Context<Widget>) -> Result<Action, Failure> {
    let (key, client) = (Key::of(&*widget), cx.client());
    let field = if widget.name_any() == "bad" { "data" } else { "stringData" };
    let secret = client.patch::<Secret>(key.clone(), Patch::apply(json!({field: {"password": SECRET}})));
    secret.into_future().instrument(tracing::info_span!("store the password")).await?;
    tracing::info!("a line of the program's own");
    let maps = Api::<ConfigMap>::namespaced(client.kube(), key.namespace().unwrap());
    maps.get_opt("absent").await?;
    // The server warns of the misspelling, which the write's own task logs.
    let misspelt = client.patch::<Widget>(key.clone(), Patch::merge(json!({"spec": {"sizze": 1}})));
    misspelt.into_future().instrument(tracing::debug_span!("a detail")).await?;
    client.patch::<ConfigMap>(key, Patch::apply(json!({"data": {}}))).await?;
    Ok(Action::done())
}

#[tokio::test]
#[ignore = "the other tests run it as a program"]
async fn program() {
    let Ok(call) = env::var(CALL) else { return };
    if let Ok(filter) = env::var(OWN_LOGGER) {
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_span_events(FmtSpan::CLOSE);
        logger.with_ansi(false).with_writer(std::io::stderr).init();
    }
    let hour = Duration::from_secs(3600);
    let controller = Controller::new("widget", reconcile).backoff(hour, hour);
    let controller = controller.writes::<Secret>().writes::<ConfigMap>().writes::<Widget>();
    let args: Vec<String> = serde_json::from_str(&call).unwrap();
    let status = Operator::new("shop").version("1.2.3").controller(controller).args(args).main().await;
    process::exit((status != ExitCode::SUCCESS).into());
}

pub struct Traced {
    child: Child,
    log: NamedTempFile,
}

impl Traced {
    pub fn start(rig: &Rig, variables: &[(&str, &str)]) -> Self {
        Self::with_kubeconfig(rig, rig.cluster.kubeconfig().to_str().unwrap(), variables)
    }

    pub fn with_kubeconfig(rig: &Rig, kubeconfig: &str, variables: &[(&str, &str)]) -> Self {
        let is_aimed = variables.iter().any(|(name, _)| name.ends_with("_ENDPOINT"));
        let is_asked = variables.iter().any(|(name, _)| *name == "OTEL_TRACES_EXPORTER");
        assert!(is_aimed || !is_asked, "the exporter would use its default endpoint");
        let off = ["--metrics-bind-address=0", "--health-probe-bind-address=0"];
        let args = [&["--kubeconfig", kubeconfig, "--namespace", &rig.namespace], &off[..]].concat();
        let (mut command, log) = (Command::new(env::current_exe().unwrap()), NamedTempFile::new().unwrap());
        command.args(["--ignored", "--exact", "--nocapture", "monitoring::traced::program"]);
        command.env_clear().env(CALL, json!(args).to_string()).envs(variables.iter().copied());
        let child = command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).kill_on_drop(true).spawn().unwrap();
        Self { child, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// Makes a Widget, and waits for the last write of its run.
    pub async fn reconciles(&mut self, rig: &Rig, name: &str) {
        rig.other.create(rig.widget(name)).await.unwrap();
        eventually("a run", async || {
            assert!(self.child.try_wait().unwrap().is_none(), "{}", self.log());
            rig.other.get::<ConfigMap>(rig.key(name)).await.unwrap()
        })
        .await;
    }

    /// Whether it succeeded, and its log.
    pub async fn exit(mut self) -> (bool, String) {
        let status = eventually("the exit", async || self.child.try_wait().unwrap()).await;
        (status.success(), self.log())
    }

    /// Returns its log.
    pub async fn stop(self) -> String {
        let signal =
            Command::new("sh").args(["-c", &format!("kill -TERM {}", self.child.id().unwrap())]).status().await;
        let (succeeded, log) = self.exit().await;
        assert!(signal.unwrap().success() && succeeded, "{log}");
        log
    }
}
