//! An operator's declarations, checked. What runs and what the manifests ask for both come from here.

use super::{declare::Operator, options::Options, process::Exposition, task::Task};
#[cfg(feature = "servers")]
use crate::webhook::Webhooks;
use crate::{
    controller::{
        checked::CheckedController,
        needs::{Defaults, Needs},
    },
    model::{Error, HashSet, Result, labels::is_dns_label, upstream::api::rbac::v1::PolicyRule},
};
use serde_json::{Value, json};

/// Leaves room for the suffixes of the names that are made from it.
const LONGEST_NAME: usize = 50;

pub(super) struct CheckedOperator {
    pub name: String,
    /// Those with one version.
    pub crds: Vec<Value>,
    pub controllers: Vec<CheckedController>,
    /// Of the tasks and the webhooks.
    pub needs: Needs,
    /// For the controllers that are added later.
    pub defaults: Defaults,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only manifests read the rules"))]
    pub rules: Vec<PolicyRule>,
    pub tasks: Vec<Task>,
    pub metrics: Vec<Exposition>,
    #[cfg(feature = "servers")]
    pub webhooks: std::sync::Arc<Webhooks>,
    #[cfg(feature = "servers")]
    pub checks: std::sync::Arc<super::health::Checks>,
    #[cfg(feature = "cli")]
    pub version: Option<&'static str>,
    #[cfg(feature = "cli")]
    pub deployment_edits: Vec<super::declare::DeploymentEdit>,
}

impl CheckedOperator {
    pub fn new(operator: Operator, options: &Options) -> Result<Self> {
        options.check()?;
        let name = operator.name;
        if !is_dns_label(&name) || name.len() > LONGEST_NAME || name.starts_with(|c: char| c.is_ascii_digit()) {
            let remedy = format!("use at most {LONGEST_NAME} of a-z, 0-9 and '-', and begin with a letter");
            return Err(Error::misuse(format!("{name:?} cannot be an operator's name; {remedy}")));
        }
        let mut watches = Vec::new();
        operator.watches.into_iter().try_for_each(|watch| watch?.merge_into(&mut watches))?;
        let defaults = Defaults { watches, namespaces: options.namespaces.clone() };
        let uses: Vec<_> = operator.uses.into_iter().collect::<Result<_>>()?;
        let controllers = operator.controllers.into_iter().map(|controller| controller.check(&name, &defaults));
        let checked = Self {
            crds: operator.crds.iter().map(|crd| json!(crd)).collect(),
            needs: Needs::new(&uses, &defaults.watches, &defaults)?,
            controllers: controllers.collect::<Result<_>>()?,
            defaults,
            rules: operator.rules,
            tasks: operator.tasks,
            metrics: operator.metrics,
            #[cfg(feature = "servers")]
            webhooks: std::sync::Arc::new(Webhooks {
                admissions: operator.admissions.into_iter().collect::<Result<_>>()?,
                conversions: operator.conversions.into_iter().collect::<Result<_>>()?,
            }),
            #[cfg(feature = "servers")]
            checks: operator.checks.validate().map(|()| operator.checks.into())?,
            #[cfg(feature = "cli")]
            version: operator.version,
            #[cfg(feature = "cli")]
            deployment_edits: operator.deployment_edits,
            name,
        };
        options.shard.then(|| checked.check_shared_finalizers()).transpose()?;
        checked.check_names().map(|()| checked)
    }

    /// Controllers tell each other of their cleanups in memory.
    fn check_shared_finalizers(&self) -> Result<()> {
        let of = |is_sharded| self.controllers.iter().filter(move |it| it.settings.is_sharded == is_sharded);
        let mut pairs = of(true).flat_map(|sharded| of(false).map(move |whole| (sharded, whole)));
        pairs.find(|(sharded, whole)| sharded.shares_a_finalizer_with(whole)).map_or(Ok(()), |(sharded, whole)| {
            Err(Error::misuse(format!(
                "the controllers {:?} and {:?} share a finalizer, and only the first is sharded; shard both, or rename it",
                sharded.name, whole.name
            )))
        })
    }

    fn check_names(&self) -> Result<()> {
        let controllers = || self.controllers.iter();
        distinct("controllers have the name", controllers().map(|controller| &*controller.name), "rename one")?;
        let managers = controllers().map(|controller| &controller.manager);
        distinct("controllers have the field manager", managers, "rename one, or they erase each other's fields")?;
        let crds = self.crds.iter().filter_map(|crd| crd["metadata"]["name"].as_str());
        #[cfg(feature = "servers")]
        let crds = {
            distinct("webhooks have the path", self.webhooks.admissions.iter().map(|hook| hook.path()), "rename one")?;
            crds.chain(self.webhooks.conversions.iter().map(|converter| converter.name))
        };
        distinct("CRDs have the name", crds, "declare it once, with `.versions(..)` if it has several")
    }
}

fn distinct(what: &str, names: impl Iterator<Item = impl AsRef<str>>, remedy: &str) -> Result<()> {
    let mut seen = HashSet::default();
    let twice = names.map(|name| name.as_ref().to_owned()).find(|name| !seen.insert(name.clone()));
    twice.map_or(Ok(()), |name| Err(Error::misuse(format!("two {what} {name:?}; {remedy}"))))
}
