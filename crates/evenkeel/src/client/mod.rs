//! Reads, writes and waits, for programs and for runs.
//!
//! Each verb returns a builder that holds a [`scope::Scope`]. Within a run the scope has a [`journal::Journal`], and
//! that is all that this module knows of controllers.

mod apply;
pub(crate) mod builder;
pub(crate) mod changes;
pub(crate) mod connection;
mod create;
pub(crate) mod delete;
pub(crate) mod get;
mod intent;
pub(crate) mod journal;
pub(crate) mod list;
pub(crate) mod managed;
pub(crate) mod named;
pub(crate) mod own;
pub(crate) mod patch;
mod quantities;
pub(crate) mod scope;
pub(crate) mod trace;
pub(crate) mod wait;
pub(crate) mod write;
mod writer;

use crate::{
    cache::health::CacheStatus,
    model::{
        Call, Error, ErrorKind, Key, Kind, Object,
        key::check_segment,
        kind::split_api_version,
        upstream::{kube, meta::APIResourceList},
    },
    wire::{malformed, request::Request},
};
use builder::ClientBuilder;
use changes::Changes;
use connection::View;
use scope::Scope;
use std::{fmt, sync::Arc};
use wait::Wait;

/// Reads and writes objects. It needs no controller.
///
/// A kind that was given a [`Watch`](crate::Watch) is read from a cache, and any other kind from the server. For a
/// cached kind, once a write has succeeded every read reflects it or something newer, and no read goes back to an
/// older state. A read never starts a watch.
///
/// Each verb returns a builder, which does nothing until it is awaited. Dropping a read cancels it. A write that has
/// been polled goes on to its end even if it is dropped, so that the cache hears of it.
///
/// Clones share everything. The watches stop when the last clone is dropped.
///
/// ```no_run
/// use evenkeel::{Client, Watch, k8s_openapi::api::core::v1::Pod};
///
/// # async fn example() -> Result<(), evenkeel::Error> {
/// let client = Client::builder("pod-counter").cache(Watch::<Pod>::new()).connect().await?;
/// let pods = client.list::<Pod>().labels([("app", "web")]).await?;
/// println!("{} web Pods", pods.len());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(pub(crate) Arc<View>);

/// The verbs that [`Client`] and `Context` share. Each has a `scope` method.
macro_rules! verbs {
    () => {
        /// Reads one object. `None` means that it does not exist, and never that it is not loaded or not decodable.
        pub fn get<T: $crate::Object>(&self, key: impl Into<$crate::Key>) -> $crate::Get<T> {
            $crate::Get::new(self.scope(), key.into())
        }

        /// Reads the objects of a kind, sorted by key.
        pub fn list<T: $crate::Object>(&self) -> $crate::List<T> {
            $crate::List::new(self.scope())
        }

        /// Creates an object. A `generateName` is resolved here, so a lost response never makes a second object.
        pub fn create<T: $crate::Object + ::serde::Serialize>(&self, object: T) -> $crate::Write<T> {
            $crate::Write::create(self.scope(), &object)
        }

        /// Creates or updates an object by server-side apply. Fields that this manager applied before and now leaves
        /// out are removed. Nulls are left out, and a Secret's `stringData` is sent as `data`.
        ///
        /// In a run, an apply of a cached kind that would change nothing is not sent.
        pub fn apply<T: $crate::Object + ::serde::Serialize>(&self, object: T) -> $crate::Write<T> {
            $crate::Write::apply(self.scope(), object)
        }

        /// Sends the difference that `change` makes, or nothing if it makes none. What `T` does not model is kept.
        ///
        /// It fails with [`Conflict`](crate::ErrorKind::Conflict) if the object has changed since `seen`.
        pub fn edit<T>(&self, seen: &::std::sync::Arc<T>, change: impl FnOnce(&mut T)) -> $crate::Write<T>
        where
            T: $crate::Object + ::serde::Serialize + Clone,
        {
            $crate::Write::edit(self.scope(), seen, change)
        }

        /// Replaces the whole object, on condition of the version in it. This erases what `T` does not model, so it
        /// is refused for `PartialObjectMeta`.
        pub fn replace<T: $crate::Object + ::serde::Serialize>(&self, object: T) -> $crate::Write<T> {
            $crate::Write::replace(self.scope(), &object)
        }

        /// Patches an object.
        pub fn patch<T: $crate::Object>(&self, key: impl Into<$crate::Key>, patch: $crate::Patch) -> $crate::Write<T> {
            $crate::Write::patch(self.scope(), key.into(), patch)
        }

        /// Deletes an object. One that is already gone is no error. A run never deletes a successor of the object
        /// that it saw under that name.
        pub fn delete<T: $crate::Object>(&self, key: impl Into<$crate::Key>) -> $crate::Delete<T> {
            $crate::Delete::new(self.scope(), key.into())
        }
    };
}
pub(crate) use verbs;

