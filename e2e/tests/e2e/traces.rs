//! Traces reach a collector, and follow a request from one program to the next.

use std::sync::{Arc, Mutex};

use keelson_e2e::{IMAGE, Lab, Run, eventually_is};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

/// Each span, with the program that sent it.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

fn sender(spans: &ResourceSpans) -> Option<String> {
    let name = spans.resource.as_ref()?.attributes.iter().find(|attribute| attribute.key == "service.name")?;
    match name.value.clone()?.value? {
        Value::StringValue(name) => Some(name),
        _ => None,
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let program = sender(&batch).expect("spans name their program");
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (program.clone(), span)));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// Whether a span of `caller` is the parent of one of `callee`.
    fn saw_call(&self, caller: &str, callee: &str) -> bool {
        let spans = self.0.lock().unwrap();
        let of = |wanted| spans.iter().filter(move |(program, _)| program == wanted).map(|(_, span)| span);
        of(callee).any(|child| of(caller).any(|parent| parent.span_id == child.parent_span_id))
    }
}

#[test]
fn a_trace_runs_from_a_controller_to_the_store() {
    let (runtime, collector) = (tokio::runtime::Runtime::new().unwrap(), Collector::default());
    let _inside = runtime.enter();
    let port = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", port.local_addr().unwrap());
    runtime.spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(collector.clone()), port));

    let lab = Lab::up(&["--nodes", "0", "--otlp-endpoint", &url]);
    lab.kubectl(&["create", "deployment", "web", "--image", IMAGE]).succeeds();
    eventually_is(true, || Ok(collector.saw_call("keelson-controller-manager", "keelson-apiserver")));
    eventually_is(true, || Ok(collector.saw_call("keelson-apiserver", "keelson-store")));
}
