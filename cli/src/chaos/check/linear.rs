//! Linearizability of reads and compare-and-swap writes.
//!
//! Each write names the count that it follows, so there is only one order in which they can have happened. It need not be
//! searched for, only held against the clock. Resource versions are not trusted for this.

use std::collections::BTreeMap;

use super::{Judgement, violation};
use crate::chaos::history::{Call, Outcome, Value};

pub fn check(calls: &[Call]) -> Judgement {
    let mut keys: BTreeMap<&str, Vec<&Call>> = BTreeMap::new();
    calls.iter().for_each(|call| keys.entry(&call.key).or_default().push(call));
    keys.into_values().try_for_each(|mut calls| {
        calls.sort_by(|a, b| a.end.total_cmp(&b.end));
        check_clock(&calls, &chain(&calls)?)
    })
}

/// The value that the key certainly had at some moment of the call.
fn witnessed(call: &Call) -> Option<&Value> {
    match &call.outcome {
        Outcome::Read(value) => Some(value),
        Outcome::Written(_) => call.writes.as_ref(),
        _ => None,
    }
}

/// The writes that are known to have happened, by their count.
fn chain<'a>(calls: &[&'a Call]) -> Result<BTreeMap<u64, &'a Call>, super::Violation> {
    let writers: BTreeMap<_, _> = calls.iter().filter_map(|&call| Some((call.writes.as_ref()?, call))).collect();
    let mut witnesses: BTreeMap<u64, (&Call, &Call)> = BTreeMap::new();
    for &call in calls {
        let Some(value) = witnessed(call).filter(|value| **value != Value::default()) else { continue };
        let Some(&writer) = writers.get(value) else {
            violation("a read gave a value that nobody wrote", [call])?;
            continue;
        };
        if matches!(writer.outcome, Outcome::Conflict | Outcome::Failed(_)) {
            violation("a refused write took effect", [writer, call])?;
        }
        if call.end < writer.start {
            violation("a read gave a value before it was written", [call, writer])?;
        }
        let (first, first_writer) = *witnesses.entry(value.count).or_insert((call, writer));
        if first_writer.writes != writer.writes {
            violation("two writes replaced the same value", [first, call])?;
        }
    }
    Ok(witnesses.into_iter().map(|(count, (_, writer))| (count, writer)).collect())
}

/// `calls` are in the order of their ends.
fn check_clock(calls: &[&Call], chain: &BTreeMap<u64, &Call>) -> Judgement {
    // Each call that proved a higher count than all before it.
    let mut records: Vec<(u64, &Call)> = Vec::new();
    for &call in calls {
        let conflicting = call.writes.as_ref().filter(|_| call.outcome == Outcome::Conflict);
        if conflicting.is_some_and(|value| chain.get(&value.count).is_none_or(|rival| call.end < rival.start)) {
            return violation("a write met a conflict, though nothing had changed", [call]);
        }
        let floor = records[..records.partition_point(|(_, earlier)| earlier.end < call.start)].last();
        let took_effect = |value: &Value| chain.get(&value.count).is_some_and(|writer| writer.writes == call.writes);
        match (floor, &call.outcome, &call.writes) {
            (Some((count, earlier)), Outcome::Read(value), _) if value.count < *count => {
                return violation("a read went back in time", [earlier, call]);
            }
            (Some((count, earlier)), _, Some(value)) if value.count <= *count && took_effect(value) => {
                return violation("a write replaced a value that was already gone", [earlier, call]);
            }
            _ => {}
        }
        if let Some(proved) = witnessed(call).or(conflicting)
            && records.last().is_none_or(|(count, _)| *count < proved.count)
        {
            records.push((proved.count, call));
        }
    }
    Ok(())
}
