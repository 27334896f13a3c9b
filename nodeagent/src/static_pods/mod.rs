//! Pods that come from files on the node, and so run without the API server.

mod manifest;
pub mod mirror;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelson_api::core::Pod;
use keelson_client::Key;
use tokio::time::sleep;

use crate::agent::{Agent, Set, persist};

const SOURCE: &str = "kubernetes.io/config.source";
const CHECK_PERIOD: Duration = Duration::from_secs(2);
const MAX_FILE_BYTES: u64 = 3 << 20;

/// Anyone can write the annotation, but what comes from the API has a time of creation.
pub fn is_static(pod: &Pod) -> bool {
    pod.metadata.creation_timestamp.is_none() && pod.metadata.annotations.contains_key(SOURCE)
}

/// The API's UIDs have dashes.
pub fn is_static_uid(uid: &str) -> bool {
    !uid.contains('-')
}

#[derive(Default)]
struct File {
    text: Vec<u8>,
    /// From the last text that was good, so that a slip in an edit stops nothing.
    pods: Vec<Arc<Pod>>,
    complaint: Option<String>,
}

#[derive(Default)]
pub struct Manifests(BTreeMap<PathBuf, File>);

impl Manifests {
    pub async fn follow(mut self, agent: &Agent) {
        while agent.options.pod_manifest_path.is_some() {
            sleep(CHECK_PERIOD).await;
            self.load(agent).await;
        }
    }

    pub async fn load(&mut self, agent: &Agent) {
        let Some(folder) = &agent.options.pod_manifest_path else { return };
        let paths = persist("list the static pods", || async { list(folder) }).await;
        self.0.retain(|path, _| paths.contains(path));
        let (mut pods, mut names) = (Vec::new(), HashSet::new());
        for path in paths {
            let file = self.0.entry(path.clone()).or_default();
            let read = file.refresh(&path, &agent.options.node_name);
            let (own, repeated): (Vec<_>, Vec<_>) =
                file.pods.iter().cloned().partition(|pod| names.insert(Key::of(&**pod)));
            pods.extend(own);
            let repeated = repeated.first().map(|pod| format!("an earlier manifest has the pod {}", Key::of(&**pod)));
            let complaint = read.err().map(|error| format!("{error:#}")).or(repeated);
            let complaint = complaint.map(|why| format!("{}: {why}", path.display()));
            if let Some(news) = complaint.as_ref().filter(|_| complaint != file.complaint) {
                tracing::warn!("{news}");
                agent.warn("InvalidStaticPod", news);
            }
            file.complaint = complaint;
        }
        agent.static_pods.set(pods);
    }
}

impl File {
    fn refresh(&mut self, path: &Path, node: &str) -> Result<()> {
        ensure!(fs::metadata(path)?.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
        let text = fs::read(path)?;
        // An editor empties a file before it writes it.
        if text != self.text && !text.is_empty() {
            self.pods = manifest::read(&text, node)?.into_iter().map(Arc::new).collect();
            self.text = text;
        }
        Ok(())
    }
}

/// In the order of their names, without hidden files and what editors leave behind.
fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("read {}", folder.display()))?,
    };
    let is_manifest = |name: &str| !name.starts_with('.') && !name.ends_with('~');
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_file() && path.file_name().is_some_and(|name| is_manifest(&name.to_string_lossy())));
    paths.sort();
    Ok(paths)
}
