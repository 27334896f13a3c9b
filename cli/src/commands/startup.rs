//! Starting a lab's programs in order, and waiting until each part is usable.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use serde_json::Value;

use crate::commands::progress::{count, say, step};
use crate::lab::inspect::{Inspector, node_obstacle};
use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{Lab, images, network, node, pause, uplink, upstream};

/// For each thing that is waited for.
const WAIT_LIMIT: Duration = Duration::from_secs(120);
const POLL_PAUSE: Duration = Duration::from_millis(50);
/// How much of a dead program's log is shown.
const LOG_LINES: usize = 12;

/// Its user holds the lab's lock.
pub struct Startup<'a> {
    lab: &'a Lab,
    pub inspector: Inspector<'a>,
    interrupted: Arc<AtomicBool>,
    /// None of these may exit.
    started: RefCell<Vec<Program>>,
}

impl<'a> Startup<'a> {
    pub fn new(lab: &'a Lab, interrupted: Arc<AtomicBool>) -> Result<Self> {
        Ok(Self { lab, inspector: Inspector::new(lab)?, interrupted, started: RefCell::default() })
    }

    /// Starts whatever does not run. `front` is the balancer's port, if it is open already.
    pub fn everything(&self, front: Option<TcpListener>) -> Result<()> {
        let (lab, shape) = (self.lab, &self.lab.layout.shape);
        if shape.has_namespaces() && !network::exists(lab) {
            if shape.has_uplink() && !uplink::machine_forwards() {
                say("Turning on this machine's IP forwarding, for the lab's way out. It stays on after `down`.");
            }
            step("Making the network", || network::create(lab))?;
        }
        step(&format!("Starting {}", count(shape.stores.into(), "store member")), || self.roles(&[Role::Store]))?;
        step(&format!("Starting {}", count(shape.control_planes.into(), "control plane")), || {
            front.map_or(Ok(()), |front| lab.start_balancer(front))?;
            self.control_planes()
        })?;
        if !shape.nodes.is_empty() {
            let hosts: Vec<_> = shape.node_hosts().collect();
            step(&format!("Starting {}", count(hosts.len(), "node")), || {
                self.runtimes(&hosts).and_then(|()| self.agents(&hosts))
            })?;
        }
        self.start([Program::SUPERVISOR])?;
        self.check()
    }

    fn control_planes(&self) -> Result<()> {
        self.roles(&[Role::ApiServer, Role::Balancer])?;
        self.roles(&[Role::Scheduler, Role::ControllerManager, Role::GitOps])?;
        // No pod is admitted before these two exist.
        for object in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
            self.wait(object, || self.inspector.object(&format!("/api/v1/namespaces/default/{object}")))?;
        }
        Ok(())
    }

    /// Boots nodes as far as their containerd, with the pause image in it.
    pub fn runtimes(&self, hosts: &[Host]) -> Result<()> {
        let (lab, pause) = (self.lab, pause::archive()?);
        for &host in hosts {
            node::prepare(lab, host)?;
            self.start([Role::Init.on(host), Role::Containerd.on(host)])?;
        }
        for &host in hosts {
            let connect = || Ok(UnixStream::connect(node::reach(lab, host, node::CONTAINERD_SOCKET)?)?);
            self.wait(&format!("containerd on {host}"), connect)?;
            images::import(lab, host, pause.as_slice()).context("cannot load the pause image")?;
        }
        Ok(())
    }

    pub fn agents(&self, hosts: &[Host]) -> Result<()> {
        let (lab, shape) = (self.lab, &self.lab.layout.shape);
        let agents = || hosts.iter().map(|&host| Role::NodeAgent.on(host));
        let node = |host| self.inspector.object(&format!("/api/v1/nodes/{host}"));
        let addons = || hosts.iter().flat_map(|&host| shape.addons_on(host));
        self.start(agents().chain(addons())).and_then(|()| self.await_ready(agents()))?;
        for &host in hosts {
            let range = self.wait(&host.to_string(), || pod_range(&node(host)?).context("it has no pod range"))?;
            if shape.has_kubelet(host) {
                upstream::configure_cni(lab, host, range).and_then(|()| self.start([Role::Proxy.on(host)]))?;
            }
        }
        network::route_pods(lab, &self.wait("the list of nodes", || self.pod_ranges())?)?;
        hosts.iter().try_for_each(|&host| {
            self.wait(&host.to_string(), || node_obstacle(&node(host)?).map_or(Ok(()), |why| Err(anyhow!(why))))
        })?;
        self.await_ready(addons())
    }

    fn pod_ranges(&self) -> Result<BTreeMap<Host, IpNet>> {
        let (list, shape) = (self.inspector.object("/api/v1/nodes")?, &self.lab.layout.shape);
        let entry = |node: &Value| Some((shape.node(node["metadata"]["name"].as_str()?).ok()?, pod_range(node)?));
        Ok(list["items"].as_array().into_iter().flatten().filter_map(entry).collect())
    }

    fn roles(&self, roles: &[Role]) -> Result<()> {
        let programs = || roles.iter().flat_map(|&role| self.lab.layout.shape.programs_of(role));
        self.start(programs()).and_then(|()| self.await_ready(programs()))
    }

    pub fn start(&self, programs: impl IntoIterator<Item = Program>) -> Result<()> {
        programs.into_iter().try_for_each(|program| {
            self.check().and_then(|()| self.lab.start(program))?;
            self.started.borrow_mut().push(program);
            Ok(())
        })
    }

    pub fn await_ready(&self, programs: impl IntoIterator<Item = Program>) -> Result<()> {
        let mut probed = programs.into_iter().filter(|program| program.role.port().is_some());
        probed.try_for_each(|program| self.wait(&program.name(), || self.inspector.ask_if_ready(program)))
    }

    /// Repeats `attempt` until it succeeds, or there is no hope that it will.
    pub fn wait<T>(&self, what: &str, attempt: impl Fn() -> Result<T>) -> Result<T> {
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
        for &program in self.started.borrow().iter() {
            if self.lab.running(program)?.is_none() {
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

fn pod_range(node: &Value) -> Option<IpNet> {
    node["spec"]["podCIDR"].as_str()?.parse().ok()
}
