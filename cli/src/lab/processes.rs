//! Starting, finding and stopping the processes of a lab that keelson runs itself.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{LOGS, Lab, PROCESSES, choice, credentials, node};
use crate::system::process::Handle;
use crate::system::{self, namespaces, tools};

/// A killed process may be in the middle of a slow write to disk.
const EXIT_LIMIT: Duration = Duration::from_secs(60);
/// A little more than components give themselves.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(12);
const BOOT_LIMIT: Duration = Duration::from_secs(30);
const PASSED_VARIABLES: [&str; 3] = ["RUST_LOG", "RUST_BACKTRACE", "LD_LIBRARY_PATH"];
pub const PROXY_VARIABLES: [&str; 8] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"];

impl Lab {
    /// Starts a program on its host, detached from the terminal, unless it runs.
    pub fn start(&self, program: Program) -> Result<()> {
        if self.running(program)?.is_some() {
            return Ok(());
        }
        self.await_exit(program)?;
        credentials::complete(self)?;
        if program == Program::BALANCER {
            let front = self.layout.front();
            return self.start_balancer(TcpListener::bind(front).with_context(|| format!("cannot listen on {front}"))?);
        }
        let handle = self.spawn(program, Stdio::null())?;
        if program.role == Role::Init {
            let booted = node::reach(self, program.host, node::BOOTED)?;
            let has_settled = || (Path::new(&booted).exists() || !handle.is_running()).then_some(());
            system::retry(BOOT_LIMIT, || has_settled().with_context(|| format!("{} does not boot", program.host)))?;
        }
        Ok(())
    }

    pub fn start_balancer(&self, front: TcpListener) -> Result<()> {
        self.spawn(Program::BALANCER, OwnedFd::from(front).into()).map(drop)
    }

    fn spawn(&self, program: Program, input: Stdio) -> Result<Handle> {
        let mut command = self.command(program)?;
        let child = namespaces::apart(|| {
            self.enter_place_of(program)?;
            Ok(command.stdin(input).spawn()?)
        });
        let mut child = child.with_context(|| format!("cannot start {}", program.name()))?;
        let handle = Handle::of(child.id())?;
        // A node's init cannot end while a zombie is left in its namespace.
        std::thread::spawn(move || child.wait());
        system::write_private(&self.handle_path(program), serde_json::to_vec(&handle)?)?;
        Ok(handle)
    }

    fn command(&self, program: Program) -> Result<Command> {
        let executable = match program.executable(&self.layout.shape) {
            "keelson" => tools::own_path()?,
            name => tools::find(name).with_context(|| format!("{name} is not installed"))?,
        };
        // The supervisor passes them on to a containerd that it restarts.
        let pulls_images =
            matches!(program.role, Role::Containerd | Role::Supervisor) && self.layout.shape.has_uplink();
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
        command.env("PATH", tools::search_path()).env("KEELSON_HOME", choice::home()?);
        command.stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    fn enter_place_of(&self, Program { role, host }: Program) -> Result<()> {
        if !self.layout.shape.has_namespaces() || role == Role::Supervisor {
            return Ok(());
        }
        if role.is_node_service() {
            return namespaces::enter_process(self.init_pid(host)?);
        }
        self.enter_network(host)?;
        namespaces::take_hostname(&host.to_string())?;
        if role == Role::Init { namespaces::prepare_init() } else { Ok(()) }
    }

    /// Asks programs to end, and kills those that take too long.
    pub fn stop(&self, programs: &[Program]) -> Result<()> {
        // One that is paused must wake to hear it.
        self.signal(programs, Signal::SIGTERM).and_then(|()| self.signal(programs, Signal::SIGCONT))?;
        let has_ended = |program: &Program| self.running(*program).is_ok_and(|handle| handle.is_none());
        let _too_slow = system::retry(SHUTDOWN_LIMIT, || programs.iter().all(has_ended).then_some(()).context("runs"));
        self.kill(programs)
    }

    /// A node's containers end with its init.
    pub fn kill(&self, programs: &[Program]) -> Result<()> {
        self.signal(programs, Signal::SIGKILL)?;
        programs.iter().try_for_each(|&program| self.await_exit(program))
    }

    pub fn signal(&self, programs: &[Program], signal: Signal) -> Result<()> {
        programs.iter().try_for_each(|&program| self.handle(program)?.map_or(Ok(()), |handle| handle.signal(signal)))
    }

    fn await_exit(&self, program: Program) -> Result<()> {
        let Some(handle) = self.handle(program)? else { return Ok(()) };
        system::retry(EXIT_LIMIT, || {
            ensure!(handle.is_gone(), "{}, pid {}, does not end", program.name(), handle.pid);
            Ok(())
        })
    }

    /// Nothing, if the program was never started.
    fn handle(&self, program: Program) -> Result<Option<Handle>> {
        system::read_json(&self.handle_path(program))
    }

    pub fn running(&self, program: Program) -> Result<Option<Handle>> {
        Ok(self.handle(program)?.filter(Handle::is_running))
    }

    pub fn init_pid(&self, host: Host) -> Result<u32> {
        Ok(self.running(Role::Init.on(host))?.with_context(|| format!("{host} is not running"))?.pid)
    }

    pub fn log_path(&self, program: Program) -> PathBuf {
        self.folder.join(LOGS).join(format!("{}.log", program.name()))
    }

    fn handle_path(&self, program: Program) -> PathBuf {
        self.folder.join(PROCESSES).join(format!("{}.json", program.name()))
    }
}
