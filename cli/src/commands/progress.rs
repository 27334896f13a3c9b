//! Progress on standard error: a spinner on a terminal, and a line for each finished step anywhere.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

pub fn step(title: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let spinner = ProgressBar::new_spinner().with_message(title.to_owned());
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = work();
    spinner.finish_and_clear();
    let mark = if outcome.is_ok() { '✓' } else { '✗' };
    say(&format!("{mark} {title} ({:.1} s)", spinner.elapsed().as_secs_f64()));
    outcome
}

/// A terminal that has gone must not stop the work, or the cleaning up after it.
pub fn say(line: &str) {
    let _nobody_listens = writeln!(std::io::stderr(), "{line}");
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
