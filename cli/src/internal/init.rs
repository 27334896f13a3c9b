//! PID 1 of a node. It gives the node its own files and then reaps orphans. Killing it ends every container of the
//! node and drops every mount.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{Lab, network, node, uplink};
use crate::system::{cgroups, tools};

/// What a node does not share with the machine.
const PRIVATE: [&str; 3] = ["/run", "/var/lib", "/var/log"];
/// Settings of the whole machine, which a kubelet overwrites unless it reads these values.
const KUBELET_SETTINGS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

pub fn run(lab: &Lab, host: Host) -> Result<()> {
    ensure!(std::process::id() == 1, "only `keelson up` can start a node");
    // First of all, so that no mount below reaches the machine.
    propagate(MsFlags::MS_PRIVATE)?;
    mount_own_files(lab, host)?;
    if lab.layout.shape.has_kubelet(host) {
        prepare_for_kubelet(lab, host)?;
    }
    // Shared within the node, as volumes with mount propagation need.
    propagate(MsFlags::MS_SHARED)?;
    File::create(node::BOOTED)?;

    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    loop {
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {}
        children.wait()?;
    }
}

fn mount_own_files(lab: &Lab, host: Host) -> Result<()> {
    mount_new("proc", "/proc", None)?;
    // The lab and its programs may lie in a folder that is about to be covered, so they are opened now.
    let shape = &lab.layout.shape;
    let folder_of = |program: Program| {
        let name = program.executable(shape);
        let path = tools::find(name).with_context(|| format!("{name} is not installed"))?.canonicalize()?;
        Ok(path.parent().unwrap_or(&path).to_owned())
    };
    let agents =
        shape.programs_on(host).filter(|program| program.role.is_node_service() && program.role != Role::Containerd);
    let needed = agents.map(folder_of).chain([Ok(lab.folder.canonicalize()?)]).collect::<Result<BTreeSet<_>>>()?;
    let covered = needed.into_iter().filter(|folder| PRIVATE.iter().any(|private| folder.starts_with(private)));
    let kept = covered.map(|folder| Ok((File::open(&folder)?, folder))).collect::<Result<Vec<_>>>()?;
    let own = File::open(lab.data_folder(host))?;
    let resolver = Path::new("/etc/resolv.conf").canonicalize();

    mount_new("tmpfs", "/run", Some("mode=755"))?;
    bind(&path_of(&own).join("lib"), Path::new("/var/lib"))?;
    bind(&path_of(&own).join("log"), Path::new("/var/log"))?;
    for (source, folder) in kept {
        fs::create_dir_all(&folder)?;
        bind(&path_of(&source), &folder)?;
    }
    if let Ok(resolver) = resolver {
        // It is often a link into /run, which is empty now.
        if !resolver.exists() {
            resolver.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::create(&resolver)?;
        }
        bind(&path_of(&own).join("resolv.conf"), &resolver)?;
    }
    Ok(())
}

fn prepare_for_kubelet(lab: &Lab, host: Host) -> Result<()> {
    let stand_in = Path::new("/run/setting");
    for (setting, value) in KUBELET_SETTINGS {
        let setting = Path::new("/proc/sys").join(setting);
        if setting.exists() {
            fs::write(stand_in, value)?;
            bind(stand_in, &setting)?;
            fs::remove_file(stand_in)?;
        }
    }
    for setting in [uplink::FORWARDING, network::BRIDGE_FILTERING] {
        fs::write(setting, "1").with_context(|| format!("cannot turn on {setting}"))?;
    }
    cgroups::create(&lab.system_name(host))
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn propagate(how: MsFlags) -> Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | how, None::<&str>)
        .context("cannot change how mounts propagate")
}

pub fn mount_new(kind: &str, target: &str, options: Option<&str>) -> Result<()> {
    mount(Some(kind), target, Some(kind), MsFlags::MS_NOSUID, options).with_context(|| format!("cannot mount {target}"))
}

pub fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot mount {}", target.display()))
}
