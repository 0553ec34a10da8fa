//! What declarations come to: the caches to start, the uses to allow, and the RBAC rules to ask for.

use super::access::{CheckedAccess, Mode};
use crate::{
    client::{
        lineage::LayOut,
        permission::{Grant, Permission},
        state::{AnyKind, Layout},
    },
    cluster::watch::CheckedWatch,
    model::{CacheSpec, Kind, Result, alternative::Alternative, fields::Fields},
};
use evenkeel_core::write::ChildScope;
use std::{collections::BTreeSet, sync::Arc};

const READ: [&str; 3] = ["get", "list", "watch"];

type Names = BTreeSet<String>;

/// Some verbs on one resource.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only manifests read the rules"))]
pub(crate) struct Rule {
    pub group: String,
    pub resource: String,
    pub verbs: Vec<String>,
    /// `None` is the whole cluster.
    pub namespaces: Option<Names>,
    /// `None` is any.
    pub names: Option<Names>,
}

impl Rule {
    pub fn new(kind: &Kind, subresource: Option<&str>, verbs: &[impl AsRef<str>], namespaces: Option<&Names>) -> Self {
        Self {
            group: kind.group().into(),
            resource: subresource
                .map_or(kind.plural().into(), |subresource| format!("{}/{subresource}", kind.plural())),
            verbs: verbs.iter().map(|verb| verb.as_ref().into()).collect(),
            namespaces: namespaces.filter(|_| kind.is_namespaced()).cloned(),
            names: None,
        }
    }

    /// To record Events on objects of this kind. Those of a cluster-scoped object go to the default namespace.
    pub fn for_events_on(kind: &Kind, namespaces: Option<&Names>) -> Self {
        let default = Names::from(["default".into()]);
        let namespaces = if kind.is_namespaced() { namespaces } else { Some(&default) };
        Self::new(&Kind::namespaced("v1", "Event", "events"), None, &["create", "patch"], namespaces)
    }
}

/// What an operator decides for all its controllers.
#[derive(Default)]
pub(crate) struct Defaults {
    pub watches: Vec<CheckedWatch>,
    /// Of every namespaced kind whose declarations name none. `None` is all.
    pub namespaces: Option<Names>,
}

impl Defaults {
    fn namespaces_of<'a>(&'a self, used: &'a CheckedAccess) -> Option<&'a Names> {
        used.namespaces.as_ref().or(self.namespaces.as_ref()).filter(|_| used.kind.is_namespaced())
    }
}

/// The needs of one controller, or of an operator's tasks and webhooks.
#[derive(Default)]
pub(crate) struct Needs {
    pub watches: Vec<CheckedWatch>,
    pub grants: Vec<Grant>,
    pub rules: Vec<Rule>,
    /// Where it may have children by label.
    pub by_label: Vec<ChildScope>,
    pub any_kind: Option<AnyKind>,
    /// It may have children that no declaration of a kind leads to.
    pub owns_elsewhere: bool,
    declared: Arc<Declared>,
}

/// All that needs come from, but for the operator's namespaces.
#[derive(Default)]
struct Declared {
    uses: Vec<CheckedAccess>,
    explicit: Vec<CheckedWatch>,
    shared: Vec<CheckedWatch>,
}

