//! Progress on standard error: a spinner on a terminal, and a line for each finished step anywhere.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

pub fn step(title: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let spinner = begin(title);
    finish(&spinner, work())
}

pub async fn awaited<T>(title: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let spinner = begin(title);
    finish(&spinner, work.await)
}

fn begin(title: &str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(title.to_owned());
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

fn finish<T>(spinner: &ProgressBar, outcome: Result<T>) -> Result<T> {
    spinner.finish_and_clear();
    let mark = if outcome.is_ok() { '✓' } else { '✗' };
    say(&format!("{mark} {} ({:.1} s)", spinner.message(), spinner.elapsed().as_secs_f64()));
    outcome
}

/// A terminal that has gone must not stop the work, or the cleaning up after it.
pub fn say(line: &str) {
    let _nobody_listens = writeln!(std::io::stderr(), "{line}");
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
