//! Draws the spans of one trace.

use std::collections::HashSet;

use keelson_process::KeptSpan;

const WIDTH: u64 = 32;
const MAX_LABEL_CHARS: usize = 88;
/// These run at each change to their object, and most find nothing to do.
const ROUTINE: [&str; 2] = ["reconcile", "sync"];

/// A span, and who kept it.
pub type Found = (String, KeptSpan);

/// A row for each span, below its parent: its start, its length, its bar, its program and what it was.
pub fn rows(spans: &[Found]) -> Vec<[String; 5]> {
    let [ids, parents] = [|it: &KeptSpan| it.id.clone(), |it: &KeptSpan| it.parent.clone()]
        .map(|field| spans.iter().map(|(_, span)| field(span)).collect::<HashSet<_>>());
    let mut rest =
        Vec::from_iter(spans.iter().filter(|(_, it)| !ROUTINE.contains(&&*it.name) || parents.contains(&it.id)));
    // The last is taken first.
    rest.sort_by_key(|(_, span)| std::cmp::Reverse(span.start));
    let first = rest.last().map_or(0, |(_, span)| span.start);
    let whole = rest.iter().map(|(_, span)| span.end.saturating_sub(first)).fold(1, u64::max);

    let mut pending =
        Vec::from_iter(rest.extract_if(.., |(_, span)| !ids.contains(&span.parent)).map(|root| (0, root)));
    let mut rows = Vec::new();
    while let Some((depth, (program, span))) = pending.pop() {
        pending.extend(rest.extract_if(.., |(_, it)| it.parent == span.id).map(|child| (depth + 1, child)));
        let (start, length) = (span.start - first, span.end.saturating_sub(span.start));
        let offset = (start * WIDTH / whole).min(WIDTH - 1);
        let bar = "·".repeat(offset as usize) + &"█".repeat((length * WIDTH / whole).clamp(1, WIDTH - offset) as usize);
        let label = format!("{}{} {}", " ".repeat(depth), span.name, span.detail);
        let label = label.trim_end().chars().filter(|it| !it.is_control()).take(MAX_LABEL_CHARS).collect();
        let [start, length] = [start, length].map(|micros| format!("{:>7.1}", micros as f64 / 1000.0));
        rows.push([start, length, bar, program.clone(), label]);
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_follow_their_parent_in_time_and_idle_rounds_are_left_out() {
        let span = |id: &str, parent: &str, name: &str, start: u64, end: u64| {
            let [id, parent, name] = [id, parent, name].map(str::to_owned);
            ("p".to_owned(), KeptSpan { id, parent, name, detail: "\x1b".into(), start: start * 1000, end: end * 1000 })
        };
        let spans = [
            span("d", "a", "bind", 24, 32),
            span("c", "b", "request", 30, 30),
            span("b", "a", "reconcile", 8, 16),
            span("e", "a", "reconcile", 9, 10),
            span("a", "0", "request", 0, 4),
        ];
        let drawn = Vec::from_iter(rows(&spans).iter().map(|row| format!("{}|{}", row[2], row[4].trim_end())));
        let expected = [(0, 4, "request"), (8, 8, " reconcile"), (30, 1, "  request"), (24, 8, " bind")];
        assert_eq!(drawn, expected.map(|(gap, bar, label)| format!("{}{}|{label}", "·".repeat(gap), "█".repeat(bar))));
    }
}
