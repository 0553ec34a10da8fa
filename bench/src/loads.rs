//! The names and sizes on which the driver and the operators under load agree.

/// The label of a Node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// The namespace of the two ConfigMaps that all primaries may read: `busy` and `quiet`.
pub const SHARED: &str = "shared";
/// The name of the one object of each kind in each of many namespaces.
pub const SPREAD: &str = "spread";
/// How many Secrets a run reads.
pub const SECRETS: usize = 45;
/// How many large ConfigMaps a run owns.
pub const LARGE_CHILDREN: usize = 200;
/// The bytes in each of them.
pub const LARGE_CHILD: usize = 200_000;
/// How many small ConfigMaps a run applies at once.
pub const BURST: usize = 2000;
