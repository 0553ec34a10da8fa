//! Whether an operator has heard of all that has happened, by the proxy's records and the operator's metrics.

use super::state::Resource;
use crate::proxy::{OpenWatch, Position, Versioned};
use serde::Deserialize;

const LAST_CONTACT: &str = "evenkeel_cache_last_contact_seconds";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Versioned>>,
}

/// What the watch has yet to pass on. `None` if the server has nothing more for it.
pub(super) async fn unsent(admin: &kube::Client, watch: &OpenWatch) -> Option<String> {
    let path = watch.request.path();
    let position = match watch.position() {
        Position::At(version) => version,
        Position::Listing => return Some(format!("the watch of {path} is still listing")),
        Position::Unknown => return None,
    };
    match is_behind(admin, watch, position).await {
        Ok(behind) => behind.then(|| format!("the watch of {path} is behind the server")),
        Err(error) => Some(format!("cannot list {path}: {error}")),
    }
}

async fn is_behind(admin: &kube::Client, watch: &OpenWatch, position: u64) -> kube::Result<bool> {
    let present = versions(admin, watch, None).await?;
    if present.iter().any(|version| *version > position) {
        return Ok(true);
    }
    // Nothing came or changed, so only a count can show that something went.
    match versions(admin, watch, Some(position)).await {
        // Compacted. The watch is still open, so it is not that far behind.
        Err(kube::Error::Api(status)) if status.code == 410 => Ok(false),
        then => Ok(then?.len() != present.len()),
    }
}

/// The version of each object that the watch selects, now or as it was at a version.
async fn versions(admin: &kube::Client, watch: &OpenWatch, at: Option<u64>) -> kube::Result<Vec<u64>> {
    let request = http::Request::get(list_url(watch, at)).header(http::header::ACCEPT, METADATA);
    let list: List = admin.request(request.body(Vec::new()).map_err(kube::Error::HttpError)?).await?;
    Ok(list.items.iter().flatten().filter_map(Versioned::version).collect())
}

fn list_url(watch: &OpenWatch, at: Option<u64>) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for name in ["labelSelector", "fieldSelector"] {
        query.extend_pairs(watch.request.parameter(name).map(|selector| (name, selector)));
    }
    if let Some(version) = at {
        query.append_pair("resourceVersion", &version.to_string()).append_pair("resourceVersionMatch", "Exact");
    }
    format!("{}?{}", watch.request.path(), query.finish())
}

/// Names a cache that has been silent since before its last event was passed on, and so has not taken that in.
pub(super) fn unread(metrics: &str, watches: &[OpenWatch]) -> Option<String> {
    let contacts: Vec<_> = metrics.lines().filter(|line| line.starts_with(LAST_CONTACT)).collect();
    watches.iter().find_map(|watch| {
        let resource = Resource::of(watch.request.path())?;
        // The metric is that of a cache's quietest watch, so it says nothing about one of several.
        let names = watches.iter().filter_map(|other| Some(Resource::of(other.request.path())?.name()));
        if names.filter(|name| *name == resource.name()).count() > 1 {
            return None;
        }
        let series = |end| format!("{LAST_CONTACT}{{cache=\"{}{end}", resource.name());
        let silence =
            ['"', ' '].into_iter().find_map(|end| crate::scrape::sum(contacts.iter().copied(), &series(end)))?;
        let is_unread = silence > watch.last_sent()?.elapsed().as_secs_f64();
        is_unread.then(|| format!("the cache of {} has not read its last event", resource.plural))
    })
}
