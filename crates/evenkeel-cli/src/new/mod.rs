//! `evenkeel new`.

mod names;
mod templates;

use crate::ui;
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  evenkeel new shop-operator --kind Shop --group example.com")]
pub struct Args {
    /// The name of the operator, of its package and of the new folder, such as shop-operator
    #[arg(value_parser = names::name)]
    name: String,
    /// The custom resource's kind, such as Shop
    #[arg(long, value_parser = names::kind)]
    kind: String,
    /// Its API group: a domain of yours, such as example.com
    #[arg(long, value_parser = names::group)]
    group: String,
    /// Take evenkeel from this git repository [default: this version, from the registry]
    #[arg(long, value_name = "URL", value_parser = names::git_url, conflicts_with = "evenkeel_path")]
    evenkeel_git: Option<String>,
    /// Take evenkeel from this checkout
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    evenkeel_path: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let Args { name, kind, group, .. } = args;
    let files = templates::render(&[
        ("name", name),
        ("crate", &name.replace('-', "_")),
        ("kind", kind),
        ("group", group),
        ("controller", &format!("{:.50}", kind.to_lowercase())),
        ("rust", env!("CARGO_PKG_RUST_VERSION")),
        ("evenkeel", &args.source("evenkeel")?),
        ("evenkeel-test", &args.source("evenkeel-test")?),
    ]);
    let folder = Path::new(name);
    let existed = check_vacant(folder)?;
    write(folder, &files).inspect_err(|_| undo(folder, &files, existed))?;
    format(folder, &files);

    ui::done(format_args!("Made {name}, an operator for the kind {kind} in {group}/v1"));
    ui::heading("Its reconciler is in src/lib.rs. Next:");
    ui::command(format_args!("cd {name}"));
    ui::command("cargo test      # on simulated clusters and a real one");
    ui::command("evenkeel dev    # runs it, and restarts it on each save");
    ui::command("cargo run -- manifests --format helm --output-dir chart    # writes its Helm chart");
    Ok(())
}

impl Args {
    /// Where Cargo is to find one of evenkeel's crates, as TOML. A JSON string is also a TOML string.
    fn source(&self, package: &str) -> Result<String> {
        Ok(match (&self.evenkeel_git, &self.evenkeel_path) {
            (Some(url), _) => format!("{{ git = {} }}", json!(url)),
            (_, Some(checkout)) => format!("{{ path = {} }}", json!(crate_in(checkout, package)?)),
            (None, None) => json!(env!("CARGO_PKG_VERSION")).to_string(),
        })
    }
}

fn crate_in(checkout: &Path, package: &str) -> Result<String> {
    // The second serves one who names crates/evenkeel itself.
    let places = [checkout.join("crates").join(package), checkout.join("..").join(package)];
    let holds_it = |place: &&PathBuf| {
        let manifest = fs::read_to_string(place.join("Cargo.toml")).unwrap_or_default();
        manifest.lines().any(|line| line == format!("name = \"{package}\""))
    };
    let Some(place) = places.iter().find(holds_it) else {
        bail!(
            "{} has no crates/{package}. Give --evenkeel-path the root of a checkout of evenkeel",
            checkout.display()
        );
    };
    let place = place.canonicalize().with_context(|| format!("cannot resolve {}", place.display()))?;
    let text = place.to_str().with_context(|| format!("{} is not UTF-8, which Cargo needs", place.display()))?;
    Ok(text.into())
}

/// Fails unless the folder is empty or absent, and says whether it exists.
fn check_vacant(folder: &Path) -> Result<bool> {
    let name = folder.display();
    match fs::read_dir(folder) {
        Ok(mut entries) => {
            ensure!(entries.next().is_none(), "the folder {name} is not empty. Choose another name, or empty it");
            Ok(true)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.is_symlink() => Ok(false),
        Err(error) => bail!("cannot use {name} as a folder: {error}. Choose another name, or move it away"),
    }
}

fn write(folder: &Path, files: &[(&str, String)]) -> Result<()> {
    files.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        let made = fs::create_dir_all(path.parent().unwrap_or(folder));
        made.and_then(|()| fs::write(&path, text)).with_context(|| format!("cannot write {}", path.display()))
    })
}

/// Takes back a half-written project, so that a second try is not refused.
fn undo(folder: &Path, files: &[(&str, String)], keep_folder: bool) {
    for (name, _) in files {
        let path = folder.join(name);
        let _ = fs::remove_file(&path);
        let _ = path.parent().filter(|parent| *parent != folder).map(fs::remove_dir);
    }
    if !keep_folder {
        let _ = fs::remove_dir(folder);
    }
}

/// The length of the names decides where lines break. Without rustfmt the project is as good, so a failure is ignored.
fn format(folder: &Path, files: &[(&str, String)]) {
    let sources = files.iter().map(|(name, _)| name).filter(|name| name.ends_with(".rs"));
    let mut rustfmt = Command::new("rustfmt");
    rustfmt.current_dir(folder).args(["--edition", "2024"]).args(sources);
    let _ = rustfmt.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
}
