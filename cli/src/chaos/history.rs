//! All that was seen during a run, as plain data. Times are seconds from its start.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct History {
    pub calls: Vec<Call>,
    pub streams: Vec<Stream>,
    pub pods: Vec<PodNews>,
    /// How many pods each ReplicaSet wants, from its creation to its end.
    pub set_size: usize,
    /// How many of those pods fit on a node.
    pub node_slots: usize,
    /// Of each Job that was seen complete.
    pub jobs: BTreeMap<String, JobCounts>,
    pub strikes: Vec<Strike>,
    /// Each process's changes, in the lab's order of processes.
    pub processes: Vec<(String, Vec<(f64, Mode)>)>,
    pub probes: Vec<Probe>,
    pub traffic: Traffic,
    /// Nothing, if the run was interrupted.
    pub ending: Option<Ending>,
}

/// What a ConfigMap holds. Each write counts one up from the value that it replaces, and no two have the same `by`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Value {
    pub count: u64,
    pub by: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Call {
    pub server: String,
    pub start: f64,
    pub end: f64,
    pub key: String,
    /// Nothing for a read. A count of 1 creates the key, and any other swaps it for the count before.
    pub writes: Option<Value>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// A key that does not exist has the default.
    Read(Value),
    /// With its resource version.
    Written(u64),
    /// The key had changed.
    Conflict,
    /// It had no effect.
    Failed(String),
    /// It may have had its effect, or have it later.
    Unknown(String),
}

/// The unbroken run of events from one list on, however often the watch was resumed.
#[derive(Debug, Serialize)]
pub struct Stream {
    pub server: String,
    /// The list's resource version.
    pub after: u64,
    /// The newest version of an event or a bookmark.
    pub through: u64,
    /// Versions and keys.
    pub events: Vec<(u64, String)>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PodNews {
    /// A list follows, which replaces all that was known.
    Reset,
    Seen(PodState),
    Gone(String),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct PodState {
    pub name: String,
    pub uid: String,
    pub at: f64,
    pub version: u64,
    pub owner: Owner,
    /// The owner's name.
    pub set: String,
    pub hostname: String,
    pub node: String,
    pub deleting: bool,
    pub finished: bool,
    pub succeeded: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Owner {
    #[default]
    ReplicaSet,
    StatefulSet,
    Job,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct JobCounts {
    pub wanted: i32,
    pub succeeded: i32,
    pub failed: i32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Strike {
    /// As the schedule has it.
    pub asked: String,
    /// With the names of its victims, or why it was skipped.
    pub done: Result<String, String>,
    pub start: f64,
    pub end: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    Leading,
    Ready,
    Unready,
    Silent,
}

#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    pub start: f64,
    pub end: f64,
    /// The end of its output, if it failed.
    pub failure: Option<String>,
}

pub const WAYS: [&str; 2] = ["the Service", "the Ingress"];

/// The requests to a web site in the lab. There are none in a lab without a gateway.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    /// By each of the [`WAYS`].
    pub visits: [Vec<Probe>; 2],
    /// When the first fault struck a node.
    pub excused_from: Option<f64>,
    /// When the site's rolling update began, after all else had settled.
    pub rolled_from: Option<f64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Ending {
    /// What was still amiss when the time to converge ran out.
    pub obstacles: Vec<String>,
    /// The last list of the ConfigMaps, if one could be had.
    pub values: Option<BTreeMap<String, Value>>,
}

impl History {
    pub fn pods_of(&self, owner: Owner) -> impl Iterator<Item = &PodState> {
        self.pods.iter().filter_map(move |news| match news {
            PodNews::Seen(pod) if pod.owner == owner => Some(pod),
            _ => None,
        })
    }

    /// By name, of the pods that exist as far as the watch has told.
    pub fn last_pod_versions(&self) -> BTreeMap<&str, u64> {
        let mut versions = BTreeMap::new();
        for news in &self.pods {
            match news {
                PodNews::Reset => versions.clear(),
                PodNews::Seen(pod) => _ = versions.insert(pod.name.as_str(), pod.version),
                PodNews::Gone(name) => _ = versions.remove(name.as_str()),
            }
        }
        versions
    }
}

impl Mode {
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Leading | Self::Ready)
    }
}

impl Call {
    pub fn has_failed(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_) | Outcome::Unknown(_))
    }

    pub fn version(&self) -> Option<u64> {
        if let Outcome::Written(version) = self.outcome { Some(version) } else { None }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() { write!(f, "nothing") } else { write!(f, "#{} ({})", self.count, self.by) }
    }
}

impl fmt::Display for PodState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} s: {} at version {}", self.at, self.name, self.version)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, start, end, key, .. } = self;
        write!(f, "{start:.3} to {end:.3} s, through {server}: ")?;
        match &self.writes {
            None => write!(f, "read {key}: ")?,
            Some(value) => write!(f, "write {value} to {key}: ")?,
        }
        match &self.outcome {
            Outcome::Read(value) => write!(f, "{value}"),
            Outcome::Written(version) => write!(f, "acknowledged as version {version}"),
            Outcome::Conflict => write!(f, "conflict"),
            Outcome::Failed(error) => write!(f, "refused: {error}"),
            Outcome::Unknown(error) => write!(f, "outcome unknown: {error}"),
        }
    }
}

/// The history while it is being written, and its clock.
pub struct Journal {
    started: Mutex<Instant>,
    history: Mutex<History>,
}

impl Journal {
    pub fn start() -> Self {
        Self { started: Instant::now().into(), history: Mutex::default() }
    }

    pub fn now(&self) -> f64 {
        self.started.lock().elapsed().as_secs_f64()
    }

    /// So that the time which setting up has taken is not the schedule's. Nothing may have been noted yet.
    pub fn restart(&self) {
        *self.started.lock() = Instant::now();
    }

    pub fn open(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn close(self) -> History {
        self.history.into_inner()
    }
}
