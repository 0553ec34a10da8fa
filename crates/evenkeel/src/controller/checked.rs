//! A controller's declarations, and what they come to once they have been checked.

use super::{
    access::{CheckedAccess, Mode},
    logic::Logic,
    needs::{Defaults, Needs, Rule},
    trigger::{Filter, Mapper},
};
use crate::{
    client::{permission::Permission, state::check_manager},
    cluster::watch::CheckedWatch,
    model::{Error, Key, Kind, Result, backoff::Backoff, labels::is_qualified_name, pacer::Rate},
};
use evenkeel_core::object::decode::is_built_in;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};

/// All of a controller that has no type.
pub(super) struct Declarations {
    pub name: String,
    pub kind: Result<Kind>,
    pub primary_is_metadata: bool,
    pub uses: Vec<Result<CheckedAccess>>,
    pub watches: Vec<Result<CheckedWatch>>,
    pub mappers: Vec<(Result<CheckedAccess>, Arc<Mapper>)>,
    pub streams: Mutex<Vec<BoxStream<'static, Key>>>,
    pub filters: Vec<Filter>,
    /// Passes the updates that pause or resume the primary.
    pub pause: Option<Filter>,
    pub has_status: bool,
    pub owns_remotely: bool,
    pub manager: Option<String>,
    pub settings: Settings,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub finalizer: Option<String>,
    pub workers: usize,
    pub backoff: Backoff,
    pub retry_rate: Rate,
    pub timeout: Duration,
    pub period: Duration,
    pub is_sharded: bool,
    pub is_plannable: bool,
}

/// A `Controller` without its types.
pub(crate) struct AnyController {
    pub(super) declarations: Declarations,
    pub(super) logic: Arc<dyn Logic>,
}

impl AnyController {
    pub fn check(self, operator: &str, defaults: &Defaults) -> Result<CheckedController> {
        let checked = self.declarations.check(self.logic, operator, defaults)?;
        Ok(CheckedController { streams: self.declarations.streams, ..checked })
    }
}

/// A controller whose declarations have been checked.
pub(crate) struct CheckedController {
    pub name: Arc<str>,
    pub manager: String,
    pub needs: Needs,
    pub kind: Kind,
    pub(super) owned: Vec<Kind>,
    pub(super) mappers: Vec<(Kind, Arc<Mapper>)>,
    pub(super) streams: Mutex<Vec<BoxStream<'static, Key>>>,
    pub(super) filters: Vec<Filter>,
    pub settings: Settings,
    pub(super) logic: Arc<dyn Logic>,
}

impl CheckedController {
    pub fn shares_a_finalizer_with(&self, other: &Self) -> bool {
        let finalizer = &self.settings.finalizer;
        finalizer.is_some() && *finalizer == other.settings.finalizer && self.kind.same_resource(&other.kind)
    }
}

impl Declarations {
    pub fn check(&self, logic: Arc<dyn Logic>, operator: &str, defaults: &Defaults) -> Result<CheckedController> {
        let check = || {
            self.check_settings()?;
            let manager = self.manager.clone().unwrap_or_else(|| format!("{operator}/{}", self.name));
            check_manager(&manager)?;
            let kind = self.kind.clone()?;
            let primary = CheckedAccess {
                kind: kind.clone(),
                mode: Mode::Read,
                namespaces: None,
                names: None,
                by_label: false,
                metadata_only: self.primary_is_metadata,
            };
            let mapped: Vec<CheckedAccess> =
                self.mappers.iter().map(|(used, _)| used.clone()).collect::<Result<_>>()?;
            let uses: Vec<CheckedAccess> = self
                .uses
                .iter()
                .cloned()
                .chain(mapped.iter().cloned().chain([primary]).map(Ok))
                .collect::<Result<_>>()?;
            let mut needs = Needs::new(&uses, &self.watches.iter().cloned().collect::<Result<Vec<_>>>()?, defaults)?;
            let owned: Vec<Kind> =
                uses.iter().filter(|used| used.mode == Mode::Own).map(|used| used.kind.clone()).collect();
            let filters = self.filters_for(&kind);
            check_children(&kind, &uses)?;
            check_kinds(&needs, &filters, &mapped)?;
            needs.owns_elsewhere |= self.owns_remotely;
            let owns = !owned.is_empty() || needs.any_kind.is_some();
            self.add_primary_needs(&mut needs, &kind, owns);
            Ok(CheckedController {
                name: self.name.as_str().into(),
                manager,
                needs,
                kind,
                owned,
                mappers: mapped
                    .into_iter()
                    .zip(&self.mappers)
                    .map(|(used, (_, mapper))| (used.kind, mapper.clone()))
                    .collect(),
                streams: Mutex::default(),
                filters,
                settings: self.settings.clone(),
                logic,
            })
        };
        check().map_err(|error: Error| error.during(format_args!("in the controller {:?}", self.name)))
    }

