//! Folders, tmpfs and the mount table.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

/// A mount can hide another at the same place, and each pass uncovers one.
const MAX_UNMOUNT_PASSES: usize = 8;

/// Makes a folder that every user of the pod may write, in memory if `memory_bytes` is given. One that is already there
/// stays as its pod has left it.
pub fn make_folder(folder: &Path, memory_bytes: Option<i64>, group: Option<u32>) -> Result<()> {
    let mode = if group.is_some() { 0o2777 } else { 0o777 };
    if !folder.is_dir() {
        // Renamed into place, so that no folder is ever found half made.
        let draft = folder.with_added_extension("new");
        fs::create_dir_all(&draft)?;
        chown(&draft, None, group)?;
        fs::set_permissions(&draft, Permissions::from_mode(mode))?;
        fs::rename(&draft, folder)?;
    }
    if let Some(bytes) = memory_bytes
        && fs::metadata(folder)?.dev() == fs::metadata(folder.join(".."))?.dev()
    {
        let options = format!("size={},mode={mode:o},gid={}", bytes.max(1), group.unwrap_or(0));
        mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options.as_str()))
            .with_context(|| format!("mount a tmpfs on {}", folder.display()))?;
    }
    Ok(())
}

/// Succeeds only if nothing is mounted at or below `folder` any more, which makes it safe to delete.
pub fn unmount_all(folder: &Path) -> Result<()> {
    let mounted = || anyhow::Ok(mounts_under(&fs::read("/proc/self/mountinfo")?, folder));
    for _ in 0..MAX_UNMOUNT_PASSES {
        let Some(points) = Some(mounted()?).filter(|points| !points.is_empty()) else { return Ok(()) };
        for point in points.iter().rev() {
            if let Err(error) = umount2(point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
                tracing::debug!(point = %point.display(), %error, "cannot unmount");
            }
        }
    }
    let left = mounted()?;
    ensure!(left.is_empty(), "cannot unmount {left:?}");
    Ok(())
}

fn mounts_under(table: &[u8], folder: &Path) -> Vec<PathBuf> {
    let points = table.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
    points.map(unescape).filter(|point| point.starts_with(folder)).collect()
}

/// The table writes a space as `\040`, and marks a mount whose source was deleted.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.strip_suffix(b"\\040(deleted)").unwrap_or(field).split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        bytes.extend(str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_are_found_by_whole_names() {
        let table = b"1 0 0:1 / /my\\040pods/a/v rw - tmpfs tmpfs rw\n2 0 0:1 / /my\\040pods/ab rw - tmpfs tmpfs rw\n\
            3 0 0:1 /x /my\\040pods/a/s\\040(deleted) rw - ext4 /dev/a rw\n";
        assert_eq!(
            mounts_under(table, Path::new("/my pods/a")),
            [Path::new("/my pods/a/v"), Path::new("/my pods/a/s")]
        );
    }
}
