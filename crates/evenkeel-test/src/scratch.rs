//! Temporary directories that go away however the process ends.

use std::fs::{self, File, Permissions};
use std::io::{self, PipeWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use crate::error::{Context, Result};
use crate::supervisor::shell;

const PREFIX: &str = "evenkeel-test-";
/// Locked for as long as the directory is in use.
const LOCK: &str = "in-use.lock";
/// Removes the directory once standard input gives a line or ends. Statics have no destructor, nor has a kill.
const JANITOR: &str = r#"read -r _; command -p rm -rf -- "$1""#;

/// A private directory, removed on drop, by a janitor when the process dies, or else by the next `Scratch`.
pub(crate) struct Scratch {
    path: PathBuf,
    janitor: Child,
    leash: PipeWriter,
    _lock: File,
}

impl Scratch {
    pub(crate) fn new() -> Result<Self> {
        let root = std::env::temp_dir();
        Self::create(&root).or_cannot(format_args!("make a directory in {} (TMPDIR chooses another)", root.display()))
    }

    fn create(root: &Path) -> io::Result<Self> {
        let dir =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(root)?;
        // Named only once locked, or another start could take the directory for abandoned.
        let unnamed = dir.path().join("lock.new");
        let lock = File::create(&unnamed)?;
        lock.lock()?;
        fs::rename(unnamed, dir.path().join(LOCK))?;
        sweep(root, lock.metadata()?.uid());

        let (input, leash) = io::pipe()?;
        let janitor =
            shell(JANITOR).arg(dir.path()).stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { path: dir.keep(), janitor, leash, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::write(&path, content).or_cannot(format_args!("write {}", path.display()))?;
        Ok(path)
    }

    /// A stream that keeps the janitor waiting while it is open, so that it does not race a server that still writes.
    pub(crate) fn tenancy(&self) -> Result<PipeWriter> {
        self.leash.try_clone().or_cannot("duplicate a pipe")
    }

    pub(crate) fn remove(&self) -> Result<()> {
        fs::remove_dir_all(&self.path).or_cannot(format_args!("remove {}", self.path.display()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.remove();
        let _ = self.leash.write_all(b"\n");
        let _ = self.janitor.wait();
    }
}

/// Removes this user's directories that nobody holds. A failure only leaves them for the next time.
fn sweep(root: &Path, user: u32) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
            && let Ok(lock) = File::open(entry.path().join(LOCK))
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
