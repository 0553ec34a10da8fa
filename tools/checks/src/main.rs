//! Checks what the compiler cannot. Run it from the root, after `cargo doc --no-deps --lib` and `cargo test`.
//!
//! With `--record`, it adds what is new in the public surface to the snapshot. It never takes anything out.

mod imports;
mod layers;
mod surface;

use anyhow::{Context, Result, ensure};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

fn main() -> Result<()> {
    let metadata = printed(Command::new("cargo").args(["metadata", "--locked", "--format-version=1"]))?;
    let metadata = serde_json::from_str(&metadata)?;
    let record = std::env::args().any(|arg| arg == "--record");
    let faults = [layers::check()?, surface::check(&metadata, record)?].concat();
    ensure!(faults.is_empty(), "\n{}", faults.join("\n"));
    Ok(())
}

fn printed(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Each file under `folder`, with its text.
fn files(folder: &Path, extension: &str) -> Result<Vec<(PathBuf, String)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path, extension)?);
        } else if path.extension().is_some_and(|found| found == extension) {
            found.push((path.clone(), fs::read_to_string(path)?));
        }
    }
    Ok(found)
}
