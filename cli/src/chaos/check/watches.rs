//! A watch gives every change between its ends, once, and in order.

use std::collections::BTreeMap;

use super::{Judgement, violation};
use crate::chaos::history::{Call, Stream};

pub fn check(calls: &[Call], streams: &[Stream]) -> Judgement {
    // Each change that anyone saw, with its key and its witness.
    let mut changes: BTreeMap<u64, (&str, String)> = BTreeMap::new();
    for stream in streams {
        changes.extend(stream.events.iter().map(|event| (event.0, (event.1.as_str(), shown(stream, event)))));
    }
    changes.extend(calls.iter().filter_map(|call| Some((call.version()?, (call.key.as_str(), call.to_string())))));
    streams.iter().try_for_each(|stream| check_order(stream).and_then(|()| check_completeness(stream, &changes)))
}

fn shown(stream: &Stream, (version, key): &(u64, String)) -> String {
    format!("the watch on {} got {key} at version {version}", stream.server)
}

fn check_order(stream: &Stream) -> Judgement {
    if let Some(first) = stream.events.first().filter(|(version, _)| *version <= stream.after) {
        return violation(format!("a watch from version {} began too early", stream.after), [shown(stream, first)]);
    }
    match stream.events.windows(2).find(|pair| pair[1].0 <= pair[0].0) {
        Some(pair) => {
            violation("a watch repeated an event, or went back", pair.iter().map(|event| shown(stream, event)))
        }
        None => Ok(()),
    }
}

fn check_completeness(stream: &Stream, changes: &BTreeMap<u64, (&str, String)>) -> Judgement {
    let due = changes.range(stream.after + 1..).take_while(|(version, _)| **version <= stream.through);
    for (place, (version, (key, witness))) in due.enumerate() {
        let got = stream.events.get(place);
        if got.is_none_or(|event| (event.0, event.1.as_str()) != (*version, key)) {
            let passed =
                || format!("the watch on {} was told that it had reached version {}", stream.server, stream.through);
            return violation(
                "a watch missed an event",
                [witness.clone(), got.map_or_else(passed, |event| shown(stream, event))],
            );
        }
    }
    Ok(())
}
