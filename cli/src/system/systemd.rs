//! Services under systemd.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::tools;

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn unit_file(name: &str) -> PathBuf {
    format!("/etc/systemd/system/{name}.service").into()
}

pub fn systemctl(arguments: &[&str]) -> Result<String> {
    tools::run("systemctl", arguments)
}

/// A property that is a number, such as `MainPID`.
pub fn number(unit: &str, property: &str) -> Result<u32> {
    Ok(systemctl(&["show", "--value", "--property", property, unit])?.trim().parse()?)
}

/// Whether the unit runs just this command, from the file that is installed now.
pub fn runs(unit: &str, command: &[String]) -> Result<bool> {
    let process = PathBuf::from(format!("/proc/{}", number(unit, "MainPID")?));
    let file = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let has_words =
        fs::read(process.join("cmdline")).is_ok_and(|words| words == (command.join("\0") + "\0").as_bytes());
    Ok(has_words && file(&process.join("exe")) == file(command[0].as_ref()))
}

/// Stops a service and deletes its unit, if there is one.
pub fn remove(unit: &str) -> Result<()> {
    if unit_file(unit).exists() {
        systemctl(&["disable", "--now", unit])?;
        super::remove(&unit_file(unit))?;
        systemctl(&["daemon-reload"])?;
    }
    Ok(())
}

pub fn last_lines(unit: &str) -> String {
    let flags = ["--quiet", "--output=cat", "--lines=5", &format!("_SYSTEMD_UNIT={unit}.service")];
    tools::run("journalctl", &flags).unwrap_or_default()
}

/// For `ExecStart`, where no word may mean anything to systemd.
pub fn command_line(words: &[String]) -> String {
    let escape = |character: char| match character {
        '%' | '$' => format!("{character}{character}"),
        '"' | '\\' | '\0'..' ' => format!("\\x{:02x}", u32::from(character)),
        _ => character.to_string(),
    };
    let quote = |word: &String| format!("\"{}\"", String::from_iter(word.chars().map(escape)));
    Vec::from_iter(words.iter().map(quote)).join(" \\\n  ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_stays_text() {
        let line = super::command_line(&["/bin/a".to_owned(), "--b=%h $HOME \"c\"\\\nUser=x".to_owned()]);
        assert_eq!(line, "\"/bin/a\" \\\n  \"--b=%%h $$HOME \\x22c\\x22\\x5c\\x0aUser=x\"");
    }
}
