//! A program's own flags, and its version.

use crate::support::{Rig, Widget};
use clap::{ArgAction, Args, Parser};
use evenkeel::{Failure, Key, Operator, Patch, k8s_openapi::api::core::v1::ConfigMap};
use serde_json::{Value, json};
use std::process::{self, Command, ExitCode};

/// Which program it is, and then its arguments, as JSON.
const CALL: &str = "EVENKEEL_TEST_CALL";
const SECRET: &str = "hunter2";

/// Sells things.
#[derive(Parser, Debug)]
struct Flags {
    /// Where orders go
    #[arg(long)]
    broker: String,
    #[arg(long, env = "SHOP_REGION", default_value = "north")]
    region: String,
    #[arg(long, env = "SHOP_PIN", hide_env_values = true)]
    pin: Option<u32>,
    #[arg(long)]
    widgets: bool,
    #[arg(long = "no-cache", action = ArgAction::SetFalse)]
    cache: bool,
    #[arg(short, action = ArgAction::Count)]
    verbose: u8,
    #[arg(short, allow_hyphen_values = true)]
    offset: Option<i32>,
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    #[arg(long, num_args = 2)]
    range: Vec<u8>,
    #[arg(long)]
    colour: Option<Option<String>>,
    /// The namespace to write to. Without it, the program never starts.
    #[arg(long, global = true, conflicts_with = "widgets")]
    report_to: Option<String>,
    #[arg(long)]
    refuse: bool,
}

async fn build(operator: Operator, flags: Flags) -> Result<Operator, Failure> {
    if flags.refuse {
        return Err(format!("{flags:?}").into());
    }
    let operator = if flags.widgets { operator.crd::<Widget>() } else { operator };
    Ok(operator.task("report", async move |handle| {
        let key = Key::new(flags.report_to.unwrap(), "report");
        handle.client().patch::<ConfigMap>(key, Patch::apply(json!({"data": {"broker": flags.broker}}))).await?;
        drop(handle.stop());
        Ok(())
    }))
}

/// Is the program whose one flag is this field.
macro_rules! with_flag {
    ($operator:expr, $($field:tt)*) => {{
        #[derive(Args)]
        struct One { $($field)* }
        $operator.main_with(async |operator, _: One| Ok(operator)).await
    }};
}

#[derive(clap::Subcommand)]
enum Verb {
    Sell,
}

