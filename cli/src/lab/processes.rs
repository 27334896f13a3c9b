//! Starting, finding and stopping a lab's processes.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{LOGS, Lab};
use crate::system::process::Handle;
use crate::system::{self, namespaces, tools};

/// A killed process may be in the middle of a slow write to disk.
const EXIT_LIMIT: Duration = Duration::from_secs(60);
const PASSED_VARIABLES: [&str; 3] = ["RUST_LOG", "RUST_BACKTRACE", "LD_LIBRARY_PATH"];
pub const PROXY_VARIABLES: [&str; 8] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"];

impl Lab {
    /// Starts a program on its host, detached from the terminal.
    pub fn start(&self, program: Program, extra_flags: &[String], input: Stdio) -> Result<()> {
        let mut command = self.command(program)?;
        command.args(extra_flags).stdin(input);
        let child = namespaces::apart(|| {
            self.enter_place_of(program)?;
            Ok(command.spawn()?)
        });
        let pid = child.with_context(|| format!("cannot start {}", program.name()))?.id();
        system::write_private(&self.handle_path(program), serde_json::to_vec(&Handle::of(pid)?)?)
    }

    fn command(&self, program: Program) -> Result<Command> {
        let name = program.role.executable();
        let executable = match program.role {
            Role::Balancer | Role::Init => std::env::current_exe()?,
            _ => tools::find(name).with_context(|| format!("{name} is not installed"))?,
        };
        let pulls_images = program.role == Role::Containerd && self.layout.shape.has_uplink();
        let passed = |name: &str| {
            PASSED_VARIABLES.contains(&name)
                || name.starts_with("OTEL_")
                || pulls_images && PROXY_VARIABLES.contains(&name)
        };
        let log = File::options().create(true).append(true).open(self.log_path(program))?;

        // A fresh child leads no process group, so `setsid` becomes the program and the pid stays.
        let mut command = Command::new("setsid");
        command.arg(executable).args(program.arguments(self)).current_dir("/");
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(passed)));
        command.env("PATH", tools::search_path()).env("KEELSON_HOME", super::home()?);
        command.stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    fn enter_place_of(&self, Program { role, host }: Program) -> Result<()> {
        if !self.layout.shape.has_namespaces() {
            return Ok(());
        }
        if matches!(role, Role::Containerd | Role::NodeAgent) {
            return namespaces::enter_process(self.init_pid(host)?);
        }
        self.enter_network(host)?;
        namespaces::take_hostname(&host.to_string())?;
        if role == Role::Init { namespaces::prepare_init() } else { Ok(()) }
    }

    /// Kills every process. A node's containers end with its init.
    pub fn kill_all(&self) -> Result<()> {
        let mut handles = Vec::new();
        for program in self.layout.shape.programs().into_iter().rev() {
            handles.extend(self.handle(program)?);
        }
        handles.iter().try_for_each(Handle::kill)?;
        for handle in handles {
            system::retry(EXIT_LIMIT, || {
                ensure!(!handle.is_running(), "pid {} does not end", handle.pid);
                Ok(())
            })?;
            handle.reap();
        }
        Ok(())
    }

    /// Nothing, if the program was never started.
    pub fn handle(&self, program: Program) -> Result<Option<Handle>> {
        let path = self.handle_path(program);
        match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            // Only a crash of the machine leaves a record cut short, and no process survives that.
            text => Ok(serde_json::from_slice(&text.with_context(|| format!("cannot read {}", path.display()))?).ok()),
        }
    }

    /// Nothing, if the program does not run.
    pub fn pid(&self, program: Program) -> Result<Option<u32>> {
        Ok(self.handle(program)?.filter(Handle::is_running).map(|handle| handle.pid))
    }

    pub fn init_pid(&self, host: Host) -> Result<u32> {
        self.pid(Program { role: Role::Init, host })?.with_context(|| format!("{host} is not running"))
    }

    pub fn log_path(&self, program: Program) -> PathBuf {
        self.folder.join(LOGS).join(format!("{}.log", program.name()))
    }

    fn handle_path(&self, program: Program) -> PathBuf {
        self.folder.join("processes").join(format!("{}.json", program.name()))
    }
}
