//! Finding and running other programs.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// `PATH`, and then the folders that an ordinary user's `PATH` lacks.
pub fn search_path() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/local/sbin:/usr/sbin:/sbin");
    path
}

/// This program, or the newer build that has taken its place.
pub fn own_path() -> Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path.to_str().and_then(|text| text.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from))
}

/// Looks beside this program first, so that a build uses its own siblings.
pub fn find(program: &str) -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name(program));
    let path = search_path();
    let mut candidates = beside.into_iter().chain(std::env::split_paths(&path).map(|folder| folder.join(program)));
    std::path::absolute(candidates.find(|candidate| is_executable(candidate))?).ok()
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Runs a program and returns its output. A failure carries what it complained of.
pub fn run(program: &str, args: &[impl AsRef<OsStr>]) -> Result<String> {
    run_with_input(program, args, std::io::empty())
}

pub fn run_with_input(program: &str, args: &[impl AsRef<OsStr>], mut input: impl Read + Send) -> Result<String> {
    // In a group of its own, Ctrl-C does not cut it short while we clean up.
    let mut child = (Command::new(program).args(args).env("PATH", search_path()).process_group(0))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let mut stdin = child.stdin.take().expect("it is piped");
    let (output, fed) = std::thread::scope(|scope| {
        let feeder = scope.spawn(move || std::io::copy(&mut input, &mut stdin));
        (child.wait_with_output(), feeder.join().expect("copying does not panic"))
    });
    // A program may stop reading; its status then tells whether all is well.
    if let Some(error) = fed.err().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe) {
        return Err(error.into());
    }
    let output = output?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
