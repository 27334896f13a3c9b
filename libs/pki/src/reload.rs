//! A value that follows the files it was made from.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::{Error, Pem};

/// Looks at the files on each use, so it is for work beside which a `stat` costs nothing, such as a handshake.
pub struct Reloading<T> {
    sources: Vec<Pem>,
    load: Box<dyn Fn() -> Result<T, Error> + Send + Sync>,
    last: ArcSwap<(Vec<Stamp>, Arc<T>)>,
}

/// A file's inode, size and time of change; nothing if it is absent.
type Stamp = Option<(u64, u64, i64, i64)>;

impl<T> Reloading<T> {
    pub fn new(sources: Vec<Pem>, load: impl Fn() -> Result<T, Error> + Send + Sync + 'static) -> Result<Self, Error> {
        let last = ArcSwap::from_pointee((stamps(&sources), Arc::new(load()?)));
        Ok(Self { sources, load: Box::new(load), last })
    }

    /// As of the last look at the files.
    pub fn last(&self) -> Arc<T> {
        self.last.load().1.clone()
    }

    pub fn current(&self) -> Arc<T> {
        let (known, value) = &**self.last.load();
        let stamps = stamps(&self.sources);
        if stamps == *known {
            return value.clone();
        }
        let value = (self.load)().map(Arc::new).unwrap_or_else(|error| {
            tracing::warn!(%error, "keeping what the file held before");
            value.clone()
        });
        self.last.store(Arc::new((stamps, value.clone())));
        value
    }
}

/// Follows a file that has an item on each line, such as the URLs of servers. A comment begins with `#`.
pub fn follow_list<T: 'static>(
    path: &Path,
    item: impl Fn(&str) -> Result<T, String> + Send + Sync + 'static,
) -> Result<Reloading<Vec<T>>, Error> {
    let file = Pem::file(path);
    Reloading::new(vec![file.clone()], move || {
        let text = String::from_utf8_lossy(&file.read()?).into_owned();
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).zip(1..);
        let read = |(line, number)| item(line).map_err(|why| file.invalid(format_args!("line {number}: {why}")));
        let items: Vec<T> = lines.filter(|(line, _)| !line.is_empty()).map(read).collect::<Result<_, _>>()?;
        if items.is_empty() { Err(file.invalid("it lists nothing")) } else { Ok(items) }
    })
}

fn stamps(sources: &[Pem]) -> Vec<Stamp> {
    let stamp = |source: &Pem| match source {
        Pem::File(path) => path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())),
        Pem::Data(_) => None,
    };
    sources.iter().map(stamp).collect()
}

impl<T> fmt::Debug for Reloading<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sources.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_follows_its_file_but_not_into_a_fault() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let follow = |text: &str| {
            std::fs::write(&file, text).unwrap();
            follow_list(file.path(), |line| line.parse::<u8>().map_err(|error| error.to_string()))
        };
        let list = follow("\u{feff}1 # one\r\n\r\n2\r\n").unwrap();
        assert_eq!(*list.current(), [1, 2]);
        assert!(follow("1\nx\n").unwrap_err().to_string().contains("line 2"));
        assert!(follow("# none\n").is_err());
        assert_eq!(*list.current(), [1, 2]);
        follow("3").unwrap();
        assert_eq!(*list.current(), [3]);
    }
}
