//! The volumes on disk. Each is a folder with a sparse file `disk`, which holds ext4, and its `size` in bytes.
//!
//! Pods see the file system's folder `data`. Growing a mounted ext4 takes `CAP_SYS_RESOURCE`. Where that is missing, the
//! file system is made larger than the volume, and a file beside `data` takes up the difference.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FallocateFlags, fallocate};
use nix::mount::{MsFlags, mount, umount};
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;

const CAP_SYS_RESOURCE: u32 = 24;
/// How many times its size a volume can then grow before its pod has to restart.
const HEADROOM: u64 = 8;
/// Marks a `disk` that is larger than its file system.
const GROWN: &str = "grown";

pub struct Disks {
    folder: PathBuf,
    headroom: u64,
    /// Held for each operation.
    pub turn: Mutex<()>,
}

impl Disks {
    pub fn open(folder: &Path) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.with_context(|| format!("create {}", folder.display()))?;
        let status = fs::read_to_string("/proc/self/status")?;
        let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
        let headroom = if mask.is_some_and(|mask| mask >> CAP_SYS_RESOURCE & 1 == 1) { 1 } else { HEADROOM };
        Ok(Self { folder: folder.canonicalize()?, headroom, turn: Mutex::default() })
    }

    fn place(&self, id: &str) -> Result<PathBuf> {
        keelson_api::names::dns_label(id)
            .map_err(anyhow::Error::msg)
            .with_context(|| format!("the volume's name {id:?}"))?;
        Ok(self.folder.join(id))
    }

    pub fn size(&self, id: &str) -> Result<u64> {
        let text = fs::read_to_string(self.place(id)?.join("size"));
        Ok(text.with_context(|| format!("this node has no volume {id}"))?.trim().parse()?)
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let whole = statvfs(&self.folder).map(|it| it.blocks() * it.fragment_size())?;
        ensure!(bytes <= whole, "the node's whole disk holds only {} MiB", whole >> 20);
        Ok(())
    }

    /// Gives the size, which for a volume that exists may differ.
    pub fn create(&self, id: &str, bytes: u64) -> Result<u64> {
        let place = self.place(id)?;
        if !place.exists() {
            self.check_room(bytes)?;
            let draft = place.with_extension("new");
            let disk = draft.join("disk");
            fs::create_dir_all(&draft).and_then(|()| File::create(&disk)?.set_len(bytes * self.headroom))?;
            run("mkfs.ext4", &["-qF", "-m0", "-b4096", "-Elazy_itable_init,lazy_journal_init"], &disk)?;
            write_size(&draft, bytes)?;
            fs::rename(draft, place).and_then(|()| File::open(&self.folder)?.sync_all())?;
        }
        self.size(id)
    }

    pub fn erase(&self, id: &str) -> Result<()> {
        let place = self.place(id)?;
        Ok(if place.try_exists()? { fs::remove_dir_all(place) } else { Ok(()) }?)
    }

    pub fn enlarge(&self, id: &str, bytes: u64) -> Result<u64> {
        let (place, bytes) = (self.place(id)?, bytes.max(self.size(id)?));
        self.check_room(bytes)?;
        let disk = File::options().write(true).open(place.join("disk"))?;
        if disk.metadata()?.len() < bytes {
            File::create(place.join(GROWN))?;
            disk.set_len(bytes * self.headroom).and_then(|()| disk.sync_all())?;
        }
        write_size(&place, bytes).map(|()| bytes)
    }

    /// The loop device frees itself with the last mount, even if the node loses power.
    pub fn stage(&self, id: &str, at: &Path, options: &[String]) -> Result<()> {
        let (place, size) = (self.place(id)?, self.size(id)?);
        let disk = place.join("disk");
        if !is_mounted(at) {
            if place.join(GROWN).exists() && run("losetup", &["--associated"], &disk)?.is_empty() {
                // It has a status of its own for "repaired". resize2fs refuses whatever is not.
                let _verdict = run("e2fsck", &["-fp"], &disk);
                run("resize2fs", &[], &disk).and_then(|_| Ok(fs::remove_file(place.join(GROWN))?))?;
            }
            let options = [&["loop,discard".to_owned()], options].concat().join(",");
            run("mount", &["-t", "ext4", "-o", &options, &disk.to_string_lossy()], at)?;
        }
        let data = at.join("data");
        if !data.exists() {
            fs::create_dir(&data).and_then(|()| fs::set_permissions(&data, Permissions::from_mode(0o777)))?;
        }
        confine(at, size)
    }

    pub fn grow_mounted(&self, id: &str, at: &Path) -> Result<u64> {
        let (grown, size) = (self.place(id)?.join(GROWN), self.size(id)?);
        ensure!(is_mounted(at), "the volume is not staged");
        if grown.exists() {
            ensure!(
                self.headroom == 1,
                "without CAP_SYS_RESOURCE it grows this far only when its pods are next stopped"
            );
            let device = run("findmnt", &["--noheadings", "--output=SOURCE", "--mountpoint"], at)?;
            run("losetup", &["--set-capacity"], &device).and_then(|_| run("resize2fs", &[], &device))?;
            fs::remove_file(grown)?;
        }
        confine(at, size).map(|()| size)
    }
}

