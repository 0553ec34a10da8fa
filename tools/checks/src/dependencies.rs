//! What a user's build takes in: only permissive licences, and no new crate in two versions.

use anyhow::Result;
use serde_json::Value;
use std::{collections::BTreeSet, process::Command};

const LICENCES: [&str; 10] = [
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
];
/// Our dependencies disagree on these.
const DUPLICATES: [&str; 2] = ["base64", "syn"];

pub fn check(metadata: &Value) -> Result<Vec<String>> {
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let unlicensed = packages.filter(|package| !is_permissive(package["license"].as_str().unwrap_or_default()));
    let mut faults: Vec<_> =
        unlicensed.map(|package| format!("{} has the licence {}", package["name"], package["license"])).collect();

    let tree = ["tree", "--locked", "--package=evenkeel", "--edges=normal", "--prefix=none", "--format={p}"];
    let tree = crate::printed(Command::new("cargo").args(tree))?;
    let versions: BTreeSet<Vec<&str>> = tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
    let mut seen = BTreeSet::new();
    let twice =
        versions.iter().map(|package| package[0]).filter(|name| !seen.insert(*name) && !DUPLICATES.contains(name));
    faults.extend(twice.map(|name| format!("{name} is built in two versions; see `cargo tree --invert {name}`")));
    Ok(faults)
}

/// Brackets are taken to group alternatives, as they do in every licence that crates use.
fn is_permissive(expression: &str) -> bool {
    let expression = expression.replace(['(', ')'], "").replace('/', " OR ");
    expression.split(" AND ").all(|term| term.split(" OR ").any(|licence| LICENCES.contains(&licence.trim())))
}

#[test]
fn one_alternative_will_do_and_every_conjunct_must() {
    assert!(is_permissive("(MIT OR GPL-3.0) AND Unicode-3.0") && is_permissive("MIT/Apache-2.0"));
    assert!(!is_permissive("MIT AND GPL-3.0") && !is_permissive(""));
}
