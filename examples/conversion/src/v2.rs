//! The version that the operators work with.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A machine in a Pool.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v2", kind = "Machine", namespaced, status = "MachineStatus")]
pub struct MachineSpec {
    /// The name of its Pool.
    pub pool: String,
    /// Its processor.
    pub cpu: Cpu,
}

/// A group of Machines.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v2", kind = "Pool", namespaced, status = "PoolStatus")]
pub struct PoolSpec {
    /// The most that one Machine may have.
    pub limits: Cpu,
}

/// An amount of processor.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Cpu {
    /// Whole cores.
    pub cores: i32,
}

/// What the operator last made of a Machine.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct MachineStatus {
    /// Whether its Pool exists and allows its size.
    pub admitted: bool,
}

/// What the operator last made of a Pool.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct PoolStatus {
    /// How many Machines name it.
    pub machines: i32,
}
