//! Reads `builtin.txt`, the generated table of built-in kinds. Its lines are:
//!
//! - `release VERSION`
//! - `type NAME atomic|granular FIELD:TYPE;FLAG;..  ..`, after the types that it names. `[TYPE` is a list, and
//!   `{TYPE` a map. [`field`] reads the flags.
//! - `kind API_VERSION KIND PLURAL namespaced|cluster stored|virtual TYPE SUBRESOURCE..`

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::{ANY, Identity, List, Object, Schema, Shape, Zero};

pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("builtin.txt")));

#[derive(Default)]
pub struct Table {
    pub release: &'static str,
    pub kinds: Vec<Row>,
    types: BTreeMap<&'static str, Arc<Schema>>,
}

pub struct Row {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    pub stored: bool,
    pub schema: Arc<Schema>,
    pub subresources: Vec<&'static str>,
}

impl Table {
    fn parse(text: &'static str) -> Self {
        let mut table = Self::default();
        for line in text.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["release", release] => table.release = release,
                ["type", name, map_type, ref fields @ ..] => {
                    let fields = fields.iter().filter_map(|text| text.split_once(':'));
                    let fields = fields.map(|(name, text)| (name.to_owned(), table.field(text))).collect();
                    let shape = Shape::Object(Object { fields, others: None });
                    table.types.insert(name, Arc::new(Schema { atomic: map_type == "atomic", ..Schema::of(shape) }));
                }
                ["kind", api_version, kind, plural, scope, storage, name, ref subresources @ ..] => {
                    table.kinds.push(Row {
                        api_version,
                        kind,
                        plural,
                        namespaced: scope == "namespaced",
                        stored: storage == "stored",
                        schema: table.named(name),
                        subresources: subresources.to_vec(),
                    });
                }
                _ => {}
            }
        }
        table
    }

    pub fn object_meta(&self) -> Arc<Schema> {
        self.named("meta_v1_ObjectMeta")
    }

    fn named(&self, name: &str) -> Arc<Schema> {
        let shape = match (name, name.split_at_checked(1)) {
            (_, Some(("[", items))) => {
                Shape::List(List { items: self.named(items), identity: Identity::Atomic, patch_key: None })
            }
            (_, Some(("{", values))) => Shape::Object(Object { others: Some(self.named(values)), ..Object::default() }),
            ("boolean", _) => Shape::Boolean,
            ("integer", _) => Shape::Integer,
            ("number", _) => Shape::Number,
            ("string", _) => Shape::String,
            ("bytes", _) => Shape::Bytes,
            ("time", _) => Shape::Time,
            ("int-or-string", _) => Shape::IntOrString,
            ("quantity", _) => Shape::Quantity,
            _ => return self.types.get(name).unwrap_or(&ANY).clone(),
        };
        Arc::new(Schema::of(shape))
    }

    fn field(&self, text: &str) -> Arc<Schema> {
        let mut parts = text.split(';');
        let mut shared = self.named(parts.next().unwrap_or_default());
        for flag in parts {
            let schema = Arc::make_mut(&mut shared);
            match (flag.split_once('=').unwrap_or((flag, "")), &mut schema.shape) {
                (("keys", keys), Shape::List(list)) => {
                    list.identity = Identity::Keys(keys.split(',').map(str::to_owned).collect());
                }
                (("set", _), Shape::List(list)) => list.identity = Identity::Value,
                (("merge", key), Shape::List(list)) => list.patch_key = Some(key.to_owned()),
                (("atomic", _), _) => schema.atomic = true,
                (("granular", _), _) => schema.atomic = false,
                (("default", word), _) => schema.default = Some(word.into()),
                (("omit", _), _) => schema.zero = Zero::Omit,
                (("always", _), _) => schema.zero = Zero::Always,
                (("null", _), _) => schema.zero = Zero::Null,
                _ => {}
            }
        }
        shared
    }
}
