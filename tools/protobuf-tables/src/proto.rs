//! Reads a `generated.proto`, which says what is on the wire. Its layout is regular: one item a line.

use anyhow::{Context, Result, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    One,
    List,
    Map,
}

pub struct Field {
    pub number: usize,
    pub shape: Shape,
    /// A scalar's name, or a message's name with its package.
    pub ty: String,
}

pub struct File {
    pub package: String,
    pub messages: Vec<(String, Vec<Field>)>,
}

pub fn parse(text: &str) -> Result<File> {
    let mut file = File { package: String::new(), messages: Vec::new() };
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        if let Some(package) = line.strip_prefix("package ") {
            file.package = package.trim_end_matches(';').to_owned();
        } else if let Some(name) = line.strip_prefix("message ") {
            file.messages.push((name.trim_end_matches([' ', '{']).to_owned(), Vec::new()));
        } else if let Some((_, fields)) = file.messages.last_mut()
            && line.ends_with(';')
        {
            fields.push(field(line, &file.package).with_context(|| format!("in `{line}`"))?);
        }
    }
    Ok(file)
}

fn field(line: &str, package: &str) -> Result<Field> {
    let words: Vec<&str> = line.split([' ', '<', '>', ',', ';']).filter(|word| !word.is_empty()).collect();
    let (shape, ty, number) = match words[..] {
        ["optional", ty, _, "=", number] => (Shape::One, ty, number),
        ["repeated", ty, _, "=", number] => (Shape::List, ty, number),
        ["map", "string", ty, _, "=", number] => (Shape::Map, ty, number),
        _ => bail!("not a known form of field"),
    };
    let ty =
        if ty.starts_with(char::is_uppercase) { format!("{package}.{ty}") } else { ty.trim_start_matches('.').into() };
    Ok(Field { number: number.parse()?, shape, ty })
}
