//! What a run comes to: verdicts, and how the cluster took each fault.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::chaos::check::{self, Verdict};
use crate::chaos::history::{Call, History, Strike};
use crate::chaos::{Plan, page};
use crate::lab::layout::Shape;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub title: String,
    pub lab: String,
    /// The run came to its end, and no check found a violation.
    pub passed: bool,
    pub interrupted: bool,
    /// Until the cluster had settled.
    pub seconds: f64,
    pub calls: usize,
    pub failed_calls: usize,
    pub checks: Vec<Verdict>,
    pub faults: Vec<Impact>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    pub asked: String,
    /// With the names of its victims. Nothing, if it was skipped.
    pub fault: Option<String>,
    pub skipped_because: Option<String>,
    pub start: f64,
    pub end: f64,
    /// The longest time without an acknowledged write, of those that overlap the fault.
    pub write_gap_seconds: f64,
    pub failed_calls: usize,
    /// From the healing until every process and node was ready. Nothing, if that never came.
    pub recovery_seconds: Option<f64>,
}

impl Report {
    pub fn new(plan: &Plan, shape: &Shape, history: &History) -> Self {
        let checks = check::judge(history, plan.max_outage);
        let interrupted = history.ending.is_none();
        let seconds = history.calls.iter().map(|call| call.end).fold(0.0, f64::max);
        Self {
            title: plan.title.clone(),
            lab: format!(
                "stores: {}, control planes: {}, nodes: {}",
                shape.stores,
                shape.control_planes,
                shape.nodes.len()
            ),
            passed: !interrupted && checks.iter().all(|verdict| verdict.violation.is_none()),
            interrupted,
            seconds,
            calls: history.calls.len(),
            failed_calls: history.calls.iter().filter(|call| call.has_failed()).count(),
            checks,
            faults: history.strikes.iter().map(|strike| impact(strike, history)).collect(),
        }
    }

    pub fn save(&self, history: &History, folder: &Path) -> Result<()> {
        fs::write(folder.join("report.json"), serde_json::to_vec_pretty(self)?)?;
        fs::write(folder.join("history.json"), serde_json::to_vec(history)?)?;
        Ok(fs::write(folder.join("report.html"), page::render(self, history))?)
    }

    /// For the terminal.
    pub fn summary(&self) -> String {
        let lines = |verdict: &Verdict| match &verdict.violation {
            None => format!("✓ {} ({})\n", verdict.check, verdict.examined),
            Some(found) => format!("✗ {}: {}\n    {}\n", verdict.check, found.summary, found.evidence.join("\n    ")),
        };
        self.checks.iter().map(lines).collect()
    }
}

fn impact(strike: &Strike, history: &History) -> Impact {
    let Strike { start, end, .. } = *strike;
    let mut acknowledged =
        Vec::from_iter(history.calls.iter().filter(|call| call.version().is_some()).map(|call| call.end));
    // A gap that is still open when the callers stop lasts until then.
    acknowledged
        .extend(history.calls.iter().filter(|call| call.writes.is_some()).map(|call| call.end).reduce(f64::max));
    acknowledged.push(acknowledged.iter().copied().fold(end, f64::max));
    acknowledged.sort_by(f64::total_cmp);
    let gaps = acknowledged.windows(2).filter(|gap| gap[0] <= end && start <= gap[1]);
    let overlaps = |call: &&Call| call.start <= end && start <= call.end;
    Impact {
        asked: strike.asked.clone(),
        fault: strike.done.clone().ok(),
        skipped_because: strike.done.clone().err(),
        start,
        end,
        write_gap_seconds: gaps.map(|gap| gap[1] - gap[0]).fold(0.0, f64::max),
        failed_calls: history.calls.iter().filter(overlaps).filter(|call| call.has_failed()).count(),
        recovery_seconds: first_health(history, end).map(|time| time - end),
    }
}

/// The first moment, from `time` on, at which all processes were ready.
fn first_health(history: &History, time: f64) -> Option<f64> {
    let rows = || history.processes.iter().map(|(_, changes)| changes);
    let is_healthy = |moment: &f64| {
        rows()
            .all(|changes| changes.iter().rfind(|(since, _)| since <= moment).is_some_and(|(_, mode)| mode.is_ready()))
    };
    let later = rows().flatten().map(|(since, _)| *since).filter(|since| *since > time);
    later.chain([time]).filter(is_healthy).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::history::{Mode, Outcome, Value};

    #[test]
    fn a_fault_is_charged_with_its_gap_its_errors_and_its_recovery() {
        let write = |(end, fails): (f64, bool)| {
            let outcome = if fails { Outcome::Failed(String::new()) } else { Outcome::Written(1) };
            Call {
                server: String::new(),
                start: end - 0.5,
                end,
                key: String::new(),
                writes: Some(Value::default()),
                outcome,
            }
        };
        let history = History {
            calls: [(1.0, false), (9.0, false), (11.0, true), (12.0, false), (13.0, false), (30.0, false)]
                .map(write)
                .into(),
            processes: vec![
                (
                    "a".into(),
                    vec![(0.0, Mode::Leading), (10.0, Mode::Silent), (13.0, Mode::Unready), (14.0, Mode::Ready)],
                ),
                ("b".into(), vec![(0.0, Mode::Ready), (11.0, Mode::Leading)]),
            ],
            ..History::default()
        };
        let found = impact(&Strike { asked: String::new(), done: Ok(String::new()), start: 10.0, end: 12.5 }, &history);
        assert_eq!((found.write_gap_seconds, found.failed_calls, found.recovery_seconds), (3.0, 1, Some(1.5)));
    }
}
