//! Where a pod's files are. A restarted agent finds them by these paths, so they do not change.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelson_api::core::Pod;

use crate::runtime::changes::PodName;

pub struct Folders {
    root: PathBuf,
    pub logs: PathBuf,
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

    /// The pods that have files here, each with its folder of logs.
    pub fn pods(&self) -> Result<Vec<(PodName, PathBuf)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.logs).with_context(|| format!("read {}", self.logs.display()))? {
            let entry = entry?;
            if let [namespace, name, uid] = entry.file_name().to_string_lossy().split('_').collect::<Vec<_>>()[..] {
                let [namespace, name, uid] = [namespace, name, uid].map(str::to_owned);
                let pod = PodName { namespace, name, uid };
                // Anything else is not ours to remove.
                if pod.is_plain() && self.root.join("pods").join(&pod.uid).is_dir() {
                    found.push((pod, entry.path()));
                }
            }
        }
        Ok(found)
    }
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
