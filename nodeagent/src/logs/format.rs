//! The runtime's log format: each record is a line `TIME STREAM TAGS TEXT`. The tag `P` marks a part of a long line.

use jiff::Timestamp;

/// Which of a log a reader wants, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub tail_lines: Option<u64>,
    pub since: Option<Timestamp>,
    pub limit_bytes: Option<u64>,
    pub timestamps: bool,
}

pub struct Record<'a> {
    time: &'a [u8],
    pub ends_line: bool,
    text: &'a [u8],
}

impl<'a> Record<'a> {
    /// `line` lacks its newline.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(4, |byte| *byte == b' ');
        let (time, stream, tags) = (fields.next()?, fields.next()?, fields.next()?);
        let record = Self { time, ends_line: !tags.starts_with(b"P"), text: fields.next().unwrap_or_default() };
        matches!(stream, b"stdout" | b"stderr").then_some(record)
    }

    fn time(&self) -> Option<Timestamp> {
        str::from_utf8(self.time).ok()?.parse().ok()
    }
}

/// Turns records into what the container wrote.
pub struct Renderer {
    selection: Selection,
    amid_line: bool,
}

impl Renderer {
    pub fn new(selection: Selection) -> Self {
        Self { selection, amid_line: false }
    }

    pub fn is_full(&self) -> bool {
        self.selection.limit_bytes == Some(0)
    }

    /// Skips a line that is no record, as a full disk can leave behind.
    pub fn render(&mut self, line: &[u8], out: &mut Vec<u8>) {
        let Selection { since, timestamps, limit_bytes, .. } = &mut self.selection;
        let Some(record) = Record::parse(line).filter(|it| since.is_none() || it.time() >= *since) else { return };
        let start = out.len();
        if let Some(time) = (*timestamps && !self.amid_line).then(|| record.time()).flatten() {
            out.extend(format!("{time:.9} ").bytes());
        }
        out.extend(record.text);
        out.extend(record.ends_line.then_some(b'\n'));
        self.amid_line = !record.ends_line;
        if let Some(left) = limit_bytes {
            out.truncate(start.saturating_add(usize::try_from(*left).unwrap_or(usize::MAX)));
            *left -= (out.len() - start) as u64;
        }
    }
}
