//! An operator as a program, with a CRD that the test chooses.

use super::*;
use evenkeel::{
    k8s_openapi::{
        api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    },
    kube::core::ApiResource,
};
use std::{cell::RefCell, process::Stdio};
use tokio::process::Command;

/// Its CRD, and then its arguments, as JSON.
const CALL: &str = "EVENKEEL_TEST_CALL";

thread_local!(static CRD: RefCell<Value> = RefCell::default());

struct Chosen;

impl CustomResourceExt for Chosen {
    fn crd() -> CustomResourceDefinition {
        typed(CRD.take())
    }

    fn crd_name() -> &'static str {
        unreachable!()
    }

    fn api_resource() -> ApiResource {
        unreachable!()
    }

    fn shortnames() -> &'static [&'static str] {
        &[]
    }
}

pub fn operator_with(crd: &Value) -> Operator {
    CRD.set(crd.clone());
    Operator::new("vault").crd::<Chosen>()
}

async fn copy_note(widget: Arc<Widget>, cx: Context<Widget>) -> Result<Action, Failure> {
    cx.own::<ConfigMap>(typed(json!({"metadata": {"name": widget.name_any()}, "data": {"note": widget.spec.note}})))
        .await?;
    Ok(Action::done())
}

pub fn copier() -> Controller<Widget> {
    Controller::new("copier", copy_note).owns::<ConfigMap>().plannable()
}

#[tokio::test]
#[ignore = "the other tests run it as a program"]
async fn program() {
    let Ok(call) = std::env::var(CALL) else { return };
    let (crd, args): (Value, Vec<String>) = serde_json::from_str(&call).unwrap();
    println!("{BEGINNING}");
    let status = operator_with(&crd).controller(copier()).args(args).main().await;
    std::process::exit((0..=3).find(|code| status == ExitCode::from(*code)).unwrap().into());
}

/// The test harness prints before it.
const BEGINNING: &str = "the program begins";

#[derive(Debug)]
pub struct Printed {
    pub status: i32,
    pub out: String,
    pub log: String,
}

pub fn command(crd: &Value, args: &[&str]) -> Command {
    let mut process = Command::new(std::env::current_exe().unwrap());
    process.args(["--ignored", "--exact", "--nocapture", "upgrade::program::program"]).env_clear();
    process.env(CALL, json!([crd, args]).to_string()).stdin(Stdio::null()).kill_on_drop(true);
    process
}

pub async fn call(crd: &Value, args: &[&str]) -> Printed {
    let output = command(crd, args).output().await.unwrap();
    let [out, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Printed {
        status: output.status.code().unwrap(),
        out: out.split_once(BEGINNING).unwrap().1.trim_start().into(),
        log,
    }
}

impl Rig {
    pub(super) fn kubeconfig_flag(&self) -> String {
        format!("--kubeconfig={}", self.proxy.kubeconfig().display())
    }
}
