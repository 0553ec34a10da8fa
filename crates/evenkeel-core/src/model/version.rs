use super::upstream::kube_core;
use std::{fmt, sync::Arc};

/// An object's `resourceVersion`. It means something only for the resource that it came from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Version(Repr);

/// Every cached object has one, so the rare forms are behind thin pointers.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Number(u64),
    /// Beyond a `u64`.
    Large(Arc<u128>),
    /// An aggregated API server may use any string.
    Opaque(Arc<String>),
}

impl Version {
    /// The version in an object's metadata, if it has been stored.
    pub fn of(object: &impl kube_core::Resource) -> Option<Self> {
        object.meta().resource_version.as_deref().filter(|text| !text.is_empty()).map(Self::parse)
    }

    #[doc(hidden)]
    pub fn parse(text: &str) -> Self {
        match text.parse::<u128>() {
            Ok(number) if !text.starts_with(['+', '0']) => Self::numbered(number),
            _ => Self(Repr::Opaque(Arc::new(text.into()))),
        }
    }

    #[doc(hidden)]
    pub fn numbered(number: u128) -> Self {
        Self(number.try_into().map_or_else(|_| Repr::Large(Arc::new(number)), Repr::Number))
    }

    /// `false` if either has no place in the order.
    pub(crate) fn has_reached(&self, wanted: &Self) -> bool {
        self.number().zip(wanted.number()).is_some_and(|(version, wanted)| version >= wanted)
    }

    /// Its place in the order of its resource's versions, if it has one.
    #[doc(hidden)]
    pub fn number(&self) -> Option<u128> {
        match &self.0 {
            Repr::Number(number) => Some(u128::from(*number)),
            Repr::Large(number) => Some(**number),
            Repr::Opaque(_) => None,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Opaque(text) => f.write_str(text),
            Repr::Number(number) => number.fmt(f),
            Repr::Large(number) => number.fmt(f),
        }
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{self}")
    }
}

/// How new a read's answer must be.
///
/// Freshness never changes which objects a read can see: a cache's selectors hold for its live reads too. A `get` of
/// a cached kind never goes backwards, whatever its freshness.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// From this process's cache, which holds this process's writes. The default for a cached kind.
    Cached,
    /// From the API server's own cache, which is cheap for it and may lag.
    Any,
    /// No older than this version of the same resource. The cache answers if it has got that far.
    AtLeast(Version),
    /// What the cluster holds now. The default for a kind that is not cached.
    Latest,
}

impl Freshness {
    /// One that meets both.
    #[doc(hidden)]
    pub fn strictest(self, other: Self) -> Self {
        match (self, other) {
            (Self::Any, either) | (either, Self::Any) => either,
            (Self::AtLeast(one), Self::AtLeast(other)) => match one.number().zip(other.number()) {
                Some((first, second)) => Self::AtLeast(if first < second { other } else { one }),
                None if one == other => Self::AtLeast(one),
                None => Self::Latest,
            },
            _ => Self::Latest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canonical_decimals_of_up_to_128_bits_are_ordered() {
        assert_eq!(Version::parse("42").number(), Some(42));
        assert_eq!(Version::parse(&u128::MAX.to_string()).number(), Some(u128::MAX));
        for text in ["", "0", "007", "+7", "-7", "abc", "340282366920938463463374607431768211456"] {
            assert_eq!(Version::parse(text).number(), None, "{text}");
            assert_eq!(Version::parse(text).to_string(), text);
        }
    }
}
