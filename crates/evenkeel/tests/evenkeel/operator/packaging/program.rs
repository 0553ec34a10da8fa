//! An operator with one of everything, run as a program.

use super::parse;
use crate::support::{Widget, WidgetStatus};
use evenkeel::{
    Admission, Review, Verdict, Versions,
    k8s_openapi::{
        api::{
            apps::v1::Deployment,
            core::v1::{Container, PodTemplate},
        },
        apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    },
    kube::{CustomResourceExt, api::ApiResource},
    prelude::*,
};
use serde_json::{Value, from_value, json};
use std::{
    path::Path,
    process::{self, Command},
};

/// The operator's name, what it does to its Deployment, and its arguments, as JSON.
const CALL: &str = "EVENKEEL_TEST_CALL";

pub const WIDGETS: &str = "widgets.test.evenkeel.dev";
pub const DIALS: &str = "dials.test.evenkeel.dev";

/// Each means something else to YAML, to a template or to the kubelet.
pub const TEXTS: [&str; 28] = [
    "{{ .Release.Name }}",
    "{{{{{- fail \"x\" -}}}",
    "}} `a` 'b' \"c\" \\d",
    "<no value>",
    "$(HOME) $$",
    "yes",
    "on",
    "No",
    "y",
    "~",
    "null",
    "1e3",
    "0o17",
    "017",
    "1_000",
    "1:30",
    ".inf",
    "2027-01-01",
    "=",
    "---",
    "a\n---\nkind: Secret\n",
    " lead and trail ",
    "ends in blank lines\n\n",
    "a: b # c",
    "*a &b !c %d",
    "tab\tand\r\nreturn",
    "é 🦀 \u{2028} \u{a0}",
    "",
];

pub const RULE: &str = "self.note != '{{ `on` }}' && self.note != \"$(A)\"";

/// Widget's CRD, with those texts and with properties named `description`.
pub struct Wordy;

impl CustomResourceExt for Wordy {
    fn crd() -> CustomResourceDefinition {
        let mut crd = json!(Widget::crd());
        let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["x-kubernetes-validations"] = json!([{"rule": RULE, "message": "yes"}]);
        spec["properties"]["word"] = json!({"type": "string", "enum": TEXTS});
        for text in TEXTS.iter().filter(|text| !text.is_empty()) {
            spec["properties"][text] = json!({"type": "string", "description": text});
        }
        let leaf = json!({"type": "string", "description": "prose"});
        spec["properties"]["description"] = json!({
            "type": "object",
            "description": "prose",
            "default": {"description": "kept"},
            "properties": {
                "description": leaf,
                "items": {"type": "array", "items": leaf},
                "properties": {"type": "object", "additionalProperties": leaf},
            },
        });
        from_value(crd).unwrap()
    }

    fn crd_name() -> &'static str {
        Widget::crd_name()
    }

    fn api_resource() -> ApiResource {
        Widget::api_resource()
    }

    fn shortnames() -> &'static [&'static str] {
        &[]
    }
}

macro_rules! dial {
    ($module:ident, $version:literal) => {
        mod $module {
            /// A dial.
            #[derive(
                kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
            )]
            #[kube(group = "test.evenkeel.dev", version = $version, kind = "Dial")]
            pub struct DialSpec {}
        }
    };
}
dial!(v1, "v1");
dial!(v2, "v2");

/// No test writes a Dial or a PodTemplate, so the API server never calls the Service, which leads nowhere.
fn operator(name: &str) -> Operator {
    let count = async |widget: Arc<Widget>, cx: Context<Widget>| {
        cx.set_status(WidgetStatus { seen: Some(widget.spec.size), ..WidgetStatus::default() }).await?;
        Ok(Action::done())
    };
    let up = |_: v1::Dial| Ok(v2::Dial::new("", v2::DialSpec {}));
    let down = |_: v2::Dial| Ok(v1::Dial::new("", v1::DialSpec {}));
    Operator::new(name)
        .version("1.2.3")
        .crd::<Wordy>()
        .controller(Controller::new("widgets", count))
        .versions(Versions::new().version(up, down))
        .admission(Admission::validate("gate", async |_: Review<PodTemplate>| Ok(Verdict::allow())))
}

