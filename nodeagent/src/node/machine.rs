//! What the machine is and has.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use keelson_api::core::NodeSystemInfo;
use keelson_api::pod::Resources;
use keelson_api::{Quantity, Time};
use nix::sys::statvfs::statvfs;

use crate::folders::read;
use crate::usage::{Space, Usage, counter};

/// The Kubernetes version whose kubelet we stand for.
const VERSION: &str = concat!("v1.34.3+keelson.", env!("CARGO_PKG_VERSION"));
/// The unit of `/proc/stat`.
const TICK_NANOS: u64 = 10_000_000;

#[derive(Default)]
pub struct Machine {
    pub capacity: Resources,
    /// Lacks the runtime's version, which may change while we run.
    pub info: NodeSystemInfo,
    pub booted: Time,
}

#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub size: Space,
    pub used: Space,
    /// Without what the file system keeps for root.
    pub free: Space,
}

impl Disk {
    pub fn under(path: &Path) -> Result<Self> {
        let disk = statvfs(path).with_context(|| format!("measure the disk of {}", path.display()))?;
        let space = |blocks, inodes| Space { bytes: blocks * disk.fragment_size(), inodes };
        Ok(Self {
            size: space(disk.blocks(), disk.files()),
            used: space(disk.blocks() - disk.blocks_free(), disk.files().saturating_sub(disk.files_free())),
            free: space(disk.blocks_available(), disk.files_available()),
        })
    }
}

impl Machine {
    /// `root` is on the disk that pods use.
    pub fn inspect(root: &Path, max_pods: u16) -> Result<Self> {
        let activity = read("/proc/stat")?;
        let cores = activity.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu ")).count();
        let capacity = [
            ("cpu", Quantity::from_value(cores.try_into()?)),
            ("memory", Quantity::from_bytes((counter(&read("/proc/meminfo")?, "MemTotal:")? << 10).try_into()?)),
            ("ephemeral-storage", Quantity::from_bytes(Disk::under(root)?.size.bytes.try_into()?)),
            ("pods", Quantity::from_value(max_pods.into())),
        ];
        // Containers and small machines lack some of these.
        let optional = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let release = optional("/etc/os-release");
        let os_image = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux");
        let info = NodeSystemInfo {
            machine_id: optional("/etc/machine-id"),
            system_uuid: optional("/sys/class/dmi/id/product_uuid"),
            boot_id: optional("/proc/sys/kernel/random/boot_id"),
            kernel_version: optional("/proc/sys/kernel/osrelease"),
            os_image: os_image.trim_matches(['"', '\'']).to_owned(),
            kubelet_version: VERSION.to_owned(),
            operating_system: "linux".to_owned(),
            architecture: architecture(std::env::consts::ARCH).to_owned(),
            ..NodeSystemInfo::default()
        };
        Ok(Self {
            capacity: capacity.map(|(name, amount)| (name.to_owned(), amount)).into(),
            info,
            booted: Timestamp::from_second(counter(&activity, "btime")?.try_into()?)?.into(),
        })
    }

    pub fn capacity_less<'a>(&self, kept: impl Iterator<Item = &'a (String, Quantity)>) -> Result<Resources> {
        let mut left = self.capacity.clone();
        for (name, amount) in kept {
            let rest = left.entry(name.clone()).or_default();
            ensure!(amount < rest, "the reservations leave no {name} for pods: the node has {}", self.capacity[name]);
            *rest = *rest - *amount;
        }
        Ok(left)
    }

    pub fn available_memory(&self) -> Result<u64> {
        Ok(counter(&read("/proc/meminfo")?, "MemAvailable:")? << 10)
    }

    pub fn processes(&self) -> Result<u64> {
        Ok(read("/proc/loadavg")?.split(['/', ' ']).nth(4).context("/proc/loadavg counts no tasks")?.parse()?)
    }

    pub fn max_processes(&self) -> Result<u64> {
        let limit = |name| anyhow::Ok(read(format!("/proc/sys/kernel/{name}"))?.trim().parse::<u64>()?);
        Ok(limit("pid_max")?.min(limit("threads-max")?))
    }

    pub fn usage(&self) -> Result<Usage> {
        let (activity, memory, paging) = (read("/proc/stat")?, read("/proc/meminfo")?, read("/proc/vmstat")?);
        let bytes = |name| counter(&memory, name).map(|kibibytes| kibibytes << 10);
        // After the line's name: user, nice, system, idle, waiting for I/O, and two kinds of interrupts.
        let busy =
            [1, 2, 3, 6, 7].into_iter().filter_map(|at| activity.split_whitespace().nth(at)?.parse::<u64>().ok());
        Ok(Usage {
            cpu_nanos: busy.sum::<u64>() * TICK_NANOS,
            memory: bytes("MemTotal:")? - bytes("MemFree:")?,
            working_set: bytes("MemTotal:")?.saturating_sub(bytes("MemAvailable:")?),
            resident: bytes("AnonPages:")?,
            page_faults: counter(&paging, "pgfault")?,
            major_page_faults: counter(&paging, "pgmajfault")?,
            processes: self.processes()?,
        })
    }
}

/// Images and node selectors use Go's names.
fn architecture(rust: &str) -> &str {
    match rust {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        same => same,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_add_up_and_must_leave_something() {
        let amounts = |pairs: &[(&str, &str)]| -> Vec<(String, Quantity)> {
            pairs.iter().map(|(name, amount)| ((*name).to_owned(), amount.parse().unwrap())).collect()
        };
        let capacity = amounts(&[("cpu", "2"), ("ephemeral-storage", "1Gi"), ("memory", "1Gi")]).into_iter().collect();
        let machine = Machine { capacity, ..Machine::default() };
        let left =
            machine.capacity_less(amounts(&[("cpu", "100m"), ("cpu", "50m"), ("memory", "24Mi")]).iter()).unwrap();
        assert_eq!(left.values().map(Quantity::to_string).collect::<Vec<_>>(), ["1850m", "1Gi", "1000Mi"]);
        let error = machine.capacity_less(amounts(&[("memory", "1Gi")]).iter()).unwrap_err();
        assert_eq!(error.to_string(), "the reservations leave no memory for pods: the node has 1Gi");
    }
}
