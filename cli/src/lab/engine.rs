//! What the two kinds of lab do in different ways.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;

use crate::flags::STORE_QUOTA_BYTES;
use crate::lab::containers::Docker;
use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{Lab, images, node};
use crate::system::{self, tools};

/// A sparse file in a member's data folder. It counts against the quota, and takes nothing from the machine.
pub const BALLAST: &str = "ballast";
pub const RESTORE_RULES: [&str; 3] = ["iptables-restore", "--wait", "--noflush"];

/// For what a host receives.
pub struct Filter {
    pub host: Host,
    pub rules: String,
    /// Whether some of the rules send packets to a delayer.
    pub delays: bool,
}

/// Each change is safe to repeat.
pub trait Engine: Sync {
    /// Nothing, if the program does not run.
    fn pid(&self, program: Program) -> Result<Option<u32>>;
    /// The program stays down for as long as a fault says so.
    fn kill(&self, program: Program) -> Result<()>;
    fn revive(&self, program: Program) -> Result<()>;
    fn set_paused(&self, program: Program, paused: bool) -> Result<()>;
    fn set_disk_full(&self, store: Host, full: bool) -> Result<()>;
    /// Takes the filter of every host that has one, or has had one until now.
    fn filter(&self, filters: &[Filter]) -> Result<()>;
    /// Runs containerd's own client on a node.
    fn ctr(&self, node: Host, arguments: &[&str], input: &mut (dyn Read + Send)) -> Result<String>;
    /// A command that prints the end of a program's log.
    fn log(&self, program: Program, lines: Option<u64>, follow: bool) -> Result<Command>;
}

impl Lab {
    pub fn engine(&self) -> Box<dyn Engine + '_> {
        if self.is_compose() { Box::new(Docker(self)) } else { Box::new(Namespaces(self)) }
    }
}

struct Namespaces<'a>(&'a Lab);

impl Engine for Namespaces<'_> {
    fn pid(&self, program: Program) -> Result<Option<u32>> {
        Ok(self.0.running(program)?.map(|handle| handle.pid))
    }

    fn kill(&self, program: Program) -> Result<()> {
        self.0.kill(&[program])
    }

    fn revive(&self, program: Program) -> Result<()> {
        self.0.start(program)
    }

    fn set_paused(&self, program: Program, paused: bool) -> Result<()> {
        self.0.signal(&[program], if paused { Signal::SIGSTOP } else { Signal::SIGCONT })
    }

    fn set_disk_full(&self, store: Host, full: bool) -> Result<()> {
        let ballast = self.0.data_folder(store).join(BALLAST);
        if full { Ok(File::create(ballast)?.set_len(STORE_QUOTA_BYTES)?) } else { system::remove(&ballast) }
    }

    fn filter(&self, filters: &[Filter]) -> Result<()> {
        ensure!(self.0.layout.shape.has_namespaces(), "the machine's own network is never filtered");
        let [program, flags @ ..] = RESTORE_RULES;
        let install = |Filter { host, rules, delays }: &Filter| {
            let delayer = Role::Delayer.on(*host);
            delays.then(|| self.revive(delayer)).transpose()?;
            self.0.in_network(*host, || tools::run_with_input(program, &flags, rules.as_bytes()))?;
            if *delays { Ok(()) } else { self.kill(delayer) }
        };
        // Together, so that a partition comes at one moment.
        std::thread::scope(|scope| {
            let changes = Vec::from_iter(filters.iter().map(|filter| scope.spawn(|| install(filter))));
            changes.into_iter().try_for_each(|change| change.join().expect("filtering does not panic"))
        })
    }

    fn ctr(&self, node: Host, arguments: &[&str], input: &mut (dyn Read + Send)) -> Result<String> {
        let socket = node::reach(self.0, node, node::CONTAINERD_SOCKET)?;
        let flags = ["--address", &socket, "--namespace", images::NAMESPACE];
        tools::run_with_input("ctr", &[&flags, arguments].concat(), input)
    }

    fn log(&self, program: Program, lines: Option<u64>, follow: bool) -> Result<Command> {
        let mut command = Command::new("tail");
        command.arg("-n").arg(lines.map_or("+1".into(), |lines| lines.to_string()));
        command.args(follow.then(|| ["-f".into(), format!("--pid={}", std::process::id())]).into_iter().flatten());
        command.arg(self.0.log_path(program));
        Ok(command)
    }
}
