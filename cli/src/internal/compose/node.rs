//! PID 1 of a node's container.
//!
//! Replicas of a service share their volumes, and have no lasting name or address. So each takes the first node whose
//! folder nobody has locked, becomes that node, and hides the others' folders from itself.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::internal::compose::{OWN_FOLDER, own_lab};
use crate::internal::init::{bind, mount_new, propagate};
use crate::internal::supervisor::{Backoff, say};
use crate::lab::containers::{NODE_NUMBER, NODE_STATE};
use crate::lab::layout::{Host, MAX_NODES, SERVICE_RANGE};
use crate::lab::programs::{Program, Role};
use crate::lab::{Lab, images, node, pause};
use crate::system::{self, cgroups, tools};

pub const NODES: &str = "/nodes";
/// Archives in this folder of the checkout are loaded when a node starts.
const IMAGES: &str = "/images";
const LOOP_DEVICES: u64 = 256;
const TICK: Duration = Duration::from_millis(250);
const CONTAINERD_LIMIT: Duration = Duration::from_secs(60);

/// The node that this container last was.
pub fn number() -> Option<u8> {
    fs::read_to_string(NODE_NUMBER).ok()?.parse().ok()
}

pub fn run(flags: Vec<String>) -> Result<()> {
    ensure!(std::process::id() == 1, "only compose can start a node");
    let (stopping, (host, _claim)) = (system::catch_interrupts()?, claim()?);
    take_files(host)?;
    let mut lab = own_lab()?;
    lab.extra_flags.extend(flags.into_iter().map(|flag| (Role::NodeAgent, flag)));
    take_network(&lab, host)?;
    take_cgroups()?;
    take_loop_devices()?;
    node::prepare(&lab, host)?;

    let mut containerd = Child::new(Role::Containerd.on(host));
    containerd.start(&lab)?;
    load_images()?;
    let others = lab.layout.shape.programs_on(host).filter(|program| program.role.port().is_some());
    let mut children = Vec::from_iter([containerd].into_iter().chain(others.map(Child::new)));
    children[1..].iter_mut().try_for_each(|child| child.start(&lab))?;
    while !stopping.load(Ordering::Relaxed) {
        std::thread::sleep(TICK);
        while let Some(ended) = waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().and_then(|status| status.pid()) {
            children.iter_mut().for_each(|child| _ = child.pid.take_if(|pid| *pid == ended));
        }
        for child in children.iter_mut().filter(|child| child.pid.is_none()) {
            if !child.file("hold").exists() && child.backoff.remaining(Instant::now()).is_zero() {
                say("WARN", &format!("{} had exited, and is started again", child.program.name()));
                child.start(&lab)?;
            }
        }
    }
    for pid in children.iter().rev().filter_map(|child| child.pid) {
        kill(pid, Signal::SIGTERM).and_then(|()| kill(pid, Signal::SIGCONT)).and_then(|()| waitpid(pid, None))?;
    }
    Ok(())
}

/// The node is this container's for as long as the file is open.
fn claim() -> Result<(Host, File)> {
    let lock = |host: Host| {
        let folder = File::open(Path::new(NODES).join(host.to_string())).ok()?;
        folder.try_lock().ok().map(|()| (host, folder))
    };
    let claimed = number().into_iter().chain(1..=MAX_NODES).map(Host::Node).find_map(lock);
    let (host, file) = claimed.with_context(|| format!("a lab has at most {MAX_NODES} nodes"))?;
    fs::write(NODE_NUMBER, host.number().to_string())?;
    nix::unistd::sethostname(host.to_string())?;
    Ok((host, file))
}

fn take_files(host: Host) -> Result<()> {
    mount_new("tmpfs", "/run", Some("mode=755"))?;
    fs::create_dir(NODE_STATE)?;
    for (part, place) in [("keys", OWN_FOLDER), ("lib", "/var/lib"), ("log", "/var/log")] {
        let own = Path::new(NODES).join(host.to_string()).join(part);
        fs::create_dir_all(&own).and_then(|()| fs::create_dir_all(place))?;
        bind(&own, place.as_ref())?;
    }
    umount2(NODES, MntFlags::MNT_DETACH).context("cannot hide the other nodes")?;
    fs::create_dir_all(node::CNI_CONFIG)?;
    propagate(MsFlags::MS_SHARED)
}

