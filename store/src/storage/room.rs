//! Whether the data folder may go on growing.
//!
//! A write that fails is fatal, and even refusing values takes writes: the alarm, votes, deletes. So the folder keeps a
//! file in reserve, and gives up half when the disk fills. Whatever fills it may take that too, so the other half is
//! kept for a restart.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::statvfs::statvfs;
use walkdir::WalkDir;

use crate::args::Limits;

const RESERVE_FILE: &str = "RESERVE";
/// Unless the disk is less than four times as large.
const DEFAULT_FLOOR_BYTES: u64 = 256 << 20;

pub struct Room {
    folder: PathBuf,
    /// With less free, the disk counts as full.
    floor: u64,
    quota: Option<u64>,
    short: AtomicBool,
}

impl Room {
    pub fn new(folder: &Path, limits: Limits) -> io::Result<Self> {
        let disk = statvfs(folder)?;
        let size = (disk.blocks() as u64).saturating_mul(disk.fragment_size() as u64);
        let floor = limits.min_free_bytes.unwrap_or(DEFAULT_FLOOR_BYTES.min(size / 4));
        let room = Self { folder: folder.into(), floor, quota: limits.quota_backend_bytes, short: false.into() };
        if room.free_bytes()? < floor {
            room.short.store(true, Ordering::Relaxed);
            room.reserve(0)?;
        }
        Ok(room)
    }

    pub fn is_short(&self) -> bool {
        self.short.load(Ordering::Relaxed)
    }

    /// Cheap enough to call before each write.
    pub fn check_disk(&self) -> io::Result<()> {
        if !self.is_short() && self.free_bytes()? < self.floor {
            self.review()?;
        }
        Ok(())
    }

    /// Looks at the disk and the quota, sizes the reserve, and returns whether room is short.
    pub fn review(&self) -> io::Result<bool> {
        let whole = self.floor / 4;
        // Enough that taking the reserve back does not fill the disk again.
        let needed = if self.is_short() { self.floor.saturating_add(2 * whole) } else { self.floor };
        let short = self.free_bytes()? < needed || self.quota.is_some_and(|quota| self.used_bytes() > quota);
        self.short.store(short, Ordering::Relaxed);
        self.reserve(if short { whole / 2 } else { whole })?;
        Ok(short)
    }

    /// Shrinks the reserve, or grows it if that leaves as much again.
    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let path = self.folder.join(RESERVE_FILE);
        let held = fs::metadata(&path).map_or(0, |file| file.len());
        let open = || File::options().write(true).create(true).truncate(false).open(&path);
        if bytes < held {
            open()?.set_len(bytes)?;
        } else if bytes > held && self.free_bytes()? / 2 >= bytes {
            // If the disk has filled just now, the next review finds that.
            let _no_room = open().map(|file| nix::fcntl::posix_fallocate(file, 0, bytes.cast_signed()));
        }
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let disk = statvfs(&self.folder)?;
        Ok((disk.blocks_available() as u64).saturating_mul(disk.fragment_size() as u64))
    }

    /// RocksDB deletes files as they are counted, so one that cannot be read counts for nothing.
    fn used_bytes(&self) -> u64 {
        let files = WalkDir::new(&self.folder).into_iter().flatten().filter(|file| file.file_name() != RESERVE_FILE);
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }
}
