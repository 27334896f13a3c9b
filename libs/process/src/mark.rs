//! Carries a trace along with an object, to the programs that see it change.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, TraceContextExt, TraceState};
use opentelemetry::{Context, SpanId, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Later work on an object is no longer a consequence of its last change.
const LASTS: Duration = Duration::from_mins(10);

/// The span that last changed an object, and when. It is written `TRACE-SPAN-SECONDS`.
#[derive(Debug, PartialEq)]
pub struct Mark {
    pub trace: TraceId,
    span: SpanId,
    made: Duration,
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Mark {
    pub const ANNOTATION: &str = "keelson.dev/trace";

    /// The current span, if this program traces it.
    pub fn here() -> Option<Self> {
        let own = Context::map_current(|context| context.span().span_context().clone());
        (own.is_sampled() && !own.is_remote()).then(|| Self {
            trace: own.trace_id(),
            span: own.span_id(),
            made: unix_time(),
        })
    }

    pub fn among(annotations: &BTreeMap<String, String>) -> Option<Self> {
        let mut parts = annotations.get(Self::ANNOTATION)?.splitn(3, '-');
        let (trace, span) = (TraceId::from_hex(parts.next()?).ok()?, SpanId::from_hex(parts.next()?).ok()?);
        Some(Self { trace, span, made: Duration::from_secs(parts.next()?.parse().ok()?) })
    }

    /// Makes a span, which has not been entered yet, part of the trace of an object's last change.
    pub fn follow(span: &Span, annotations: &BTreeMap<String, String>) {
        let is_recent = |mark: &Self| unix_time().abs_diff(mark.made) < LASTS;
        if let Some(mark) = Self::among(annotations).filter(is_recent) {
            let parent = SpanContext::new(mark.trace, mark.span, TraceFlags::SAMPLED, true, TraceState::NONE);
            let _fails_without_tracing = span.set_parent(Context::new().with_remote_span_context(parent));
        }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}-{}", self.trace, self.span, self.made.as_secs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_mark_is_read() {
        let read = |text: &str| Mark::among(&[(Mark::ANNOTATION.to_owned(), text.to_owned())].into());
        let valid = "0123456789abcdef0123456789abcdef-0123456789abcdef-1800000000";
        assert_eq!(read(valid).unwrap().to_string(), valid);
        for invalid in ["", "what-ever-1", &valid[..49], &format!("{valid}-1")] {
            assert_eq!(read(invalid), None, "{invalid}");
        }
    }
}