    fn check_settings(&self) -> Result<()> {
        let Settings { finalizer, workers, backoff, retry_rate, timeout, period, .. } = &self.settings;
        let fault = if self.name.is_empty() {
            "its name is empty; name it after its primary"
        } else if finalizer.as_ref().is_some_and(|name| !self.can_be_finalizer(name)) {
            "its finalizer must be a domain and a name, such as example.com/cleanup"
        } else if *workers == 0 {
            "`.workers(0)` would never run anything; give it at least one"
        } else if backoff.first.is_zero() || backoff.first > backoff.most {
            "`.backoff(first, most)` needs 0 < first <= most"
        } else if timeout.is_zero() || period.is_zero() {
            "`.timeout(..)` and `.period(..)` must be longer than zero"
        } else {
            return retry_rate.check("retries");
        };
        Err(Error::misuse(fault))
    }

    /// On a custom resource the server only warns of a name without a slash, and many operators have one.
    fn can_be_finalizer(&self, name: &str) -> bool {
        let is_custom = self.kind.as_ref().is_ok_and(|kind| !is_built_in(kind));
        is_qualified_name(name) && (name.contains('/') || (is_custom && name.contains('.')))
    }

    /// No filter may keep a primary from being resumed.
    fn filters_for(&self, primary: &Kind) -> Vec<Filter> {
        let pause = self.pause.clone().filter(|_| self.filters.iter().any(|filter| filter.applies_to(primary)));
        self.filters.iter().cloned().chain(pause.map(|pause| pause.only_for(primary))).collect()
    }

    fn add_primary_needs(&self, needs: &mut Needs, kind: &Kind, owns: bool) {
        let namespaces = needs.watch(kind).and_then(|watch| watch.spec.namespaces.as_deref().cloned());
        let rule = |subresource, verb| Rule::new(kind, subresource, &[verb], namespaces.as_ref());
        if self.has_status {
            needs.grant(kind, &[Permission::Status], None);
            needs.rules.push(rule(Some("status"), "patch"));
        }
        let has_finalizer = self.settings.finalizer.is_some() || needs.records_children();
        needs.rules.extend(has_finalizer.then(|| rule(None, "patch")));
        // Setting `blockOwnerDeletion` needs this where OwnerReferencesPermissionEnforcement is on.
        needs.rules.extend(owns.then(|| rule(Some("finalizers"), "update")));
        needs.rules.push(Rule::for_events_on(kind, namespaces.as_ref()));
    }
}

fn check_children(primary: &Kind, uses: &[CheckedAccess]) -> Result<()> {
    let is_by_label = |kind: &Kind| uses.iter().any(|used| used.by_label && used.kind.same_endpoint(kind));
    let mut owned = uses.iter().filter(|used| used.mode == Mode::Own).map(|used| &used.kind);
    match owned.find(|child| primary.is_namespaced() && !child.is_namespaced() && !is_by_label(child)) {
        None => Ok(()),
        Some(child) => Err(Error::misuse(format!(
            "a namespaced {primary} cannot own a cluster-scoped {child} by reference; declare \
             `.uses(Access::<{child}>::own().by_label())`, or apply it and delete it in a finalizer"
        ))),
    }
}

fn check_kinds(needs: &Needs, filters: &[Filter], mapped: &[CheckedAccess]) -> Result<()> {
    if let Some(kind) =
        filters.iter().filter_map(|filter| filter.kind.as_ref()).find(|kind| needs.watch(kind).is_none())
    {
        return Err(Error::misuse(format!(
            "`wake_when` filters {kind}, which it does not read; add `.reads::<{kind}>()`"
        )));
    }
    let metadata_only = needs.watches.iter().filter(|watch| watch.spec.metadata_only).map(|watch| &watch.spec.kind);
    for kind in metadata_only {
        if filters.iter().any(|filter| filter.needs_body && filter.applies_to(kind))
            || mapped.iter().any(|used| !used.metadata_only && used.kind.same_endpoint(kind))
        {
            let remedy =
                format!("give its triggers, `wake_when` and `paused_when` the type `PartialObjectMeta<{kind}>`");
            return Err(Error::misuse(format!("{kind} is cached by metadata alone; {remedy}")));
        }
    }
    Ok(())
}
