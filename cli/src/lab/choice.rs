//! Which lab a command means, and where that lab is.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::lab::{Lab, RECORD, containers};
use crate::machine::Machine;
use crate::system;

const COMPOSE_VARIABLE: &str = "KEELSON_COMPOSE";
const ROOTS_HOME: &str = "/var/lib/keelson";
/// Long enough for the supervisor, or a fault, to finish with the lab.
const LOCK_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone, clap::Args)]
pub struct Choice {
    /// Which lab
    #[arg(long, env = "KEELSON_LAB", default_value = "default", value_parser = parse_name, global = true)]
    pub name: String,
}

/// For the commands that work on either kind of lab.
#[derive(Clone, clap::Args)]
pub struct AnyChoice {
    #[command(flatten)]
    own: Choice,
    /// Use the lab that `docker compose up` started from this checkout, or from the one in DIR
    #[arg(long, value_name = "DIR", num_args = 0..=1, require_equals = true, default_missing_value = ".")]
    #[arg(env = COMPOSE_VARIABLE, global = true)]
    compose: Option<PathBuf>,
}

impl AnyChoice {
    pub fn open(&self) -> Result<Lab> {
        self.compose.as_deref().map_or_else(|| self.own.open(), containers::open)
    }

    /// This control plane, if the user names no lab and there is none.
    pub fn machine_instead(&self) -> Result<Option<Machine>> {
        let means_lab = self.compose.is_some() || self.own.name != "default" || self.open().is_ok();
        (!means_lab && Machine::find()?.is_some()).then(Machine::open_control_plane).transpose()
    }
}

fn parse_name(name: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let valid = (1..=32).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('-');
    valid
        .then(|| name.into())
        .ok_or("a name is up to 32 lower-case letters, digits and dashes, and starts with no dash")
}

/// How to run this program as root. sudo does not search the folder that `cargo install` fills.
pub(super) fn with_sudo() -> String {
    let own = std::env::current_exe().ok().filter(|own| !own.starts_with("/usr"));
    format!("sudo {}", own.map_or("keelson".into(), |own| system::shell_word(&own.to_string_lossy())))
}

pub(super) fn home() -> Result<PathBuf> {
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
        // Or else `down` would remove another lab than the one that `status` has just shown.
        ensure!(
            std::env::var_os(COMPOSE_VARIABLE).is_none(),
            "{COMPOSE_VARIABLE} is set, but this is not a command for the compose lab. Use `docker compose`, or unset it"
        );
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
        match Lab::read(&self.name, self.folder()?) {
            Err(error) if error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::PermissionDenied) => {
                bail!("the lab {} belongs to another user; run this with sudo", self.name)
            }
            outcome => outcome,
        }
    }

    /// See [`Lab::lock`]. The lab need not exist yet.
    pub fn lock(&self) -> Result<File> {
        let folder = self.folder()?;
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot use {}; KEELSON_HOME chooses another place", folder.display()))?;
        lock(&folder, &self.name)
    }

    /// The lab as it is once no other command can change it.
    pub fn open_locked(&self) -> Result<(Lab, File)> {
        let lock = self.open()?.lock()?;
        Ok((self.open()?, lock))
    }
}

/// Keeps other commands, and the supervisor, off the lab in a folder until the file is dropped.
pub(super) fn lock(folder: &Path, name: &str) -> Result<File> {
    let file = File::open(folder).with_context(|| format!("cannot use {}", folder.display()))?;
    system::retry(LOCK_LIMIT, || Ok(file.try_lock()?))
        .with_context(|| format!("another keelson is starting or changing the lab {name}"))?;
    Ok(file)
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
