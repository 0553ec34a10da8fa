//! What the logs and the debug page are told. It is all borrowed, so it costs little when nobody wants it.

use crate::model::{CacheId, CacheSpec, Destination, Error, Key, Kind};
use evenkeel_core::{
    election,
    journal::Report,
    object::Record,
    reflector::{self, Order},
    scheduler::{Ending, Started},
    sharding,
    store::Query,
};
use std::time::Duration;

pub(crate) enum Happening<'a> {
    /// A feed's reflector has given an order, or has something to say.
    FeedOrder {
        feed: &'a CacheSpec,
        order: &'a Order,
    },
    FeedNotice {
        feed: &'a CacheSpec,
        notice: &'a reflector::Notice,
    },
    Election {
        lease: &'a Key,
        notice: &'a election::Notice,
    },
    Sharding {
        lease: &'a Key,
        notice: &'a sharding::Notice,
    },
    /// A request is about to be sent again.
    Retry {
        action: &'a str,
        error: &'a Error,
        delay: Duration,
    },
    /// The server's `Warning` header, the first time that it has this text.
    Warning {
        action: &'a str,
        text: &'a str,
    },
    CredentialsNotRenewed {
        cause: &'a str,
    },
    Undecodable(&'a Error),
    /// Some of the user's code has panicked outside a run.
    Panic {
        code: &'a str,
        object: Option<&'a Key>,
        message: &'a str,
    },
    /// Something that evenkeel goes on without, such as an Event that it could not send.
    Setback {
        error: &'a Error,
        outcome: &'a str,
    },
    /// A controller has fallen so far behind that changes were dropped.
    Overrun {
        controller: &'a str,
        dropped: u64,
    },
    /// Another cluster has gone down, with this cause, or has changed as `news` tells.
    Cluster {
        news: &'a str,
        cause: Option<&'a Error>,
    },
    /// The operator has begun or ceased to serve a namespace.
    Namespace {
        name: &'a str,
        is_served: bool,
    },
    /// A controller that was added has stopped for good.
    Removed {
        controller: &'a str,
    },
    Primary {
        controller: &'a str,
        key: &'a Key,
        phase: Phase<'a>,
    },
}

/// What happens to one primary.
#[cfg_attr(not(feature = "servers"), expect(dead_code, reason = "only the debug page reads all of it"))]
pub(crate) enum Phase<'a> {
    /// With a way to find the place of the change that woke it, which is as for `Acted`.
    Started(&'a Started, &'a dyn Fn(CacheId) -> Option<Destination>),
    /// With the place of the call, unless that is the controller's own cluster and identity.
    Acted(Act<'a>, Option<&'a Destination>),
    /// `code` is the run, or the part of it that failed.
    Failed {
        code: &'a str,
        message: &'a str,
    },
    Ended {
        ending: Ending,
        took: Duration,
        error: Option<&'a str>,
        report: &'a Report,
    },
    /// It needs a person's attention.
    Troubled(&'a str),
    /// So this run calls none of the user's code.
    Paused,
    Gone,
    /// To another replica.
    Moved,
}

/// One call of a run.
#[cfg_attr(not(feature = "servers"), expect(dead_code, reason = "only the debug page reads all of it"))]
pub(crate) enum Act<'a> {
    Got {
        kind: &'a Kind,
        key: &'a Key,
        found: bool,
        subscribed: bool,
    },
    Listed {
        kind: &'a Kind,
        query: &'a Query,
        found: usize,
    },
    Sent {
        action: &'a str,
        created: bool,
        error: Option<&'a Error>,
    },
    /// The write that was last sent as `action` turned one state into the other.
    Changed {
        action: &'a str,
        kind: &'a Kind,
        before: &'a Record,
        after: &'a Record,
    },
    Skipped {
        kind: &'a Kind,
        key: &'a Key,
        status: bool,
    },
}
