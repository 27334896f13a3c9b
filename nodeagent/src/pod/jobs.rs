//! One pod's actions that are under way, and what its worker remembers of them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::backoff;
use super::plan::Action;
use super::situation::{Memory, Problem, Setback, Stage, Subject};
use crate::runtime::Observed;

/// The waits after an action has failed, unless it was a pull.
const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(500);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(10);

pub type Outcome = Result<(), Problem>;

struct Running {
    action: Action,
    task: AbortHandle,
    interrupt: CancellationToken,
}

#[derive(Default)]
pub struct Jobs {
    tasks: JoinSet<Outcome>,
    running: BTreeMap<Subject, Running>,
}

impl Jobs {
    /// Replaces what is under way for the same subject.
    pub fn start(
        &mut self,
        action: Action,
        interrupt: CancellationToken,
        work: impl Future<Output = Outcome> + Send + 'static,
    ) {
        let task = self.tasks.spawn(work);
        if let Some(replaced) = self.running.insert(action.subject(), Running { action, task, interrupt }) {
            replaced.task.abort();
        }
    }

    pub fn interrupt(&self, subject: &Subject) {
        if let Some(running) = self.running.get(subject) {
            running.interrupt.cancel();
        }
    }

    /// `None` if nothing is under way. An action that was replaced has no outcome.
    pub async fn next_end(&mut self) -> Option<(Action, Outcome)> {
        loop {
            if let Ok((task, outcome)) = self.tasks.join_next_with_id().await?
                && let Some((_, ended)) = self.running.extract_if(.., |_, it| it.task.id() == task).next()
            {
                return Some((ended.action, outcome));
            }
        }
    }
}

pub fn note_start(memory: &mut Memory, action: &Action) {
    if let (Action::Stop { id, .. }, None) = (action, memory.ending_since) {
        memory.stopped.insert(id.clone());
    }
    memory.jobs.insert(action.subject(), action.job());
}

/// Notes when to try again, or else those effects that the runtime will not tell of.
pub fn note_end(memory: &mut Memory, observed: &mut Observed, action: Action, outcome: Outcome, now: Timestamp) {
    let (subject, job) = (action.subject(), action.job());
    memory.jobs.remove(&subject);
    let before = memory.setbacks.get(&subject).filter(|setback| setback.job.is_like(&job)).map(|it| it.count);
    if let Err(problem) = outcome {
        let count = before.unwrap_or(0).saturating_add(1);
        let wait = match problem.reason.as_str() {
            "ErrImagePull" => backoff::doubling(count, backoff::FIRST, backoff::LONGEST),
            _ => backoff::doubling(count, FIRST_RETRY, LONGEST_RETRY),
        };
        memory.setbacks.insert(subject, Setback { job, problem, count, at: now, retry_at: now + wait });
        return;
    }
    if before.is_some() {
        memory.setbacks.remove(&subject);
    }
    match action {
        Action::StartSandbox { limits, .. } | Action::ResizePod { to: limits } => memory.pod_limits = Some(limits),
        Action::Resize { id, to, .. } => {
            observed.runs.iter_mut().filter(|run| run.id == id).for_each(|run| run.limits = Some(to));
        }
        Action::StopSandbox { id } => {
            observed
                .sandboxes
                .iter_mut()
                .filter(|sandbox| sandbox.id == id)
                .for_each(|sandbox| sandbox.released = true);
        }
        Action::Release => memory.stage = Stage::Released,
        Action::Erase => memory.stage = Stage::Erased,
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_while_the_same_action_fails() {
        let mut memory = Memory::default();
        let mut wait = |image: &str, failure: Option<&str>| {
            let action = Action::Start { name: "app".into(), image: image.into(), attempt: 0, streak: 0 };
            let outcome = failure.map_or(Ok(()), |reason| Err(Problem::new(reason, "")));
            note_start(&mut memory, &action);
            note_end(&mut memory, &mut Observed::default(), action, outcome, Timestamp::UNIX_EPOCH);
            assert!(memory.jobs.is_empty());
            memory.setbacks.values().next().map(|setback| setback.retry_at.as_millisecond())
        };
        assert_eq!(wait("one", Some("ErrImagePull")), Some(10_000));
        assert_eq!(wait("one", Some("ErrImagePull")), Some(20_000));
        assert_eq!(wait("two", Some("RunContainerError")), Some(500));
        assert_eq!(wait("two", None), None);
    }

    #[tokio::test]
    async fn a_replaced_action_has_no_outcome() {
        let mut jobs = Jobs::default();
        jobs.start(Action::Release, CancellationToken::new(), std::future::pending());
        jobs.start(Action::Erase, CancellationToken::new(), async { Ok(()) });
        assert_eq!(jobs.next_end().await, Some((Action::Erase, Ok(()))));
        assert_eq!(jobs.next_end().await, None);
    }
}
