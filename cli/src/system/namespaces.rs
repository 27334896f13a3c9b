//! Entering namespaces.
//!
//! Namespaces belong to a thread and pass to the processes it starts. So work is done on a thread of its own, which
//! leaves the caller where it was and needs no go-between process.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};

/// Runs `work` on a new thread, which may move to other namespaces.
pub fn apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Where `ip netns` keeps a named network namespace.
pub fn network_path(name: &str) -> PathBuf {
    Path::new("/run/netns").join(name)
}

pub fn enter_network(name: &str) -> Result<()> {
    let namespace = File::open(network_path(name)).context("the lab is stopped; run `keelson start`")?;
    setns(namespace, CloneFlags::CLONE_NEWNET).with_context(|| format!("cannot enter the network namespace {name}"))
}

/// Joins all the namespaces of a process. The PID namespace applies only to children.
pub fn enter_process(pid: u32) -> Result<()> {
    // Opened first, because `/proc` is another one after the move.
    let open = |kind| File::open(format!("/proc/{pid}/ns/{kind}"));
    let namespaces: Vec<File> = ["net", "ipc", "uts", "pid", "mnt"].into_iter().map(open).collect::<Result<_, _>>()?;
    // Threads share their root folder, and a shared one cannot be changed.
    unshare(CloneFlags::CLONE_FS)?;
    for namespace in namespaces {
        setns(namespace, CloneFlags::empty()).with_context(|| format!("cannot enter the namespaces of pid {pid}"))?;
    }
    Ok(())
}

pub fn take_hostname(name: &str) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWUTS).context("cannot make a UTS namespace")?;
    Ok(nix::unistd::sethostname(name)?)
}

/// Makes this thread's next child the PID 1 of new PID, mount and IPC namespaces.
pub fn prepare_init() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC)
        .context("cannot make a node's namespaces")
}
