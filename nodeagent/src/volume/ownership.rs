//! Gives a volume's files to a pod's `fsGroup`.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};
use keelson_api::core::PodSecurityContext;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use walkdir::WalkDir;

/// New files inherit the group from their folder.
fn shared_mode(found: &Metadata) -> u32 {
    found.mode() & 0o7777 | if found.is_dir() { 0o2770 } else { 0o660 }
}

pub fn give(top: &Path, context: &PodSecurityContext) -> Result<()> {
    let Some(group) = context.fs_group.and_then(|group| u32::try_from(group).ok()) else { return Ok(()) };
    let is_right =
        |found: &Metadata| found.gid() == group && (found.is_symlink() || found.mode() & 0o7777 == shared_mode(found));
    let top = top.canonicalize()?;
    if context.fs_group_change_policy.as_deref() == Some("OnRootMismatch") && is_right(&fs::metadata(&top)?) {
        return Ok(());
    }
    // The top comes last, since it stands for all. What another pod removes meanwhile needs nothing.
    for entry in WalkDir::new(top).contents_first(true) {
        let (found, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => continue,
            Ok((found, _)) if is_right(&found) => continue,
            other => other.context("give the volume to the fsGroup")?,
        };
        let path = entry.path();
        lchown(path, None, Some(group)).with_context(|| format!("give {} to the fsGroup", path.display()))?;
        if !found.is_symlink() {
            fchmodat(AT_FDCWD, path, Mode::from_bits_truncate(shared_mode(&found)), FchmodatFlags::NoFollowSymlink)?;
        }
    }
    Ok(())
}
