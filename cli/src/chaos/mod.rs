//! A run of chaos: a [`workload`] goes on while a [`schedule`] of faults strikes, and all that is seen goes into a
//! [`history`]. Then everything is healed, the [`check`]s judge, and the [`report`] tells.

mod check;
mod history;
mod observers;
mod page;
pub mod report;
pub mod schedule;
mod workload;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use keelson_process::CancellationToken;
use tokio::runtime::Runtime;

use crate::chaos::history::{Ending, History, Journal, Mode, Strike};
use crate::chaos::schedule::Step;
use crate::chaos::workload::Workload;
use crate::commands::fault::{heal, inject};
use crate::commands::progress::say;
use crate::fault::{Fault, Ledger};
use crate::lab::Lab;
use crate::lab::inspect::Inspector;
use crate::lab::layout::Host;
use crate::system;

/// For the cluster to settle, once all faults are healed.
const CONVERGE_LIMIT: Duration = Duration::from_secs(120);
/// A fault that names an office waits this long for someone to hold it.
const OFFICE_LIMIT: Duration = Duration::from_secs(3);
const POLL_PAUSE: Duration = Duration::from_millis(20);
const SETTLE_PAUSE: Duration = Duration::from_millis(500);

pub struct Plan {
    /// Where the steps came from, for the report.
    pub title: String,
    pub steps: Vec<Step>,
    pub duration: Duration,
    pub probe: Option<String>,
    pub max_outage: Option<Duration>,
}

struct Run<'a> {
    lab: &'a Lab,
    plan: &'a Plan,
    journal: &'a Journal,
    interrupted: &'a AtomicBool,
}

/// Moves the calling thread to the lab's door.
pub fn run(lab: &Lab, plan: &Plan, interrupted: &AtomicBool) -> Result<History> {
    ensure!(Ledger::read(lab)?.entries().is_empty(), "the lab has faults already; end them with `keelson fault heal`");
    lab.enter_network(Host::Door)?;
    if let Some(script) = &plan.probe {
        observers::probe(lab, script).context("the probe fails before any fault")?;
    }
    let journal = Journal::start();
    Run { lab, plan, journal: &journal, interrupted }.perform()?;
    Ok(journal.close())
}

