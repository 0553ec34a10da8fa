//! What declarations come to: the caches to start, the uses to allow, and the RBAC rules to ask for.

use super::access::{CheckedAccess, Mode};
use crate::{
    client::run::Permission,
    cluster::watch::CheckedWatch,
    model::{CacheSpec, Kind, Result},
};
use std::collections::BTreeSet;

/// Some verbs on one resource.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only manifests read the rules"))]
pub(crate) struct Rule {
    pub group: String,
    pub resource: String,
    pub verbs: Vec<String>,
    /// `None` is the whole cluster.
    pub namespaces: Option<BTreeSet<String>>,
}

impl Rule {
    pub fn new(
        kind: &Kind,
        subresource: Option<&str>,
        verbs: &[impl AsRef<str>],
        namespaces: Option<&BTreeSet<String>>,
    ) -> Self {
        Self {
            group: kind.group().into(),
            resource: subresource
                .map_or(kind.plural().into(), |subresource| format!("{}/{subresource}", kind.plural())),
            verbs: verbs.iter().map(|verb| verb.as_ref().into()).collect(),
            namespaces: namespaces.filter(|_| kind.is_namespaced()).cloned(),
        }
    }
}

/// What an operator decides for all its controllers.
#[derive(Default)]
pub(crate) struct Defaults {
    pub watches: Vec<CheckedWatch>,
    /// Of every namespaced kind whose declarations name none. `None` is all.
    pub namespaces: Option<BTreeSet<String>>,
}

/// The needs of one controller, or of an operator's tasks and webhooks.
pub(crate) struct Needs {
    pub watches: Vec<CheckedWatch>,
    pub grants: Vec<(Kind, Permission)>,
    pub rules: Vec<Rule>,
}

impl Needs {
    pub fn new(uses: &[CheckedAccess], explicit: &[CheckedWatch], defaults: &Defaults) -> Result<Self> {
        let mut watches = Vec::new();
        explicit.iter().cloned().try_for_each(|watch| watch.merge_into(&mut watches))?;
        let cached = || uses.iter().filter(|used| matches!(used.mode, Mode::Read | Mode::Own));
        for CheckedAccess { kind, .. } in cached() {
            let is_of_kind = |watch: &CheckedWatch| watch.spec.kind.same_endpoint(kind);
            if !watches.iter().any(is_of_kind) {
                let metadata_only =
                    cached().filter(|other| other.kind.same_endpoint(kind)).all(|other| other.metadata_only);
                let shared = defaults.watches.iter().find(|watch| is_of_kind(watch)).cloned();
                watches.push(shared.unwrap_or_else(|| {
                    CheckedWatch::implied(CacheSpec { metadata_only, ..CacheSpec::everything(kind.clone()) })
                }));
            }
        }
        for spec in watches
            .iter_mut()
            .map(|watch| &mut watch.spec)
            .filter(|spec| spec.kind.is_namespaced() && spec.namespaces.is_none())
        {
            let wanted = cached().filter(|used| used.kind.same_endpoint(&spec.kind));
            let wanted: Option<Vec<_>> =
                wanted.map(|used| used.namespaces.as_ref().or(defaults.namespaces.as_ref())).collect();
            let namespaces = match wanted {
                Some(wanted) if wanted.is_empty() => defaults.namespaces.clone(),
                wanted => wanted.map(|wanted| wanted.into_iter().flatten().cloned().collect()),
            };
            spec.namespaces = namespaces.map(Into::into);
        }

        let mut needs = Self { watches, grants: Vec::new(), rules: Vec::new() };
        for spec in needs.watches.iter().map(|watch| &watch.spec) {
            needs.grants.extend([Permission::Get, Permission::List].map(|permission| (spec.kind.clone(), permission)));
            needs.rules.push(Rule::new(&spec.kind, None, &["get", "list", "watch"], spec.namespaces.as_deref()));
        }
        for CheckedAccess { kind, mode, namespaces, .. } in uses {
            let namespaces = match needs.watch(kind) {
                Some(watch) if namespaces.is_none() => watch.spec.namespaces.as_deref(),
                _ => namespaces.as_ref().or(defaults.namespaces.as_ref()),
            };
            let rule = |verbs: &[&str]| Rule::new(kind, None, verbs, namespaces);
            let (permissions, rule): (&[Permission], _) = match mode {
                Mode::Read => continue,
                Mode::Own => (&[Permission::Own, Permission::Write], rule(&["create", "patch", "delete"])),
                Mode::Write => (
                    &[Permission::Get, Permission::Write, Permission::Replace],
                    rule(&["get", "create", "update", "patch", "delete"]),
                ),
                Mode::ReadLive => (&[Permission::Get], rule(&["get"])),
                Mode::Subresource { name, verbs } => (
                    if name == "status" { &[Permission::Status] } else { &[] },
                    Rule::new(kind, Some(name), verbs, namespaces),
                ),
            };
            needs.grants.extend(permissions.iter().map(|permission| (kind.clone(), *permission)));
            needs.rules.push(rule);
        }
        Ok(needs)
    }

    pub fn watch(&self, kind: &Kind) -> Option<&CheckedWatch> {
        self.watches.iter().find(|watch| watch.spec.kind.same_endpoint(kind))
    }
}
