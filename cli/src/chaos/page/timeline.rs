//! Faults, leaders, latency and errors on one axis of time, as SVG.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::chaos::history::{Call, History, Mode, Outcome};
use crate::chaos::report::Report;

const WIDTH: f64 = 1200.0;
/// For the rows' names.
const MARGIN: f64 = 150.0;
const ROW: f64 = 17.0;
const GAP: f64 = 10.0;
const LATENCY_HEIGHT: f64 = 110.0;
/// The latency axis is logarithmic, from 1 ms to 10 s.
const LATENCY_LABELS: [&str; 5] = ["1 ms", "10 ms", "100 ms", "1 s", "10 s"];
/// Calls are drawn in so many slices of time, however many there are.
const SLICES: f64 = 350.0;

/// Draws from the top down.
struct Canvas {
    seconds: f64,
    y: f64,
}

pub fn render(report: &Report, history: &History) -> Markup {
    let mut canvas = Canvas { seconds: report.seconds.max(1.0), y: 4.0 };
    let parts = [canvas.faults(report), canvas.processes(history), canvas.latency(history), canvas.errors(history)];
    let legend = [("leading", "leads"), ("ready", "ready"), ("unready", "not ready"), ("silent", "down or silent")];
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (canvas.y + ROW) } role="img" aria-label="Timeline of the run" {
            (canvas.backdrop(report))
            @for part in parts { (part) }
        }
        p.legend {
            @for (class, meaning) in legend { span { i.(class) {} (meaning) } }
            span { i.read {} "slowest read" } span { i.write {} "slowest write" } span { i.error {} "errors" }
        }
    }
}

fn rounded(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}

impl Canvas {
    fn x(&self, time: f64) -> f64 {
        rounded(MARGIN + time.min(self.seconds) / self.seconds * (WIDTH - MARGIN - GAP))
    }

    fn bar(&self, class: &str, (start, end): (f64, f64), y: f64, hint: &str) -> Markup {
        let width = rounded((self.x(end) - self.x(start)).max(2.0));
        html! { rect.(class) x=(self.x(start)) y=(y) width=(width) height=(ROW - 4.0) { title { (hint) } } }
    }

    /// Returns the name of a new row, and where its top is.
    fn row(&mut self, name: &str) -> (Markup, f64) {
        self.y += ROW;
        (html! { text.name x=(MARGIN - 8.0) y=(self.y - 7.0) { (name) } }, self.y - ROW)
    }

    /// The axis, and a shade behind each fault.
    fn backdrop(&self, report: &Report) -> Markup {
        let step =
            [1, 2, 5, 10, 30, 60, 300].into_iter().find(|step| self.seconds / f64::from(*step) <= 15.0).unwrap_or(600);
        html! {
            @for fault in report.faults.iter().filter(|impact| impact.fault.is_some()) {
                rect.shade x=(self.x(fault.start)) y="0" width=(rounded(self.x(fault.end) - self.x(fault.start))) height=(self.y) {}
            }
            @for second in (0..=self.seconds as i32).step_by(step as usize) {
                @let x = self.x(second.into());
                line.grid x1=(x) x2=(x) y1="0" y2=(self.y) {}
                text.tick x=(x) y=(self.y + 12.0) { (second) " s" }
            }
        }
    }

    /// Each goes in the first lane where there is room for it and its words.
    fn faults(&mut self, report: &Report) -> Markup {
        const MAX_LANES: usize = 6;
        let (top, mut lanes) = (self.y, vec![0.0]);
        let mut bars = Vec::new();
        for (index, impact) in report.faults.iter().enumerate() {
            let Some(fault) = &impact.fault else { continue };
            let words = fault.split(" --").next().unwrap_or_default();
            let label = if report.faults.len() > 40 { String::new() } else { format!("{} {words}", index + 1) };
            let (left, length) = (self.x(impact.start), 5.8 * label.len() as f64 + 8.0);
            let text_left = left.min(WIDTH - length);
            let lane = lanes.iter().position(|taken| *taken <= text_left).unwrap_or(lanes.len().min(MAX_LANES - 1));
            lanes.resize(lanes.len().max(lane + 1), 0.0);
            lanes[lane] = self.x(impact.end).max(text_left + length);
            let y = top + lane as f64 * ROW;
            bars.push(html! {
                (self.bar("fault", (impact.start, impact.end), y, fault))
                text.label x=(rounded(text_left + 4.0)) y=(y + 10.0) { (label) }
            });
        }
        let (name, _) = self.row("faults");
        self.y = top + lanes.len() as f64 * ROW + GAP;
        html! { (name) @for bar in bars { (bar) } }
    }

