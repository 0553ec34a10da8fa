//! Joins the protobuf and Go views of a release, and several releases into one schema.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::proto::Shape;
use crate::{go, proto};

const META: &str = "k8s.io.apimachinery.pkg.apis.meta.v1";

/// Messages with their own JSON form, and the name of each in the crate's `Type`.
const SPECIAL: &[(&str, &str)] = &[
    ("k8s.io.apimachinery.pkg.api.resource.Quantity", "Quantity"),
    ("k8s.io.apimachinery.pkg.apis.meta.v1.Duration", "Duration"),
    ("k8s.io.apimachinery.pkg.apis.meta.v1.FieldsV1", "Json"),
    ("k8s.io.apimachinery.pkg.apis.meta.v1.MicroTime", "MicroTime"),
    ("k8s.io.apimachinery.pkg.apis.meta.v1.Time", "Time"),
    ("k8s.io.apimachinery.pkg.runtime.RawExtension", "Json"),
    ("k8s.io.apimachinery.pkg.util.intstr.IntOrString", "IntOrString"),
];

/// The crate's `Rule`: what JSON shows for a field that is zero or absent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Keep,
    OmitZero,
    OrNull,
    OrEmpty,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// Empty for an inline struct.
    pub name: String,
    pub shape: Shape,
    pub ty: String,
    pub rule: Rule,
}

pub enum Message {
    /// By number. None is a number that means different things in different releases.
    Struct(BTreeMap<usize, Option<Field>>),
    Special(&'static str),
    /// Declared in Go as the named message.
    Same(String),
    /// An error only if a kind turns out to need it.
    Unsupported(String),
}

#[derive(Default)]
pub struct Release {
    /// The names of the folders that went in.
    pub names: Vec<String>,
    pub messages: BTreeMap<String, Message>,
    /// From apiVersion and kind to the message's name.
    pub kinds: BTreeMap<(String, String), String>,
}

impl Release {
    /// `folder` holds the sources of one release, in `api` and `apimachinery`.
    pub fn read(folder: &Path) -> Result<Self> {
        let name = folder.file_name().context("a release folder has no name")?.to_string_lossy().into_owned();
        let mut release = Self { names: vec![name], ..Self::default() };
        for part in ["api", "apimachinery/pkg/apis/meta/v1"].map(|part| folder.join(part)) {
            release.walk(&part).with_context(|| format!("reading {}", part.display()))?;
        }
        release.messages.extend(SPECIAL.iter().map(|&(name, ty)| (name.to_owned(), Message::Special(ty))));
        Ok(release)
    }

    fn walk(&mut self, folder: &Path) -> Result<()> {
        let schema = folder.join("generated.proto");
        let mut package = go::Package::default();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.to_string_lossy();
            if path.is_dir() {
                self.walk(&path)?;
            } else if name.ends_with(".go") && !name.ends_with("_test.go") && schema.exists() {
                package.add_file(&fs::read_to_string(&path)?);
            }
        }
        if schema.exists() {
            let file = proto::parse(&fs::read_to_string(&schema)?).with_context(|| schema.display().to_string())?;
            self.add_package(&file, &package)?;
        }
        Ok(())
    }

    fn add_package(&mut self, file: &proto::File, package: &go::Package) -> Result<()> {
        let group = package.group.as_ref().with_context(|| format!("{} has no GroupName", file.package))?;
        let version = file.package.rsplit('.').next().unwrap_or_default();
        let mut api_versions = vec![format!("{group}/{version}").trim_start_matches('/').to_owned()];
        if file.package == META {
            // Status and the discovery kinds are sent as plain v1.
            api_versions.push("v1".to_owned());
        }
        for (name, fields) in &file.messages {
            let full_name = format!("{}.{name}", file.package);
            if package.structs.get(name).is_some_and(|found| found.is_kind) {
                self.kinds.extend(api_versions.iter().map(|each| ((each.clone(), name.clone()), full_name.clone())));
            }
            let message = join(name, fields, package).unwrap_or_else(|error| Message::Unsupported(error.to_string()));
            self.messages.insert(full_name, message);
        }
        Ok(())
    }

    /// Adds the fields that an older server still sends, so that it needs no fallback to JSON.
    pub fn absorb(&mut self, older: Self) {
        self.names.extend(older.names);
        for (name, message) in older.messages {
            let Some(current) = self.messages.get_mut(&name) else {
                self.messages.insert(name, message);
                continue;
            };
            let (Message::Struct(fields), Message::Struct(old_fields)) = (current, message) else { continue };
            for (number, mut old) in old_fields.into_iter().filter_map(|(number, old)| Some((number, old?))) {
                if old.rule == Rule::OrNull {
                    // A newer server does not write null for a field that it no longer has.
                    old.rule = Rule::Keep;
                }
                let slot = fields.entry(number).or_insert_with(|| Some(old.clone()));
                if slot.as_ref().is_some_and(|new| (&new.name, new.shape, &new.ty) != (&old.name, old.shape, &old.ty)) {
                    eprintln!("{name} {number} is left to JSON: it was {old:?}, and is {slot:?}");
                    *slot = None;
                }
            }
        }
    }
}

fn join(name: &str, wire: &[proto::Field], package: &go::Package) -> Result<Message> {
    ensure!(!package.custom.iter().any(|custom| custom == name), "it has its own MarshalJSON");
    if package.string_lists.iter().any(|list| list == name) {
        return Ok(Message::Special("Strings"));
    }
    if let Some(other) = package.borrowed.get(name) {
        return Ok(Message::Same(other.clone()));
    }
    let found = package.structs.get(name).context("it has no Go struct")?;
    ensure!(found.fields.len() == wire.len(), "JSON and protobuf carry different fields");
    let mut fields = BTreeMap::new();
    for field in wire {
        let tags = found.fields.iter().find(|tags| tags.number == Some(field.number));
        let tags = tags.with_context(|| format!("no Go field has number {}", field.number))?;
        let is_items = found.is_kind && name.ends_with("List") && tags.json_name == "items";
        let rule = if is_items { Rule::OrEmpty } else { rule(field, tags)? };
        let joined = Field { name: tags.json_name.clone(), shape: field.shape, ty: field.ty.clone(), rule };
        fields.insert(field.number, Some(joined));
    }
    Ok(Message::Struct(fields))
}

/// Protobuf leaves out exactly what is nil or an empty collection; `encoding/json` goes by the tags.
fn rule(field: &proto::Field, tags: &go::Field) -> Result<Rule> {
    let omits = tags.omit_empty || tags.omit_zero;
    Ok(if tags.pointer || field.shape != Shape::One {
        if omits { Rule::Keep } else { Rule::OrNull }
    } else if field.ty == "bytes" {
        if tags.omit_empty {
            Rule::OmitZero
        } else if omits {
            Rule::Keep
        } else {
            Rule::OrNull
        }
    } else if !field.ty.contains('.') {
        if omits { Rule::OmitZero } else { Rule::Keep }
    } else if !tags.omit_zero {
        // `omitempty` has no effect on a struct.
        Rule::Keep
    } else if field.ty == format!("{META}.Time") || field.ty == format!("{META}.MicroTime") {
        Rule::OmitZero
    } else {
        bail!("{} is a struct with omitzero, which the crate cannot present", tags.json_name)
    })
}
