//! The cgroups above containers: one for all pods, one for each QoS class below it, and one for each pod.
//!
//! The runtime makes each container's own, inside its pod's.

mod counters;
mod driver;
mod settings;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
pub use driver::Driver;
use keelson_api::core::Pod;
use keelson_api::pod::{Qos, Resources};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use settings::Version;

use crate::config::resources::{Limits, millicores};
use crate::usage::Usage;

pub const MOUNT: &str = "/sys/fs/cgroup";
const CLASSES: [Qos; 3] = [Qos::Guaranteed, Qos::Burstable, Qos::BestEffort];

pub struct Cgroups {
    mount: PathBuf,
    version: Version,
    /// Known once the runtime has answered.
    driver: OnceLock<Driver>,
    /// From the top of each hierarchy, as cgroupfs spells it.
    pods: PathBuf,
}

impl Cgroups {
    pub fn new(mount: &Path, root: &Path) -> Self {
        let version = if mount.join("cgroup.controllers").exists() { Version::V2 } else { Version::V1 };
        Self {
            mount: mount.to_owned(),
            version,
            driver: OnceLock::new(),
            pods: root.strip_prefix("/").unwrap_or(root).join("kubepods"),
        }
    }

    /// Whether a container can be kept from swapping. Where it cannot, asking for that fails.
    pub fn accounts_swap(&self) -> bool {
        let file = if self.version == Version::V2 { "memory.swap.max" } else { "memory.memsw.limit_in_bytes" };
        self.folder("memory", &self.pods).join(file).exists()
    }

    pub fn drive_with(&self, driver: Driver) {
        self.driver.get_or_init(|| driver);
    }

    /// Holds all pods together to what is not reserved for others.
    pub fn set_up(&self, driver: Driver, unreserved: &Resources) -> Result<()> {
        self.drive_with(driver);
        let memory_bytes = unreserved.get("memory").map(|memory| memory.value());
        self.apply(&self.pods, Limits { memory_bytes, ..Limits::weight_only(millicores(unreserved)) })?;
        self.apply(&self.class(Qos::BestEffort), Limits::weight_only(0))
    }

    /// Gives Burstable pods together the weight of their requests, against each Guaranteed pod's own.
    pub fn weigh_burstable(&self, millicores: i64) -> Result<()> {
        self.apply(&self.class(Qos::Burstable), Limits::weight_only(millicores))
    }

    /// The pod's cgroup as the runtime wants it named.
    pub fn parent(&self, pod: &Pod) -> String {
        format!("/{}", self.driver().path(&self.of(pod)).display())
    }

    /// Makes the pod's cgroup, or changes its limits.
    pub fn limit(&self, pod: &Pod, limits: Limits) -> Result<()> {
        self.apply(&self.of(pod), limits)
    }

    /// What one pod uses, or all together.
    pub fn usage(&self, pod: Option<&Pod>) -> Result<Usage> {
        let group = pod.map_or_else(|| self.pods.clone(), |pod| self.of(pod));
        counters::usage(self.version, |name| crate::folders::read(self.file(&group, name)))
    }

    /// Looks in every class and hierarchy: the spec may be gone, and the runtime uses more controllers than we do.
    pub fn remove(&self, uid: &str) -> Result<()> {
        let hierarchies = match self.version {
            Version::V1 => subfolders(&self.mount)?,
            Version::V2 => vec![self.mount.clone()],
        };
        for group in CLASSES.map(|class| self.pod(class, uid)) {
            if self.driver() == Driver::Systemd {
                driver::stop_slice(&group)?;
            }
            for folder in hierarchies.iter().map(|top| top.join(self.driver().path(&group))) {
                remove_tree(&folder).with_context(|| format!("remove {}", folder.display()))?;
            }
        }
        Ok(())
    }

    fn driver(&self) -> Driver {
        self.driver.get().copied().unwrap_or_default()
    }

    fn of(&self, pod: &Pod) -> PathBuf {
        self.pod(pod.spec.qos(), &pod.metadata.uid)
    }

    fn class(&self, class: Qos) -> PathBuf {
        match class {
            Qos::Guaranteed => self.pods.clone(),
            Qos::Burstable => self.pods.join("burstable"),
            Qos::BestEffort => self.pods.join("besteffort"),
        }
    }

    fn pod(&self, class: Qos, uid: &str) -> PathBuf {
        self.class(class).join(format!("pod{uid}"))
    }

    fn folder(&self, controller: &str, group: &Path) -> PathBuf {
        let top = if self.version == Version::V1 { self.mount.join(controller) } else { self.mount.clone() };
        top.join(self.driver().path(group))
    }

    /// A file's name begins with that of its controller.
    fn file(&self, group: &Path, name: &str) -> PathBuf {
        self.folder(name.split('.').next().unwrap_or(name), group).join(name)
    }

