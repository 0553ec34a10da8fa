//! The buckets by which replicas divide their primaries. The hash and the count are stored formats.

use super::Key;
use serde::{Deserialize, Serialize};
use std::ops::{BitAnd, BitOr, Sub};

pub const BUCKETS: usize = 128;

/// FNV-1a of `namespace/name`, with an empty namespace for none. Its own top bits would hardly tell `a-1` from `a-2`, so
/// it is multiplied once more.
pub fn bucket_of(key: &Key) -> usize {
    let bytes = key.namespace().unwrap_or_default().bytes().chain([b'/']).chain(key.name().bytes());
    let hash =
        bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    ((hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57) as usize
}

/// A set of them. It is stored as a number in hexadecimal, whose lowest bit is bucket 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Buckets(u128);

impl Buckets {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u128::MAX);

    pub fn contains(self, bucket: usize) -> bool {
        self.0 >> bucket & 1 == 1
    }

    #[inline]
    pub fn has(self, key: &Key) -> bool {
        self == Self::ALL || self.contains(bucket_of(key))
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let without_lowest = |bits: &u128| Some(bits & (bits - 1)).filter(|rest| *rest != 0);
        std::iter::successors(Some(self.0).filter(|bits| *bits != 0), without_lowest)
            .map(|it| it.trailing_zeros() as usize)
    }

    pub fn lowest(self, count: usize) -> Self {
        self.iter().take(count).collect()
    }
}

impl FromIterator<usize> for Buckets {
    fn from_iter<I: IntoIterator<Item = usize>>(buckets: I) -> Self {
        Self(buckets.into_iter().fold(0, |bits, bucket| bits | 1 << bucket))
    }
}

impl BitOr for Buckets {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Buckets {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Buckets {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl From<Buckets> for String {
    fn from(buckets: Buckets) -> Self {
        format!("{:x}", buckets.0)
    }
}

impl TryFrom<String> for Buckets {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_never_changes() {
        let keys =
            [Key::new("default", "a"), Key::new("shop", "site-1"), Key::new("shop", "site-2"), Key::from("node-1")];
        assert_eq!(keys.each_ref().map(bucket_of), [65, 85, 77, 29]);
    }
}
