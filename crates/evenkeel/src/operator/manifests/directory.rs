//! Writes files into a directory that may hold an earlier output, and files of the user's.
//!
//! A file is ours only if the record has its path and its digest. A mark inside it would prove nothing, since people
//! copy `values.yaml` and edit it.

use crate::{
    env::file::read_at_most,
    model::{Error, Result},
};
use std::{
    collections::BTreeMap,
    fs, io,
    path::{Component, Path},
};

pub(super) const NOTICE: &str =
    "Written by the operator's `manifests` command. Run that again instead of editing this.";
/// Below its comments, each line is a digest, a space and a path. Later releases must go on reading that.
const RECORD: &str = ".evenkeel-files";
const FORMAT: &str = "# Format: ";
const RECORD_MEBIBYTES: u64 = 1;
/// Of a file that the record names, or that is in the way.
const FILE_MEBIBYTES: u64 = 64;

/// A path within the directory, and the text.
pub(super) type File = (String, String);

/// Changes nothing if a file of the user's is in the way.
pub(super) fn write(directory: &Path, files: &[File]) -> Result<()> {
    let record = read(&directory.join(RECORD), RECORD_MEBIBYTES)?.unwrap_or_default();
    if record.lines().filter_map(|line| line.strip_prefix(FORMAT)).any(|format| format.trim() != "1") {
        let path = directory.join(RECORD);
        return Err(Error::config(format!(
            "{} was written by a later release of evenkeel; upgrade, or choose another --output-dir",
            path.display()
        )));
    }
    let earlier = entries(&record);
    let wanted: BTreeMap<&str, String> = files.iter().map(|(path, text)| (path.as_str(), digest(text))).collect();
    for name in wanted.keys().chain(earlier.keys()) {
        let path = directory.join(name);
        let Some(found) = read(&path, FILE_MEBIBYTES)?.as_deref().map(digest) else { continue };
        // One that is already as wanted may come from a run that was interrupted.
        if earlier.get(name) != Some(&found.as_str()) && wanted.get(name) != Some(&found) {
            let cause = if earlier.contains_key(name) { "has been edited" } else { "was not written by `manifests`" };
            return Err(in_the_way(&path, cause));
        }
    }

    for (name, text) in files {
        put(&directory.join(name), text)?;
    }
    for name in earlier.keys().filter(|name| !wanted.contains_key(*name)) {
        remove(directory, Path::new(name))?;
    }
    let lines: String = wanted.iter().map(|(name, digest)| format!("{digest} {name}\n")).collect();
    let heading = "# The files that `manifests` may replace. Keep this with them.";
    put(&directory.join(RECORD), &format!("{heading}\n{FORMAT}1\n{lines}"))
}

/// The digests by path. A path that leads out of the directory was not written by us.
fn entries(record: &str) -> BTreeMap<&str, &str> {
    let lines = record.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
    let is_inside = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    lines.filter(|(_, name)| is_inside(name)).map(|(digest, name)| (name, digest)).collect()
}

/// FNV-1a, which only has to notice an edit. It skips the carriage returns that git may add.
fn digest(text: &str) -> String {
    let bytes = text.bytes().filter(|byte| *byte != b'\r');
    let hash =
        bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("{hash:016x}")
}

fn read(path: &Path, mebibytes: u64) -> Result<Option<String>> {
    if path.is_symlink() {
        return Err(in_the_way(path, "is a link"));
    }
    match read_at_most(path, mebibytes) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(failed("read", path, &error)),
    }
}

fn put(path: &Path, text: &str) -> Result<()> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(path, text)).map_err(|error| failed("write", path, &error))
}

fn remove(directory: &Path, name: &Path) -> Result<()> {
    let path = directory.join(name);
    if let Err(error) = fs::remove_file(&path)
        && error.kind() != io::ErrorKind::NotFound
    {
        return Err(failed("remove", &path, &error));
    }
    if let Some(folder) = name.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        // It fails, as it should, while the folder holds anything.
        let _ = fs::remove_dir(directory.join(folder));
    }
    Ok(())
}

fn in_the_way(path: &Path, cause: &str) -> Error {
    let remedy = "move it away or delete it, or choose another --output-dir";
    Error::config(format!("{} {cause}, so nothing was written; {remedy}", path.display()))
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Error {
    Error::config(format!("cannot {action} {}: {error}; mend that, or choose another --output-dir", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzing_no_entry_leads_out_of_the_directory() {
        evenkeel_core::testing::seeds::fuzz(
            &[b"# a b\n01 Chart.yaml\r\n02 templates/a.yaml\n03 ../b\n04 /c\n"],
            |bytes| {
                for name in entries(&String::from_utf8_lossy(bytes)).keys() {
                    assert!(!name.starts_with('/') && name.split('/').all(|part| part != ".."), "{name}");
                }
            },
        );
    }
}
