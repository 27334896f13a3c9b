//! What the machine is and has.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keelson_api::Quantity;
use keelson_api::core::NodeSystemInfo;
use keelson_api::pod::Resources;
use nix::sys::statvfs::statvfs;

/// The Kubernetes version whose kubelet we stand for.
const VERSION: &str = concat!("v1.34.3+keelson.", env!("CARGO_PKG_VERSION"));
/// With less than this free, the node is under pressure. Pods are never promised it.
const MEMORY_MARGIN: i64 = 100 << 20;
const DISK_MARGIN: i64 = 256 << 20;
const PID_MARGIN: i64 = 256;

pub struct Machine {
    pub capacity: Resources,
    /// Lacks the runtime's version, which may change while we run.
    pub info: NodeSystemInfo,
    root: PathBuf,
}

/// What the machine is short of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
    pub pids: bool,
}

impl Machine {
    /// `root` is on the disk that pods use.
    pub fn inspect(root: &Path, max_pods: u16) -> Result<Self> {
        let cores =
            read("/proc/stat")?.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu ")).count();
        let disk = statvfs(root).with_context(|| format!("measure the disk of {}", root.display()))?;
        let capacity = [
            ("cpu", Quantity::from_value(cores.try_into()?)),
            ("memory", Quantity::from_bytes(memory("MemTotal:")?)),
            ("ephemeral-storage", Quantity::from_bytes((disk.blocks() * disk.fragment_size()).try_into()?)),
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
            root: root.to_owned(),
        })
    }

    /// Capacity, less what is reserved and the margins.
    pub fn allocatable<'a>(&self, reserved: impl Iterator<Item = &'a (String, Quantity)>) -> Result<Resources> {
        let margins = [("memory", MEMORY_MARGIN), ("ephemeral-storage", DISK_MARGIN)];
        let margins = margins.map(|(name, bytes)| (name.to_owned(), Quantity::from_bytes(bytes)));
        let mut left = self.capacity.clone();
        for (name, amount) in reserved.cloned().chain(margins) {
            let rest = left.entry(name.clone()).or_default();
            ensure!(amount < *rest, "the reservations leave no {name} for pods: the node has {}", self.capacity[&name]);
            *rest = *rest - amount;
        }
        Ok(left)
    }

    pub fn pressure(&self) -> Result<Pressure> {
        let disk = statvfs(&self.root).with_context(|| format!("measure the disk of {}", self.root.display()))?;
        let load = read("/proc/loadavg")?;
        let tasks: i64 = load.split(['/', ' ']).nth(4).context("/proc/loadavg counts no tasks")?.parse()?;
        Ok(Pressure {
            memory: memory("MemAvailable:")? < MEMORY_MARGIN,
            disk: disk.blocks_available() * disk.fragment_size() < DISK_MARGIN.unsigned_abs(),
            pids: read("/proc/sys/kernel/pid_max")?.trim().parse::<i64>()? - tasks < PID_MARGIN,
        })
    }
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("read {path}"))
}

fn memory(label: &str) -> Result<i64> {
    let text = read("/proc/meminfo")?;
    let kibibytes = text.split_whitespace().skip_while(|word| *word != label).nth(1);
    Ok(kibibytes.with_context(|| format!("/proc/meminfo has no {label}"))?.parse::<i64>()? << 10)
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
    fn allocatable_is_what_reservations_and_margins_leave() {
        let amounts = |pairs: &[(&str, &str)]| -> Vec<(String, Quantity)> {
            pairs.iter().map(|(name, amount)| ((*name).to_owned(), amount.parse().unwrap())).collect()
        };
        let capacity = amounts(&[("cpu", "2"), ("ephemeral-storage", "1Gi"), ("memory", "1Gi")]).into_iter().collect();
        let machine = Machine { capacity, info: NodeSystemInfo::default(), root: PathBuf::new() };
        let left = machine.allocatable(amounts(&[("cpu", "100m"), ("cpu", "50m"), ("memory", "24Mi")]).iter()).unwrap();
        assert_eq!(left.values().map(Quantity::to_string).collect::<Vec<_>>(), ["1850m", "768Mi", "900Mi"]);
        let error = machine.allocatable(amounts(&[("memory", "1000Mi")]).iter()).unwrap_err();
        assert_eq!(error.to_string(), "the reservations leave no memory for pods: the node has 1Gi");
    }
}
