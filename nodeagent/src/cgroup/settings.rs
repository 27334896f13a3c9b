//! How each version of cgroups, and systemd above it, spells a set of limits.

use crate::config::resources::{CPU_PERIOD_MICROS, Limits, MAX_SHARES, MIN_SHARES};

const MAX_WEIGHT: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

pub fn files(version: Version, limits: Limits) -> Vec<(&'static str, String)> {
    let Limits { cpu_shares, cpu_quota, memory_bytes } = limits;
    match version {
        Version::V1 => vec![
            ("cpu.shares", cpu_shares.to_string()),
            ("cpu.cfs_period_us", CPU_PERIOD_MICROS.to_string()),
            ("cpu.cfs_quota_us", or(cpu_quota, "-1")),
            ("memory.limit_in_bytes", or(memory_bytes, "-1")),
        ],
        Version::V2 => vec![
            ("cpu.weight", weight(cpu_shares).to_string()),
            ("cpu.max", format!("{} {CPU_PERIOD_MICROS}", or(cpu_quota, "max"))),
            ("memory.max", or(memory_bytes, "max")),
        ],
    }
}

pub fn properties(version: Version, limits: Limits) -> Vec<String> {
    let Limits { cpu_shares, cpu_quota, memory_bytes } = limits;
    // systemd cuts off a fraction, and on v1 the kernel then refuses a container the quota that its pod was to have.
    let percent = cpu_quota.map(|quota| format!("{}%", quota.unsigned_abs().div_ceil(CPU_PERIOD_MICROS as u64 / 100)));
    let (cpu, memory) = match version {
        Version::V1 => (format!("CPUShares={cpu_shares}"), "MemoryLimit"),
        Version::V2 => (format!("CPUWeight={}", weight(cpu_shares)), "MemoryMax"),
    };
    let accounted = ["CPU", "Memory", "Tasks"].map(|what| format!("{what}Accounting=yes"));
    let limited = [cpu, format!("CPUQuota={}", or(percent, "")), format!("{memory}={}", or(memory_bytes, "infinity"))];
    [limited, accounted].concat()
}

fn weight(shares: i64) -> i64 {
    1 + (shares - MIN_SHARES) * (MAX_WEIGHT - 1) / (MAX_SHARES - MIN_SHARES)
}

fn or(limit: Option<impl ToString>, none: &str) -> String {
    limit.map_or_else(|| none.to_owned(), |limit| limit.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemd_is_told_in_the_words_of_each_version() {
        let told = |version, limits| properties(version, limits)[..3].join(" ");
        let limits = Limits { cpu_shares: 1024, cpu_quota: Some(25_100), memory_bytes: Some(4096) };
        assert_eq!(told(Version::V1, limits), "CPUShares=1024 CPUQuota=26% MemoryLimit=4096");
        assert_eq!(told(Version::V2, limits), "CPUWeight=39 CPUQuota=26% MemoryMax=4096");
        assert_eq!(told(Version::V2, Limits::weight_only(0)), "CPUWeight=1 CPUQuota= MemoryMax=infinity");
    }
}