impl Needs {
    pub fn new(uses: &[CheckedAccess], explicit: &[CheckedWatch], defaults: &Defaults) -> Result<Self> {
        let declared = Declared { uses: uses.into(), explicit: explicit.into(), shared: defaults.watches.clone() };
        let (mut needs, mut watches) = (Self { declared: Arc::new(declared), ..Self::default() }, Vec::new());
        explicit.iter().cloned().try_for_each(|watch| watch.merge_into(&mut watches))?;
        let readers = |kind: &Kind| {
            let reads =
                |used: &&CheckedAccess| matches!(used.mode, Mode::Read | Mode::Own) && used.kind.same_endpoint(kind);
            uses.iter().filter(reads).collect::<Vec<_>>()
        };
        for watch in watches {
            needs.add_watch(&readers(&watch.spec.kind), watch, defaults)?;
        }
        for CheckedAccess { kind, .. } in uses.iter().filter(|used| matches!(used.mode, Mode::Read | Mode::Own)) {
            if needs.watch(kind).is_some() {
                continue;
            }
            let readers = readers(kind);
            let metadata_only = readers.iter().all(|used| used.metadata_only);
            let all = CacheSpec { metadata_only, ..CacheSpec::everything(kind.clone()) };
            match defaults.watches.iter().find(|watch| watch.spec.kind.same_endpoint(kind)) {
                Some(shared) => needs.add_watch(&readers, shared.clone(), defaults)?,
                None if readers.iter().any(|used| used.names.is_some()) => needs.add_named(&readers, &all, defaults)?,
                None => needs.add_watch(&readers, CheckedWatch::implied(all), defaults)?,
            }
        }
        uses.iter().for_each(|used| needs.add_use(used, defaults));
        Ok(needs)
    }

    pub fn layout(&self) -> Layout {
        Layout { watches: self.watches.clone(), by_label: self.by_label.clone(), any_kind: self.any_kind.clone() }
    }

    /// Under a selector the rights reach every namespace, so what primaries record need not change with the selection.
    pub fn lay_out(&self, is_by_selector: bool) -> LayOut {
        let (declared, by_rights) = (self.declared.clone(), is_by_selector.then(|| self.layout()));
        Box::new(move |served| {
            let defaults = Defaults { watches: declared.shared.clone(), namespaces: Some(served.clone()) };
            let mut layout = Self::new(&declared.uses, &declared.explicit, &defaults)?.layout();
            if let Some(by_rights) = &by_rights {
                layout.by_label.clone_from(&by_rights.by_label);
                let both = layout.any_kind.iter_mut().zip(&by_rights.any_kind);
                both.for_each(|(served, by_rights)| served.allowed.clone_from(&by_rights.allowed));
            }
            Ok(layout)
        })
    }

    /// Whether its primaries may record where their children are, and be held for them.
    pub fn records_children(&self) -> bool {
        self.owns_elsewhere || !self.by_label.is_empty()
    }

    fn add_any_kind(&mut self, namespaces: Option<&Names>) {
        let allowed = match &self.any_kind {
            Some(earlier) => earlier.allowed.as_ref().zip(namespaces).map(|(earlier, more)| earlier | more),
            None => namespaces.cloned(),
        };
        self.any_kind = Some(AnyKind { watched: allowed.clone(), allowed });
    }

    /// Where the watch names no namespaces, it takes those of its readers.
    fn add_watch(&mut self, readers: &[&CheckedAccess], mut watch: CheckedWatch, defaults: &Defaults) -> Result<()> {
        let wanted: Option<Vec<_>> = readers.iter().map(|used| defaults.namespaces_of(used)).collect();
        let namespaces = match wanted {
            Some(wanted) if wanted.is_empty() => defaults.namespaces.clone(),
            wanted => wanted.map(|wanted| wanted.into_iter().flatten().cloned().collect()),
        };
        watch.spec = watch.spec.by_default_in(namespaces.as_ref().filter(|_| watch.spec.kind.is_namespaced()))?;
        let CacheSpec { kind, namespaces, .. } = &watch.spec;
        self.grant(kind, &[Permission::Get, Permission::List], None);
        self.rules.push(Rule::new(kind, None, &READ, namespaces.as_deref()));
        self.watches.push(watch);
        Ok(())
    }

