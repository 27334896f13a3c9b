//! The audit log's file, and the older ones beside it. They are named as upstream names them.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub backups: Option<usize>,
    pub age: Option<Duration>,
}

pub enum Log {
    Output,
    File { path: PathBuf, limits: Limits, file: File, length: u64 },
}

impl Log {
    /// `-` is standard output.
    pub fn open(path: &Path, limits: Limits) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Output);
        }
        let path = std::path::absolute(path)?;
        path.parent().into_iter().try_for_each(fs::create_dir_all)?;
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
        Ok(Self::File { path, limits, length: file.metadata()?.len(), file })
    }

    pub fn write(&mut self, line: &[u8], now: Timestamp) -> io::Result<()> {
        let Self::File { path, limits, file, length } = self else { return io::stdout().write_all(line) };
        if *length == 0 || *length + line.len() as u64 <= limits.bytes {
            *length += line.len() as u64;
            return file.write_all(line);
        }
        let (path, limits) = (path.clone(), *limits);
        let (start, end) = name_parts(&path);
        // Somebody may have moved it away already.
        if path.exists() {
            fs::rename(&path, path.with_file_name(format!("{start}{}{end}", now.strftime(STAMP))))?;
        }
        *self = Self::open(&path, limits)?;
        self.write(line, now).and_then(|()| prune(&path, limits, now))
    }
}

/// What stands before and after the time in an older file's name.
fn name_parts(path: &Path) -> (String, String) {
    let ending = path.extension().map(|ending| format!(".{}", ending.display()));
    (format!("{}-", path.file_stem().unwrap_or_default().display()), ending.unwrap_or_default())
}

fn prune(path: &Path, limits: Limits, now: Timestamp) -> io::Result<()> {
    let (start, end) = name_parts(path);
    let dated = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let time = DateTime::strptime(STAMP, name.strip_prefix(&start)?.strip_suffix(&end)?).ok()?;
        Some((now.duration_since(TimeZone::UTC.to_timestamp(time).ok()?), entry.path()))
    };
    let mut older: Vec<_> = path.with_file_name("").read_dir()?.flatten().filter_map(dated).collect();
    older.sort();
    for (rank, (age, file)) in older.into_iter().enumerate() {
        if limits.backups.is_some_and(|most| rank >= most) || limits.age.is_some_and(|most| age.unsigned_abs() > most) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_file_is_set_aside_and_old_ones_go() {
        for (backups, age, expected) in
            [(None, None, "0 1 2 3 x 4"), (Some(1), None, "3 x 4"), (None, Some(90), "2 3 x 4")]
        {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("audit-notes.log"), "x").unwrap();
            let limits = Limits { bytes: 1, backups, age: age.map(Duration::from_secs) };
            let mut log = Log::open(&folder.path().join("audit.log"), limits).unwrap();
            for minute in 0..5 {
                log.write(minute.to_string().as_bytes(), Timestamp::from_second(60 * minute).unwrap()).unwrap();
            }
            let mut files: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
            files.sort();
            assert_eq!(Vec::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap())).join(" "), expected);
        }
    }
}
