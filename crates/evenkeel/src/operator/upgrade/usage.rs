//! Which parts of a CRD the stored objects use.

use crate::{
    model::{CacheSpec, Error, Freshness, Key, Kind, Result, Shape},
    wire::{pages, request::Request, transport::Transport},
};
use evenkeel_core::{
    crd::{Definition, Hazard, Retirement},
    object::Record,
};
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc};

/// For each hazard, the first object that would lose something by it.
///
/// It reads every object of the CRD in all namespaces, and keeps none.
pub(super) async fn first_users(
    transport: &Transport,
    crd: Definition<'_>,
    hazards: &[Hazard],
) -> Result<Vec<Option<Key>>> {
    let mut users = vec![None; hazards.len()];
    for version in hazards.iter().filter_map(Hazard::version_to_read).collect::<BTreeSet<_>>() {
        if crd.served().all(|served| served != version) {
            let fault = format!("{version} is not served, so nothing shows which of its fields objects use");
            return Err(Error::invalid(format!("{fault}; serve it again")));
        }
        let kind = crd.kind(version);
        let look = |record: Arc<Record>| {
            let object: Value = record.decode(&kind)?;
            for (hazard, user) in hazards.iter().zip(&mut users) {
                if user.is_none() && hazard.version_to_read() == Some(version) && hazard.is_used_by(&object) {
                    *user = Some(record.key.clone());
                }
            }
            Ok(())
        };
        each_object(transport, &kind, Shape::Whole, look).await?;
    }
    Ok(users)
}

/// Why `new` should not take the place of `old` yet, if objects name a version that it lacks.
pub(super) async fn obstacle_to_dropping(
    transport: &Transport,
    old: Definition<'_>,
    new: Definition<'_>,
) -> Result<Option<String>> {
    let Some(kind) = old.plainest_kind().filter(|_| old.has_a_version_that_is_not_in(new)) else { return Ok(None) };
    let (retirement, mut first) = (Retirement::by(new), None);
    let look = |record: Arc<Record>| {
        if first.is_none() && retirement.is_named_by(&record.decode_with_managed_fields(&kind)?) {
            first = Some(record.key.clone());
        }
        Ok(())
    };
    each_object(transport, &kind, Shape::MetadataList, look).await?;
    Ok(first.map(|key| {
        format!("the managedFields of {key} name a version that goes, so every apply to it would fail; run `migrate`")
    }))
}

pub(super) async fn each_object(
    transport: &Transport,
    kind: &Kind,
    shape: Shape,
    mut look: impl FnMut(Arc<Record>) -> Result<()> + Send,
) -> Result<()> {
    let request = Request::selected("list", &CacheSpec::everything(kind.clone())).accepting_json(shape);
    let each = |item: &[u8], _| look(Record::from_json(item.to_vec(), kind)?);
    pages::list(transport, &request, &Freshness::Latest, each).await.map(drop)
}
