//! What several builders, or both `Client` and `Context`, have in common.

/// The verbs that `Client` and `Context` share. Each has a `scope` method.
macro_rules! verbs {
    () => {
        /// Reads one object. `None` means that it does not exist, or is outside the cache's selectors. It never means
        /// that the object is not loaded or does not decode.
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
        /// out are removed.
        ///
        /// `None` leaves a field out. So does a JSON null, except in a free-form field of a custom resource,
        /// where it is stored. A Secret's `stringData` is sent as `data`.
        ///
        /// In a run, an apply of a cached kind that would change nothing is not sent.
        pub fn apply<T: $crate::Object + ::serde::Serialize>(&self, object: T) -> $crate::Write<T> {
            $crate::Write::apply(self.scope(), object)
        }

        /// Sends the difference that `change` makes, or nothing if it makes none. What `T` does not model is kept.
        ///
        /// It fails with [`Conflict`](crate::ErrorKind::Conflict) if the object has changed since `seen`.
        /// It fails with [`Invalid`](crate::ErrorKind::Invalid) if a list's items have fields that `T` lacks, and the
        /// change leaves it unclear which item each belongs to.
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
        /// that it saw under that name, and meets a conflict if it saw none and there now is one.
        pub fn delete<T: $crate::Object>(&self, key: impl Into<$crate::Key>) -> $crate::Delete<T> {
            $crate::Delete::new(self.scope(), key.into())
        }

        /// Evicts a Pod that has been read, as any type. A disruption budget's refusal is an answer, and no error.
        pub fn evict(&self, pod: &::std::sync::Arc<impl $crate::Object>) -> $crate::Evict {
            $crate::Evict::new(self.scope(), &**pod)
        }

        /// Sets the count of replicas of any kind that has a `scale` subresource.
        pub fn scale<T: $crate::Object>(&self, key: impl Into<$crate::Key>, replicas: i32) -> $crate::Scale<T> {
            $crate::Scale::new(self.scope(), key.into(), replicas)
        }

        /// An object's subresource of this name, to send it a body of its own.
        pub fn subresource<T: $crate::Object>(
            &self,
            key: impl Into<$crate::Key>,
            name: &str,
        ) -> $crate::Subresource<T> {
            $crate::Subresource::new(self.scope(), key.into(), name)
        }
    };
}
pub(crate) use verbs;

/// The options of both `Get` and `List`. Each has an `options` method.
macro_rules! read_options {
    () => {
        /// The kind, for a dynamic type.
        pub fn kind(mut self, kind: &Kind) -> Self {
            self.options().kind = Some(kind.clone());
            self
        }

        /// How new the answer must be. `Cached` on a kind that has no cache is an error.
        pub fn freshness(mut self, freshness: Freshness) -> Self {
            self.options().freshness = Some(freshness);
            self
        }

        /// In a run, reads without subscribing.
        pub fn untracked(mut self) -> Self {
            self.options().untracked = true;
            self
        }

        /// Asks the server, as if the cache had no selectors. So it finds an object that somebody else has made, and has not
        /// labelled. A run is woken only by changes that the cache shows.
        pub fn ignore_selectors(mut self) -> Self {
            self.options().ignores_selectors = true;
            self
        }

        /// Includes `metadata.managedFields`, which are otherwise left out. Each such read decodes afresh.
        pub fn managed_fields(mut self) -> Self {
            self.options().managed_fields = true;
            self
        }
    };
}
pub(super) use read_options;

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
