//! Which files of a crate use which others. A re-export is seen through, and inline tests are left out.

use anyhow::{Context, Result};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};
use syn::{
    ItemMod, ItemUse, UseTree, Visibility,
    visit::{self, Visit},
};

/// A path from the crate's root.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// As they are written.
    pub paths: Vec<Segments>,
    reexports: BTreeMap<String, Segments>,
}

pub struct Crate(pub BTreeMap<Segments, Module>);

impl Crate {
    pub fn read(source: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for (path, text) in crate::files(source, "rs")? {
            files.push((path.strip_prefix(source)?.with_extension("").to_string_lossy().into_owned(), text));
        }
        Self::parse(&files)
    }

    /// From each file's name, without its extension, and its text.
    pub fn parse(files: &[(String, String)]) -> Result<Self> {
        let mut modules = BTreeMap::new();
        for (name, text) in files {
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(text).with_context(|| format!("cannot parse {name}"))?);
            let segments = name.split('/').filter(|segment| !["mod", "lib"].contains(segment));
            modules.insert(segments.map(String::from).collect(), module);
        }
        Ok(Self(modules))
    }

    /// The other modules that hold what this one names.
    pub fn used_by(&self, user: &Segments) -> BTreeSet<Segments> {
        self.0[user].paths.iter().filter_map(|path| self.holder(user, path)).filter(|used| used != user).collect()
    }

    /// `None` for a local name, or one of another crate.
    fn holder(&self, from: &Segments, path: &[String]) -> Option<Segments> {
        let (mut at, mut is_ours) = (from.clone(), false);
        for segment in path {
            match segment.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0.contains_key(&[&at[..], std::slice::from_ref(segment)].concat()) => {
                    at.push(segment.clone())
                }
                _ if !is_ours => return None,
                name => return self.0[&at].reexports.get(name).map_or(Some(at.clone()), |to| self.holder(&at, to)),
            }
            is_ours = true;
        }
        Some(at)
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        let paths = flatten(&item.tree);
        match item.vis {
            Visibility::Inherited => self.paths.extend(paths),
            _ => self.reexports.extend(paths.into_iter().filter_map(|path| Some((path.last()?.clone(), path)))),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_item_mod(&mut self, _: &ItemMod) {}
}

fn flatten(tree: &UseTree) -> Vec<Segments> {
    match tree {
        UseTree::Path(path) => {
            flatten(&path.tree).into_iter().map(|rest| [vec![path.ident.to_string()], rest].concat()).collect()
        }
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        UseTree::Glob(_) => vec![Vec::new()],
        UseTree::Group(group) => group.items.iter().flat_map(flatten).collect(),
    }
}
