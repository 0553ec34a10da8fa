//! Installs the official envtest archive. `curl` fetches it, and so brings the user's proxies and trust roots.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest, Sha512};

use super::{VERSION, numbers, on_path, run, setting};
use crate::error::{Context, Error, Result};
use crate::tls::hex;

const MIRROR: &str = "EVENKEEL_ENVTEST_MIRROR";
const OFFICIAL: &str = "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD";
const INDEX: &str = "envtest-releases.yaml";

#[derive(Deserialize)]
struct Index {
    releases: BTreeMap<String, BTreeMap<String, Archive>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    hash: String,
    self_link: String,
}

impl Index {
    /// The file name and entry of the newest final release that `version` covers.
    fn newest(&self, version: &str, platform: &str) -> Option<(String, &Archive)> {
        let wanted = numbers(version)?;
        let candidates = self.releases.iter().filter_map(|(release, archives)| {
            let found = numbers(release.strip_prefix('v')?).filter(|found| found.starts_with(&wanted))?;
            let name = format!("envtest-{release}-{platform}.tar.gz");
            Some((found, archives.get(&name)?, name))
        });
        candidates.max_by(|a, b| a.0.cmp(&b.0)).map(|(_, archive, name)| (name, archive))
    }
}

pub(super) fn install(version: &str, prefix: &Path, log: &Path) -> Result<()> {
    let (curl, tar) = (tool("curl")?, tool("tar")?);
    let bin = prefix.join("bin");
    fs::create_dir_all(&bin).or_cannot(format_args!("create {}", bin.display()))?;
    let mirror = setting(MIRROR);
    let mirror = mirror.as_deref().map(|url| url.trim_end_matches('/'));
    // Messages name the setting and not its value, which may hold a password.
    let source = if mirror.is_some() { MIRROR.to_owned() } else { format!("GitHub ({MIRROR} names a mirror)") };
    let download = |name: &str, url: &str| {
        let file = prefix.join("download");
        run(&format!("downloading {name} from {source}"), &curl, log, |command| {
            command.args(["--fail", "--silent", "--show-error", "--location", "--globoff", "--connect-timeout", "20"]);
            command.args(["--speed-limit", "1", "--speed-time", "60", "--url", url, "--output"]).arg(&file);
        })?;
        let bytes = fs::read(&file).or_cannot(format_args!("read the download of {name}"))?;
        Ok::<_, Error>((file, bytes))
    };

    let (_, index) = download(INDEX, &format!("{}/{INDEX}", mirror.unwrap_or(OFFICIAL)))?;
    let index: Index =
        serde_saphyr::from_str(&String::from_utf8_lossy(&index)).or_cannot(format_args!("parse {INDEX}"))?;
    let platform = platform();
    let (name, archive) = index.newest(version, &platform).ok_or_else(|| {
        Error::new(format!("{INDEX} lists no release {version} for {platform}. Set {VERSION} to one that it lists."))
    })?;

    let url = mirror.map_or_else(|| archive.self_link.clone(), |mirror| format!("{mirror}/{name}"));
    let (file, bytes) = download(&name, &url)?;
    let hash = hex(&Sha512::digest(&bytes));
    if !hash.eq_ignore_ascii_case(&archive.hash) {
        return Err(Error::new(format!(
            "{name} has the SHA-512 {hash}, but {INDEX} gives {}. It was discarded: try again, or set {MIRROR} to \
             another source.",
            archive.hash
        )));
    }
    run(&format!("unpacking {name}"), &tar, log, |command| {
        // The binaries are in controller-tools/envtest/.
        command.arg("-xzf").arg(&file).args(["--strip-components=2", "--no-same-owner", "-C"]).arg(&bin);
    })?;
    fs::remove_file(&file).or_cannot(format_args!("remove {}", file.display()))
}

fn tool(name: &str) -> Result<PathBuf> {
    on_path(name).ok_or_else(|| Error::new(format!("it needs {name}, which is not on PATH")))
}

/// This machine, in Go's words.
fn platform() -> String {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("{os}-{arch}")
}
