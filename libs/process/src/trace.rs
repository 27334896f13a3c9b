//! Carries a trace from one process to the next, in W3C's `traceparent` header.

use http::{HeaderMap, HeaderName, Request};
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry_sdk::propagation::TraceContextPropagator;

/// Names the current span in an outgoing request. Without a trace it adds nothing.
pub fn with_trace<B>(mut request: Request<B>) -> Request<B> {
    TraceContextPropagator::new().inject(&mut Outgoing(request.headers_mut()));
    request
}

/// The caller's span, which becomes the parent of those that serve its request.
pub(crate) fn caller(headers: &HeaderMap) -> Context {
    TraceContextPropagator::new().extract_with_context(&Context::new(), &Incoming(headers))
}

struct Outgoing<'a>(&'a mut HeaderMap);

impl Injector for Outgoing<'_> {
    fn set(&mut self, name: &str, value: String) {
        if let (false, Ok(name), Ok(value)) = (value.is_empty(), HeaderName::try_from(name), value.try_into()) {
            self.0.insert(name, value);
        }
    }
}

struct Incoming<'a>(&'a HeaderMap);

impl Extractor for Incoming<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed_on(traceparent: &str) -> HeaderMap {
        let incoming = Request::get("/").header("traceparent", traceparent).body(()).unwrap();
        let _current = caller(incoming.headers()).attach();
        with_trace(Request::new(())).into_parts().0.headers
    }

    #[test]
    fn only_a_valid_trace_is_passed_on() {
        let valid = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
        assert_eq!(Vec::from_iter(passed_on(valid).values()), [valid]);
        for invalid in ["", "00-what-ever-01", &valid[..40]] {
            assert!(passed_on(invalid).is_empty(), "{invalid}");
        }
    }
}
