//! The stored version, and its conversions.

use crate::v2::{self, Cpu, MachineStatus, PoolStatus};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A machine in a Pool.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v1", kind = "Machine", namespaced, status = "MachineStatus")]
pub struct MachineSpec {
    /// The name of its Pool.
    pub pool: String,
    /// Whole cores.
    pub cores: i32,
}

/// A group of Machines.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v1", kind = "Pool", namespaced, status = "PoolStatus")]
#[serde(rename_all = "camelCase")]
pub struct PoolSpec {
    /// The most cores that one Machine may have.
    pub max_cores: i32,
}

impl From<Machine> for v2::Machine {
    fn from(Machine { metadata, spec, status }: Machine) -> Self {
        Self { metadata, spec: v2::MachineSpec { pool: spec.pool, cpu: Cpu { cores: spec.cores } }, status }
    }
}

impl From<v2::Machine> for Machine {
    fn from(v2::Machine { metadata, spec, status }: v2::Machine) -> Self {
        Self { metadata, spec: MachineSpec { pool: spec.pool, cores: spec.cpu.cores }, status }
    }
}

impl From<Pool> for v2::Pool {
    fn from(Pool { metadata, spec, status }: Pool) -> Self {
        Self { metadata, spec: v2::PoolSpec { limits: Cpu { cores: spec.max_cores } }, status }
    }
}

impl From<v2::Pool> for Pool {
    fn from(v2::Pool { metadata, spec, status }: v2::Pool) -> Self {
        Self { metadata, spec: PoolSpec { max_cores: spec.limits.cores }, status }
    }
}
