//! What a driver may be holding for a pod. It is written before the driver is asked and removed after it has let go, so
//! an agent can clean up even for a pod that was deleted while it was away.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::agent::{Agent, Set};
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

/// Changes go one at a time, so that the list which is reported last is the true one.
static CHANGING: Mutex<()> = Mutex::new(());

pub fn of_pod(folders: &Folders, uid: &str) -> Result<Vec<(PathBuf, Record)>> {
    let _still = CHANGING.lock();
    read(folders, uid)
}

pub fn all(folders: &Folders) -> Result<Vec<Record>> {
    let _still = CHANGING.lock();
    read_all(folders)
}

pub fn recount(agent: &Agent) -> Result<()> {
    change(agent, || Ok(()))
}

pub fn write(agent: &Agent, uid: &str, volume: &str, record: &Record) -> Result<()> {
    let folder = agent.folders.csi_records(uid);
    change(agent, || {
        let draft = folder.join(volume).with_extension("new");
        let mut file = fs::create_dir_all(&folder).and_then(|()| File::create(&draft))?;
        file.write_all(&serde_json::to_vec(record)?).and_then(|()| file.sync_all())?;
        Ok(fs::rename(&draft, draft.with_extension("json"))?)
    })
}

pub fn strike(agent: &Agent, file: &Path) -> Result<()> {
    change(agent, || folders::remove(file))
}

fn change(agent: &Agent, edit: impl FnOnce() -> Result<()>) -> Result<()> {
    let _alone = CHANGING.lock();
    edit()?;
    let names = BTreeSet::from_iter(read_all(&agent.folders)?.into_iter().filter_map(|record| record.attached_as));
    agent.csi.in_use.set(names.into_iter().collect());
    Ok(())
}

fn read_all(folders: &Folders) -> Result<Vec<Record>> {
    let of_pods = folders.pods()?.iter().map(|uid| read(folders, uid)).collect::<Result<Vec<_>>>()?;
    Ok(of_pods.into_iter().flatten().map(|(_, record)| record).collect())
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