    fn apply(&self, group: &Path, limits: Limits) -> Result<()> {
        if self.driver() == Driver::Systemd {
            return driver::start_slice(group, &settings::properties(self.version, limits));
        }
        for controller in ["cpu", "memory"] {
            let top = self.folder(controller, Path::new(""));
            ensure!(top.is_dir(), "the {controller} cgroup controller is not mounted at {}", top.display());
            let folder = self.folder(controller, group);
            fs::create_dir_all(&folder).with_context(|| format!("create {}", folder.display()))?;
        }
        if self.version == Version::V2 {
            // A controller reaches a group only if every group above passes it on, from the top down.
            for above in driver::from_the_top(group).filter(|above| *above != group) {
                write(&self.mount.join(above).join("cgroup.subtree_control"), "+cpu +memory")?;
            }
        }
        settings::files(self.version, limits).iter().try_for_each(|(name, value)| write(&self.file(group, name), value))
    }
}

fn write(file: &Path, value: &str) -> Result<()> {
    fs::write(file, value).with_context(|| format!("write {value} to {}", file.display()))
}

fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.push(entry.path());
        }
    }
    Ok(found)
}

/// A cgroup's files cannot be removed, and need not be.
fn remove_tree(folder: &Path) -> io::Result<()> {
    let inside = match subfolders(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        inside => inside?,
    };
    inside.iter().try_for_each(|inner| remove_tree(inner))?;
    fs::remove_dir(folder).inspect_err(|_| kill_members(folder))
}

/// A start that was aborted can leave a process that the runtime has forgotten. The next try finds it gone.
fn kill_members(folder: &Path) {
    let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    // One outside our PID namespace shows as 0, which to kill(2) means ourselves.
    for pid in members.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid > 0) {
        let outcome = kill(Pid::from_raw(pid), Signal::SIGKILL);
        tracing::info!(pid, cgroup = %folder.display(), ?outcome, "killing a process that outlived its pod");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    fn burstable() -> Pod {
        let resources = json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2"}});
        object(json!({"metadata": {"uid": "u"}, "spec": {"containers": [{"resources": resources}]}}))
    }

    #[test]
    fn v1_has_a_hierarchy_for_each_controller() {
        let mount = tempfile::tempdir().unwrap();
        let at = |path: &str| mount.path().join(path);
        let cgroups = Cgroups::new(mount.path(), Path::new("/lab"));
        assert!(
            cgroups
                .limit(&burstable(), Limits::of_pod(&burstable()))
                .unwrap_err()
                .to_string()
                .contains("cpu cgroup controller is not mounted")
        );
        for folder in ["cpu", "memory", "pids/lab/kubepods/besteffort/podold/container"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        cgroups.limit(&burstable(), Limits::of_pod(&burstable())).unwrap();
        assert_eq!(cgroups.parent(&burstable()), "/lab/kubepods/burstable/podu");
        let read = |path| fs::read_to_string(at(path)).unwrap();
        assert_eq!(read("cpu/lab/kubepods/burstable/podu/cpu.shares"), "1024");
        assert_eq!(read("cpu/lab/kubepods/burstable/podu/cpu.cfs_quota_us"), "200000");
        assert_eq!(read("memory/lab/kubepods/burstable/podu/memory.limit_in_bytes"), "-1");
        cgroups.remove("old").unwrap();
        assert!(subfolders(&at("pids/lab/kubepods/besteffort")).unwrap().is_empty());
    }

    #[test]
    fn v2_passes_controllers_down_one_hierarchy() {
        let mount = tempfile::tempdir().unwrap();
        fs::write(mount.path().join("cgroup.controllers"), "cpu memory").unwrap();
        let cgroups = Cgroups::new(mount.path(), Path::new("/"));
        cgroups.set_up(Driver::Cgroupfs, &[("memory".to_owned(), "1Gi".parse().unwrap())].into()).unwrap();
        cgroups.limit(&burstable(), Limits::of_pod(&burstable())).unwrap();
        let read = |path: &str| fs::read_to_string(mount.path().join(path)).unwrap();
        for above in ["", "kubepods/", "kubepods/burstable/"] {
            assert_eq!(read(&format!("{above}cgroup.subtree_control")), "+cpu +memory");
        }
        assert_eq!(read("kubepods/memory.max"), "1073741824");
        assert_eq!(read("kubepods/besteffort/cpu.weight"), "1");
        assert_eq!(read("kubepods/burstable/podu/cpu.weight"), "39");
        assert_eq!(read("kubepods/burstable/podu/cpu.max"), "200000 100000");
        assert_eq!(read("kubepods/burstable/podu/memory.max"), "max");
    }
}
