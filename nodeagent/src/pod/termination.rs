//! A container's last words.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use keelson_api::core::Pod;

use super::situation::container_named;
use crate::agent::{Agent, blocking};
use crate::logs;
use crate::runtime::Run;

const MAX_FILE_BYTES: usize = 4096;
/// Shared by all of a pod's containers, so that its status stays small.
const MAX_POD_BYTES: usize = 12 << 10;
const MAX_LOG_BYTES: usize = 2048;
const MAX_LOG_LINES: u64 = 80;

/// Adds to the message of a run that has exited. A file that cannot be read says nothing.
pub async fn add_message(agent: &Agent, pod: &Pod, run: &mut Run) {
    let Some(container) = container_named(pod, &run.name) else { return };
    let file = agent.folders.termination_message(pod, &run.name, run.attempt);
    let room = MAX_FILE_BYTES.min(MAX_POD_BYTES / pod.spec.all_containers().count().max(1));
    let falls_back = container.termination_message_policy == "FallbackToLogsOnError" && run.exit_code != 0;
    let log = run.log_path.clone();
    let words = blocking(move || match end_of(&file, room) {
        Ok(words) if !words.is_empty() => Ok(words),
        _ if falls_back => Ok(logs::last_words(log.as_ref(), MAX_LOG_LINES, MAX_LOG_BYTES.min(room))?),
        _ => Ok(Vec::new()),
    });
    if let Some(words) = words.await.ok().filter(|words| !words.is_empty()) {
        let separator = if run.message.is_empty() { "" } else { ": " };
        run.message = format!("{}{separator}{}", run.message, String::from_utf8_lossy(&words));
    }
}

fn end_of(path: &Path, room: usize) -> std::io::Result<Vec<u8>> {
    let (mut file, mut words) = (std::fs::File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(room as u64)))?;
    file.take(room as u64).read_to_end(&mut words)?;
    Ok(words)
}
