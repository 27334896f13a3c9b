//! Who makes cgroups: the agent itself, or systemd. The runtime must make its own in the same way.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::folders;

/// Where `systemctl set-property --runtime` keeps what it was told.
const PROPERTIES: &str = "/run/systemd/system.control";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Driver {
    #[default]
    Cgroupfs,
    Systemd,
}

impl Driver {
    /// Where a group, such as `kubepods/burstable`, is within a hierarchy.
    pub fn path(self, group: &Path) -> PathBuf {
        match self {
            Self::Cgroupfs => group.to_owned(),
            Self::Systemd => from_the_top(group).skip(1).map(slice).collect(),
        }
    }
}

/// The top of the hierarchy, each group on the way down, and `group` itself.
pub fn from_the_top(group: &Path) -> impl Iterator<Item = &Path> {
    Vec::from_iter(group.ancestors()).into_iter().rev()
}

/// A slice's name is its whole path, with dashes between the parts.
fn slice(group: &Path) -> String {
    group.to_string_lossy().replace('-', "_").replace('/', "-") + ".slice"
}

/// systemd would overwrite what is written to the files of its groups.
pub fn start_slice(group: &Path, properties: &[String]) -> Result<()> {
    systemctl(&["set-property", "--runtime"], group, properties)?;
    systemctl(&["start"], group, &[])
}

pub fn stop_slice(group: &Path) -> Result<()> {
    let properties = Path::new(PROPERTIES).join(slice(group) + ".d");
    if properties.exists() {
        systemctl(&["stop"], group, &[])?;
    }
    folders::remove(&properties)
}

fn systemctl(verb: &[&str], group: &Path, properties: &[String]) -> Result<()> {
    let (mut command, slice) = (Command::new("systemctl"), slice(group));
    let ended = command.args(verb).args(["--", &slice]).args(properties).output().context("run systemctl")?;
    ensure!(ended.status.success(), "systemctl {} {slice}: {}", verb[0], String::from_utf8_lossy(&ended.stderr).trim());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slice_is_named_after_those_above_it() {
        let group = Path::new("kubepods/burstable/poda-b");
        assert_eq!(Driver::Cgroupfs.path(group), group);
        let sliced = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice";
        assert_eq!(Driver::Systemd.path(group), Path::new(sliced));
    }
}