    /// Caches only what each of the readers names.
    fn add_named(&mut self, readers: &[&CheckedAccess], all: &CacheSpec, defaults: &Defaults) -> Result<()> {
        let mut alternatives = Vec::new();
        for used @ CheckedAccess { kind, names, .. } in readers.iter().copied() {
            let namespaces = defaults.namespaces_of(used);
            let any = Alternative { namespaces: namespaces.cloned().map(Into::into), ..Alternative::default() };
            let named = |name: &String| Alternative { fields: Fields::default().and_name(name), ..any.clone() };
            alternatives
                .extend(names.as_ref().map_or_else(|| vec![any.clone()], |all| all.iter().map(named).collect()));
            self.grant(kind, &[Permission::Get, Permission::List], names.as_ref());
            self.rules.push(Rule { names: names.clone(), ..Rule::new(kind, None, &READ, namespaces) });
        }
        self.watches.push(CheckedWatch { is_by_names: true, ..CheckedWatch::implied(all.of_any(alternatives)?) });
        Ok(())
    }

    fn add_use(&mut self, used: &CheckedAccess, defaults: &Defaults) {
        use Permission::{Create, Delete, Events, Get, Impersonate, List, Own, Patch, Replace, Status};
        let CheckedAccess { kind, mode, names, .. } = used;
        // Where only some names may be read, nothing else may be written.
        let cached =
            self.watch(kind).filter(|watch| !watch.is_by_names).map(|watch| watch.spec.namespaces.as_deref().cloned());
        let namespaces = match &cached {
            Some(cached) if used.namespaces.is_none() => cached.as_ref(),
            _ => defaults.namespaces_of(used),
        };
        let rule = |verbs: &[&str]| Rule::new(kind, None, verbs, namespaces);
        let (mut permissions, rule) = match mode {
            Mode::Read => return,
            Mode::Own => (vec![Own, Create, Patch, Delete], rule(&["create", "patch", "delete"])),
            Mode::Write => {
                (vec![Get, Create, Replace, Patch, Delete], rule(&["get", "create", "update", "patch", "delete"]))
            }
            Mode::ReadLive => (vec![Get], rule(&["get"])),
            Mode::ListLive => (vec![List], rule(&["list"])),
            Mode::Create => (vec![Create], rule(&["create"])),
            Mode::Patch => (vec![Patch], rule(&["patch"])),
            Mode::Delete => (vec![Delete], rule(&["delete"])),
            Mode::OnRoles(verb) => (Vec::new(), rule(&[verb])),
            Mode::Impersonate => (vec![Impersonate], rule(&["impersonate"])),
            Mode::AnyKind => (Vec::new(), rule(&["get", "list", "watch", "create", "update", "patch", "delete"])),
            Mode::Events => (vec![Events], Rule::for_events_on(kind, namespaces)),
            Mode::Subresource { name, verbs } => {
                let each = verbs.iter().map(|verb| Permission::subresource(name, verb));
                (
                    if name == "status" { vec![Status] } else { each.collect() },
                    Rule::new(kind, Some(name), verbs, namespaces),
                )
            }
        };
        // The rule still lets an apply make the object, but the server knows no name when it is asked for a create.
        if names.is_some() && permissions.contains(&Create) {
            permissions.retain(|permission| *permission != Create);
            self.grant(kind, &[Create], Some(&Names::new()));
        }
        self.grant(kind, &permissions, names.as_ref());
        self.rules.push(Rule { names: names.clone(), ..rule });
        self.owns_elsewhere |= matches!(mode, Mode::AnyKind | Mode::Impersonate);
        if *mode == Mode::AnyKind {
            self.add_any_kind(namespaces);
        }
        if used.by_label {
            // They must be both written and listed there.
            let namespaces = match (namespaces, cached.as_ref().and_then(Option::as_ref)) {
                (Some(written), Some(cached)) => Some(written & cached),
                (written, cached) => written.or(cached).cloned(),
            };
            self.by_label.push(ChildScope::new(kind, namespaces, names.clone()));
        }
    }

    pub fn grant(&mut self, kind: &Kind, permissions: &[Permission], names: Option<&Names>) {
        let grant = |permission| Grant { kind: kind.clone(), permission, names: names.cloned() };
        self.grants.extend(permissions.iter().cloned().map(grant));
    }

    pub fn watch(&self, kind: &Kind) -> Option<&CheckedWatch> {
        self.watches.iter().find(|watch| watch.spec.kind.same_endpoint(kind))
    }
}