#[tokio::test]
#[ignore = "the other tests run it as a program"]
async fn program() {
    let Ok(call) = std::env::var(CALL) else { return };
    let (program, args): (String, Vec<String>) = serde_json::from_str(&call).unwrap();
    let plain = Operator::new("shop").args(args);
    let status = match &*program {
        "shop" => plain.version("1.2.3").main_with(build).await,
        "plain" => plain.main().await,
        "versioned" => plain.version("1.2.3").main().await,
        "checked" => {
            let checked = plain.readiness_check("a", async |_| Ok(()));
            checked.check_timeout(std::time::Duration::from_secs(10)).main().await
        }
        "long" => with_flag!(plain, #[arg(long)] namespace: bool),
        "alias" => with_flag!(plain, #[arg(long, alias = "context")] scene: bool),
        "image" => with_flag!(plain, #[arg(long)] image: bool),
        "short" => with_flag!(plain, #[arg(short)] host: bool),
        "version" => with_flag!(plain.version("1"), #[arg(long)] version: bool),
        "id" => with_flag!(plain, #[arg(long = "scene")] context: bool),
        "positional" => with_flag!(plain, file: Option<String>),
        "subcommand" => with_flag!(plain, #[command(subcommand)] verb: Option<Verb>),
        other => panic!("no program {other}"),
    };
    process::exit((0..=2).find(|code| status == ExitCode::from(*code)).unwrap().into());
}

#[derive(Debug)]
struct Printed {
    status: i32,
    out: String,
    notes: String,
}

fn call_in(environment: &[(&str, &str)], program: &str, args: &str) -> Printed {
    let mut process = Command::new(std::env::current_exe().unwrap());
    process.args(["--ignored", "--exact", "--nocapture", "operator::own_flags::program"]).env_clear();
    process.env(CALL, json!([program, Vec::from_iter(args.split_whitespace())]).to_string()).env("RUST_LOG", "off");
    let output = process.envs(environment.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Printed { status: output.status.code().unwrap(), out: text(output.stdout), notes: text(output.stderr) }
}

fn call(program: &str, args: &str) -> Printed {
    call_in(&[], program, args)
}

fn container(printed: &Printed) -> Value {
    let yaml = printed.out.split("---\n").find(|yaml| yaml.contains("kind: Deployment"));
    let mut deployment: Value = serde_saphyr::from_str(yaml.unwrap_or_else(|| panic!("{printed:?}"))).unwrap();
    deployment["spec"]["template"]["spec"]["containers"][0].take()
}

fn pod_args(printed: &Printed) -> Vec<String> {
    serde_json::from_value(container(printed)["args"].take()).unwrap()
}

#[tokio::test]
async fn the_operator_that_runs_is_built_from_its_flags() {
    let rig = Rig::shared().await;
    let (kubeconfig, namespace) = (rig.cluster.kubeconfig().display(), &rig.namespace);
    let args = format!(
        "--health-probe-bind-address=0 --broker east --kubeconfig={kubeconfig} --report-to={namespace} \
         --metrics-bind-address=0"
    );
    let printed = tokio::task::spawn_blocking(move || call("shop", &args)).await.unwrap();
    assert_eq!(printed.status, 0, "{printed:?}");
    let report = rig.other.get::<ConfigMap>(rig.key("report")).await.unwrap().unwrap();
    assert_eq!(report.data.as_ref().unwrap()["broker"], "east");
}

#[test]
fn the_pod_parses_what_manifests_was_given_on_either_side() {
    let flags = [
        "-vv",
        "--tag a,b",
        "--log-format json",
        "--no-cache",
        "--broker manifests",
        "--range 1 2",
        "--namespace a",
        "--tag=c",
        "--colour",
        "-o -5",
        "--range 3 4",
        "--report-to=b",
        "-v",
    ];
    let after = call("shop", &format!("manifests {}", flags.join(" ")));
    assert_eq!((after.status, &*after.notes), (0, ""));
    for split in [2, 6, flags.len()] {
        let (front, back) = flags.split_at(split);
        assert_eq!(call("shop", &format!("{} manifests {}", front.join(" "), back.join(" "))).out, after.out);
    }
    let args = pod_args(&after).join(" ");
    assert!(args.contains("--log-format=json") && args.contains("--namespace=a") && !args.contains("region"), "{args}");

    let (given, carried) =
        (call("shop", &format!("{} --refuse", flags.join(" "))), call("shop", &(args + " --refuse")));
    assert!(
        given.status == 1 && given.notes.contains(r#"verbose: 3, offset: Some(-5), tag: ["a", "b", "c"]"#),
        "{given:?}"
    );
    assert_eq!(carried.notes, given.notes);
}

#[test]
fn crds_follow_the_flags_and_a_required_one_is_asked_for() {
    for args in ["--widgets crds --broker=a", "--broker=a --install-crds crds --widgets --log-format=json"] {
        let printed = call("shop", args);
        assert!(printed.status == 0 && printed.out.contains("widgets.test.evenkeel.dev"), "{printed:?}");
    }
    let without = call("shop", "crds --broker=a");
    assert!(without.status == 0 && !without.out.contains("widgets"), "{without:?}");
    for (args, fault) in [
        ("--refuse", "--broker"),
        ("crds", "--broker"),
        ("manifests", "--broker"),
        ("--widgets manifests --broker=a --report-to=b", "cannot be used with"),
    ] {
        let printed = call("shop", args);
        assert!(printed.status == 2 && printed.notes.contains(fault), "{args}: {printed:?}");
    }
}

#[test]
fn neither_the_environment_nor_a_secret_is_ever_printed() {
    let environment = [("SHOP_REGION", SECRET), ("SHOP_PIN", "31337")];
    let from_environment = call_in(&environment, "shop", "manifests --broker=a");
    let from_line = call("shop", "--pin=31337 manifests --broker=a --region=south");
    assert_eq!(pod_args(&from_environment), ["--leader-elect", "--broker=a"]);
    assert_eq!(pod_args(&from_line), ["--leader-elect", "--broker=a", "--region=south"]);
    assert!(from_environment.notes.contains("the variable SHOP_REGION"), "{from_environment:?}");
    assert!(from_line.notes.contains("--pin is left out") && from_line.notes.contains("SHOP_PIN"), "{from_line:?}");

    let refused = call_in(&[("SHOP_PIN", SECRET)], "shop", "manifests --broker=a");
    assert!(refused.status == 2 && refused.notes.contains("invalid value for --pin"), "{refused:?}");
    let helps = ["--help", "manifests --help"].map(|args| call_in(&environment, "shop", args));
    for printed in [from_environment, from_line, refused].into_iter().chain(helps) {
        let all = format!("{printed:?}");
        assert!(!all.contains(SECRET) && !all.contains("31337"), "{all}");
    }
}

#[test]
fn the_help_shows_both_kinds_of_flag_and_the_version_is_the_programs() {
    for args in ["--help", "manifests --help", "help crds"] {
        let Printed { status, out, .. } = call("shop", args);
        assert!(status == 0 && out.contains("Where orders go") && out.contains("--leader-elect"), "{out}");
    }
    assert!(call("shop", "--help").out.contains("Sells things"));
    for program in ["shop", "versioned"] {
        let printed = call(program, "--version");
        assert!(printed.status == 0 && printed.out.ends_with("shop 1.2.3\n"), "{printed:?}");
    }
    assert_eq!(call("plain", "--version").status, 2);
    assert!(call("plain", "--help").out.contains("A Kubernetes operator."));
}

#[test]
fn a_flag_that_cannot_stand_beside_ours_is_named_with_the_remedy() {
    for (program, fault) in [
        ("long", "--namespace is also one of evenkeel's; give it another name"),
        ("alias", "--context is also"),
        ("image", "--image is also"),
        ("short", "-h is also"),
        ("version", "--version is also"),
        ("id", "the id `context`"),
        ("positional", "`file` is positional"),
        ("subcommand", "cannot have a subcommand"),
    ] {
        let printed = call(program, "crds");
        assert!(printed.status == 1 && printed.notes.contains(fault), "{program}: {printed:?}");
    }
}

#[test]
fn a_probe_in_the_manifests_outwaits_its_checks() {
    let container = container(&call("checked", "manifests"));
    assert_eq!(["readinessProbe", "livenessProbe"].map(|probe| &container[probe]["timeoutSeconds"]), [12, 5]);
}
