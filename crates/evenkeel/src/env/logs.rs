//! Each happening as a line of the log. At `debug`, they explain every list, watch, retry and skip.

use super::happening::{Act, Happening, Phase};
use crate::model::{CacheSpec, Key};
use evenkeel_core::{election, reflector, sharding};
use tracing::{debug, error, info, trace, warn};

pub(super) fn write(happening: &Happening<'_>) {
    match happening {
        Happening::FeedOrder { feed, order } => debug!(cache = %feed, "{order}"),
        Happening::FeedNotice { feed, notice } => of_feed(feed, notice),
        Happening::Election { lease, notice } => of_election(lease, notice),
        Happening::Sharding { lease, notice } => of_sharding(lease, notice),
        Happening::Overrun { controller, dropped } => warn!(
            controller,
            "{dropped} changes came faster than they could be followed, so every object runs again; \
             look for a blocked runtime, or a slow trigger, filter, index or view"
        ),
        Happening::Retry { action, error, delay } => debug!("retrying in {delay:?} to {action}: {error}"),
        Happening::Warning { action, text } => warn!("asked to {action}, the server warns: {text}"),
        Happening::CredentialsNotRenewed { cause } => {
            warn!("the credentials were refused, and reading them again failed: {cause}");
        }
        Happening::Undecodable(error) => warn!("{error}"),
        Happening::Panic { code, object: Some(object), message } => error!("{code} panicked on {object}: {message}"),
        Happening::Panic { code, object: None, message } => error!("{code} panicked: {message}"),
        Happening::Setback { error, outcome } => warn!("{error}; {outcome}"),
        Happening::Cluster { news, cause: Some(cause) } => warn!("{news}: {cause}"),
        Happening::Cluster { news, cause: None } => info!("{news}"),
        Happening::Namespace { name, is_served: true } => info!(namespace = name, "serving this namespace"),
        Happening::Namespace { name, is_served: false } => info!(namespace = name, "no longer serving this namespace"),
        Happening::Removed { controller } => info!(controller, "the controller has been removed"),
        Happening::Primary { controller, key, phase } => of_primary(controller, key, phase),
    }
}

fn of_feed(cache: &CacheSpec, notice: &reflector::Notice) {
    use reflector::Notice;
    match notice {
        Notice::Listing { reason } => debug!(%cache, "a list is needed: {reason}"),
        Notice::Listed { objects, version } => debug!(%cache, "listed {objects} objects at version {version}"),
        Notice::Restored => warn!(%cache, "the cluster went back in time, as after a restore; following it"),
        Notice::NeedsJson(error) => info!(%cache, "reading JSON from now on: {error}"),
        Notice::Hiccup(error) => debug!(%cache, "{error}"),
        Notice::Failing(error) => warn!("{error}; retrying"),
        Notice::KindIsGone => info!(%cache, "this optional kind is not served; waiting for it"),
        Notice::Recovered => info!(%cache, "the watch works again"),
    }
}

fn of_election(lease: &Key, notice: &election::Notice) {
    use election::Notice;
    match notice {
        Notice::Elected(_) => info!(%lease, "this process leads"),
        Notice::OtherLeads(holder) => info!(%lease, "{holder:?} leads"),
        Notice::Failing(error) => warn!(%lease, "{error}; retrying"),
        Notice::Released => info!(%lease, "released the Lease"),
        Notice::NotReleased(error) => warn!(%lease, "{error}; the Lease will expire by itself"),
    }
}

fn of_sharding(lease: &Key, notice: &sharding::Notice) {
    use sharding::Notice;
    match notice {
        Notice::Arrived { buckets, .. } => info!(%lease, count = buckets.len(), "taking over buckets"),
        Notice::Elected => info!(%lease, "this process leads, and so runs what is not sharded"),
        Notice::Waiting(holder) => info!(%lease, "{holder:?} leads and does not shard, so this process waits"),
        Notice::Disagrees(reason) => warn!(
            %lease,
            "refusing to join the replicas that shard: {reason}; this process waits until the Lease is released or runs out"
        ),
        Notice::Failing(error) => warn!(%lease, "{error}; retrying"),
        Notice::Left => info!(%lease, "handed over its buckets"),
    }
}

fn of_act(act: &Act<'_>, place: impl tracing::Value) {
    match act {
        Act::Got { kind, key, found, .. } => trace!(found, place, "read {kind} {key}"),
        Act::Listed { kind, query, found } => trace!(found, place, "listed {kind} {query}"),
        Act::Sent { action, error: None, .. } => debug!(place, "sent: {action}"),
        Act::Sent { error: Some(error), .. } => debug!(place, "{error}"),
        Act::Changed { .. } => {}
        Act::Skipped { kind, key, status } => {
            debug!(status, place, "skipped an apply of {kind} {key}, which would change nothing");
        }
    }
}

/// What comes from within a run has the controller and the object in its span.
fn of_primary(controller: &str, object: &Key, phase: &Phase<'_>) {
    match phase {
        Phase::Started(run, _) => {
            debug!(controller, %object, cause = %run.cause, "a run starts after {:?}", run.waited)
        }
        Phase::Acted(act, place) => of_act(act, place.map(tracing::field::display)),
        Phase::Failed { code, message } => error!("{code} failed: {message}"),
        Phase::Ended { ending, took, report, .. } => {
            debug!(controller, %object, ?ending, writes = ?report.sent, skipped = report.skipped, "the run ended after {took:?}");
        }
        Phase::Troubled(message) => warn!(controller, %object, "{message}"),
        Phase::Paused => debug!("it is paused"),
        Phase::Moved => debug!(controller, %object, "it has moved to another replica"),
        Phase::Gone => debug!(controller, %object, "it has left the cache"),
    }
}
