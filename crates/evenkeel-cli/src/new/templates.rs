//! The files of a new project. `{{word}}` marks what is filled in.

macro_rules! files {
    ($($path:literal from $template:literal,)*) => {
        &[$(($path, include_str!(concat!("../../templates/", $template, ".in"))),)*]
    };
}

// `cargo package` would leave out a folder with a Cargo.toml, and obey a .gitignore.
const FILES: &[(&str, &str)] = files![
    "Cargo.toml" from "Cargo.toml",
    "Dockerfile" from "Dockerfile",
    "README.md" from "README.md",
    "sample.yaml" from "sample.yaml",
    ".dockerignore" from "ignore",
    ".gitignore" from "ignore",
    "src/lib.rs" from "lib.rs",
    "src/main.rs" from "main.rs",
    "src/resource.rs" from "resource.rs",
    "tests/reconcile.rs" from "reconcile.rs",
];

/// Each file's path and text.
pub fn render(values: &[(&str, &str)]) -> Vec<(&'static str, String)> {
    let fill = |template: &str| {
        values.iter().fold(template.to_owned(), |text, (word, value)| text.replace(&format!("{{{{{word}}}}}"), value))
    };
    FILES.iter().map(|(path, template)| (*path, fill(template))).collect()
}

/// Whether the Rust code has this identifier, outside comments and strings.
pub fn uses(identifier: &str) -> bool {
    let sources = FILES.iter().filter(|(path, _)| path.ends_with(".rs"));
    let lines = sources.flat_map(|(_, text)| text.lines()).filter(|line| !line.contains("r#\""));
    let code = lines.filter_map(|line| line.split("//").next()).flat_map(|line| line.split('"').step_by(2));
    code.map(|code| code.replace("{{kind}}", "_"))
        .any(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == identifier))
}
