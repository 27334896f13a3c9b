//! The outermost layer: it traces and counts each request, and gives an error its body.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{CACHE_CONTROL, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use keelson_api::fence;
use keelson_process::Process;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use tracing::Instrument;

use super::{Encoding, Format, known};
use crate::auth::Access;
use crate::status::Error;

/// The objectives are at 1 s and at 30 s.
const SECONDS: [f64; 11] = [0.0005, 0.0015, 0.005, 0.015, 0.05, 0.1, 0.4, 1.0, 4.0, 10.0, 30.0];

/// Only what the catalogue serves becomes a label, so that no client can make series without end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct Served {
    pub verb: &'static str,
    pub group: &'static str,
    pub resource: &'static str,
    pub subresource: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    code: u16,
    #[prometheus(flatten)]
    served: Served,
}

/// With the verb as upstream's dashboards spell it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Measured {
    verb: &'static str,
    scope: &'static str,
}

impl Measured {
    /// A watch or a stream lasts as long as its client likes, and so has no objective.
    fn of(served: Served, access: &Access) -> Option<Self> {
        let is_stream = ["log", "exec", "attach", "portforward", "proxy"].contains(&served.subresource);
        let verb = match served.verb {
            _ if is_stream => return None,
            "get" => "GET",
            "list" => "LIST",
            "create" => "POST",
            "update" => "PUT",
            "patch" => "PATCH",
            "delete" => "DELETE",
            _ => return None,
        };
        let wide = if access.namespace.is_empty() { "cluster" } else { "namespace" };
        Some(Self { verb, scope: if verb == "LIST" { wide } else { "resource" } })
    }
}

#[derive(Clone)]
pub struct Metrics {
    requests: Family<Answered, Counter>,
    durations: Family<Served, Histogram, fn() -> Histogram>,
    indicator: Family<Measured, Histogram, fn() -> Histogram>,
    under_way: [Gauge; 2],
}

/// Counts a request until its answer begins, or its client gives up.
struct UnderWay<'a>(&'a Gauge);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub fn new(process: &Process) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(SECONDS);
        let under_way = Family::<[(&str, &str); 1], Gauge>::default();
        let under_way = process.register("apiserver_current_inflight_requests", "Requests not answered yet", under_way);
        Self {
            under_way: ["mutating", "readOnly"].map(|kind| under_way.get_or_create(&[("request_kind", kind)]).clone()),
            requests: process.register("apiserver_request", "Requests that were answered", Family::default()),
            indicator: process.register(
                "apiserver_request_sli_duration_seconds",
                "The time until an answer began, where that has an objective",
                Family::new_with_constructor(histogram),
            ),
            durations: process.register(
                "apiserver_request_duration_seconds",
                "The time until an answer began",
                Family::new_with_constructor(histogram),
            ),
        }
    }
}

pub async fn observe(State(metrics): State<Metrics>, request: Request, next: Next) -> Response {
    let (access, start) = (known::<Arc<Access>>(&request).clone(), Instant::now());
    let span = tracing::debug_span!("request", verb = access.verb, path = access.path);
    let encoding = Format::negotiate(request.headers(), &[]).unwrap_or_default().encoding;
    let asks_for_fence = request.headers().contains_key(fence::HEADER);
    let under_way = UnderWay(&metrics.under_way[usize::from(request.method().is_safe())]);
    under_way.0.inc();
    let mut response = next.run(request).instrument(span.clone()).await;

    let served = response.extensions().get().copied().unwrap_or_default();
    if let Some(error) = response.extensions_mut().remove::<Error>() {
        span.in_scope(|| explain(&error, encoding, &mut response));
    }
    let code = response.status().as_u16();
    tracing::debug!(parent: &span, code, "answered");
    metrics.requests.get_or_create(&Answered { code, served }).inc();
    let seconds = start.elapsed().as_secs_f64();
    metrics.durations.get_or_create(&served).observe(seconds);
    Measured::of(served, &access).inspect(|measured| metrics.indicator.get_or_create(measured).observe(seconds));
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache, private"));
    if asks_for_fence {
        response.headers_mut().insert(fence::HEADER, HeaderValue::from_static(fence::ENFORCED));
    }
    response
}

fn explain(error: &Error, encoding: Encoding, response: &mut Response) {
    let code = StatusCode::from_u16(error.code() as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if error.0.reason == "InternalError" {
        tracing::warn!(%error, "a request failed");
    }
    let earlier = std::mem::replace(response, encoding.reply(code, &*error.0));
    response.headers_mut().extend(earlier.into_parts().0.headers);
    if let Some(seconds @ 1..) = error.0.details.as_ref().map(|details| details.retry_after_seconds) {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
}
