//! The file in which a user configures one machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use keelson_api::{names, yaml};
use serde::{Deserialize, Serialize};

use super::units::{ALL, Unit};
use crate::lab::programs::{ADDONS, Role};
use crate::system::{self, tools};

pub const FILE: &str = "/etc/keelson/config.yaml";
const TEMPLATE: &str = include_str!("config.yaml");
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub addons: Vec<Role>,
    pub api_names: Vec<String>,
    pub backups: Backups,
    /// By program, or for `all` of keelson's.
    pub flags: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Backups {
    every: String,
    /// With 0, none is made.
    pub keep: usize,
    pub folder: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        let addons = vec![Role::Gateway, Role::LocalStorage];
        Self { addons, api_names: Vec::new(), backups: Backups::default(), flags: BTreeMap::new() }
    }
}

impl Default for Backups {
    fn default() -> Self {
        Self { every: "6h".to_owned(), keep: 28, folder: "/var/lib/keelson/backups".into() }
    }
}

impl Backups {
    pub fn period(&self) -> Result<Duration> {
        let period = system::parse_long_duration(&self.every).map_err(|why| anyhow!("backups.every: {why}"))?;
        ensure!(period.as_secs() >= 10, "backups.every: give at least 10s");
        Ok(period)
    }
}

impl Settings {
    /// Writes the file if there is none.
    pub fn read() -> Result<Self> {
        if !Path::new(FILE).exists() {
            system::update(FILE, TEMPLATE, 0o600)?;
        }
        let read = || {
            ensure!(Path::new(FILE).metadata()?.len() <= MAX_BYTES, "it is larger than 1 MiB");
            Self::parse(&std::fs::read(FILE)?, try_flag)
        };
        read().context(FILE)
    }

    fn parse(text: &[u8], try_flag: fn(Unit, &str) -> Result<()>) -> Result<Self> {
        let settings: Self = yaml::typed(text)?.unwrap_or_default();
        settings.check(try_flag).map_err(|error| anyhow!(yaml::located(text, error))).map(|()| settings)
    }

    fn check(&self, try_flag: fn(Unit, &str) -> Result<()>) -> Result<()> {
        if let Some(index) = self.addons.iter().position(|role| !ADDONS.contains(role)) {
            bail!("addons[{index}]: the add-ons are gateway, local-storage and gitops");
        }
        for (index, name) in self.api_names.iter().enumerate().filter(|(_, it)| it.parse::<std::net::IpAddr>().is_err())
        {
            names::dns_subdomain(name).map_err(|why| anyhow!("apiNames[{index}]: {why}"))?;
        }
        self.backups.period()?;
        ensure!(self.backups.folder.is_absolute(), "backups.folder: give a path that begins with /");
        for (program, flags) in &self.flags {
            let takers = Vec::from_iter(ALL.into_iter().filter(|unit| unit.goes_by(program)));
            ensure!(!takers.is_empty(), "flags.{program}: name `all`, or a program such as apiserver or nodeagent");
            for (index, flag) in flags.iter().enumerate() {
                let tried = || {
                    ensure!(flag.starts_with("--") && !flag.contains('\0'), "write it as --NAME=VALUE");
                    takers.iter().try_for_each(|unit| try_flag(*unit, flag))
                };
                tried().with_context(|| format!("flags.{program}[{index}]"))?;
            }
        }
        Ok(())
    }

    /// Those for all come first, so that a program's own win.
    pub fn flags_for(&self, unit: Unit) -> impl Iterator<Item = String> {
        self.flags.iter().filter(move |(program, _)| unit.goes_by(program)).flat_map(|(_, flags)| flags.clone())
    }
}

/// A program judges the flags before `--help`, and then does nothing.
pub fn try_flag(unit: Unit, flag: &str) -> Result<()> {
    let words = [unit.program()?, vec![flag.to_owned(), "--help".to_owned()]].concat();
    let outcome = tools::run(&words[0], &words[1..]);
    outcome.map(drop).map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Settings, String> {
        let try_flag =
            |unit, flag: &str| (unit == Unit::Of(Role::Store) || flag != "--name=a").then_some(()).context("unknown");
        Settings::parse(text.as_bytes(), try_flag).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_template_states_the_defaults() {
        let stated =
            TEMPLATE.replace("\n#  ", "\n  ").replace("\n#a", "\na").replace("\n#b", "\nb").replace("\n#f", "\nf");
        for text in [TEMPLATE, &stated, &format!("\u{feff}---\n{stated}---\n").replace('\n', "\r\n"), ""] {
            let settings = parse(text).unwrap();
            assert_eq!(settings.flags.values().flatten().count(), 0);
            assert_eq!(Settings { flags: BTreeMap::new(), ..settings }, Settings::default());
        }
    }

    #[test]
    fn a_fault_has_its_line_and_cause() {
        for (text, cause) in [
            ("adons: []", "unknown field"),
            ("addons: [store]", "the add-ons are"),
            ("apiNames: [a_b]", "apiNames[0]"),
            ("backups: {every: 6}", "with a unit"),
            ("backups: {keep: -1}", ""),
            ("backups: {folder: here}", "begins with /"),
            ("flags: {kubelet: []}", "name `all`"),
            ("flags: {store: [name]}", "--NAME=VALUE"),
            ("flags: {all: [--name=a]}", "flags.all[0]: unknown"),
        ] {
            let fault = parse(&format!("# note\n{text}")).unwrap_err();
            assert!(fault.contains("line 2") && fault.contains(cause), "{fault}");
        }
        assert!(parse("flags: {store: [--name=a]}").is_ok());
    }
}
