//! Replaces all of a volume's files at once.
//!
//! The files are in a folder `..TIME`, the link `..data` leads there, and each visible name is a link through `..data`.
//! Programs that reload their settings watch for the swap of that link.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use anyhow::Result;

use super::content::{File, Files};
use crate::folders;

const DATA: &str = "..data";
const NEXT_DATA: &str = "..data_tmp";

/// Also finishes what an interrupted call began.
pub fn write(volume: &Path, files: &Files) -> Result<()> {
    if read(&volume.join(DATA), Path::new("")).ok().as_ref() != Some(files) {
        let version = jiff::Timestamp::now().strftime("..%Y_%m_%d_%H_%M_%S.%N").to_string();
        fs::create_dir(volume.join(&version))?;
        fs::set_permissions(volume.join(&version), Permissions::from_mode(0o755))?;
        for (path, file) in files {
            let path = volume.join(&version).join(path);
            folders::write(&path, &file.bytes, file.mode)?;
            chown(&path, Some(file.user), Some(file.group))?;
            for folder in path.ancestors().skip(1).take_while(|folder| *folder != volume) {
                fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            }
        }
        folders::remove(&volume.join(NEXT_DATA))?;
        symlink(&version, volume.join(NEXT_DATA))?;
        fs::rename(volume.join(NEXT_DATA), volume.join(DATA))?;
    }
    let visible: BTreeSet<&OsStr> = files.keys().filter_map(|path| path.iter().next()).collect();
    for name in visible.iter().filter(|name| fs::symlink_metadata(volume.join(name)).is_err()) {
        symlink(Path::new(DATA).join(name), volume.join(name))?;
    }
    let version = fs::read_link(volume.join(DATA))?;
    for entry in fs::read_dir(volume)? {
        let (entry, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        // Anything else is the mount point of another volume.
        let ours = entry.is_symlink() || name.as_encoded_bytes().starts_with(b"..");
        if ours && name != DATA && name != version && !visible.contains(name.as_os_str()) {
            folders::remove(&entry)?;
        }
    }
    Ok(())
}

fn read(top: &Path, within: &Path) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in fs::read_dir(top.join(within))? {
        let entry = entry?;
        let (path, found) = (within.join(entry.file_name()), entry.metadata()?);
        if found.is_dir() {
            files.extend(read(top, &path)?);
        } else {
            let bytes = fs::read(entry.path())?;
            files.insert(path, File { bytes, mode: found.mode() & 0o777, user: found.uid(), group: found.gid() });
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use nix::unistd::{getegid, geteuid};

    use super::*;

    fn files(pairs: &[(&str, &str)]) -> Files {
        let file =
            |text: &str| File { bytes: text.into(), mode: 0o640, user: geteuid().into(), group: getegid().into() };
        pairs.iter().map(|(path, text)| (path.into(), file(text))).collect()
    }

    #[test]
    fn the_link_is_swapped_only_by_a_change() {
        let volume = tempfile::tempdir().unwrap();
        let at = |path: &str| volume.path().join(path);
        let put = |pairs| {
            write(volume.path(), &files(pairs)).unwrap();
            fs::read_link(at(DATA)).unwrap()
        };
        let first = put(&[("old", "1"), ("deep/er", "2")]);
        assert_eq!(put(&[("old", "1"), ("deep/er", "2")]), first);
        fs::create_dir(at("mount-point")).unwrap();
        assert_ne!(put(&[("new", "3"), ("deep/er", "4")]), first);
        assert_eq!(["new", "deep/er"].map(|path| fs::read_to_string(at(path)).unwrap()), ["3", "4"]);
        assert!(!at("old").is_symlink() && !volume.path().join(first).exists() && at("mount-point").is_dir());
        put(&[]);
        assert_eq!(fs::read_dir(volume.path()).unwrap().count(), 3);
    }
}
