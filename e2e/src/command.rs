//! Running programs, and waiting for conditions.

use std::fmt::{Debug, Display};
use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(120);

/// Ways to run a [`Command`] to its end. What comes back is trimmed.
pub trait Run {
    /// Sets standard input.
    fn input(&mut self, text: &str) -> &mut Self;
    /// Standard output on success, and standard error on failure.
    fn attempt(&mut self) -> Result<String, String>;
    /// Standard output. Panics on failure.
    #[track_caller]
    fn succeeds(&mut self) -> String;
    /// Panics unless it fails with `expected` in its standard error, which is returned.
    #[track_caller]
    fn fails_with(&mut self, expected: &str) -> String;
}

impl Run for Command {
    fn input(&mut self, text: &str) -> &mut Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
        self.stdin(file)
    }

    fn attempt(&mut self) -> Result<String, String> {
        let output = self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    fn succeeds(&mut self) -> String {
        match self.attempt() {
            Ok(output) => output,
            Err(error) => panic!("{self:?} failed:\n{error}"),
        }
    }

    fn fails_with(&mut self, expected: &str) -> String {
        match self.attempt() {
            Err(error) if error.contains(expected) => error,
            other => panic!("{self:?} should fail with {expected:?}, but gave {other:?}"),
        }
    }
}

/// Repeats `attempt` until it succeeds, and panics with its last error when [`PATIENCE`] runs out.
#[track_caller]
pub fn eventually<T, E: Display>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "after {PATIENCE:?}: {error}"),
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Repeats `attempt` until it gives `expected`.
#[track_caller]
pub fn eventually_is<T: PartialEq<U> + Debug, U: Debug>(expected: U, mut attempt: impl FnMut() -> Result<T, String>) {
    eventually(|| match attempt()? {
        value if value == expected => Ok(()),
        value => Err(format!("got {value:?}, not {expected:?}")),
    });
}

/// Sends a signal, such as `KILL`.
pub fn send_signal(pid: u32, signal: &str) {
    Command::new("sh").args(["-c", &format!("kill -{signal} {pid}")]).succeeds();
}

/// A program that runs until this is dropped.
pub struct Background(Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }

    pub fn signal(&self, signal: &str) {
        send_signal(self.0.id(), signal);
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}
