//! One copy of the state. A snapshot arrives as a new generation beside the old, which stays whole until the switch.

use std::io;
use std::ops::ControlFlow;

use bytes::Bytes;
use keelson_proto_peer::{Applied, Chunk, Record};
use keelson_store_core::{APPLIED_KEY, Disk, Writes};
use prost::Message;
use rocksdb::{DBRawIterator, ReadOptions, WriteBatch};
use tokio::sync::{mpsc, oneshot};

use super::Folder;
use crate::blocking::blocking;

/// A chunk ends with the record that takes it past this.
const CHUNK_BYTES: usize = 256 << 10;

/// The records whose keys begin with a generation's number.
#[derive(Clone)]
pub struct Generation {
    folder: Folder,
    number: u32,
}

/// The whole state as of one moment. It is read as fast as the chunks are taken.
pub struct Dump {
    pub applied: Applied,
    pub chunks: mpsc::Receiver<io::Result<Chunk>>,
}

impl Generation {
    pub(super) fn new(folder: Folder, number: u32) -> Self {
        Self { folder, number }
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }

    /// An empty generation to fill. There is one at a time.
    pub fn successor(&self) -> io::Result<Self> {
        self.discard_others()?;
        Ok(Self::new(self.folder.clone(), self.number + 1))
    }

    pub fn discard_others(&self) -> io::Result<()> {
        let (family, mut batch) = (self.folder.state_family(), WriteBatch::default());
        for (from, to) in [(0, self.number), (self.number + 1, u32::MAX)] {
            if from < to {
                batch.delete_range_cf(family, from.to_be_bytes(), to.to_be_bytes());
            }
        }
        self.folder.write(batch)
    }

    pub fn applied(&self) -> io::Result<Applied> {
        Ok(Applied::decode(self.get(APPLIED_KEY)?.unwrap_or_default())?)
    }

    pub async fn dump(&self) -> io::Result<Dump> {
        let (applied_sender, applied) = oneshot::channel();
        let (sender, chunks) = mpsc::channel(1);
        let this = self.clone();
        tokio::spawn(async move {
            // An iterator sees the database as it was when it was made.
            let mut records = this.records(false);
            records.seek(this.key(APPLIED_KEY));
            let found = records.item().filter(|(key, _)| *key == this.key(APPLIED_KEY));
            let applied = Applied::decode(found.map_or(&[][..], |(_, value)| value)).map_err(io::Error::from);
            let mut wanted = applied_sender.send(records.status().map_err(io::Error::other).and(applied)).is_ok();
            records.seek(this.key(&[]));
            while wanted {
                let chunk = blocking(|| next_chunk(&mut records)).await;
                let more = chunk.as_ref().is_ok_and(|chunk| !chunk.last);
                wanted = sender.send(chunk).await.is_ok() && more;
            }
        });
        Ok(Dump { applied: applied.await.map_err(io::Error::other)??, chunks })
    }

    fn key(&self, key: &[u8]) -> Vec<u8> {
        [&self.number.to_be_bytes(), key].concat()
    }

    fn records(&self, cache: bool) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound((self.number + 1).to_be_bytes());
        options.fill_cache(cache);
        // What bypasses the cache reads the whole state, and is slowed by a system call for each block.
        options.set_readahead_size(if cache { 0 } else { CHUNK_BYTES });
        self.folder.db.raw_iterator_cf_opt(self.folder.state_family(), options)
    }
}

pub fn load(state: &mut impl Disk, chunk: Chunk) -> io::Result<()> {
    state.write(chunk.records.into_iter().map(|record| (record.key.to_vec(), Some(record.value))).collect())
}

fn without_number(key: &[u8]) -> &[u8] {
    &key[size_of::<u32>()..]
}

fn next_chunk(records: &mut DBRawIterator<'_>) -> io::Result<Chunk> {
    let (mut chunk, mut bytes) = (Chunk::default(), 0);
    while bytes < CHUNK_BYTES
        && let Some((key, value)) = records.item()
    {
        bytes += key.len() + value.len();
        chunk.records.push(Record { key: without_number(key).to_vec().into(), value: value.to_vec().into() });
        records.next();
    }
    records.status().map_err(io::Error::other)?;
    chunk.last = !records.valid();
    Ok(chunk)
}

impl Disk for Generation {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let value = self.folder.db.get_cf(self.folder.state_family(), self.key(key)).map_err(io::Error::other)?;
        Ok(value.map(Bytes::from))
    }

    fn scan(&self, start: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> io::Result<ControlFlow<()>>) -> io::Result<()> {
        let mut records = self.records(!start.is_empty());
        records.seek(self.key(start));
        while let Some((key, value)) = records.item()
            && visit(without_number(key), value)?.is_continue()
        {
            records.next();
        }
        records.status().map_err(io::Error::other)
    }

    fn write(&mut self, writes: Writes) -> io::Result<()> {
        let (family, mut batch) = (self.folder.state_family(), WriteBatch::default());
        for (key, value) in writes {
            match value {
                Some(value) => batch.put_cf(family, self.key(&key), value),
                None => batch.delete_cf(family, self.key(&key)),
            }
        }
        self.folder.write(batch)
    }
}
