//! `keelson up`

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use keelson_process::TelemetryArgs;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::commands::down;
use crate::commands::progress::{say, step};
use crate::lab::credentials::OUTER_KUBECONFIG;
use crate::lab::inspect::{Inspector, node_obstacle};
use crate::lab::layout::{Layout, Shape};
use crate::lab::programs::{Program, Role};
use crate::lab::{Choice, LOGS, Lab, credentials, images, network, node, preflight, uplink};
use crate::system::shell_word;

/// For each thing that `up` waits for.
const WAIT_LIMIT: Duration = Duration::from_secs(120);
const POLL_PAUSE: Duration = Duration::from_millis(50);
/// How much of a dead program's log is shown.
const LOG_LINES: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: Choice,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

pub fn run(Args { lab: choice, shape, telemetry }: Args) -> Result<()> {
    preflight::check(shape)?;
    let (layout, front) = Layout::choose(shape)?;
    telemetry.otlp_endpoint.iter().try_for_each(|url| preflight::check_collector(&layout, url))?;
    let _lock = choice.lock()?;
    ensure!(
        choice.read()?.is_none(),
        "a lab named {} exists. Remove it with `{}`, or choose another with --name",
        choice.name,
        choice.command("down")
    );
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }

    let lab = Lab::create(&choice, layout)?;
    if let Err(error) = (Builder { lab: &lab, telemetry: telemetry.flags(), interrupted }).build(front) {
        let aftermath = match step("Cleaning up", || down::dismantle(&lab, &[LOGS])) {
            Ok(()) => format!("Only the logs are left, in {}", lab.path(LOGS)),
            Err(error) => format!("Cleaning up failed too: {error:#}\nTry `{}`", choice.command("down")),
        };
        bail!("{error:#}\n{aftermath}");
    }
    if shape.has_uplink() && node::resolver().is_none() {
        say("This machine names no DNS server that nodes can reach, so images cannot be pulled by name.");
    }
    super::print(&format!(
        "\nThe lab {} is up. Use it with either of:\n\n  export KUBECONFIG={}\n  {} kubectl get namespaces\n",
        lab.name,
        shell_word(&lab.path(OUTER_KUBECONFIG)),
        choice.command("exec")
    ))
}

struct Builder<'a> {
    lab: &'a Lab,
    telemetry: Vec<String>,
    interrupted: Arc<AtomicBool>,
}

impl Builder<'_> {
    fn build(&self, front: TcpListener) -> Result<()> {
        let (lab, shape) = (self.lab, self.lab.layout.shape);
        step("Making certificates", || credentials::create(lab))?;
        let inspector = &Inspector::new(lab)?;
        if shape.has_uplink() && !uplink::machine_forwards() {
            say("Turning on this machine's IP forwarding, for the lab's way out. It stays on after `down`.");
        }
        if shape.has_namespaces() {
            step("Making the network", || network::create(lab))?;
        }
        step(&format!("Starting {}", count(shape.stores, "store member")), || {
            self.start(&[Role::Store])?;
            self.await_ready(inspector, &[Role::Store])
        })?;
        step(&format!("Starting {}", count(shape.control_planes, "control plane")), || {
            self.control_planes(inspector, front)
        })?;
        if shape.nodes > 0 {
            step(&format!("Starting {}", count(shape.nodes, "node")), || self.nodes(inspector))?;
        }
        self.check()
    }

    fn control_planes(&self, inspector: &Inspector, front: TcpListener) -> Result<()> {
        self.start(&[Role::ApiServer])?;
        self.lab.start(Program::BALANCER, &[], OwnedFd::from(front).into())?;
        self.await_ready(inspector, &[Role::ApiServer])?;
        self.start(&[Role::Scheduler, Role::ControllerManager])?;
        self.await_ready(inspector, &[Role::Scheduler, Role::ControllerManager])?;
        // No pod is admitted before these two exist.
        self.wait("the default service account", || {
            inspector.object("/api/v1/namespaces/default/serviceaccounts/default")
        })?;
        self.wait("the root certificate", || {
            inspector.object("/api/v1/namespaces/default/configmaps/kube-root-ca.crt")
        })?;
        Ok(())
    }

    fn nodes(&self, inspector: &Inspector) -> Result<()> {
        let lab = self.lab;
        let hosts = || lab.layout.shape.node_hosts();
        hosts().try_for_each(|host| node::prepare(lab, host))?;
        self.start(&[Role::Init])?;
        for host in hosts() {
            self.wait(
                &format!("{host} to boot"),
                || Ok(Path::new(&node::reach(lab, host, node::BOOTED)?).metadata()?),
            )?;
        }
        self.start(&[Role::Containerd])?;
        for host in hosts() {
            let connect = || Ok(UnixStream::connect(node::reach(lab, host, node::CONTAINERD_SOCKET)?)?);
            self.wait(&format!("containerd on {host}"), connect)?;
        }
        self.start(&[Role::NodeAgent])?;
        images::import_pause(lab).context("cannot load the pause image")?;
        for host in hosts() {
            let range = self.wait(&host.to_string(), || {
                let node = inspector.object(&format!("/api/v1/nodes/{host}"))?;
                node_obstacle(&node).map_or(Ok(()), |obstacle| Err(anyhow!(obstacle)))?;
                Ok(node["spec"]["podCIDR"].as_str().context("it has no pod range")?.parse()?)
            })?;
            network::route_pods(lab, host, range)?;
        }
        Ok(())
    }

    fn programs(&self, roles: &[Role]) -> impl Iterator<Item = Program> {
        self.lab.layout.shape.programs().into_iter().filter(|program| roles.contains(&program.role))
    }

    fn start(&self, roles: &[Role]) -> Result<()> {
        let flags = |program: Program| if program.role.port().is_some() { self.telemetry.as_slice() } else { &[] };
        self.programs(roles).try_for_each(|program| self.lab.start(program, flags(program), Stdio::null()))
    }

    fn await_ready(&self, inspector: &Inspector, roles: &[Role]) -> Result<()> {
        self.programs(roles)
            .try_for_each(|program| self.wait(&program.name(), || inspector.ask(program, "/readyz").map(drop)))
    }

    /// Repeats `attempt` until it succeeds, or there is no hope that it will.
    fn wait<T>(&self, what: &str, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            self.check()?;
            match attempt() {
                Err(_) if Instant::now() < deadline => std::thread::sleep(POLL_PAUSE),
                outcome => return outcome.with_context(|| format!("waited {WAIT_LIMIT:?} for {what}")),
            }
        }
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        for program in self.lab.layout.shape.programs() {
            if self.lab.handle(program)?.is_some_and(|handle| !handle.is_running()) {
                let log = std::fs::read(self.lab.log_path(program))?;
                let log = String::from_utf8_lossy(&log);
                let lines: Vec<_> = log.lines().collect();
                let last = &lines[lines.len().saturating_sub(LOG_LINES)..];
                bail!("{} has exited. Its log ends:\n  {}", program.name(), last.join("\n  "));
            }
        }
        Ok(())
    }
}

fn count(number: u8, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