    fn processes(&mut self, history: &History) -> Markup {
        let mut rows = Vec::new();
        for (process, changes) in &history.processes {
            let (name, y) = self.row(process);
            let ends = changes.iter().skip(1).map(|(since, _)| *since).chain([self.seconds]);
            let bars = changes.iter().zip(ends).map(|(&(since, mode), end)| {
                let class = match mode {
                    Mode::Leading => "leading",
                    Mode::Ready => "ready",
                    Mode::Unready => "unready",
                    Mode::Silent => "silent",
                };
                self.bar(class, (since, end), y, &format!("{process}: {class} from {since:.1} s to {end:.1} s"))
            });
            rows.push(html! { (name) @for bar in bars { (bar) } });
        }
        self.y += GAP;
        html! { @for row in rows { (row) } }
    }

    fn latency(&mut self, history: &History) -> Markup {
        self.y += LATENCY_HEIGHT + 2.0 * GAP;
        let (bottom, decades) = (self.y - GAP, (LATENCY_LABELS.len() - 1) as f64);
        let y = |decade: f64| rounded(bottom - decade.clamp(0.0, decades) / decades * LATENCY_HEIGHT);
        let dots = |class: &str, is_write: bool| {
            let answered = history.calls.iter().filter(|call| !call.has_failed() && call.writes.is_some() == is_write);
            html! { @for (time, calls) in self.sliced(answered) {
                @let slowest = calls.iter().map(|call| 1e3 * (call.end - call.start)).fold(1.0, f64::max);
                circle.(class) cx=(self.x(time)) cy=(y(slowest.log10())) r="1.8" { title { (format!("{slowest:.0} ms")) } }
            } }
        };
        html! {
            text.name x=(MARGIN - 62.0) y=(y(2.0) + 3.0) { "latency" }
            @for (decade, label) in LATENCY_LABELS.into_iter().enumerate() {
                @let y = y(decade as f64);
                line.grid x1=(MARGIN) x2=(WIDTH - GAP) y1=(y) y2=(y) {}
                text.name x=(MARGIN - 8.0) y=(y + 3.0) { (label) }
            }
            (dots("read", false))
            (dots("write", true))
        }
    }

    fn errors(&mut self, history: &History) -> Markup {
        let mut servers: BTreeMap<&str, Vec<&Call>> = BTreeMap::new();
        for call in &history.calls {
            servers.entry(&call.server).or_default().extend(call.has_failed().then_some(call));
        }
        let mut rows = Vec::new();
        for (server, failed) in servers {
            let (name, y) = self.row(&format!("errors, {server}"));
            let bars = self.sliced(failed.into_iter()).into_iter().map(|(_, calls)| {
                let (Outcome::Failed(error) | Outcome::Unknown(error)) = &calls[0].outcome else { return html! {} };
                let (start, end) =
                    (calls.iter().map(|call| call.start).fold(f64::MAX, f64::min), calls[calls.len() - 1].end);
                self.bar("error", (start, end), y, &format!("{} failed: {error}", calls.len()))
            });
            rows.push(html! { (name) @for bar in bars { (bar) } });
        }
        let probed = crate::chaos::history::WAYS
            .into_iter()
            .zip(&history.traffic.visits)
            .chain([("your probe", &history.probes)]);
        for (title, probes) in probed.filter(|(_, probes)| !probes.is_empty()) {
            let (name, y) = self.row(title);
            let bars = probes.chunk_by(|a, b| a.failure.is_some() == b.failure.is_some()).map(|runs| {
                let class = if runs[0].failure.is_some() { "error" } else { "ready" };
                self.bar(
                    class,
                    (runs[0].start, runs[runs.len() - 1].end),
                    y,
                    runs[0].failure.as_deref().unwrap_or("passes"),
                )
            });
            rows.push(html! { (name) @for bar in bars { (bar) } });
        }
        html! { @for row in rows { (row) } }
    }

    /// The calls that ended in each slice of time, with its middle.
    fn sliced<'a>(&self, calls: impl Iterator<Item = &'a Call>) -> Vec<(f64, Vec<&'a Call>)> {
        let mut slices: BTreeMap<u32, Vec<&Call>> = BTreeMap::new();
        calls.for_each(|call| slices.entry((call.end / self.seconds * SLICES) as u32).or_default().push(call));
        slices.into_iter().map(|(slice, calls)| ((f64::from(slice) + 0.5) / SLICES * self.seconds, calls)).collect()
    }
}