impl Run<'_> {
    fn perform(&self) -> Result<()> {
        let Self { lab, journal, .. } = *self;
        let mut inspector = Inspector::new(lab)?;
        inspector.patience = observers::PATIENCE;
        let inspector = &inspector;
        let runtime = system::runtime()?;
        let mut workload = runtime.block_on(async { Workload::new(inspector, journal) })?;
        let set_up = runtime.block_on(workload.set_up()).context("the lab is not healthy enough to begin");
        let outcome = set_up.and_then(|()| self.play(inspector, &runtime, &workload));
        runtime.block_on(workload.clean_up()).unwrap_or_else(|error| say(&format!("{error:#}")));
        outcome
    }

    fn play(&self, inspector: &Inspector, runtime: &Runtime, workload: &Workload<'_>) -> Result<()> {
        let Self { lab, journal, .. } = *self;
        let programs =
            Vec::from_iter(lab.layout.shape.programs().into_iter().filter(|each| each.role.port().is_some()));
        journal.open().processes = programs.iter().map(|program| (program.name(), Vec::new())).collect();
        let (healed, over) = (&CancellationToken::new(), &CancellationToken::new());
        std::thread::scope(|scope| {
            let _over = over.drop_guard_ref();
            for (row, program) in programs.into_iter().enumerate() {
                scope.spawn(move || observers::follow_process(inspector, program, row, journal, over));
            }
            if let Some(script) = &self.plan.probe {
                scope.spawn(move || observers::follow_probe(lab, script, journal, over));
            }
            let striker = scope.spawn(|| {
                let _healed = healed.drop_guard_ref();
                self.strike()
            });
            runtime.block_on(async {
                let act_and_settle = async {
                    workload.act(healed).await;
                    self.settle(workload).await
                };
                tokio::select! {
                    ending = act_and_settle => journal.open().ending = ending,
                    () = workload.observe() => {}
                }
            });
            striker.join().expect("striking does not panic")
        })
    }

    /// Carries out the steps. However it ends, it heals all.
    fn strike(&self) -> Result<()> {
        let steps = self.plan.steps.iter().enumerate();
        let moments =
            steps.flat_map(|(index, step)| [Some((step.at.0, false, index)), step.end().map(|end| (end, true, index))]);
        let mut moments: Vec<_> = moments.flatten().filter(|(time, ..)| *time < self.plan.duration).collect();
        moments.sort();
        // By step: its fault's number in the ledger, and its row in the history.
        let mut active = BTreeMap::new();
        let outcome =
            moments.into_iter().take_while(|(time, ..)| self.wait_until(*time)).try_for_each(|(_, ends, index)| {
                if !ends {
                    active.extend(self.begin(&self.plan.steps[index].fault).map(|begun| (index, begun)));
                } else if let Some((id, row)) = active.remove(&index) {
                    heal(self.lab, |entry| entry.id == id)?;
                    self.note_healed(row);
                }
                anyhow::Ok(())
            });
        if outcome.is_ok() {
            self.wait_until(self.plan.duration);
        }
        heal(self.lab, |_| true).context("cannot heal the lab; try `keelson fault heal`")?;
        active.into_values().for_each(|(_, row)| self.note_healed(row));
        outcome
    }

    /// Returns nothing for a fault that is over already, or could not be had.
    fn begin(&self, fault: &Fault) -> Option<(u32, usize)> {
        let resolved = system::retry(OFFICE_LIMIT, || fault.resolve(self.lab));
        let (start, entry) = (self.journal.now(), resolved.and_then(|resolved| inject(self.lab, &resolved)));
        let done = entry.as_ref().map(|entry| entry.fault.to_string()).map_err(|error| format!("{error:#}"));
        say(&format!("{start:6.1} s  {}", done.clone().unwrap_or_else(|why| format!("skipped {fault}: {why}"))));
        let (end, mut history) = (self.journal.now(), self.journal.open());
        let mut nodes = self.lab.layout.shape.node_hosts();
        if entry.as_ref().is_ok_and(|entry| nodes.any(|node| entry.fault.names(node))) {
            history.traffic.excused_from.get_or_insert(start);
        }
        history.strikes.push(Strike { asked: fault.to_string(), done, start, end });
        entry.ok().filter(|_| fault.lasts()).map(|entry| (entry.id, history.strikes.len() - 1))
    }

    fn note_healed(&self, row: usize) {
        let strike = &mut self.journal.open().strikes[row];
        strike.end = self.journal.now();
        say(&format!("{:6.1} s  healed: {}", strike.end, strike.done.as_deref().unwrap_or_default()));
    }

    /// Returns whether the run is to go on.
    fn wait_until(&self, time: Duration) -> bool {
        while !self.is_interrupted() && self.journal.now() < time.as_secs_f64() {
            std::thread::sleep(POLL_PAUSE);
        }
        !self.is_interrupted()
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Nothing, if the run is interrupted.
    async fn settle(&self, workload: &Workload<'_>) -> Option<Ending> {
        let (healed, deadline) = (self.journal.now(), Instant::now() + CONVERGE_LIMIT);
        while !self.is_interrupted() {
            // The observers may not have looked since the last fault.
            tokio::time::sleep(SETTLE_PAUSE).await;
            let mut obstacles = [workload.obstacles().await, unhealthy(&self.journal.open(), healed)].concat();
            if obstacles.is_empty() {
                obstacles.extend(workload.last_trial().await);
            }
            if obstacles.is_empty() || deadline < Instant::now() {
                return Some(Ending { obstacles, values: workload.last_values().await });
            }
        }
        None
    }
}

fn unhealthy(history: &History, healed: f64) -> Vec<String> {
    let is_well = |changes: &[(f64, Mode)]| changes.last().is_some_and(|(_, mode)| mode.is_ready());
    let unwell = history.processes.iter().filter(|(_, changes)| !is_well(changes));
    let probe = history.probes.last().and_then(|last| match &last.failure {
        Some(failure) => Some(format!("the probe fails: {failure}")),
        None => (last.start < healed).then(|| "the probe has not run again".into()),
    });
    unwell.map(|(name, _)| format!("{name} is not ready")).chain(probe).collect()
}
