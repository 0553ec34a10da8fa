//! All that users' programs and scripts may rely on, one line for each thing.

use crate::{files, printed};
use anyhow::{Context, Result};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

const SNAPSHOT: &str = "docs/surface.txt";
const CRATES: [&str; 2] = ["evenkeel", "evenkeel_test"];
/// The compiler may change its mind about the other automatic traits.
const PROMISED_AUTO_TRAITS: [&str; 2] = [" Send for ", " Sync for "];
/// Two spellings of one signature.
const MOVED_BOUNDS: [(&str, &str); 3] = [
    ("of<K: Object<DynamicType = ()>>() -> Kind", "of<K>() -> Kind where K: Object<DynamicType = ()>,"),
    (
        "K: Resource<Scope: Scope, DynamicType: Describe> + DeserializeOwned + Send + Sync + 'static,",
        "K: Resource + DeserializeOwned + Send + Sync + 'static, <K as Resource>::Scope: Scope, <K as Resource>::DynamicType: Describe,",
    ),
    (
        "Object: Resource<Scope: Scope, DynamicType: Describe> + DeserializeOwned + Send + Sync + 'static",
        "Object: Resource + DeserializeOwned + Send + Sync + 'static where Object::Scope: Scope, Object::DynamicType: Describe,{ }",
    ),
];

pub fn check(metadata: &Value, record: bool) -> Result<Vec<String>> {
    let target = Path::new(metadata["target_directory"].as_str().context("no target directory")?);
    let mut present = BTreeSet::new();
    for name in CRATES {
        present.extend(items(&target.join("doc"), name)?);
    }
    present.extend(features(metadata));
    present.extend(flags(&target.join("debug/site-operator"), "operator", &[])?);
    present.extend(flags(&target.join("debug/evenkeel"), "evenkeel", &[])?);
    present.extend(chart_values(&target.join("debug/site-operator"), &target.join("surface-chart"))?);
    present.extend(names()?);

    let mut kept: BTreeSet<String> = fs::read_to_string(SNAPSHOT).unwrap_or_default().lines().map(Into::into).collect();
    let present = as_recorded(present, &kept);
    if record {
        kept.extend(present.iter().cloned());
        fs::write(SNAPSHOT, kept.iter().map(|line| format!("{line}\n")).collect::<String>())?;
    }
    let gone = kept.difference(&present).map(|line| format!("removed or changed, which breaks users: {line}"));
    let new = present.difference(&kept).map(|line| format!("new; if it is meant for good, pass --record: {line}"));
    Ok(gone.chain(new).collect())
}

/// Rustdoc spells out `Self` in an item that comes from another crate, and moves its bounds into a `where`.
fn as_recorded(present: BTreeSet<String>, kept: &BTreeSet<String>) -> BTreeSet<String> {
    let spelled_out = |line: &str| {
        let name = line.split(": ").next().and_then(|place| place.rsplit('.').next()).unwrap_or_default();
        MOVED_BOUNDS.iter().fold(line.replace("Self", name), |line, (inline, moved)| line.replace(inline, moved))
    };
    let recorded: BTreeMap<String, &String> = kept.iter().map(|line| (spelled_out(line), line)).collect();
    present.into_iter().map(|line| recorded.get(&spelled_out(&line)).map_or(line, |kept| (*kept).clone())).collect()
}

/// Each declaration, method and implementation in the crate's documentation.
fn items(docs: &Path, name: &str) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (path, page) in files(&docs.join(name), "html")? {
        let place = path.strip_prefix(docs)?.with_extension("").to_string_lossy().replace('/', "::");
        let page = page.split("id=\"blanket-implementations\"").next().unwrap_or_default();
        let (own, automatic) = page.split_once("id=\"synthetic-implementations\"").unwrap_or((page, ""));
        let (inherent, traits) = own.split_once("id=\"trait-implementations\"").unwrap_or((own, ""));
        let is_promised = |line: &String| PROMISED_AUTO_TRAITS.iter().any(|name| line.contains(name));
        let declarations = between(inherent, "<pre class=\"rust item-decl\">", "</pre>");
        // An enum's variants, and a trait's methods, have lines of their own, so that more can be added.
        let found = (declarations.map(|line| line.split(" {").next().unwrap_or_default().to_owned()))
            .chain(between(inherent, "class=\"code-header\">", "</h"))
            .chain(
                between(inherent, "class=\"structfield section-header\">", "</code>").map(|it| it.replace('§', "pub ")),
            )
            .chain(between(inherent, "id=\"reexport.", "\"").map(|name| format!("pub use {name}")))
            .chain(
                between(traits, "class=\"code-header\">", "</h")
                    .filter(|line| line.starts_with("impl") || line.starts_with("type")),
            )
            .chain(between(automatic, "class=\"code-header\">", "</h").filter(is_promised));
        lines.extend(found.map(|line| format!("{place}: {line}")));
    }
    Ok(lines)
}

