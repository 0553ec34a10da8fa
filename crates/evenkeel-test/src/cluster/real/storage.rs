//! What happens to etcd: compaction, backup and restore.

use std::path::Path;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::json;

use super::Real;
use super::servers::{ETCD_DATA, Running};
use crate::error::{Context, Error, Result};
use crate::scratch::Scratch;
use crate::wait::{blocking, until};

/// Where API servers tell each other of a compaction. From 1.34 the watch cache follows it.
const COMPACTION_KEY: &str = "compact_rev_key";

impl Real {
    pub(in crate::cluster) async fn compact(&self) -> Result<()> {
        let action = "compact etcd";
        let _no_restart = self.running.lock().await;
        let etcd = &self.plan.etcd;
        let key = BASE64_STANDARD.encode(COMPACTION_KEY);
        let range = etcd.post(action, "/v3/kv/range", &json!({ "key": key })).await?;
        let Some(revision) = range["header"]["revision"].as_str() else {
            return Err(Error::new(format!("cannot {action}: its answer has no revision: {range}")));
        };
        etcd.post(action, "/v3/kv/put", &json!({ "key": key, "value": BASE64_STANDARD.encode(revision) })).await?;
        let compaction = json!({ "revision": revision, "physical": true });
        let answer = etcd.send(action, Method::POST, "/v3/kv/compaction", Some(&compaction)).await?;
        // The API server's own compaction may have come in between.
        if answer.message().contains("has been compacted") { Ok(()) } else { answer.success(action).map(drop) }
    }

    pub(in crate::cluster) async fn backup(&self) -> Result<Scratch> {
        let mut running = self.running.lock().await;
        running.etcd = None;
        let data = self.plan.dir.path().join(ETCD_DATA);
        let backup = blocking(move || {
            let dir = Scratch::new()?;
            copy(&data, &dir.path().join(ETCD_DATA)).or_cannot(format_args!("copy {}", data.display()))?;
            Ok(dir)
        })
        .await;
        self.plan.start_etcd(&mut running).await?;
        if running.api_server.is_some() {
            until("the API server to reach etcd again", || async {
                Ok(self.plan.api.get("/readyz").await?.status.is_success())
            })
            .await?;
        }
        backup
    }

    pub(in crate::cluster) async fn restore(&self, backup: &Scratch) -> Result<()> {
        let mut running = self.running.lock().await;
        *running = Running::default();
        let (saved, data) = (backup.path().join(ETCD_DATA), self.plan.dir.path().join(ETCD_DATA));
        blocking(move || {
            let replace = fs::remove_dir_all(&data).and_then(|()| copy(&saved, &data));
            replace.or_cannot(format_args!("restore {}", data.display()))
        })
        .await?;
        self.plan.start_all(&mut running).await
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    fs::set_permissions(to, from.metadata()?.permissions())?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy(&from, &to)?;
        } else if from.extension().is_none_or(|extension| extension != "tmp") {
            // What is skipped is 64 MB set aside for the next log segment.
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
