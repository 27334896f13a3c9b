//! Opening a data folder, and the few records that say what it holds.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use keelson_proto_peer::{Identity, LogId};
use prost::Message;
use rocksdb::{BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, DBRecoveryMode, Options, WriteBatch};

use super::Generation;
use super::room::Room;
use crate::args::Limits;

/// Raised whenever an older program could misread the folder, or a backup of it.
pub const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "FORMAT";
/// Stands in for [`FORMAT_FILE`] until the database exists.
const NEW_FORMAT_FILE: &str = "FORMAT.new";
const FORMAT_PREFIX: &str = "keelson-store ";

const LOG_FAMILY: &str = "log";
const STATE_FAMILY: &str = "state";
/// For each column family, which may hold two.
const MEMTABLE_BYTES: usize = 8 << 20;
const BLOCK_CACHE_BYTES: usize = 8 << 20;
/// Bounds what a restart replays.
const WRITE_AHEAD_BYTES: u64 = 32 << 20;

// The keys of the default column family.
const IDENTITY: &str = "identity";
const GENERATION: &str = "generation";
pub(super) const VOTE: &str = "vote";
pub(super) const PURGED: &str = "purged";

#[derive(Clone)]
pub struct Folder {
    pub(super) db: Arc<DB>,
    pub room: Arc<Room>,
}

impl Folder {
    /// Opens a data folder, or makes one where there is nothing. Anything else is refused and left as it is.
    pub fn open(path: &Path, limits: Limits) -> anyhow::Result<Self> {
        Self::try_open(path, limits).with_context(|| format!("cannot open the data folder {}", path.display()))
    }

    pub fn exists(path: &Path) -> bool {
        path.join(FORMAT_FILE).exists()
    }

    fn try_open(path: &Path, limits: Limits) -> anyhow::Result<Self> {
        let is_new = !Self::exists(path);
        if is_new {
            claim(path)?;
        } else {
            check_format(&fs::read(path.join(FORMAT_FILE))?)?;
        }
        let room = Arc::new(Room::new(path, limits)?);
        let options = options(is_new);
        let families = [LOG_FAMILY, STATE_FAMILY].map(|name| (name, options.clone()));
        let db = DB::open_cf_with_opts(&options, path.join("db"), families)?;
        if is_new {
            fs::rename(path.join(NEW_FORMAT_FILE), path.join(FORMAT_FILE))?;
            File::open(path)?.sync_all()?;
        }
        let folder = Self { db: Arc::new(db), room };
        folder.current()?.discard_others()?;
        Ok(folder)
    }

    /// `None` until the folder belongs to a cluster.
    pub fn identity(&self) -> io::Result<Option<Identity>> {
        self.record(IDENTITY)
    }

    /// The state in use.
    pub fn current(&self) -> io::Result<Generation> {
        Ok(Generation::new(self.clone(), self.record(GENERATION)?.unwrap_or(0)))
    }

    /// Replaces the state, in one step.
    pub fn switch_to(&self, state: &Generation) -> io::Result<()> {
        self.switch_with(state, WriteBatch::default())
    }

    /// Makes this the folder of a member with the given state, and an empty log that begins after `origin`.
    pub fn assign(&self, identity: &Identity, state: &Generation, origin: Option<LogId>) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(IDENTITY, identity.encode_to_vec());
        batch.delete(VOTE);
        batch.delete_range_cf(self.log_family(), u64::MIN.to_be_bytes(), u64::MAX.to_be_bytes());
        if let Some(origin) = origin {
            batch.put(PURGED, origin.encode_to_vec());
        }
        self.switch_with(state, batch)
    }

    fn switch_with(&self, state: &Generation, mut batch: WriteBatch) -> io::Result<()> {
        batch.put(GENERATION, state.number().encode_to_vec());
        self.write(batch)?;
        self.sync()?;
        state.discard_others()
    }

    /// What the state takes, on disk or on its way there.
    pub fn state_bytes(&self) -> u64 {
        let property = |name| self.db.property_int_value_cf(self.state_family(), name).ok().flatten().unwrap_or(0);
        property("rocksdb.total-sst-files-size") + property("rocksdb.cur-size-all-mem-tables")
    }

    /// Gives back now the space that would come back in time.
    pub fn reclaim(&self) {
        // Its few records would keep old write-ahead files alive. A failure shows at the next write.
        self.db.flush().ok();
        for family in [self.log_family(), self.state_family()] {
            self.db.compact_range_cf::<&[u8], &[u8]>(family, None, None);
        }
    }

    pub(super) fn record<M: Message + Default>(&self, key: &str) -> io::Result<Option<M>> {
        Ok(self.db.get(key).map_err(io::Error::other)?.map(|record| M::decode(&record[..])).transpose()?)
    }

    pub(super) fn write(&self, batch: WriteBatch) -> io::Result<()> {
        self.db.write(batch).map_err(io::Error::other)
    }

    /// Unlike a synced write, this lets other writes go on meanwhile.
    pub fn sync(&self) -> io::Result<()> {
        self.db.flush_wal(true).map_err(io::Error::other)
    }

    /// Hands the latest writes to the kernel, where they outlive this process but not a power cut.
    pub fn flush(&self) -> io::Result<()> {
        self.db.flush_wal(false).map_err(io::Error::other)
    }

    /// Waits until only a write would change the folder's files.
    #[cfg(test)]
    pub fn settle(&self) {
        self.db.wait_for_compact(&rocksdb::WaitForCompactOptions::default()).unwrap();
    }

    pub(super) fn log_family(&self) -> &ColumnFamily {
        self.db.cf_handle(LOG_FAMILY).expect("opened with the database")
    }

    pub(super) fn state_family(&self) -> &ColumnFamily {
        self.db.cf_handle(STATE_FAMILY).expect("opened with the database")
    }
}

fn claim(path: &Path) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let marker = path.join(NEW_FORMAT_FILE);
    if !marker.exists() {
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            ensure!(name == "lost+found", "it holds {}, and is not a keelson-store folder", name.display());
        }
    }
    let mut marker = File::create(marker)?;
    writeln!(marker, "{FORMAT_PREFIX}{FORMAT}")?;
    Ok(marker.sync_all()?)
}

fn check_format(text: &[u8]) -> anyhow::Result<()> {
    match String::from_utf8_lossy(text).trim().strip_prefix(FORMAT_PREFIX).map(str::parse::<u32>) {
        Some(Ok(FORMAT)) => Ok(()),
        Some(Ok(other)) => bail!("it has format {other}, and this version reads only format {FORMAT}"),
        _ => bail!("its {FORMAT_FILE} file was not written by keelson-store"),
    }
}

fn options(create: bool) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(BLOCK_CACHE_BYTES));
    let mut options = Options::default();
    options.create_if_missing(create);
    options.create_missing_column_families(create);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(MEMTABLE_BYTES);
    options.set_max_total_wal_size(WRITE_AHEAD_BYTES);
    // Writes gather in memory until a sync or a flush, which saves a system call for each.
    options.set_manual_wal_flush(true);
    // The default drops all that follows a damaged record, acknowledged or not, and says nothing.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    // Builds of RocksDB differ in the codecs they have, and each must read what another wrote.
    options.set_compression_type(DBCompressionType::None);
    options.set_log_level(rocksdb::LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options
}