/// The text after each `start`, on one line and without markup.
fn between<'a>(html: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = String> + 'a {
    html.split(start).skip(1).map(move |rest| {
        let markup = rest.split(end).next().unwrap_or_default().replace("<div", " <div");
        let text: String = markup.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect();
        let text =
            text.replace("&lt;", "<").replace("&gt;", ">").replace("&#39;", "'").replace("&amp;", "&").replace('ⓘ', "");
        text.split_whitespace().collect::<Vec<_>>().join(" ").replace("( ", "(").replace(", )", ")")
    })
}

fn features(metadata: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let name = package["name"].as_str().unwrap_or_default().replace('-', "_");
        let features = package["features"].as_object().filter(|_| CRATES.contains(&name.as_str()));
        lines.extend(features.into_iter().flatten().map(|(feature, _)| format!("feature: {name}/{feature}")));
    }
    lines
}

/// Each flag with its default, of this command and those under it.
fn flags(program: &Path, name: &str, command: &[&str]) -> Result<Vec<String>> {
    let help = printed(Command::new(program).args(command).arg("--help"))?;
    let call = [&[name], command].concat().join(" ");
    let mut lines = vec![format!("command: {call}")];
    let mut flag = None;
    for line in help.split("\nEnvironment:").next().unwrap_or_default().lines().map(str::trim) {
        if line.starts_with('-') && !line.starts_with("- ") {
            flag = line.split([' ', '[', '=']).find(|word| word.starts_with("--"));
            lines.extend(flag.map(|flag| format!("flag: {call} {flag}")));
        }
        let default = line.split_once("[default: ").and_then(|(_, rest)| rest.split(']').next());
        lines.extend(
            flag.zip(default)
                .filter(|(_, value)| !value.contains(' '))
                .map(|(flag, value)| format!("default: {call} {flag}={value}")),
        );
    }
    let listed = help.split_once("Commands:\n").map(|(_, rest)| rest.lines().take_while(|line| !line.is_empty()));
    for sub in
        listed.into_iter().flatten().filter_map(|line| line.split_whitespace().next()).filter(|sub| *sub != "help")
    {
        lines.extend(flags(program, name, &[command, &[sub]].concat())?);
    }
    Ok(lines)
}

/// Each value of a chart that has them all, with its type.
fn chart_values(program: &Path, folder: &Path) -> Result<Vec<String>> {
    fn under(prefix: &str, schema: &Value) -> Vec<String> {
        let members = schema["properties"].as_object().into_iter().flatten();
        let lines = members.map(|(name, member)| {
            let line = format!("{prefix}{name} {}", member["type"].as_str().unwrap_or("any"));
            [vec![line], under(&format!("{prefix}{name}."), member)].concat()
        });
        lines.flatten().collect()
    }
    let args = ["manifests", "--metrics-secure", "--with-cert-manager", "--format=helm", "--output-dir"];
    printed(Command::new(program).args(args).arg(folder))?;
    Ok(under("value: ", &serde_json::from_slice(&fs::read(folder.join("values.schema.json"))?)?))
}

/// Metrics and routes, from the string literals that define them.
fn names() -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (path, text) in files(Path::new("crates/evenkeel/src"), "rs")? {
        let code =
            text.split("#[cfg(test)]").next().unwrap_or_default().lines().filter(|line| !line.trim().starts_with("//"));
        let is_one_of = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        for line in code {
            let mut literals = line.split('"').skip(1).step_by(2);
            if is_one_of(&["env/metrics.rs"]) {
                let kind = line.split_once(": ").and_then(|(_, rest)| rest.split_once(" = "));
                lines.extend(kind.zip(literals.next()).map(|((kind, _), name)| format!("metric: {name} {kind}")));
            } else if is_one_of(&[
                "servers.rs",
                "scraping/reviews.rs",
                "page/routes.rs",
                "admission.rs",
                "converter.rs",
            ]) {
                lines.extend(
                    literals
                        .filter(|text| text.starts_with('/') && !text.ends_with(".css"))
                        .map(|route| format!("route: {route}")),
                );
            }
        }
    }
    Ok(lines)
}
