use super::{Error, Result, upstream::kube_core};
use std::{cmp::Ordering, fmt, sync::Arc};

/// An object's name, and perhaps its namespace.
///
/// A string converts to a bare name, whatever it holds: `"a/b"` is a name, and is refused when used. In a run, a bare
/// name means the primary's namespace. It never means the kubeconfig's. Keys sort by namespace, then name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    /// `namespace/name`, or `name`.
    text: Arc<str>,
    name_at: usize,
}

/// No kind has longer names, and the limit keeps a URL short.
pub(crate) const LONGEST_NAME: usize = 1024;

impl Key {
    /// A name in a namespace. An empty namespace is none.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self::from_parts(&namespace.into(), &name.into())
    }

    /// The key in an object's metadata.
    pub fn of(object: &impl kube_core::Resource) -> Self {
        let meta = object.meta();
        Self::from_parts(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
    }

    #[doc(hidden)]
    pub fn from_parts(namespace: &str, name: &str) -> Self {
        match namespace {
            "" => Self { text: name.into(), name_at: 0 },
            _ => Self { text: [namespace, "/", name].concat().into(), name_at: namespace.len() + 1 },
        }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.text[self.name_at..]
    }

    /// The namespace, unless this is a bare name.
    pub fn namespace(&self) -> Option<&str> {
        self.name_at.checked_sub(1).map(|end| &self.text[..end])
    }

    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.namespace().map_or(Ok(()), |namespace| check_segment("namespace", namespace))?;
        check_segment("name", self.name())
    }
}

/// Refuses what the API server would never accept as one segment of a path.
pub fn check_segment(what: &str, text: &str) -> Result<()> {
    let fault = match text {
        "" => "is empty",
        "." | ".." => "is a relative path",
        _ if text.len() > LONGEST_NAME => {
            return Err(Error::invalid(format!(
                "a {what} of {} bytes is over the limit of {LONGEST_NAME}",
                text.len()
            )));
        }
        _ if memchr::memchr2(b'/', b'%', text.as_bytes()).is_none() => return Ok(()),
        _ if text.contains('/') => "holds '/'; give a namespace with `Key::new(namespace, name)`",
        _ => "holds '%'",
    };
    Err(Error::invalid(format!("the {what} {text:?} is not valid: it {fault}")))
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.namespace(), self.name()).cmp(&(other.namespace(), other.name()))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::from_parts("", name)
    }
}

impl From<&String> for Key {
    fn from(name: &String) -> Self {
        name.as_str().into()
    }
}

impl From<String> for Key {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}
