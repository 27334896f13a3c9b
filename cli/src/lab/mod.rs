//! A lab: its record, its folder, and the parts that it is built from.

pub mod arguments;
mod choice;
pub mod containers;
pub mod credentials;
pub mod engine;
pub mod images;
pub mod inspect;
pub mod keyring;
pub mod layout;
pub mod network;
pub mod node;
pub mod pause;
pub mod preflight;
pub mod processes;
pub mod programs;
pub mod stores;
pub mod survey;
pub mod uplink;
pub mod upstream;

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use choice::{AnyChoice, Choice};

use crate::lab::layout::{Host, Layout, Network};
use crate::lab::programs::Role;
use crate::system::{self, namespaces};

pub const RECORD: &str = "lab.json";
const RECORD_VERSION: u32 = 1;
/// The one folder that a failed `up` leaves.
pub const LOGS: &str = "logs";
pub const PROCESSES: &str = "processes";

#[derive(Serialize, Deserialize)]
pub struct Lab {
    version: u32,
    pub name: String,
    pub layout: Layout,
    /// What the user asked to be given to each program of a role.
    pub extra_flags: Vec<(Role, String)>,
    /// For every component but upstream's, which do not know them.
    #[serde(default)]
    pub telemetry_flags: Vec<String>,
    #[serde(skip)]
    pub folder: PathBuf,
    /// Whether this very command made it.
    #[serde(skip)]
    is_new: bool,
    /// Under compose, the ID of each container, by the name of its program or its node.
    #[serde(skip)]
    containers: BTreeMap<String, String>,
}

impl Lab {
    pub fn new(name: &str, folder: PathBuf, layout: Layout) -> Self {
        let (name, extra_flags, telemetry_flags, containers) = (name.into(), Vec::new(), Vec::new(), BTreeMap::new());
        Self { version: RECORD_VERSION, name, layout, extra_flags, telemetry_flags, folder, is_new: true, containers }
    }

    pub fn read(name: &str, folder: PathBuf) -> Result<Option<Self>> {
        let path = folder.join(RECORD);
        let Some(record) = system::read_json::<serde_json::Value>(&path)? else { return Ok(None) };
        ensure!(record["version"] == RECORD_VERSION, "the lab {name} was made by another version of keelson");
        let lab = serde_json::from_value(record).with_context(|| format!("{} is damaged", path.display()))?;
        Ok(Some(Self { folder, ..lab }))
    }

    /// Writes the record and makes the folders, in place of anything that a failed `up` left.
    pub fn create(&self) -> Result<()> {
        self.remove_files(&[])?;
        // Open to all, so that a user of sudo reaches the kubeconfig. Everything inside is private.
        std::fs::set_permissions(&self.folder, Permissions::from_mode(0o755))?;
        self.save()?;
        for part in [LOGS, "pki", PROCESSES, "hosts"] {
            DirBuilder::new().mode(0o700).create(self.folder.join(part))?;
        }
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        system::write_private(&self.folder.join(RECORD), serde_json::to_vec_pretty(self)?)
    }

    /// Keeps other commands, and the supervisor, off this lab until the file is dropped.
    pub fn lock(&self) -> Result<File> {
        choice::lock(&self.folder, &self.name)
    }

    pub fn is_compose(&self) -> bool {
        self.layout.shape.network == Network::Compose
    }

    /// A store member's data, or a node's files.
    pub fn data_folder(&self, host: Host) -> PathBuf {
        self.folder.join("hosts").join(host.to_string())
    }

    /// The cgroup that holds a node's pods. A container has a tree of its own.
    pub fn cgroup_root(&self, node: Host) -> String {
        if self.is_compose() { "/".into() } else { format!("/{}", self.system_name(node)) }
    }

    /// Empties the folder but for `kept`. The record goes last, so that an interrupted removal can be repeated.
    pub fn remove_files(&self, kept: &[&str]) -> Result<()> {
        let mut entries = self.folder.read_dir()?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(|entry| entry.file_name() == RECORD);
        for entry in entries.iter().filter(|entry| !kept.iter().any(|name| entry.file_name() == *name)) {
            system::remove(&entry.path())?;
        }
        Ok(())
    }

    /// The path of something in the lab's folder, as text for a flag.
    pub fn path(&self, relative: impl AsRef<Path>) -> String {
        self.folder.join(relative).display().to_string()
    }

    /// What a host's network namespace and cgroup are called. The id keeps labs of different homes apart.
    pub fn system_name(&self, host: Host) -> String {
        format!("keelson-{}-{:04x}.{host}", self.name, self.layout.id)
    }

    /// Moves this thread to a host's network.
    pub fn enter_network(&self, host: Host) -> Result<()> {
        if self.layout.shape.has_namespaces() { namespaces::enter_network(&self.system_name(host)) } else { Ok(()) }
    }

    pub fn in_network<T: Send>(&self, host: Host, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        namespaces::apart(|| self.enter_network(host).and_then(|()| work()))
    }
}
