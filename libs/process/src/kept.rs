//! The latest spans, kept in memory so that a trace can be drawn without a collector.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use opentelemetry::{Context, TraceId};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The oldest span makes room for a new one.
const MAX_SPANS: usize = 16_384;
const MAX_DETAIL_BYTES: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeptSpan {
    pub id: String,
    pub parent: String,
    pub name: String,
    /// The values of its attributes.
    pub detail: String,
    /// In microseconds of Unix time.
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Kept(Arc<Mutex<VecDeque<(TraceId, KeptSpan)>>>);

impl Kept {
    pub fn of(&self, trace: &str) -> String {
        let (wanted, all) = (TraceId::from_hex(trace).ok(), self.0.lock());
        let spans = all.iter().filter(|(trace, _)| Some(*trace) == wanted).map(|(_, span)| span);
        serde_json::json!(Vec::from_iter(spans)).to_string()
    }
}

impl SpanProcessor for Kept {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        let micros =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let detail = Vec::from_iter(span.attributes.iter().map(|attribute| attribute.value.as_str())).join(" ");
        let kept = KeptSpan {
            id: span.span_context.span_id().to_string(),
            parent: span.parent_span_id.to_string(),
            name: span.name.into_owned(),
            detail: detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned(),
            start: micros(span.start_time),
            end: micros(span.end_time),
        };
        let mut all = self.0.lock();
        if all.len() == MAX_SPANS {
            all.pop_front();
        }
        all.push_back((span.span_context.trace_id(), kept));
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
