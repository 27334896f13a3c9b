//! How each version of cgroups spells a set of limits.

use crate::config::resources::{CPU_PERIOD_MICROS, Limits, MAX_SHARES, MIN_SHARES};

const MAX_WEIGHT: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// Each file's name begins with that of its controller.
pub fn files(version: Version, limits: Limits) -> Vec<(&'static str, String)> {
    let Limits { cpu_shares, cpu_quota, memory_bytes } = limits;
    let or = |limit: Option<i64>, none: &str| limit.map_or_else(|| none.to_owned(), |limit| limit.to_string());
    match version {
        Version::V1 => vec![
            ("cpu.shares", cpu_shares.to_string()),
            ("cpu.cfs_period_us", CPU_PERIOD_MICROS.to_string()),
            ("cpu.cfs_quota_us", or(cpu_quota, "-1")),
            ("memory.limit_in_bytes", or(memory_bytes, "-1")),
        ],
        Version::V2 => vec![
            ("cpu.weight", (1 + (cpu_shares - MIN_SHARES) * (MAX_WEIGHT - 1) / (MAX_SHARES - MIN_SHARES)).to_string()),
            ("cpu.max", format!("{} {CPU_PERIOD_MICROS}", or(cpu_quota, "max"))),
            ("memory.max", or(memory_bytes, "max")),
        ],
    }
}
