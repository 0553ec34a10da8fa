//! Reads Go structs, whose tags and pointers say what is in the JSON. Relies on gofmt's layout.

use std::collections::HashMap;

#[derive(Default)]
pub struct Struct {
    /// Embeds `TypeMeta`, so it is a kind.
    pub is_kind: bool,
    pub fields: Vec<Field>,
}

pub struct Field {
    /// None for a field that protobuf does not carry.
    pub number: Option<usize>,
    /// Empty for an embedded struct whose fields appear in the parent.
    pub json_name: String,
    pub pointer: bool,
    pub omit_empty: bool,
    pub omit_zero: bool,
}

#[derive(Default)]
pub struct Package {
    pub group: Option<String>,
    pub structs: HashMap<String, Struct>,
    /// Types declared as `[]string`, which protobuf wraps in a message.
    pub string_lists: Vec<String>,
    /// Types declared as another package's type, with that type's name in protobuf.
    pub borrowed: HashMap<String, String>,
    /// Types with their own `MarshalJSON`, whose tags say nothing.
    pub custom: Vec<String>,
}

impl Package {
    pub fn add_file(&mut self, text: &str) {
        let mut in_comment = false;
        let mut lines = text.lines().map(str::trim_end).filter(|line| {
            let skip = in_comment || line.trim_start().starts_with("/*");
            in_comment = skip && !line.ends_with("*/");
            !skip
        });
        let mut imports = HashMap::new();
        while let Some(line) = lines.next() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["const", "GroupName", "=", group] => self.group = Some(group.trim_matches('"').to_owned()),
                ["type", name, "[]string"] => self.string_lists.push(name.to_owned()),
                ["func", _, receiver, "MarshalJSON()", ..] => {
                    self.custom.push(receiver.trim_matches(['*', ')']).into())
                }
                ["type", name, "struct{}"] => drop(self.structs.insert(name.to_owned(), Struct::default())),
                ["type", name, "struct", "{"] => {
                    let mut parsed = Struct::default();
                    lines.by_ref().take_while(|line| *line != "}").for_each(|line| parsed.add_line(line.trim()));
                    self.structs.insert(name.to_owned(), parsed);
                }
                [alias, path] if path.starts_with("\"k8s.io/") => {
                    imports.insert(alias, path.trim_matches('"').replace('/', "."));
                }
                ["type", name, other] => {
                    if let Some((alias, other)) = other.split_once('.')
                        && let Some(path) = imports.get(alias)
                    {
                        self.borrowed.insert(name.to_owned(), format!("{path}.{other}"));
                    }
                }
                _ => {}
            }
        }
    }
}

impl Struct {
    fn add_line(&mut self, line: &str) {
        let (declaration, tags) = line.split_once('`').unwrap_or((line, ""));
        let words: Vec<&str> = declaration.split_whitespace().take_while(|word| !word.starts_with("//")).collect();
        let (Some(first), Some(ty)) = (words.first(), words.last()) else { return };
        let embedded = words.len() == 1;
        let tag =
            |key: &str| tags.split_once(key).and_then(|(_, rest)| rest.split('"').next()).unwrap_or("").split(',');
        let json: Vec<&str> = tag("json:\"").collect();
        if embedded && ty.ends_with("TypeMeta") && json[0].is_empty() {
            self.is_kind = true;
        } else if json[0] != "-" {
            self.fields.push(Field {
                number: tag("protobuf:\"").nth(1).and_then(|number| number.parse().ok()),
                json_name: if json[0].is_empty() && !embedded { first } else { json[0] }.to_owned(),
                pointer: ty.starts_with('*'),
                omit_empty: json[1..].contains(&"omitempty"),
                omit_zero: json[1..].contains(&"omitzero"),
            });
        }
    }
}
