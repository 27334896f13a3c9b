//! A backup from which a whole cluster comes back: a tar archive of the store's keys and the cluster's own.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::Machine;
use super::charter::Charter;
use super::keys::Seal;
use crate::system;

const STORE: &str = "store";
const CHARTER: &str = "cluster.json";
const SEAL: &str = "seal.key";
/// Not needed for a restore. With it, upstream's API server reads the Secrets.
const KEYRING: &str = "encryption.yaml";
const SCHEDULED_NAME: &str = "keelson-%Y%m%dT%H%M%SZ.tar";
const MAX_CHARTER_BYTES: u64 = 2 << 20;

pub struct Backup {
    pub charter: Charter,
    pub seal: Seal,
    /// As `keelson-store restore` takes it.
    pub store: NamedTempFile,
}

impl Machine {
    /// Of this machine's own member, which gives what it has even without a quorum.
    pub async fn back_up(&self, path: &Path) -> Result<()> {
        ensure!(!path.exists(), "{} exists; choose another name", path.display());
        let cannot_write = || format!("cannot write {}", path.display());
        let folder = std::path::absolute(path)?.parent().map(PathBuf::from).with_context(cannot_write)?;
        let mut store = tempfile::tempfile_in(&folder).with_context(cannot_write)?;
        let length = self.store_at(self.address).await?.save_backup(&store).await?;
        // Afterwards, so that they include every key that the store's Secrets were written with.
        let (charter, seal) = (Charter::saved()?, Seal::saved()?);
        let texts = [(CHARTER, charter.text()?), (SEAL, seal.text()), (KEYRING, charter.keys(&seal)?.keyring)];

        let mut archive = tar::Builder::new(NamedTempFile::new_in(&folder)?);
        let mut append = |name, length: usize, content: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(length as u64);
            header.set_mode(0o600);
            header.set_mtime(system::now().unsigned_abs());
            archive.append_data(&mut header, name, content).with_context(cannot_write)
        };
        texts.iter().try_for_each(|(name, text)| append(name, text.len(), &mut text.as_bytes()))?;
        store.rewind()?;
        append(&STORE, length, &mut store)?;
        let draft = archive.into_inner()?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path).map(drop).with_context(cannot_write)
    }
}

impl Backup {
    /// The store's part is unpacked in `scratch`.
    pub fn open(path: &Path, scratch: &Path) -> Result<Self> {
        let (mut charter, mut seal, mut store) = (Vec::new(), Vec::new(), NamedTempFile::new_in(scratch)?);
        let read = || {
            for entry in tar::Archive::new(File::open(path)?).entries()? {
                let mut entry = entry.ok().context("it is no tar archive, or is cut short")?;
                match &*entry.path()?.to_string_lossy().into_owned() {
                    STORE => std::io::copy(&mut entry, &mut store)?,
                    CHARTER => std::io::copy(&mut entry.take(MAX_CHARTER_BYTES), &mut charter)?,
                    SEAL => std::io::copy(&mut entry.take(MAX_CHARTER_BYTES), &mut seal)?,
                    _ => 0,
                };
            }
            ensure!(!charter.is_empty(), "it has no {CHARTER}, so `keelson cluster backup` did not make it");
            let (charter, seal) = (Charter::parse(&charter)?, Seal::parse(&seal)?);
            charter.keys(&seal).map(|_| Self { charter, seal, store })
        };
        read().with_context(|| format!("cannot use the backup {}", path.display()))
    }
}

pub fn scheduled_name(time: jiff::Timestamp) -> String {
    time.strftime(SCHEDULED_NAME).to_string()
}

/// The scheduled backups in a folder, each with its time, from the oldest on. Other files are the user's.
pub fn scheduled(folder: &Path) -> Result<Vec<(i64, PathBuf)>> {
    let time = |name: &str| jiff::Timestamp::strptime(format!("{SCHEDULED_NAME}%z"), format!("{name}+0000")).ok();
    let dated = |entry: std::fs::DirEntry| Some((time(entry.file_name().to_str()?)?.as_second(), entry.path()));
    let mut all = Vec::from_iter(folder.read_dir()?.flatten().filter_map(dated));
    all.sort();
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_scheduled_backups_are_listed() {
        let (folder, at) =
            (tempfile::tempdir().unwrap(), |second| scheduled_name(jiff::Timestamp::from_second(second).unwrap()));
        for name in [&*at(2_000_000_000), &at(5), "keelson-mine.tar", &(at(7) + ".gz")] {
            File::create(folder.path().join(name)).unwrap();
        }
        assert_eq!(Vec::from_iter(scheduled(folder.path()).unwrap().iter().map(|it| it.0)), [5, 2_000_000_000]);
    }
}
