//! An archive of files.

use crate::archive::{Archive, Snapshot};
use evenkeel::Failure;
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::spawn_blocking,
    time::timeout,
};

/// Background work has no timeout of its own.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const CHUNK: u64 = 256 << 10;

/// Keeps each backup as a file below one directory.
#[derive(Clone, Debug)]
pub struct Directory(PathBuf);

impl Directory {
    /// The directory is made when it is first needed.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }
}

impl Archive for Directory {
    fn save(&self, snapshot: Snapshot) -> impl Future<Output = Result<(), Failure>> + Send + use<> {
        let path = self.0.join(&snapshot.name);
        async move {
            download(&snapshot, path.clone()).await.map_err(|error| {
                let (leader, path) = (snapshot.leader, path.display());
                format!("cannot back up {leader} to {path}: {error}; check the leader's log and --backup-directory")
                    .into()
            })
        }
    }
}

async fn download(snapshot: &Snapshot, path: PathBuf) -> io::Result<()> {
    let mut leader = timeout(LONGEST_SILENCE, TcpStream::connect(snapshot.leader)).await??;
    let request = [b"SNAPSHOT ", &snapshot.password[..], b"\n"].concat();
    timeout(LONGEST_SILENCE, leader.write_all(&request)).await??;
    let mut left = timeout(LONGEST_SILENCE, leader.read_u64()).await??;

    // The file gets its name last, and is removed if the work fails or is cancelled before that.
    let parent = path.parent().map(Path::to_owned).unwrap_or_default();
    let mut file =
        spawn_blocking(move || std::fs::create_dir_all(&parent).and_then(|()| NamedTempFile::new_in(parent))).await??;
    while left > 0 {
        let mut chunk = vec![0; left.min(CHUNK) as usize];
        left -= timeout(LONGEST_SILENCE, leader.read_exact(&mut chunk)).await?? as u64;
        file = spawn_blocking(move || file.write_all(&chunk).map(|()| file)).await??;
    }
    spawn_blocking(move || {
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    })
    .await?
}
