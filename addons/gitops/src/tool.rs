//! Runs another program within bounds.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;

const TIME_LIMIT: Duration = Duration::from_secs(120);
pub const MAX_BYTES: u64 = 32 << 20;
const MAX_COMPLAINT_CHARACTERS: usize = 1000;

/// Gives its output, or else what it complained of.
pub async fn run(name: &str, command: &mut Command) -> Result<Vec<u8>> {
    let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child =
        command.spawn().with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
    let (output, complaints) = (bounded(child.stdout.take()), bounded(child.stderr.take()));
    let all = async { tokio::try_join!(output, complaints, async { Ok(child.wait().await?) }) };
    let late = || format!("{name} took more than {} s", TIME_LIMIT.as_secs());
    let (output, complaints, status) = timeout(TIME_LIMIT, all).await.ok().with_context(late)??;
    let complaints =
        String::from_iter(String::from_utf8_lossy(&complaints).trim().chars().take(MAX_COMPLAINT_CHARACTERS));
    ensure!(status.success(), "{name}: {complaints}");
    Ok(output)
}

async fn bounded(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.context("it has no pipe")?.take(MAX_BYTES + 1).read_to_end(&mut bytes).await?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the output is over {} MiB", MAX_BYTES >> 20);
    Ok(bytes)
}
