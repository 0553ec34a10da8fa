//! Noticing a save. It polls, which works with every editor and file system.

use super::project::Project;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(200);

/// Differs whenever a file has been written.
pub type Stamp = (SystemTime, u64);

pub fn stamp(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).ok()?;
    Some((file.modified().ok()?, file.len()))
}

pub struct Sources {
    root: PathBuf,
    target: PathBuf,
    /// What the last build read, which adds included files and dependencies by path.
    inputs: BTreeSet<PathBuf>,
    /// As they were before the last build, so that a save during it is noticed.
    seen: BTreeMap<PathBuf, Stamp>,
}

impl Sources {
    pub fn new(project: &Project) -> Self {
        let (root, target) = (project.root.clone(), project.target.clone());
        let mut sources = Self { root, target, inputs: BTreeSet::new(), seen: BTreeMap::new() };
        sources.seen = sources.scan();
        sources
    }

    /// Reads the rule for Make that Cargo leaves beside a program.
    pub fn add_inputs_of(&mut self, program: &Path) {
        let rule = fs::read_to_string(program.with_extension("d")).unwrap_or_default().replace("\\ ", "\0");
        let inputs = rule.split_whitespace().skip(1).map(|path| PathBuf::from(path.replace('\0', " ")));
        for path in inputs {
            // What a build script writes changes with a build, and not with a save.
            let is_source = !path.starts_with(&self.target) || self.root.starts_with(&self.target);
            if let Some(stamp) = stamp(&path).filter(|_| is_source) {
                self.seen.entry(path.clone()).or_insert(stamp);
                self.inputs.insert(path);
            }
        }
    }

    /// Waits until files have changed and are at rest again, and names one of them.
    pub async fn saved(&mut self) -> PathBuf {
        let mut previous = self.scan();
        loop {
            sleep(POLL).await;
            let now = self.scan();
            let changed = now.keys().chain(self.seen.keys()).find(|path| now.get(*path) != self.seen.get(*path));
            if let Some(path) = changed.filter(|_| now == previous).cloned() {
                self.seen = now;
                return path;
            }
            previous = now;
        }
    }

    fn scan(&self) -> BTreeMap<PathBuf, Stamp> {
        let (mut files, mut folders) = (Vec::from_iter(self.inputs.iter().cloned()), vec![self.root.clone()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let (path, name) = (entry.path(), entry.file_name());
                if name.as_encoded_bytes().starts_with(b".") || name == "node_modules" || path == self.target {
                    continue;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    // The tag marks any other target directory, such as an editor's.
                    folders.extend((!path.join("CACHEDIR.TAG").exists()).then_some(path));
                } else if name == "Cargo.toml" || path.extension().is_some_and(|extension| extension == "rs") {
                    files.push(path);
                }
            }
        }
        files.into_iter().filter_map(|path| stamp(&path).map(|stamp| (path, stamp))).collect()
    }
}