/// The network spans the pods' range too, so by answering ARP for its pods, a node lets every host reach them.
fn take_network(lab: &Lab, host: Host) -> Result<()> {
    let (hardware, address) = (host.hardware_address(), lab.layout.address(host));
    let brief = tools::run("ip", &["-4", "-brief", "address", "show", "eth0"])?;
    let dockers = brief.split_whitespace().nth(2).context("the container has no address")?;
    let way_out = tools::run("ip", &["-4", "route", "show", "default"])?;
    // Masquerading takes the first address that fits, and other nodes know this one only by the node's.
    let mut commands = format!(
        "link set eth0 address {hardware}\naddress add {address}/24 dev eth0\n\
         address delete {dockers} dev eth0\naddress add {dockers} dev eth0\n\
         route add {SERVICE_RANGE} dev eth0 src {address}\n"
    );
    commands.extend(way_out.lines().map(|route| format!("route replace {route}\n")));
    tools::run_with_input("ip", &["-batch", "-"], commands.as_bytes())?;
    for (setting, value) in
        [("conf/eth0/proxy_arp", "1"), ("neigh/eth0/proxy_delay", "0"), ("conf/eth0/arp_notify", "1")]
    {
        fs::write(format!("/proc/sys/net/ipv4/{setting}"), value).with_context(|| format!("cannot set {setting}"))?;
    }
    Ok(())
}

fn take_cgroups() -> Result<()> {
    for hierarchy in cgroups::hierarchies(&fs::read_to_string("/proc/self/mounts")?) {
        let writable =
            MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(None::<&str>, hierarchy, None::<&str>, writable, None::<&str>)
            .with_context(|| format!("cannot make {hierarchy} writable"))?;
    }
    // On cgroup v2, a group that passes controllers on may hold no process itself.
    let top = Path::new("/sys/fs/cgroup");
    if top.join("cgroup.controllers").exists() {
        fs::create_dir_all(top.join("init"))?;
        for pid in fs::read_to_string(top.join("cgroup.procs"))?.lines() {
            let _has_ended = fs::write(top.join("init/cgroup.procs"), pid);
        }
    }
    Ok(())
}

/// A container's `/dev` lacks them, and local volumes are mounted through them.
fn take_loop_devices() -> Result<()> {
    let control = ("loop-control".to_owned(), SFlag::S_IFCHR, makedev(10, 237));
    let devices = (0..LOOP_DEVICES).map(|number| (format!("loop{number}"), SFlag::S_IFBLK, makedev(7, number)));
    for (name, kind, device) in devices.chain([control]) {
        let path = Path::new("/dev").join(name);
        if !path.exists() {
            mknod(&path, kind, Mode::S_IRUSR | Mode::S_IWUSR, device)
                .with_context(|| format!("cannot make {}", path.display()))?;
        }
    }
    Ok(())
}

fn load_images() -> Result<()> {
    let import = ["--namespace", images::NAMESPACE, "images", "import", "-"];
    let pause = pause::archive()?;
    system::retry(CONTAINERD_LIMIT, || tools::run_with_input("ctr", &import, pause.as_slice()))?;
    let files = fs::read_dir(IMAGES)?.flatten().map(|entry| entry.path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "tar")) {
        if let Err(error) = tools::run_with_input("ctr", &import, File::open(&file)?) {
            say("ERROR", &format!("cannot load {}: {error:#}", file.display()));
        }
    }
    Ok(())
}

struct Child {
    program: Program,
    pid: Option<Pid>,
    backoff: Backoff,
}

impl Child {
    fn new(program: Program) -> Self {
        Self { program, pid: None, backoff: Backoff::default() }
    }

    fn file(&self, extension: &str) -> PathBuf {
        Path::new(NODE_STATE).join(self.program.role.executable()).with_extension(extension)
    }

    fn start(&mut self, lab: &Lab) -> Result<()> {
        let mut command = Command::new(self.program.role.executable());
        let pid = command.args(self.program.arguments(lab)).process_group(0).spawn()?.id();
        self.pid = Some(Pid::from_raw(pid.cast_signed()));
        Ok(fs::write(self.file("pid"), pid.to_string())?)
    }
}
