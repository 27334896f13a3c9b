//! The report as one HTML page, which loads nothing and runs no script.

mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::chaos::check::Verdict;
use crate::chaos::history::History;
use crate::chaos::report::{Impact, Report};

pub fn render(report: &Report, history: &History) -> String {
    let (word, class) = match (report.passed, report.checks.iter().all(|verdict| verdict.violation.is_none())) {
        (true, _) => ("Passed", "good"),
        (false, true) => ("Interrupted", "unsure"),
        (false, false) => ("Failed", "bad"),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "keelson chaos: " (report.title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { span.badge.(class) { (word) } " keelson chaos, " (report.title) }
                p.quiet {
                    (report.lab) " · " (format!("{:.0} s", report.seconds)) " · " (report.faults.len()) " faults · "
                    (report.calls) " calls, of which " (report.failed_calls) " failed"
                }
                ul.checks { @for verdict in &report.checks { (check(verdict)) } }
                h2 { "Timeline" }
                div.wide { (timeline::render(report, history)) }
                h2 { "Faults" }
                div.wide { (faults(&report.faults)) }
                p.quiet { "The figures of faults that overlap include one another's effects." }
            }
        }
    };
    page.into_string()
}

fn check(verdict: &Verdict) -> Markup {
    html! {
        @match &verdict.violation {
            None => li { b.good { "✓ " } (verdict.check) " " span.quiet { (verdict.examined) } },
            Some(found) => li.violated {
                b.bad { "✗ " } (verdict.check) ": " b { (found.summary) }
                pre { (found.evidence.join("\n")) }
            },
        }
    }
}

fn faults(impacts: &[Impact]) -> Markup {
    let seconds = |seconds: f64| format!("{seconds:.1} s");
    html! {
        table {
            tr { @for heading in ["", "Fault", "At", "For", "Longest gap in writes", "Failed calls", "Recovered after healing"] {
                th { (heading) }
            } }
            @for (index, impact) in impacts.iter().enumerate() { tr {
                td { (index + 1) }
                td {
                    code { (impact.fault.as_ref().unwrap_or(&impact.asked)) }
                    @if impact.fault.as_ref().is_some_and(|fault| *fault != impact.asked) { " " span.quiet { (impact.asked) } }
                }
                td { (seconds(impact.start)) }
                @if let Some(reason) = &impact.skipped_because {
                    td.quiet colspan="4" { "skipped: " (reason) }
                } @else {
                    td { (seconds(impact.end - impact.start)) }
                    td { (seconds(impact.write_gap_seconds)) }
                    td { (impact.failed_calls) }
                    td { (impact.recovery_seconds.map_or("never".into(), seconds)) }
                }
            } }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::chaos::Plan;
    use crate::chaos::history::{Ending, Probe, Strike};
    use crate::lab::layout::{Layout, Network};

    #[test]
    fn a_users_text_stays_text() {
        let text = || String::from("</title></pre><script>\"&");
        let history = History {
            strikes: vec![Strike { asked: text(), done: Err(text()), start: 0.0, end: 0.0 }],
            probes: vec![Probe { start: 0.0, end: 1.0, failure: Some(text()) }],
            ending: Some(Ending { obstacles: vec![text()], values: None }),
            ..History::default()
        };
        let plan = Plan { title: text(), steps: Vec::new(), duration: Duration::ZERO, probe: None, max_outage: None };
        let page = render(&Report::new(&plan, &Layout::example(1, 1, 0, Network::Loopback).shape, &history), &history);
        assert!(page.contains(">Failed<") && page.contains("&lt;script&gt;") && !page.contains("<script"), "{page}");
        assert!(!page.contains("NaN") && !page.contains("inf"), "{page}");
    }
}