impl Client {
    /// Starts to describe a client. Its writes carry this field manager.
    pub fn builder(field_manager: impl Into<String>) -> ClientBuilder {
        ClientBuilder::new(field_manager.into())
    }

    verbs!();

    /// Waits until `until` holds of a cached object, or of its absence, and returns that state.
    ///
    /// The present state is checked first. The wait survives broken watches and restarts, and has no deadline unless it
    /// is given one. All waiters share the kind's one watch. A state that passes quickly may not be seen.
    pub fn wait_for<T: Object>(
        &self,
        key: impl Into<Key>,
        until: impl FnMut(Option<&T>) -> bool + Send + 'static,
    ) -> Wait<T> {
        Wait::new(self.clone(), key.into(), Box::new(until))
    }

    /// Every change to a cached kind from now on, this client's own writes included.
    ///
    /// To see what is there as well, call this first and [`list`](Self::list) second.
    pub fn changes<T: Object>(&self) -> Changes<T> {
        Changes::new(self.clone(), None)
    }

    /// Asks the server for a kind's plural and scope. It fails with [`UnknownKind`](ErrorKind::UnknownKind) if the
    /// server has no such kind.
    pub fn discover(&self, api_version: &str, kind: &str) -> Call<Kind> {
        let (transport, api_version, kind) =
            (self.0.connection.transport.clone(), api_version.to_owned(), kind.to_owned());
        Call::new(async move {
            let (group, version) = split_api_version(&api_version);
            check_segment("API version", version)?;
            if api_version.contains('/') {
                check_segment("API group", group)?;
            }
            let request = Request::discovery(group, version);
            let list: APIResourceList = serde_json::from_slice(&transport.read(&request).await?)
                .map_err(|error| malformed(error).during(&request))?;
            let found = list.resources.iter().find(|resource| resource.kind == kind && !resource.name.contains('/'));
            found.map(|resource| Kind::new(&api_version, &kind, &resource.name, resource.namespaced)).ok_or_else(|| {
                let message = format!("{api_version} has no kind {kind:?}; check the spelling, or install its CRD");
                Error::new(ErrorKind::UnknownKind, message)
            })
        })
    }

    /// The size and health of each cache that this client reads.
    pub fn caches(&self) -> Vec<CacheStatus> {
        self.0.caches.iter().map(|bound| bound.cache.status()).collect()
    }

    /// The underlying client, for logs, exec and the rest. Its writes count as somebody else's, and it never retries.
    pub fn kube(&self) -> kube::Client {
        self.0.connection.transport.kube()
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope { view: self.0.clone(), run: None }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("field_manager", &self.0.manager).finish_non_exhaustive()
    }
}

/// Gives builders a `Debug` that names them and shows no object.
macro_rules! opaque_debug {
    ($($name:ident),*) => {$(
        impl<K> ::std::fmt::Debug for $name<K> {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                write!(f, "{}<{}>", stringify!($name), $crate::model::kind::type_name::<K>())
            }
        }
    )*};
}
pub(crate) use opaque_debug;
