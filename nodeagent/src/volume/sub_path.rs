//! Mounts a part of a volume. A pod can put links into its volumes at any moment, so the kernel resolves the path
//! beneath the volume, and what is mounted is the open file, never a name.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, fchmod, mkdirat};

use super::kernel::unmount_all;
use crate::folders;

pub fn bind(volume: &Path, sub_path: &str, target: &Path) -> Result<()> {
    let part = open_inside(volume, sub_path).with_context(|| format!("open the subPath {sub_path:?}"))?;
    let source = PathBuf::from(format!("/proc/self/fd/{}", part.as_raw_fd()));
    unmount_all(target)?;
    folders::remove(target)?;
    if source.is_dir() {
        fs::create_dir_all(target)?
    } else {
        folders::write(target, b"", 0o600)?
    }
    mount(Some(&source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("mount the subPath {sub_path:?}"))
}

/// Makes the folders that are missing, with the volume's own mode.
fn open_inside(volume: &Path, sub_path: &str) -> Result<OwnedFd> {
    let path = Path::new(sub_path);
    ensure!(
        path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
        "it must be relative, and have no '..'"
    );
    let top = open(volume, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    let mode = Mode::from_bits_truncate(fs::metadata(volume)?.mode());
    let beneath = |path: &Path, flags: OFlag| {
        let resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        openat2(top.as_fd(), path, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve))
    };
    let (mut reached, mut walked) = (top.try_clone()?, PathBuf::new());
    for name in path {
        walked.push(name);
        reached = match beneath(&walked, OFlag::O_PATH) {
            Err(Errno::ENOENT) => {
                mkdirat(reached.as_fd(), name, mode)?;
                let made = beneath(&walked, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW)?;
                fchmod(made.as_fd(), mode)?;
                made
            }
            Err(Errno::EXDEV) => bail!("{} leads out of the volume", walked.display()),
            other => other?,
        };
    }
    Ok(reached)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_only_inside_the_volume() {
        let top = tempfile::tempdir().unwrap();
        let (volume, outside) = (top.path().join("volume"), top.path().join("outside"));
        fs::create_dir_all(volume.join("real")).unwrap();
        fs::create_dir(&outside).unwrap();
        symlink("real", volume.join("near")).unwrap();
        symlink("../outside", volume.join("up")).unwrap();
        symlink(&outside, volume.join("far")).unwrap();

        open_inside(&volume, "near/new/er").unwrap();
        assert!(volume.join("real/new/er").is_dir());
        for path in ["up", "up/new", "far/new", "../outside/new", outside.to_str().unwrap()] {
            assert!(open_inside(&volume, path).is_err(), "{path}");
        }
        assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    }
}
