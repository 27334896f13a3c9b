//! A lab: its record, its folder, and the parts that it is built from.

pub mod credentials;
pub mod images;
pub mod inspect;
pub mod layout;
pub mod network;
pub mod node;
mod pause;
pub mod preflight;
pub mod processes;
pub mod programs;
pub mod uplink;

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::lab::layout::{Host, Layout};
use crate::system::{self, namespaces};

const RECORD: &str = "lab.json";
const RECORD_VERSION: u32 = 1;
const ROOTS_HOME: &str = "/var/lib/keelson";
/// The one folder that a failed `up` leaves.
pub const LOGS: &str = "logs";

#[derive(Clone, clap::Args)]
pub struct Choice {
    /// Which lab
    #[arg(long, env = "KEELSON_LAB", default_value = "default", value_parser = parse_name)]
    pub name: String,
}

pub struct Lab {
    pub name: String,
    pub folder: PathBuf,
    pub layout: Layout,
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    version: u32,
    layout: T,
}

fn parse_name(name: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let valid = (1..=32).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('-');
    valid
        .then(|| name.into())
        .ok_or("a name is up to 32 lower-case letters, digits and dashes, and starts with no dash")
}

/// How to run this program as root. sudo does not search the folder that `cargo install` fills.
fn with_sudo() -> String {
    let own = std::env::current_exe().ok().filter(|own| !own.starts_with("/usr"));
    format!("sudo {}", own.map_or("keelson".into(), |own| system::shell_word(&own.to_string_lossy())))
}

fn home() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = match variable("KEELSON_HOME") {
        Some(home) => home,
        None if system::is_root() => ROOTS_HOME.into(),
        None => (variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state"))))
            .context("set KEELSON_HOME to a folder for labs")?
            .join("keelson"),
    };
    let home = std::path::absolute(home)?;
    ensure!(home.to_str().is_some(), "{} is not UTF-8; set KEELSON_HOME to another folder", home.display());
    Ok(home)
}

impl Choice {
    pub fn folder(&self) -> Result<PathBuf> {
        Ok(home()?.join("labs").join(&self.name))
    }

    /// A command line for the user that acts on this lab.
    pub fn command(&self, verb: &str) -> String {
        let keelson = if std::env::var_os("SUDO_UID").is_some() { with_sudo() } else { "keelson".into() };
        match self.name.as_str() {
            "default" => format!("{keelson} {verb}"),
            name => format!("{keelson} {verb} --name {name}"),
        }
    }

    pub fn open(&self) -> Result<Lab> {
        self.find()?
            .with_context(|| format!("there is no lab named {}; start one with `{}`", self.name, self.command("up")))
    }

    /// Like `read`, but points out a lab of root's that the user most likely means.
    pub fn find(&self) -> Result<Option<Lab>> {
        let lab = self.read()?;
        let roots = Path::new(ROOTS_HOME).join("labs").join(&self.name).join(RECORD);
        if lab.is_none() && !system::is_root() && std::env::var_os("KEELSON_HOME").is_none() && roots.exists() {
            bail!("the lab {} belongs to root; run this as `{} ...`", self.name, with_sudo());
        }
        Ok(lab)
    }

    pub fn read(&self) -> Result<Option<Lab>> {
        let folder = self.folder()?;
        let path = folder.join(RECORD);
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("the lab {} belongs to another user; run this with sudo", self.name)
            }
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged", path.display());
        let record: Record<serde_json::Value> = serde_json::from_slice(&text).with_context(damaged)?;
        ensure!(record.version == RECORD_VERSION, "the lab {} was made by another version of keelson", self.name);
        let layout = serde_json::from_value(record.layout).with_context(damaged)?;
        Ok(Some(Lab { name: self.name.clone(), folder, layout }))
    }

    /// Keeps other `up` and `down` commands off this lab until the file is dropped.
    pub fn lock(&self) -> Result<File> {
        let folder = self.folder()?;
        let file = (std::fs::create_dir_all(&folder).and_then(|()| File::open(&folder)))
            .with_context(|| format!("cannot use {}; KEELSON_HOME chooses another place", folder.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => bail!("another keelson is starting or removing the lab {}", self.name),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

impl Lab {
    /// Writes the record and makes the folders, in place of anything that a failed `up` left.
    pub fn create(choice: &Choice, layout: Layout) -> Result<Self> {
        let lab = Self { name: choice.name.clone(), folder: choice.folder()?, layout };
        lab.remove_files(&[])?;
        // Open to all, so that a user of sudo reaches the kubeconfig. Everything inside is private.
        std::fs::set_permissions(&lab.folder, Permissions::from_mode(0o755))?;
        let record = Record { version: RECORD_VERSION, layout: &lab.layout };
        system::write_private(&lab.folder.join(RECORD), serde_json::to_vec_pretty(&record)?)?;
        for part in [LOGS, "pki", "processes", "hosts"] {
            DirBuilder::new().mode(0o700).create(lab.folder.join(part))?;
        }
        Ok(lab)
    }

    /// Empties the folder but for `kept`. The record goes last, so that an interrupted removal can be repeated.
    pub fn remove_files(&self, kept: &[&str]) -> Result<()> {
        let mut entries = self.folder.read_dir()?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(|entry| entry.file_name() == RECORD);
        for entry in entries.iter().filter(|entry| !kept.iter().any(|name| entry.file_name() == *name)) {
            let remove = if entry.file_type()?.is_dir() { std::fs::remove_dir_all } else { std::fs::remove_file };
            remove(entry.path()).with_context(|| format!("cannot remove {}", entry.path().display()))?;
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_safe_in_paths_and_rules() {
        for name in ["default", "a", "3-nodes"] {
            assert!(super::parse_name(name).is_ok(), "{name}");
        }
        for name in ["", "..", "a/b", "a b", "a.b", "-a", "Lab", "é", &"a".repeat(33)] {
            assert!(super::parse_name(name).is_err(), "{name}");
        }
    }
}
