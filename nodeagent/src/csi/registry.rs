//! A driver is registered for as long as its socket is in `plugins_registry`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelson_api::names;
use keelson_client::Backoff;
use keelson_proto_csi::registration::registration_client::RegistrationClient;
use keelson_proto_csi::registration::{InfoRequest, PluginInfo, RegistrationStatus};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use super::driver::{Driver, answer, connect};
use crate::agent::Agent;

/// For a socket that does not answer: it may be too new, or left by a driver that has ended.
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(60) };
const MEETING_LIMIT: Duration = Duration::from_secs(10);

/// Its path, and what tells it from a later one there.
type Socket = (PathBuf, u64, i64, i64);

pub async fn follow(agent: &Agent) -> Result<()> {
    let folder = agent.options.csi_dir.join("plugins_registry");
    for made in [&folder, &agent.options.csi_dir.join("plugins"), &agent.options.csi_dir.join("pods")] {
        fs::create_dir_all(made).with_context(|| format!("create {}", made.display()))?;
    }
    let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
    watcher.add_watch(&folder, AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVE)?;
    #[allow(deprecated, reason = "it is sound for a borrowed descriptor, and its successor is unsafe")]
    let events = AsyncFd::new(watcher.as_fd())?;
    let (mut known, mut failures) = (BTreeMap::new(), 0);
    loop {
        let sockets = sockets_in(&folder).with_context(|| format!("read {}", folder.display()))?;
        known.retain(|socket, _| sockets.contains(socket));
        for socket in sockets.iter().filter(|socket| !known.contains_key(*socket)).cloned().collect::<Vec<_>>() {
            match timeout(MEETING_LIMIT, register(&socket.0)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(driver) => _ = known.insert(socket, driver),
                Err(error) if failures == 4 => {
                    tracing::warn!(socket = ?socket.0, "cannot register a driver: {error:#}")
                }
                Err(_) => {}
            }
        }
        // Each change is written to the Node, and a dead socket is tried for ever.
        agent.csi.drivers.send_if_modified(|held| {
            let before = std::mem::replace(held, known.values().cloned().collect());
            !before.values().map(Arc::as_ptr).eq(held.values().map(Arc::as_ptr))
        });
        failures = if known.len() == sockets.len() { 0 } else { failures + 1 };
        tokio::select! {
            ready = events.readable() => {
                ready?.clear_ready();
                while watcher.read_events().is_ok() {}
                failures = 0;
            }
            () = sleep(RETRY.after(failures)), if failures > 0 => {}
        }
    }
}

fn sockets_in(folder: &Path) -> io::Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.metadata() {
            Ok(it) if it.file_type().is_socket() => sockets.push((entry.path(), it.ino(), it.ctime(), it.ctime_nsec())),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(sockets)
}

async fn register(socket: &Path) -> Result<(String, Arc<Driver>)> {
    let socket = socket.to_string_lossy();
    let mut registrar = RegistrationClient::new(connect(&socket)?);
    let plugin = answer("GetInfo", registrar.get_info(InfoRequest {}).await)?;
    let driver = meet(&plugin, &socket).await;
    let error = driver.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
    let verdict = RegistrationStatus { plugin_registered: driver.is_ok(), error };
    answer("NotifyRegistrationStatus", registrar.notify_registration_status(verdict).await)?;
    driver
        .map(|driver| (plugin.name, Arc::new(driver)))
        .inspect(|(name, _)| tracing::info!(name, "registered a CSI driver"))
}

async fn meet(plugin: &PluginInfo, socket: &str) -> Result<Driver> {
    ensure!(plugin.r#type == "CSIPlugin", "this node has no use for a {}", plugin.r#type);
    let speaks_one = plugin.supported_versions.iter().any(|it| it.trim_start_matches('v').starts_with("1."));
    ensure!(speaks_one, "the driver does not speak CSI 1");
    names::dns_subdomain(&plugin.name.to_lowercase()).map_err(anyhow::Error::msg).context("the driver's name")?;
    Driver::meet(if plugin.endpoint.is_empty() { socket } else { &plugin.endpoint }).await
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn only_sockets_count_and_an_unreadable_folder_is_not_empty() {
        let folder = tempfile::tempdir().unwrap();
        let [socket, file] = ["a.sock", "notes"].map(|name| folder.path().join(name));
        let _listener = UnixListener::bind(&socket).unwrap();
        fs::write(&file, "").unwrap();
        assert_eq!(Vec::from_iter(sockets_in(folder.path()).unwrap().into_iter().map(|it| it.0)), [socket]);
        assert!(sockets_in(&file).is_err());
    }
}
