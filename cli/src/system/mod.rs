//! Linux, with no knowledge of labs.

pub mod cgroups;
pub mod namespaces;
pub mod process;
pub mod systemd;
pub mod tools;

use std::fs::{DirBuilder, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Writes a file that only its owner can read. A reader sees all of it or none, even after a power cut.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write(path, content, 0o600)
}

/// Like [`write_private`], with any mode. A file that is right already is left alone, so nobody reloads it.
pub fn update(path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let is_right = std::fs::read(&path).is_ok_and(|held| held == content.as_ref());
    if is_right { Ok(()) } else { write(path.as_ref(), content, mode) }
}

pub fn make_folder(path: impl AsRef<Path>, mode: u32) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(mode).create(&path);
    made.with_context(|| format!("cannot make {}", path.as_ref().display()))
}

fn write(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let draft = path.with_added_extension("new");
    (OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&draft))
        .and_then(|mut file| file.write_all(content.as_ref()).and_then(|()| file.sync_all()))
        .and_then(|()| std::fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Nothing, if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let text = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    serde_json::from_slice(&text).with_context(|| format!("{} is damaged", path.display()))
}

/// What is in a folder. Nothing, if there is no such folder.
pub fn entries(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let folder = folder.as_ref();
    match folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot read {}", folder.display())),
    }
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Repeats `attempt` until it succeeds, and gives its last error after `limit`.
pub fn retry<T>(limit: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(RETRY_PAUSE),
            outcome => return outcome,
        }
    }
}

/// The same, for an attempt that waits, and may hang.
pub async fn persist<T>(limit: Duration, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let (deadline, mut last) = (Instant::now() + limit, anyhow!("no answer within {limit:?}"));
    while let Ok(outcome) = tokio::time::timeout_at(deadline.into(), attempt()).await {
        match outcome {
            Ok(value) => return Ok(value),
            Err(error) => last = error,
        }
        if Instant::now() >= deadline {
            break;
        }
        tokio::time::sleep(10 * RETRY_PAUSE).await;
    }
    Err(last)
}

/// In Unix time.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// From now on, a signal to end sets the flag, and the caller ends in its own time.
pub fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// As in `500ms`, `30s` or `1h30m`.
pub fn parse_long_duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    let duration = duration.ok_or_else(|| format!("{text:?} is not a time with a unit, such as 500ms, 30s or 2m"))?;
    if duration > Duration::from_hours(87_600) { Err(format!("{text} is more than ten years")) } else { Ok(duration) }
}

/// The same, up to a day.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_long_duration(text)?;
    if duration > Duration::from_hours(24) { Err(format!("{text} is more than a day")) } else { Ok(duration) }
}

/// It runs on the caller's thread, and so in that thread's namespaces.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Quotes text for the user to paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_folder_that_is_absent_counts_as_empty() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        assert!(super::entries(&file).unwrap().is_empty());
        std::fs::write(&file, "").unwrap();
        assert!(super::entries(&file).is_err());
        assert_eq!(super::entries(folder.path()).unwrap(), [file]);
    }

    #[test]
    fn a_path_can_be_pasted() {
        assert_eq!(super::shell_word("/srv/labs/a-1/kubeconfig"), "/srv/labs/a-1/kubeconfig");
        assert_eq!(super::shell_word("/srv/Ada's $labs"), r"'/srv/Ada'\''s $labs'");
    }
}
