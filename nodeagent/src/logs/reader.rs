//! Reads a log file in pieces of bounded size, as it grows and across its rotation. All of it blocks.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::format::{Record, Renderer, Selection};

const CHUNK_BYTES: usize = 64 << 10;
/// containerd cuts lines into records of 16 KiB. A longer record than this is dropped.
const MAX_RECORD_BYTES: usize = 4 << 20;
/// Holds a record's time, stream and tags.
const HEAD_BYTES: usize = 64;

pub struct Reader {
    path: PathBuf,
    file: File,
    /// The start of a record whose end is not yet read.
    pending: Vec<u8>,
    renderer: Renderer,
    /// How much may still be read, for one who does not follow.
    left: u64,
}

impl Reader {
    /// Unless it is to `follow`, it ends where the file does now, however fast that grows.
    pub fn open(path: &Path, selection: Selection, follow: bool) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        let start = selection.tail_lines.map_or(Ok(0), |lines| tail_start(&file, length, lines))?;
        file.seek(SeekFrom::Start(start))?;
        let left = if follow { u64::MAX } else { length - start };
        Ok(Self { path: path.to_owned(), file, pending: Vec::new(), renderer: Renderer::new(selection), left })
    }

    /// Whether nothing more is wanted.
    pub fn is_done(&self) -> bool {
        self.left == 0 || self.renderer.is_full()
    }

    /// The next piece of output, or nothing if there is no more for now.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        while out.is_empty() && !self.is_done() {
            // Asked before the read: only then is an end of the old file its last.
            let successor = self.successor();
            let count = self.file.by_ref().take(self.left.min(CHUNK_BYTES as u64)).read_to_end(&mut self.pending)?;
            self.left -= count as u64;
            if count == 0 {
                let Some(successor) = successor else { break };
                self.file = successor;
            }
            let whole = self.pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            self.pending[..whole].split(|byte| *byte == b'\n').for_each(|line| self.renderer.render(line, &mut out));
            self.pending
                .drain(..if self.pending.len() - whole > MAX_RECORD_BYTES { self.pending.len() } else { whole });
        }
        Ok(out)
    }

    /// The file that has taken this one's name, once the runtime writes there.
    fn successor(&self) -> Option<File> {
        let (named, open) = (fs::metadata(&self.path).ok()?, self.file.metadata().ok()?);
        (named.ino() != open.ino() && named.len() > 0).then(|| File::open(&self.path).ok())?
    }
}

/// Where the last `lines` lines begin. A line counts once, however many records it takes.
fn tail_start(file: &File, length: u64, lines: u64) -> io::Result<u64> {
    let (mut end, mut chunk) = (length, vec![0; CHUNK_BYTES + HEAD_BYTES]);
    // Where the whole record after the one in hand begins, and how many lines stand from there on.
    let (mut next, mut counted) = (None, 0);
    while end > 0 {
        let start = end.saturating_sub(CHUNK_BYTES as u64);
        let chunk = &mut chunk[..(length.min(end + HEAD_BYTES as u64) - start) as usize];
        file.read_exact_at(chunk, start)?;
        let after_newlines = (0..(end - start) as usize).rev().filter(|at| chunk[*at] == b'\n').map(|at| at + 1);
        for at in after_newlines.chain((start == 0).then_some(0)) {
            if let Some(next) = next {
                let head = chunk[at..].split(|byte| *byte == b'\n').next().unwrap_or_default();
                if counted == 0 || Record::parse(head).is_some_and(|record| record.ends_line) {
                    if counted == lines {
                        return Ok(next);
                    }
                    counted += 1;
                }
            }
            next = Some(start + at as u64);
        }
        end = start;
    }
    Ok(0)
}

/// The end of a log, within both limits.
pub fn last_words(path: &Path, lines: u64, bytes: usize) -> io::Result<Vec<u8>> {
    let mut reader = Reader::open(path, Selection { tail_lines: Some(lines), ..Selection::default() }, false)?;
    let mut words = Vec::new();
    while let Some(piece) = Some(reader.read()?).filter(|piece| !piece.is_empty()) {
        words.extend(piece);
        words.drain(..words.len().saturating_sub(bytes));
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const LOG: &str = "2030-01-01T01:00:01.5+01:00 stdout F one\n\
        2030-01-01T00:00:02Z stderr P tw\n\
        2030-01-01T00:00:02Z stderr F o  2\n\
        damaged\n\
        2030-01-01T00:00:03Z stdout F \n\
        2030-01-01T00:00:04Z stdout P prompt>\n\
        2030-01-01T00:00:05Z stdout F half writ";

    fn drain(reader: &mut Reader) -> String {
        let pieces = std::iter::from_fn(|| Some(reader.read().unwrap()).filter(|piece| !piece.is_empty()));
        String::from_utf8(pieces.flatten().collect()).unwrap()
    }

    fn select(log: &str, selection: Selection) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, log).unwrap();
        drain(&mut Reader::open(file.path(), selection, false).unwrap())
    }

    fn tail(lines: u64) -> Selection {
        Selection { tail_lines: Some(lines), ..Selection::default() }
    }

    #[test]
    fn each_option_cuts_as_asked() {
        let since = "2030-01-01T00:00:02Z".parse().ok();
        for (selection, expected) in [
            (Selection::default(), "one\ntwo  2\n\nprompt>"),
            (tail(0), ""),
            (tail(1), "prompt>"),
            (tail(3), "two  2\n\nprompt>"),
            (tail(99), "one\ntwo  2\n\nprompt>"),
            (Selection { since, limit_bytes: Some(3), ..Selection::default() }, "two"),
            (
                Selection { timestamps: true, limit_bytes: Some(73), ..Selection::default() },
                "2030-01-01T00:00:01.500000000Z one\n2030-01-01T00:00:02.000000000Z two  2\n",
            ),
        ] {
            assert_eq!(select(LOG, selection.clone()), expected, "{selection:?}");
        }
        assert_eq!(select("", tail(1)), "");
    }

    #[test]
    fn a_tail_is_right_wherever_the_chunks_fall() {
        let lines: Vec<String> = (0..400).map(|number| format!("{}\n", "x".repeat(number * 37 % 1009))).collect();
        let record =
            |line: &String| format!("2030-01-01T00:00:00Z stdout P {}\n2030-01-01T00:00:00Z stdout F \n", line.trim());
        let log: String = lines.iter().map(record).collect();
        for count in (0..=400).step_by(20) {
            assert_eq!(select(&log, tail(count as u64)), lines[400 - count..].concat(), "{count}");
        }
    }

    #[test]
    fn a_follower_misses_nothing_of_a_record_or_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("0.log");
        let mut old = File::create(&path).unwrap();
        old.write_all(LOG.as_bytes()).unwrap();
        let mut reader = Reader::open(&path, tail(0), true).unwrap();
        assert_eq!(drain(&mut reader), "");
        fs::rename(&path, crate::logs::rotated(&path)).unwrap();
        old.write_all(b"ten\n").unwrap();
        fs::write(&path, "2030-01-01T00:00:06Z stdout F new\n").unwrap();
        assert_eq!(drain(&mut reader), "half written\nnew\n");
    }
}
