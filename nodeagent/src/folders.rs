//! Where a pod's files are. A restarted agent finds them by these paths, so they do not change.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelson_api::core::Pod;

pub struct Folders {
    root: PathBuf,
    logs: PathBuf,
}

impl Folders {
    pub fn create(root: &Path, logs: &Path) -> Result<Self> {
        // Only root may look inside: an emptyDir is open to all.
        for folder in [&root.join("pods"), logs] {
            let made = DirBuilder::new().recursive(true).mode(0o750).create(folder);
            made.with_context(|| format!("create {}", folder.display()))?;
        }
        // As the mount table and the runtime will spell them.
        Ok(Self { root: root.canonicalize()?, logs: logs.canonicalize()? })
    }

    pub fn seccomp_profiles(&self) -> PathBuf {
        self.root.join("seccomp")
    }

    pub fn pod(&self, pod: &Pod) -> PathBuf {
        self.root.join("pods").join(&pod.metadata.uid)
    }

    pub fn volumes(&self, pod: &Pod) -> PathBuf {
        self.pod(pod).join("volumes")
    }

    /// A volume as the runtime is to be given it: a persistent one is where its link leads.
    pub fn volume(&self, pod: &Pod, name: &str) -> PathBuf {
        let place = self.volumes(pod).join(name);
        place.read_link().unwrap_or(place)
    }

    pub fn csi_records(&self, uid: &str) -> PathBuf {
        self.root.join("pods").join(uid).join("csi")
    }

    pub fn sub_path(&self, pod: &Pod, container: &str, index: usize) -> PathBuf {
        self.pod(pod).join(format!("subpaths/{container}.{index}"))
    }

    pub fn hosts_file(&self, pod: &Pod) -> PathBuf {
        self.pod(pod).join("hosts")
    }

    pub fn termination_message(&self, pod: &Pod, container: &str, attempt: u32) -> PathBuf {
        self.pod(pod).join(format!("messages/{container}.{attempt}"))
    }

    /// Log collectors read the pod's names from this.
    pub fn pod_logs(&self, pod: &Pod) -> PathBuf {
        let metadata = &pod.metadata;
        self.logs.join(format!("{}_{}_{}", metadata.namespace, metadata.name, metadata.uid))
    }

    pub fn container_log(&self, pod: &Pod, container: &str, attempt: u32) -> PathBuf {
        self.pod_logs(pod).join(log_name(container, attempt))
    }

    pub fn create_pod(&self, pod: &Pod) -> Result<()> {
        for folder in [self.pod(pod), self.pod_logs(pod)] {
            fs::create_dir_all(&folder).with_context(|| format!("create {}", folder.display()))?;
        }
        Ok(())
    }

    /// Goes by the UID alone, and removes last the folder by which a restarted agent finds the pod.
    pub fn erase_pod(&self, pod: &Pod) -> Result<()> {
        let suffix = format!("_{}", pod.metadata.uid);
        let logs = names_in(&self.logs)?.into_iter().filter(|name| name.ends_with(&suffix));
        logs.map(|name| self.logs.join(name)).try_for_each(|folder| remove(&folder))?;
        crate::volume::unmount_all(&self.pod(pod))?;
        remove(&self.pod(pod))
    }

    /// The UIDs of the pods that have a folder.
    pub fn pods(&self) -> Result<Vec<String>> {
        names_in(&self.root.join("pods"))
    }
}

/// Within the folder of the pod's logs.
pub fn log_name(container: &str, attempt: u32) -> String {
    format!("{container}/{attempt}.log")
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: std::io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    fs::read_dir(folder).with_context(|| format!("read {}", folder.display()))?.map(name).collect()
}

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    fs::read_to_string(&path).with_context(|| format!("read {}", path.as_ref().display()))
}

/// Leaves a file alone that is already right, since a container may be reading it.
pub fn update(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|found| found == content) { Ok(()) } else { write(path, content, 0o644) }
}

/// Removes a file or a tree, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = fs::symlink_metadata(path)
        .and_then(|found| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("remove {}", path.display())),
    }
}

/// Writes a file in place, after making its folder.
pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
    written
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
        .with_context(|| format!("write {}", path.display()))
}
