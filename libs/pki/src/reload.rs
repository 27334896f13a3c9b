//! A value that follows the files it was made from.

use std::fmt;
use std::os::unix::fs::MetadataExt;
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
