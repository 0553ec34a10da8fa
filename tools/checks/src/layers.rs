//! Each module of the library uses only those before it.

use anyhow::Result;
use std::path::Path;

const LAYERS: [&str; 7] = ["model", "wire", "cache", "client", "controller", "webhook", "operator"];

pub fn check() -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for (rank, layer) in LAYERS.iter().enumerate() {
        for (path, text) in crate::files(&Path::new("crates/evenkeel/src").join(layer), "rs")? {
            let forbidden = roots(&text).into_iter().filter(|root| !LAYERS[..=rank].contains(&root.as_str()));
            faults.extend(
                forbidden.map(|root| format!("{} uses crate::{root}, which is not in a layer below", path.display())),
            );
        }
    }
    Ok(faults)
}

/// The first segment of each path from `crate`. Comments may link anywhere, and `$crate` names a macro's public types.
fn roots(source: &str) -> Vec<String> {
    let code: String = source.lines().filter_map(|line| line.split("//").next()).collect();
    let name = |path: &str| path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut roots: Vec<String> = Vec::new();
    for rest in code.replace("$crate", "").split("crate::").skip(1) {
        roots.push(name(rest));
        let mut depth = 0;
        for (at, mark) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(mark == '{') - i32::from(mark == '}');
            match (depth, mark) {
                (0, _) => break,
                (1, '{' | ',') => roots.push(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    roots.retain(|root| !root.is_empty());
    roots
}

#[test]
fn nested_and_inline_paths_are_found() {
    let source = "use crate::{\n a::{x, y},\n b,\n};\n/// [`crate::Doc`]\nfn f() { crate::c::g(h, i); $crate::Public }";
    assert_eq!(roots(source), ["a", "b", "c"]);
}
