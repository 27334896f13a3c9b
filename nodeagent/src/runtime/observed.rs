//! What the runtime holds for one pod, as plain data.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::core::PodStatus;
use keelson_proto_cri as cri;

use super::keys;
use crate::config::resources::Limits;
use crate::statuses;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    /// Newest first.
    pub sandboxes: Vec<Sandbox>,
    /// Highest attempt first.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sandbox {
    pub id: String,
    pub attempt: u32,
    /// That of the pod's RuntimeClass.
    pub handler: String,
    pub ready: bool,
    /// Whether we have stopped it. One that died by itself still holds its addresses.
    pub released: bool,
    pub addresses: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Created,
    Running,
    Exited,
    Unknown,
}

/// One run of one of a pod's containers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub id: String,
    pub sandbox: String,
    pub name: String,
    /// How many runs came before.
    pub attempt: u32,
    /// How many short runs came directly before.
    pub streak: u32,
    pub state: State,
    pub created: Timestamp,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
    /// The image as the pod named it. Absent if another agent started the container.
    pub asked_image: Option<String>,
    pub image: String,
    pub image_id: String,
    pub log_path: String,
    /// Absent if the runtime does not tell.
    pub limits: Option<Limits>,
}

impl Observed {
    pub fn ready_sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes.first().filter(|sandbox| sandbox.ready)
    }

    pub fn handler(&self) -> Option<&str> {
        Some(&self.sandboxes.first()?.handler)
    }

    /// Newest first.
    pub fn runs_of<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().filter(move |run| run.name == name)
    }

    pub fn latest(&self, name: &str) -> Option<&Run> {
        self.runs_of(name).next()
    }

    pub fn alive(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.is_alive())
    }

    /// Whether a run belongs to the newest sandbox.
    pub fn is_current(&self, run: &Run) -> bool {
        self.sandboxes.first().is_some_and(|sandbox| sandbox.id == run.sandbox)
    }

    /// A start fails when the agent that asked for it dies, which is no fault of the container's. So a run from before
    /// `adopted` that never started, and that no status tells of, counts as only created, and is made again.
    pub fn forgive_cut_starts(&mut self, adopted: Timestamp, reported: &PodStatus) {
        let mut names = HashSet::new();
        for run in self.runs.iter_mut().filter(|run| names.insert(run.name.clone())) {
            let failed_to_start = run.state == State::Exited && run.started.is_none();
            if failed_to_start && run.created < adopted && statuses::of_run(reported, &run.id).is_none() {
                run.state = State::Created;
            }
        }
    }
}

impl Run {
    pub fn new(sandbox: String, status: cri::ContainerStatus) -> Self {
        let time = |nanos: i64| Timestamp::from_nanosecond(nanos.into()).ok().filter(|_| nanos > 0);
        let state = status.state().into();
        let metadata = status.metadata.unwrap_or_default();
        Self {
            id: status.id,
            sandbox,
            name: metadata.name,
            attempt: metadata.attempt,
            streak: status.annotations.get(keys::STREAK).and_then(|text| text.parse().ok()).unwrap_or(0),
            state,
            created: time(status.created_at).unwrap_or_default(),
            started: time(status.started_at),
            finished: time(status.finished_at),
            exit_code: status.exit_code,
            reason: status.reason,
            message: status.message,
            asked_image: status.annotations.get(keys::IMAGE).cloned(),
            image: status.image.unwrap_or_default().image,
            image_id: status.image_ref,
            log_path: status.log_path,
            limits: status.resources.and_then(|resources| resources.linux).map(|linux| Limits::from(&linux)),
        }
    }

    /// Whether it may have a process.
    pub fn is_alive(&self) -> bool {
        matches!(self.state, State::Running | State::Unknown)
    }

    pub fn succeeded(&self) -> bool {
        self.state == State::Exited && self.exit_code == 0
    }

    pub fn is_of_other_image(&self, image: &str) -> bool {
        self.asked_image.as_ref().is_some_and(|asked| asked != image)
    }
}

impl From<cri::ContainerState> for State {
    fn from(state: cri::ContainerState) -> Self {
        match state {
            cri::ContainerState::ContainerCreated => Self::Created,
            cri::ContainerState::ContainerRunning => Self::Running,
            cri::ContainerState::ContainerExited => Self::Exited,
            cri::ContainerState::ContainerUnknown => Self::Unknown,
        }
    }
}
