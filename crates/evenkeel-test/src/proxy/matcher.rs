//! Selects requests.

use percent_encoding::percent_decode_str;

use super::request::{Request, Verb};

const WRITES: &[Verb] = &[Verb::Create, Verb::Update, Verb::Patch, Verb::Delete];

/// Selects requests, for a fault or for a count.
///
/// A resource is named by its plural, such as `configmaps`, in any group and version. Whatever is not refined
/// matches everything: `Match::patch("pods")` covers all namespaces, names and subresources.
#[derive(Clone, Debug)]
#[must_use]
pub struct Match {
    verbs: Option<&'static [Verb]>,
    resource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    subresource: Option<String>,
    query: Vec<String>,
    metadata_only: Option<bool>,
    after: usize,
    times: Option<usize>,
}

impl Match {
    /// Every request, including discovery.
    pub fn any() -> Self {
        Self {
            verbs: None,
            resource: None,
            namespace: None,
            name: None,
            subresource: None,
            query: Vec::new(),
            metadata_only: None,
            after: 0,
            times: None,
        }
    }

    /// Every request for `resource`.
    pub fn resource(resource: &str) -> Self {
        Self { resource: Some(resource.to_owned()), ..Self::any() }
    }

    /// Watches of `resource`, which include streaming lists.
    pub fn watch(resource: &str) -> Self {
        Self::verbs(&[Verb::Watch], resource)
    }

    /// Lists of `resource`. Each page is a request.
    pub fn list(resource: &str) -> Self {
        Self::verbs(&[Verb::List], resource)
    }

    /// Reads of one object of `resource`.
    pub fn get(resource: &str) -> Self {
        Self::verbs(&[Verb::Get], resource)
    }

    /// POSTs to `resource`. An apply that creates is a [`patch`](Self::patch).
    pub fn create(resource: &str) -> Self {
        Self::verbs(&[Verb::Create], resource)
    }

    /// Patches of `resource`, which include server-side applies.
    pub fn patch(resource: &str) -> Self {
        Self::verbs(&[Verb::Patch], resource)
    }

    /// Deletes of one object of `resource`, or of a collection.
    pub fn delete(resource: &str) -> Self {
        Self::verbs(&[Verb::Delete], resource)
    }

    /// Creates, updates, patches and deletes of `resource`.
    pub fn write(resource: &str) -> Self {
        Self::verbs(WRITES, resource)
    }

    /// Creates, updates, patches and deletes of any resource, Events and Leases too.
    pub fn writes() -> Self {
        Self { verbs: Some(WRITES), ..Self::any() }
    }

    /// Only requests with `namespace` in their path. `""` selects those with none, such as a watch of all namespaces.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    /// Only requests that name this object: in the path, in a field selector, or in the JSON body of a create.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Only requests for `subresource`. `""` selects those for the object itself.
    pub fn subresource(self, subresource: &str) -> Self {
        Self { subresource: Some(subresource.to_owned()), ..self }
    }

    /// Only requests whose query holds `text`, as sent or once unescaped. When called again, all texts must be there.
    pub fn query_contains(mut self, text: &str) -> Self {
        self.query.push(text.to_owned());
        self
    }

    /// Only requests whose `Accept` header asks for metadata alone, or with `false` only the others.
    pub fn metadata_only(self, metadata_only: bool) -> Self {
        Self { metadata_only: Some(metadata_only), ..self }
    }

    /// Only the first `n` matching requests, not counting those that [`after`](Self::after) skips.
    pub fn times(self, n: usize) -> Self {
        Self { times: Some(n), ..self }
    }

    /// Skips the first `n` matching requests. A fault counts from when it is set, beginning with the open requests
    /// if it acts on those. [`Proxy::requests`](crate::Proxy::requests) counts from the proxy's start.
    pub fn after(self, n: usize) -> Self {
        Self { after: n, ..self }
    }

    fn verbs(verbs: &'static [Verb], resource: &str) -> Self {
        Self { verbs: Some(verbs), ..Self::resource(resource) }
    }

    /// Whether `request` is selected. `seen` counts the matching requests offered so far.
    pub(super) fn takes(&self, request: &Request, seen: &mut usize) -> bool {
        if !self.describes(request) {
            return false;
        }
        *seen += 1;
        *seen > self.after && self.times.is_none_or(|times| *seen - self.after <= times)
    }

    fn describes(&self, request: &Request) -> bool {
        let target = request.target.as_ref();
        let same = |wanted: &Option<String>, found: Option<&String>| wanted.is_none() || wanted.as_ref() == found;
        let query = request.query();
        self.verbs.is_none_or(|verbs| target.is_some_and(|target| verbs.contains(&target.verb)))
            && same(&self.resource, target.map(|target| &target.resource))
            && same(&self.namespace, target.map(|target| &target.namespace))
            && same(&self.name, target.map(|target| &target.name))
            && same(&self.subresource, target.map(|target| &target.subresource))
            && self.metadata_only.is_none_or(|wanted| wanted == request.accept().contains("as=PartialObjectMetadata"))
            && (self.query.iter())
                .all(|text| query.contains(text) || percent_decode_str(query).decode_utf8_lossy().contains(text))
    }
}
