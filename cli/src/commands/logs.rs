//! `keelson logs`

use std::io::{self, BufRead, BufReader, Write};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::lab::AnyChoice;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    /// A name from `keelson status`
    process: String,
    /// Go on printing new lines
    #[arg(long, short)]
    follow: bool,
    /// Start with only the last N lines
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Print each line as a JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let lab = args.lab.open()?;
    let programs = lab.layout.shape.programs();
    let program = programs.iter().find(|program| program.name() == args.process).with_context(|| {
        let names: Vec<_> = programs.iter().map(|program| program.name()).collect();
        format!("the lab has no process {}; it has {}", args.process, names.join(", "))
    })?;
    let (lines, writer) = io::pipe()?;
    let mut source =
        lab.engine().log(*program, args.tail, args.follow)?.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    for line in BufReader::new(lines).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        let line = if args.json { event(&line).to_string() } else { line };
        // The reader has seen enough.
        if writeln!(io::stdout(), "{line}").is_err() {
            return Ok(source.kill().and_then(|()| source.wait()).map(drop)?);
        }
    }
    ensure!(source.wait()?.success(), "cannot read the log of {}", args.process);
    Ok(())
}

/// A line in either of our formats has a time and a level. Any other is only a message.
fn event(line: &str) -> Value {
    let ours = || {
        let (timestamp, rest) = line.split_once(' ').filter(|(time, _)| time.parse::<jiff::Timestamp>().is_ok())?;
        let (level, rest) = rest.trim_start().split_once(' ')?;
        let (target, message) = rest.split_once(": ")?;
        Some(json!({"timestamp": timestamp, "level": level, "target": target, "message": message}))
    };
    serde_json::from_str(line).ok().filter(Value::is_object).or_else(ours).unwrap_or_else(|| json!({"message": line}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_becomes_an_object() {
        let time = "2026-01-02T03:04:05.678901Z";
        let parsed = json!({"timestamp": time, "level": "INFO", "target": "keelson_store", "message": "a: b=1"});
        assert_eq!(event(&format!("{time}  INFO keelson_store: a: b=1")), parsed);
        assert_eq!(event(&parsed.to_string()), parsed);
        for other in ["", "7", r#"time="now" level=info msg="a: b""#] {
            assert_eq!(event(other), json!({"message": other}));
        }
    }
}
