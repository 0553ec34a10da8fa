//! Writes the schema tables of `evenkeel-protobuf`. That crate's README says how to run it.

mod emit;
mod go;
mod proto;
mod release;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::release::Release;

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [output, newest, older @ ..] = arguments.as_slice() else {
        bail!("usage: protobuf-tables OUTPUT NEWEST_RELEASE [OLDER_RELEASE...]");
    };
    let mut release = Release::read(newest)?;
    for folder in older {
        release.absorb(Release::read(folder)?);
    }
    std::fs::write(output, emit::tables(&release)?).with_context(|| format!("writing {}", output.display()))
}
