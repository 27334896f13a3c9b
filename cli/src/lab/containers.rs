//! The lab of `compose.yaml`, as seen from the machine: through the `docker` command.

use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::flags::STORE_QUOTA_BYTES;
use crate::lab::engine::{BALLAST, Engine, Filter, RESTORE_RULES};
use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{Lab, images};
use crate::system::tools;

/// In a node's container: the number of the node that it last was.
pub const NODE_NUMBER: &str = "/keelson-node";
/// In a node's container: `PROGRAM.pid` for each program, and `PROGRAM.hold` while one is to stay down.
pub const NODE_STATE: &str = "/run/keelson";
/// In the container that makes the keys, and in no other: all of them, the authorities' too.
pub const ORIGINALS: &str = "/keys/all";
const STORE_DATA: &str = "/var/lib/keelson/store";

/// The lab's name is the compose project's.
pub fn open(checkout: &Path) -> Result<Lab> {
    let folder = std::path::absolute(checkout)?.join("compose/lab");
    let absent = || format!("{} holds no lab; run `docker compose up` in a checkout of keelson", folder.display());
    let mut lab = Lab::read("compose", folder.clone())?.with_context(absent)?;
    let project = format!("label=com.docker.compose.project={}", lab.name);
    let listing =
        docker(&["ps", "-a", "-f", &project, "--format", r#"{{.ID}} {{.Label "com.docker.compose.service"}}"#])?;
    ensure!(!listing.is_empty(), "the compose lab {} is down; run `docker compose up`", lab.name);
    lab.layout.shape.nodes.clear();
    for (id, service) in listing.lines().filter_map(|line| line.split_once(' ')) {
        if service != "node" {
            lab.containers.insert(service.into(), id.into());
        } else if let Some(number) = node_number(id) {
            lab.layout.shape.nodes.insert(number);
            lab.containers.insert(Host::Node(number).to_string(), id.into());
        }
    }
    Ok(lab)
}

/// Unlike `docker exec`, this works on a container that is down. Nothing, if it has yet to start.
fn node_number(container: &str) -> Option<u8> {
    let archive = docker(&["cp", &format!("{container}:{NODE_NUMBER}"), "-"]).ok()?;
    io::read_to_string(tar::Archive::new(archive.as_bytes()).entries().ok()?.next()?.ok()?).ok()?.parse().ok()
}

fn docker(arguments: &[&str]) -> Result<String> {
    Ok(tools::run("docker", arguments)?.trim_end_matches('\n').into())
}

pub struct Docker<'a>(pub &'a Lab);

impl Docker<'_> {
    pub fn container(&self, program: Program) -> Result<&str> {
        let name = if matches!(program.host, Host::Node(_)) { program.host.to_string() } else { program.name() };
        Ok(self.0.containers.get(&name).with_context(|| format!("{name} has no container"))?)
    }

    fn inspect(&self, program: Program, field: &str) -> Result<String> {
        docker(&["inspect", "--format", &format!("{{{{{field}}}}}"), self.container(program)?])
    }

    fn is_up(&self, program: Program) -> Result<bool> {
        Ok(self.inspect(program, ".State.Pid")? != "0")
    }

    fn act(&self, verb: &str, program: Program) -> Result<()> {
        docker(&[verb, self.container(program)?]).map(drop)
    }

    /// Runs a script beside a program that shares its node's container, with the stem of its files as `$0`.
    fn beside(&self, program: Program, script: &str) -> Result<()> {
        let stem = format!("{NODE_STATE}/{}", program.role.executable());
        if self.is_up(program)? {
            docker(&["exec", self.container(program)?, "sh", "-c", script, &stem])?;
        }
        Ok(())
    }

    /// Runs a script with the volumes of the container that makes the keys, and one of its files as `$0`.
    fn among_keys(&self, script: &str, file: &str, input: &str) -> Result<String> {
        let (keys, image) = (self.keys()?, self.inspect(Program::BALANCER, ".Image")?);
        let run = ["run", "--rm", "-i", "--user=0", "--network=none", "--volumes-from", keys, &image];
        let script = ["sh", "-c", script, &format!("{ORIGINALS}/{file}")];
        tools::run_with_input("docker", &[&run[..], &script].concat(), input.as_bytes())
    }

    fn keys(&self) -> Result<&str> {
        Ok(self.0.containers.get("keys").context("the container `keys` is gone; run `docker compose up`")?)
    }

    pub fn read_original(&self, file: &str) -> Result<String> {
        self.among_keys(r#"cat "$0""#, file, "")
    }

    /// Deals it out to the containers that need it, too.
    pub fn replace_original(&self, file: &str, content: &str) -> Result<()> {
        self.among_keys(r#"umask 077 && cat >"$0.new" && sync "$0.new" && mv "$0.new" "$0""#, file, content)?;
        docker(&["start", "--attach", self.keys()?]).map(drop)
    }

    /// Runs a command from the lab's image in a container of its own, so that no component needs more rights.
    fn sidecar(&self, program: Program, flags: &[&str], command: &[&str], input: &str) -> Result<()> {
        let image = self.inspect(program, ".Image")?;
        let arguments = [&["run", "--rm"], flags, &[&image], command].concat();
        tools::run_with_input("docker", &arguments, input.as_bytes()).map(drop)
    }
}

fn shares_container(program: Program) -> bool {
    program.role.is_node_service()
}

impl Engine for Docker<'_> {
    fn pid(&self, program: Program) -> Result<Option<u32>> {
        let pid = self.inspect(program, ".State.Pid")?.parse().ok().filter(|pid| *pid != 0);
        if pid.is_none() || !shares_container(program) {
            return Ok(pid);
        }
        let listing = docker(&["top", self.container(program)?, "-o", "pid,args"])?;
        let runs = |words: &Vec<&str>| words.get(1) == Some(&program.role.executable());
        Ok(listing.lines().map(|line| line.split_whitespace().collect()).find(runs).and_then(|row| row[0].parse().ok()))
    }

    fn kill(&self, program: Program) -> Result<()> {
        if shares_container(program) {
            self.beside(program, r#"touch "$0.hold"; kill -KILL "$(cat "$0.pid")"; true"#)
        } else {
            // Docker restarts nothing that it was told to stop.
            docker(&["kill", self.container(program)?]).map(drop).or_else(|_already_down| self.act("stop", program))
        }
    }

    fn revive(&self, program: Program) -> Result<()> {
        if shares_container(program) {
            self.beside(program, r#"rm -f "$0.hold""#)
        } else if self.is_up(program)? {
            Ok(())
        } else {
            self.act("start", program)
        }
    }

    fn set_paused(&self, program: Program, paused: bool) -> Result<()> {
        if shares_container(program) {
            let signal = if paused { "STOP" } else { "CONT" };
            return self.beside(program, &format!(r#"kill -{signal} "$(cat "$0.pid")"; true"#));
        }
        match (self.inspect(program, ".State.Status")?.as_str(), paused) {
            ("running", true) => self.act("pause", program),
            ("paused", false) => self.act("unpause", program),
            _ => Ok(()),
        }
    }

    fn set_disk_full(&self, store: Host, full: bool) -> Result<()> {
        let (program, path) = (Role::Store.on(store), format!("{STORE_DATA}/{BALLAST}"));
        let size = STORE_QUOTA_BYTES.to_string();
        let command = if full { vec!["truncate", "--size", &size, &path] } else { vec!["rm", "-f", &path] };
        self.sidecar(program, &["--network=none", "--volumes-from", self.container(program)?], &command, "")
    }

    /// Containers are slow to start, so one helper enters all the networks, and another stays to run the delayers.
    fn filter(&self, filters: &[Filter]) -> Result<()> {
        let programs = |filter: &Filter| filter.host.programs().filter(|program| !shares_container(*program));
        let places = Vec::from_iter(filters.iter().flat_map(|filter| programs(filter).map(move |each| (each, filter))));
        let containers = places.iter().map(|(program, _)| self.container(*program)).collect::<Result<Vec<_>>>()?;
        let pids = docker(&[&["inspect", "--format", "{{.State.Pid}}"], &containers[..]].concat())?;
        let (mut install, mut delay) = (String::from("set -e\n"), String::new());
        for (pid, (_, Filter { rules, delays, .. })) in pids.lines().zip(&places).filter(|(pid, _)| *pid != "0") {
            let enter = format!("nsenter --net --target {pid}");
            install.push_str(&format!("{enter} {} <<'END'\n{rules}END\n", RESTORE_RULES.join(" ")));
            delay.extend(delays.then(|| format!("{enter} keelson internal delay &\n")));
        }

        let rights = ["--cap-add=NET_ADMIN", "--cap-add=SYS_ADMIN", "--cap-add=SYS_PTRACE"];
        let place = ["--user=0", "--pid=host", "--network=none", "--security-opt=apparmor=unconfined"];
        let (flags, name) = ([&rights[..], &place].concat(), format!("{}-delayers", self.0.name));
        if !docker(&["ps", "-aq", "-f", &format!("name=^/?{name}$")])?.is_empty() {
            docker(&["rm", "--force", &name])?;
        }
        if !delay.is_empty() {
            let flags = [&flags[..], &["--detach", "--name", &name]].concat();
            self.sidecar(Program::BALANCER, &flags, &["sh", "-c", &(delay + "wait")], "")?;
        }
        self.sidecar(Program::BALANCER, &[&flags[..], &["--interactive"]].concat(), &["sh"], &install)
    }

    fn ctr(&self, node: Host, arguments: &[&str], input: &mut (dyn Read + Send)) -> Result<String> {
        let command = ["exec", "-i", self.container(Role::Init.on(node))?, "ctr", "--namespace", images::NAMESPACE];
        tools::run_with_input("docker", &[&command, arguments].concat(), input)
    }

    fn log(&self, program: Program, lines: Option<u64>, follow: bool) -> Result<Command> {
        let mut command = Command::new("docker");
        command.args(["logs", "--tail"]).arg(lines.map_or("all".into(), |lines| lines.to_string()));
        command.args(follow.then_some("--follow")).arg(self.container(program)?);
        Ok(command)
    }
}
