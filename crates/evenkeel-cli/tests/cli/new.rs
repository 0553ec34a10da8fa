//! A new project, the tutorial, and `dev`.

use crate::support::{Running, entries, evenkeel, printed};
use evenkeel_test::scrape;
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[test]
fn what_cannot_work_is_refused_before_anything_is_written() {
    let place = TempDir::new().unwrap();
    let refusal = |[name, kind, group, more]: [&str; 4]| {
        let mut new = evenkeel(&["new", name, "--kind", kind, "--group", group]);
        let output = new.args(more.split_whitespace()).current_dir(place.path()).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    for (call, status, remedy) in [
        (["Shop", "Shop", "example.com", ""], 2, "as in shop-operator"),
        (["../shop", "Shop", "example.com", ""], 2, "as in shop-operator"),
        (["type", "Shop", "example.com", ""], 2, "a Rust keyword"),
        (["shop", "shop", "example.com", ""], 2, "begin with a capital"),
        (["shop", "Deployment", "example.com", ""], 2, "already uses that name"),
        (["shop", "Shop", "example", ""], 2, "at least one dot"),
        (["shop", "Shop", "apps.k8s.io", ""], 2, "Kubernetes' own"),
        (["shop", "Shop", "example.com", "--evenkeel-git=here"], 2, "needs a URL"),
        (["shop", "Shop", "example.com", "--evenkeel-path=."], 1, "the root of a checkout"),
    ] {
        let (code, message) = refusal(call);
        assert!(code == status && message.contains(remedy), "{call:?}: {code} {message}");
        assert!(entries(place.path()).is_empty());
    }
    fs::create_dir_all(place.path().join("shop/mine")).unwrap();
    assert!(refusal(["shop", "Shop", "example.com", ""]).1.contains("is not empty"));
    assert_eq!(entries(&place.path().join("shop")).len(), 1);
}

#[test]
fn completions_name_the_commands_and_dev_needs_a_project() {
    assert!(printed(&mut evenkeel(&["completions", "bash"])).contains("--evenkeel-path"));
    let empty = TempDir::new().unwrap();
    let mut dev = Running::start(evenkeel(&["dev"]).current_dir(empty.path()));
    dev.says("make one with `evenkeel new`");
    assert_eq!(dev.finish(), Some(1));
}

/// Builds in the workspace's own target directory, where most dependencies are already.
fn within<'a>(project: &Path, command: &'a mut Command) -> &'a mut Command {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    // `cargo test` sets these for this test. ring's build script watches them, so all above it would be built again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command.current_dir(project).env("CARGO_TARGET_DIR", target).env("CARGO_PROFILE_DEV_DEBUG", "false")
}

fn passes_its_checks(project: &Path) -> String {
    let cargo = |args: &str| printed(within(project, Command::new(env!("CARGO")).args(args.split(' '))));
    cargo("fmt --check");
    cargo("clippy --all-targets -- --deny warnings");
    cargo("test")
}

/// Makes each edit that the tutorial shows as a diff. Returns how many there are.
fn follow_the_tutorial(project: &Path) -> usize {
    let tutorial = fs::read_to_string(format!("{CHECKOUT}/docs/tutorial.md")).unwrap();
    let diffs = tutorial.split("```diff\n--- ").skip(1).map(|rest| rest.split("```").next().unwrap());
    let edit = |diff: &str| {
        let (file, hunk) = diff.split_once('\n').unwrap();
        let side = |without| -> String {
            let lines = hunk.lines().filter(|line| !line.starts_with(without));
            lines.map(|line| format!("{}\n", line.get(1..).unwrap_or_default())).collect()
        };
        let text = fs::read_to_string(project.join(file)).unwrap();
        assert_eq!(text.matches(&side('+')).count(), 1, "{diff}");
        fs::write(project.join(file), text.replace(&side('+'), &side('-'))).unwrap();
    };
    diffs.map(edit).count()
}

/// Runs the tutorial's last `cargo run`. What Helm makes of a chart is tested with the library.
fn ends_with_a_chart(project: &Path) {
    let tutorial = fs::read_to_string(format!("{CHECKOUT}/docs/tutorial.md")).unwrap();
    let line = tutorial.lines().rfind(|line| line.starts_with("cargo run")).unwrap();
    assert!(fs::read_to_string(project.join("README.md")).unwrap().contains(line), "{line}");
    let line = line.replace(r#""$IMAGE""#, "registry.example/shop:7");
    printed(within(project, Command::new(env!("CARGO")).args(line.split(' ').skip(1))));
    for (file, text) in [
        ("Chart.yaml", r#"version: "0.1.0""#),
        ("values.yaml", "repository: registry.example/shop"),
        ("templates/crds.yaml", "name: shops.example.com"),
        ("templates/webhooks.yaml", "name: pinned-image."),
    ] {
        let found = fs::read_to_string(project.join("chart").join(file)).unwrap();
        assert!(found.contains(text), "{file} lacks {text}: {found}");
    }
}

/// One test, because its parts share one build.
#[test]
fn a_new_project_passes_its_checks_before_and_after_the_tutorial_and_runs_under_dev() {
    let place = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let project = place.join("shop-operator");
    let _ = fs::remove_dir_all(&project);
    let mut new = evenkeel(&["new", "shop-operator", "--kind", "Shop", "--group", "example.com"]);
    printed(new.args(["--evenkeel-path", CHECKOUT]).current_dir(place));
    // The same versions as the workspace, and the user's formatting and lints instead of its own.
    fs::copy(format!("{CHECKOUT}/Cargo.lock"), project.join("Cargo.lock")).unwrap();
    fs::write(project.join("rustfmt.toml"), "").unwrap();
    fs::write(project.join("clippy.toml"), "").unwrap();
    printed(within(&project, Command::new(env!("CARGO")).arg("fmt")));
    assert!(passes_its_checks(&project).contains("ok. 5 passed"));
    assert!(follow_the_tutorial(&project) > 0);
    assert!(passes_its_checks(&project).contains("ok. 6 passed"));
    ends_with_a_chart(&project);

    let mut dev = Running::start(within(&project, &mut evenkeel(&["dev"])));
    let address = dev.says("debug page at http://").split('/').next().unwrap().to_owned();
    let terminal = dev.access();
    let sample = format!("-f '{}'", project.join("sample.yaml").display());
    terminal.shows(
        &format!("sed s/:1.29-alpine/:latest/ {} | kubectl apply --dry-run=server -f -", &sample[3..]),
        "pin a version",
    );
    terminal.run(&format!("kubectl apply {sample}"));
    terminal.shows("kubectl get shops", "Applied");
    assert!(scrape::get(&address, "/api/overview").unwrap().1.contains("default/sample"));

    let (source, good) = (project.join("src/lib.rs"), fs::read_to_string(project.join("src/lib.rs")).unwrap());
    fs::write(&source, format!("{good} not Rust")).unwrap();
    dev.says("The last good build still runs");
    fs::write(&source, good.replace(r#""Applied""#, r#""Edited""#)).unwrap();
    dev.says("Restarted shop-operator");
    terminal.shows("kubectl get shops", "Edited");
    dev.signal("INT");
    assert_eq!(dev.finish(), Some(0));
}
