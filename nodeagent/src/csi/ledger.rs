//! What a driver may be holding for a pod. It is written before the driver is asked and removed after it has let go, so
//! an agent can clean up even for a pod that was deleted while it was away.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::agent::Set;
use crate::folders::{self, Folders};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub driver: String,
    pub handle: String,
    pub target: String,
    /// Empty if the driver does not stage.
    pub staging: String,
    /// Its name in the Node's status, if it is attached.
    pub attached_as: Option<String>,
}

/// The files are read only at the start. Each is one pod's, which changes it from one task at a time.
#[derive(Default)]
pub struct Ledger {
    /// By file.
    records: Mutex<BTreeMap<PathBuf, Record>>,
    in_use: watch::Sender<Vec<String>>,
}

impl Ledger {
    pub fn open(folders: &Folders) -> Result<Self> {
        let ledger = Self::default();
        for uid in folders.pods()? {
            let found = read(folders, &uid)?;
            ledger.change(|records| records.extend(found));
        }
        Ok(ledger)
    }

    /// The Node's `volumesInUse`.
    pub fn in_use(&self) -> watch::Receiver<Vec<String>> {
        self.in_use.subscribe()
    }

    pub fn of_pod(&self, folders: &Folders, uid: &str) -> Vec<(PathBuf, Record)> {
        let (folder, records) = (folders.csi_records(uid), self.records.lock());
        let own = records.iter().filter(|(file, _)| file.starts_with(&folder));
        own.map(|(file, record)| (file.clone(), record.clone())).collect()
    }

    /// Whether another mount needs the volume to stay staged.
    pub fn shares_staging(&self, record: &Record) -> bool {
        self.records.lock().values().any(|other| other.staging == record.staging && other != record)
    }

    /// Blocks until the record is on disk.
    pub fn write(&self, folders: &Folders, uid: &str, volume: &str, record: &Record) -> Result<()> {
        let folder = folders.csi_records(uid);
        let [draft, file] = ["new", "json"].map(|ending| folder.join(volume).with_extension(ending));
        if self.records.lock().get(&file) == Some(record) {
            return Ok(());
        }
        let mut out = fs::create_dir_all(&folder).and_then(|()| File::create(&draft))?;
        out.write_all(&serde_json::to_vec(record)?).and_then(|()| out.sync_all())?;
        fs::rename(&draft, &file)?;
        self.change(|records| _ = records.insert(file, record.clone()));
        Ok(())
    }

    pub fn strike(&self, file: &Path) -> Result<()> {
        folders::remove(file)?;
        self.change(|records| _ = records.remove(file));
        Ok(())
    }

    /// Reports under the lock, so that the list which is reported last is the true one.
    fn change(&self, edit: impl FnOnce(&mut BTreeMap<PathBuf, Record>)) {
        let mut records = self.records.lock();
        edit(&mut records);
        let names = BTreeSet::from_iter(records.values().filter_map(|record| record.attached_as.clone()));
        self.in_use.set(names.into_iter().collect());
    }
}

fn read(folders: &Folders, uid: &str) -> Result<Vec<(PathBuf, Record)>> {
    let entries = match fs::read_dir(folders.csi_records(uid)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(Vec::new()),
        entries => entries?.collect::<Result<Vec<_>, _>>()?,
    };
    let files = entries.iter().map(fs::DirEntry::path).filter(|file| file.extension().is_some_and(|it| it == "json"));
    let parse = |file: PathBuf| {
        let record =
            serde_json::from_str(&folders::read(&file)?).with_context(|| format!("read {}", file.display()))?;
        Ok((file, record))
    };
    files.map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_in_use_until_its_last_pod_lets_go_even_across_a_restart() {
        let top = tempfile::tempdir().unwrap();
        let folders = Folders::create(top.path(), &top.path().join("logs")).unwrap();
        let record = |uid: &str| Record {
            driver: "disks.test".into(),
            handle: "disk".into(),
            target: format!("/{uid}"),
            staging: "/staged".into(),
            attached_as: Some("disk".into()),
        };
        let first = Ledger::open(&folders).unwrap();
        for uid in ["a", "ab"] {
            first.write(&folders, uid, "data", &record(uid)).unwrap();
        }
        assert_eq!(*first.in_use().borrow(), ["disk"]);

        let next = Ledger::open(&folders).unwrap();
        for (uid, is_shared) in [("a", true), ("ab", false)] {
            let file = folders.csi_records(uid).join("data.json");
            assert_eq!(*next.in_use().borrow(), ["disk"]);
            assert_eq!(next.of_pod(&folders, uid), [(file.clone(), record(uid))]);
            assert_eq!(next.shares_staging(&record(uid)), is_shared);
            next.strike(&file).unwrap();
        }
        for ledger in [next, Ledger::open(&folders).unwrap()] {
            assert!(ledger.in_use().borrow().is_empty());
        }
    }
}
