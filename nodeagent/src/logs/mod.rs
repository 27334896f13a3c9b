//! Containers' log files: reading, following and rotating them.

mod format;
mod reader;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
pub use format::Selection;
pub use reader::{Reader, last_words};

use crate::agent::Agent;
use crate::roster::Resident;
use crate::statuses::{self, runtime_id};

const ROTATION_CHECK: Duration = Duration::from_secs(10);

/// Where the part of a log before its last rotation is.
pub fn rotated(log: &Path) -> PathBuf {
    log.with_added_extension("1")
}

/// Keeps each running container's logs to two files.
pub async fn rotate(agent: &Agent) {
    let limit = agent.options.container_log_max_size.value().unsigned_abs();
    let is_full = |log: &Path| fs::metadata(log).is_ok_and(|found| found.len() > limit);
    loop {
        tokio::time::sleep(ROTATION_CHECK).await;
        for Resident { pod, status, .. } in agent.roster.all() {
            for container in statuses::all(&status).filter(|it| it.state.running.is_some()) {
                let log = agent.folders.container_log(&pod, &container.name, container.restart_count.unsigned_abs());
                if is_full(&log)
                    && let Err(error) = rotate_one(agent, runtime_id(&container.container_id), &log).await
                {
                    tracing::warn!(log = %log.display(), "cannot rotate: {error:#}");
                }
            }
        }
    }
}

async fn rotate_one(agent: &Agent, id: &str, log: &Path) -> Result<()> {
    fs::rename(log, rotated(log))?;
    let reopened = agent.runtime.reopen_log(id).await;
    // The runtime still writes to the old file, which must be found under its name.
    if reopened.is_err() && !log.exists() {
        fs::rename(rotated(log), log)?;
    }
    reopened
}
