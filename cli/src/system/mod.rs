//! Linux, with no knowledge of labs.

pub mod cgroups;
pub mod namespaces;
pub mod process;
pub mod tools;

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Writes a file that only its owner can read. A reader sees all of it or none.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_added_extension("new");
    (OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft))
        .and_then(|mut file| file.write_all(content.as_ref()))
        .and_then(|()| std::fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Repeats `attempt` until it succeeds, and gives its last error after `limit`.
pub fn retry(limit: Duration, mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + limit;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(RETRY_PAUSE),
            outcome => return outcome,
        }
    }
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
    fn a_path_can_be_pasted() {
        assert_eq!(super::shell_word("/srv/labs/a-1/kubeconfig"), "/srv/labs/a-1/kubeconfig");
        assert_eq!(super::shell_word("/srv/Ada's $labs"), r"'/srv/Ada'\''s $labs'");
    }
}
