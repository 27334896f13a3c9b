//! The judges of a history. Each is a pure function that gives the first violation, with the least that proves it.

mod linear;
mod pods;
#[cfg(test)]
mod tests;
mod watches;

use std::time::Duration;

use serde::Serialize;

use crate::chaos::history::{Ending, History, Outcome, Owner, Probe, Traffic, WAYS};

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub check: &'static str,
    /// What it had to go by.
    pub examined: String,
    pub violation: Option<Violation>,
}

#[derive(Debug, Serialize)]
pub struct Violation {
    pub summary: String,
    pub evidence: Vec<String>,
}

type Judgement = Result<(), Violation>;

fn violation<T: ToString>(summary: impl Into<String>, evidence: impl IntoIterator<Item = T>) -> Judgement {
    Err(Violation { summary: summary.into(), evidence: evidence.into_iter().map(|fact| fact.to_string()).collect() })
}

pub fn judge(history: &History, max_outage: Option<Duration>) -> Vec<Verdict> {
    let verdict = |check, number: usize, what, judgement: Judgement| Verdict {
        check,
        examined: format!("{number} {what}"),
        violation: judgement.err(),
    };
    let History { calls, streams, pods, probes, .. } = history;
    let events = streams.iter().map(|stream| stream.events.len()).sum();
    let members = history.pods_of(Owner::StatefulSet).count();
    let mut verdicts = vec![
        verdict("reads and swaps are linearizable", calls.len(), "calls", linear::check(calls)),
        verdict("watches are ordered and complete", events, "events", watches::check(calls, streams)),
        verdict("no ReplicaSet has too many pods", pods.len(), "pod changes", pods::check_sets(history)),
        verdict("no node is overfilled", pods.len(), "pod changes", pods::check_nodes(history)),
        verdict("no StatefulSet has two pods of one identity", members, "pod changes", pods::check_identities(history)),
    ];
    if let Some(ending) = &history.ending {
        let written = calls.iter().filter_map(|call| call.version()).count();
        verdicts.extend([
            verdict("no acknowledged write is lost", written, "writes", check_durability(history, ending)),
            verdict("every Job's count is exact", history.jobs.len(), "Jobs", pods::check_jobs(history)),
            verdict("the cluster converges", history.processes.len(), "processes", check_convergence(ending)),
        ]);
    }
    if history.traffic.visits.iter().any(|visits| !visits.is_empty()) {
        let judged = judged_visits(&history.traffic).count();
        verdicts.push(verdict(
            "no request fails unless a node is struck",
            judged,
            "requests",
            check_traffic(&history.traffic),
        ));
    }
    if let Some(limit) = max_outage {
        verdicts.push(verdict(
            "the probe never fails for too long",
            probes.len(),
            "runs",
            check_outages(history, limit),
        ));
    }
    verdicts
}

fn check_durability(history: &History, ending: &Ending) -> Judgement {
    let Some(values) = &ending.values else { return violation("the data cannot be read", &ending.obstacles) };
    for (call, value) in history.calls.iter().filter_map(|call| Some((call, call.writes.as_ref()?))) {
        let last = values.get(&call.key).cloned().unwrap_or_default();
        let evidence = [call.to_string(), format!("in the end, {} holds {last}", call.key)];
        match call.outcome {
            Outcome::Written(_) if last.count <= value.count && last != *value => {
                return violation("an acknowledged write is gone", evidence);
            }
            Outcome::Failed(_) | Outcome::Conflict if last == *value => {
                return violation("a refused write took effect", evidence);
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_convergence(ending: &Ending) -> Judgement {
    if ending.obstacles.is_empty() {
        Ok(())
    } else {
        violation("it did not settle after the faults", &ending.obstacles)
    }
}

fn judged_visits(Traffic { visits, excused_from, rolled_from }: &Traffic) -> impl Iterator<Item = (&str, &Probe)> {
    let all = WAYS.into_iter().zip(visits).flat_map(|(way, visits)| visits.iter().map(move |visit| (way, visit)));
    all.filter(|(_, it)| {
        excused_from.is_none_or(|time| it.end < time) || rolled_from.is_some_and(|time| time <= it.start)
    })
}

fn check_traffic(traffic: &Traffic) -> Judgement {
    let failures = judged_visits(traffic)
        .filter_map(|(way, it)| Some(format!("{:.1} s, {way}: {}", it.start, it.failure.as_ref()?)));
    match &Vec::from_iter(failures)[..] {
        [] => Ok(()),
        all => violation(format!("{} failed", all.len()), all.iter().take(3)),
    }
}

/// An outage lasts from the start of a failed run to the end of the last before one passes.
fn check_outages(history: &History, limit: Duration) -> Judgement {
    for outage in history.probes.split(|probe| probe.failure.is_none()) {
        if let (Some(first), Some(last)) = (outage.first(), outage.last())
            && last.end - first.start > limit.as_secs_f64()
        {
            let shown =
                [first, last].map(|run| format!("{:.1} s: {}", run.start, run.failure.as_deref().unwrap_or("")));
            return violation(format!("it failed for {:.1} s, and may for {limit:?}", last.end - first.start), shown);
        }
    }
    Ok(())
}
