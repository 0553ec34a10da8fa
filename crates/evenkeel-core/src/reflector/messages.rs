//! What a reflector and its driver say to each other.

use super::served::Served;
use crate::{
    model::{Error, Freshness, Key, Version},
    object::Record,
    store::Table,
};
use std::{fmt, sync::Arc, time::Duration};

/// What to do next. Each is answered by one last [`Answer`], and a watch by others before that.
#[derive(Debug, PartialEq)]
pub enum Order {
    /// List in pages.
    List(Freshness),
    /// Watch from a streamed list.
    StreamList,
    /// Watch, and ask the server to end it after this many seconds.
    Watch { from: Version, seconds: u64 },
    /// Get the version of a consistent list, under the same selectors.
    CheckForRestore,
    /// Ask whether the kind exists.
    CheckServed,
    /// Wait. Somebody who wants a relist cuts our own delay short, but not the server's.
    Wait { at_least: Duration, at_most: Duration },
}

pub enum Answer {
    Listed(Table, Version),
    LatestVersion(Version),
    Served(Served),
    Opened,
    Put(Arc<Record>),
    Deleted(Key, Version),
    Bookmark(Version),
    /// The server has ended the watch cleanly.
    Ended,
    /// A wait is over, or the driver has left a watch because a relist is wanted.
    Interrupted,
    /// Our protobuf tables cannot wholly read an object, and the next request asks for JSON.
    NeedsJson(Error),
    Failed(Error),
}

/// Something for the logs.
#[derive(Debug)]
pub enum Notice {
    Listing {
        reason: &'static str,
    },
    Listed {
        objects: usize,
        version: Version,
    },
    Restored,
    NeedsJson(Error),
    /// A fault that is routine, or has been reported already.
    Hiccup(Error),
    Failing(Error),
    KindIsGone,
    Recovered,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(freshness) => write!(f, "listing in pages, at the freshness {freshness:?}"),
            Self::StreamList => f.write_str("streaming a list, since pages have outlasted the server's history"),
            Self::Watch { from, seconds } => write!(f, "watching from version {from} for {seconds} s"),
            Self::CheckForRestore => f.write_str("asking whether the cluster has gone back in time"),
            Self::CheckServed => f.write_str("asking whether the kind exists"),
            Self::Wait { at_most, .. } => write!(f, "retrying in {at_most:?}"),
        }
    }
}