pub fn publish(staged: &Path, at: &Path, is_read_only: bool) -> Result<()> {
    ensure!(is_mounted(staged), "the volume is not staged");
    let bind = |flags| mount(Some(&staged.join("data")), at, None::<&str>, MsFlags::MS_BIND | flags, None::<&str>);
    if !is_mounted(at) {
        fs::create_dir_all(at)?;
        bind(MsFlags::empty())?;
    }
    Ok(if is_read_only { bind(MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY) } else { Ok(()) }?)
}

pub fn unmount(at: &Path) -> Result<()> {
    if is_mounted(at) {
        umount(at).with_context(|| format!("unmount {}", at.display()))?;
    }
    Ok(if at.exists() { fs::remove_dir(at) } else { Ok(()) }?)
}

fn is_mounted(at: &Path) -> bool {
    fs::metadata(at).and_then(|inner| Ok(inner.dev() != fs::metadata(at.join(".."))?.dev())).unwrap_or(false)
}

/// Leaves the file system room for `size` and no more. Its ballast is never written, so it takes none of the node's disk.
fn confine(at: &Path, size: u64) -> Result<()> {
    let (room, ballast) = (statvfs(at)?, at.join("ballast"));
    let whole = (room.blocks() - room.blocks_free() + room.blocks_available()) * room.fragment_size();
    let (wanted, has) = (whole.saturating_sub(size), fs::metadata(&ballast).map_or(0, |it| it.len()));
    // A file system that is mounted read-only, or full, must still be staged.
    if wanted.abs_diff(has) < 1 << 20 {
        return Ok(());
    }
    let file = File::options().create(true).append(true).open(ballast)?;
    if wanted < has {
        return Ok(file.set_len(wanted)?);
    }
    let reachable = wanted.min(has + room.blocks_available() * room.fragment_size());
    Ok(fallocate(&file, FallocateFlags::empty(), 0, reachable.max(1).cast_signed())?)
}

fn write_size(place: &Path, bytes: u64) -> Result<()> {
    let draft = place.join("size.new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{bytes}").and_then(|()| file.sync_all())?;
    Ok(fs::rename(draft, place.join("size")).and_then(|()| File::open(place)?.sync_all())?)
}

fn run(program: &str, flags: &[&str], subject: impl AsRef<OsStr>) -> Result<String> {
    let output =
        Command::new(program).args(flags).arg(subject).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_that_cannot_be_looked_for_is_not_called_erased() {
        let disks = Disks { folder: "/dev/null".into(), headroom: 1, turn: Mutex::default() };
        assert!(disks.erase("pvc-a").is_err());
    }
}