fn edit(how: &str, deployment: &mut Deployment) {
    let spec = deployment.spec.as_mut().unwrap();
    let pod = spec.template.spec.as_mut().unwrap();
    match how {
        "extend" => {
            let env = TEXTS.iter().zip(0..).map(|(text, at)| json!({"name": format!("TEXT_{at}"), "value": text}));
            pod.containers[0].env = from_value(env.collect()).unwrap();
            pod.containers[0].resources.as_mut().unwrap().limits =
                from_value(json!({"cpu": "1", "memory": "1Gi"})).ok();
            let sidecar = Container { name: "sidecar".into(), image: Some("sidecar:1".into()), ..Container::default() };
            pod.containers.insert(0, sidecar);
            pod.priority_class_name = Some("on".into());
            let notes = TEXTS.iter().zip(0..).map(|(text, at)| (format!("text-{at}"), text.to_string()));
            spec.template.metadata.as_mut().unwrap().annotations = Some(notes.collect());
            spec.replicas = Some(4);
        }
        "relabel" => spec.template.metadata.as_mut().unwrap().labels = None,
        "rename" => deployment.metadata.name = Some("other".into()),
        "empty" => pod.containers.clear(),
        "panic" => panic!("unlucky"),
        _ => {}
    }
}

#[tokio::test]
#[ignore = "the other tests run it as a program"]
async fn main() {
    let Ok(call) = std::env::var(CALL) else { return };
    let (name, how, args): (String, String, Vec<String>) = serde_json::from_str(&call).unwrap();
    let operator = if name == "bare" { Operator::new(name) } else { operator(&name) };
    let status = operator.edit_deployment(move |deployment| edit(&how, deployment)).args(args).main().await;
    process::exit((0..=2).find(|code| status == ExitCode::from(*code)).unwrap().into());
}

#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    pub edit: &'static str,
    pub args: Vec<String>,
}

/// The command `manifests` of the operator `shop`.
pub fn manifests(flags: &str) -> Call {
    Call { name: "shop", edit: "", args: vec!["manifests".into()] }.with(flags.split_whitespace())
}

impl Call {
    pub fn with(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn edited(self, edit: &'static str) -> Self {
        Self { edit, ..self }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn to(self, format: &str, directory: &Path) -> Self {
        self.with(["--format", format, "--output-dir", directory.to_str().unwrap()])
    }

    pub fn command(&self) -> Command {
        let mut program = Command::new(std::env::current_exe().unwrap());
        program.args(["--ignored", "--exact", "--nocapture", "operator::packaging::program::main"]);
        program.env_clear().env(CALL, json!([self.name, self.edit, self.args]).to_string()).env("RUST_LOG", "off");
        program
    }

    /// The status, the YAML that it printed, and its standard error.
    pub fn output(&self) -> (i32, String, String) {
        let output = self.command().output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let yaml = text.find("---\n").map_or("", |start| &text[start..]);
        (output.status.code().unwrap(), yaml.into(), String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    pub fn succeeds(&self) -> String {
        let (status, yaml, notes) = self.output();
        assert_eq!((status, &*notes), (0, ""), "{:?}", self.args);
        yaml
    }

    #[track_caller]
    pub fn objects(&self) -> Vec<Value> {
        parse(&self.succeeds())
    }

    #[track_caller]
    pub fn fails(&self, expected: i32, message: &str) {
        let (status, yaml, notes) = self.output();
        assert!(status == expected && yaml.is_empty() && notes.contains(message), "{:?}: {status} {notes}", self.args);
    }
}
