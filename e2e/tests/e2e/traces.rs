//! Traces reach a collector, and follow a change through all programs.

use std::fs::File;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use keelson_e2e::{IMAGE, Lab, Run, eventually_is};
use nix::sched::{CloneFlags, setns};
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
    /// The programs and spans that lead to a container's start, from the first on.
    fn ancestry(&self) -> Vec<(String, Span)> {
        let spans = self.0.lock().unwrap();
        let last = spans.iter().find(|(_, span)| span.name == "start container");
        let parent = |(_, child): &&(String, Span)| spans.iter().find(|(_, span)| span.span_id == child.parent_span_id);
        Vec::from_iter(std::iter::successors(last, parent).cloned()).into_iter().rev().collect()
    }

    fn has(&self, trace: &[u8], program: &str, name: &str) -> bool {
        self.0.lock().unwrap().iter().any(|(own, span)| own == program && span.name == name && span.trace_id == trace)
    }
}

#[test]
fn one_trace_follows_a_deployment_to_its_container() {
    let (runtime, collector) = (tokio::runtime::Runtime::new().unwrap(), Collector::default());
    let lab = Lab::with_nodes(&["--nodes", "1", "--otlp-endpoint", "http://10.200.0.1:4317"]);
    let network = File::open(format!("/proc/{}/ns/net", lab.pids()["apiserver-1"])).unwrap();
    let listen = move || setns(network, CloneFlags::CLONE_NEWNET).map(|()| TcpListener::bind("0.0.0.0:4317").unwrap());
    let (port, _inside) = (std::thread::spawn(listen).join().unwrap().unwrap(), runtime.enter());
    port.set_nonblocking(true).unwrap();
    let port = TcpIncoming::from(tokio::net::TcpListener::from_std(port).unwrap());
    runtime.spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(collector.clone()), port));

    let manifest =
        lab.kubectl(&["create", "deployment", "web", "--image", IMAGE, "--dry-run=client", "-o=yaml"]).succeeds();
    lab.kubectl(&["create", "-f", "-"]).input(&manifest).succeeds();
    let programs = || {
        let mut programs =
            Vec::from_iter(collector.ancestry().into_iter().map(|(program, _)| program.replace("keelson-", "")));
        programs.dedup();
        programs.join(" ")
    };
    let expected = "apiserver controller-manager apiserver controller-manager apiserver nodeagent";
    eventually_is(true, || Ok(programs().ends_with(expected)));
    let trace = &collector.ancestry()[0].1.trace_id;
    eventually_is(true, || {
        Ok(collector.has(trace, "keelson-store", "raft") && collector.has(trace, "keelson-scheduler", "bind"))
    });

    let drawn = lab.keelson(&["trace", "deployment/web"]).succeeds();
    for part in ["store-1", "apiserver-1", "controller-manager-1", "scheduler-1", "node-1.nodeagent", "█"] {
        assert!(drawn.contains(part), "{drawn}");
    }
    let mark = || lab.field("deployment/web", r".metadata.annotations.keelson\.dev/trace").unwrap();
    let before = mark();
    lab.kubectl(&["label", "deployment/web", "a=b"]).succeeds();
    assert_eq!(mark(), before);
    lab.kubectl(&["scale", "deployment/web", "--replicas=0"]).succeeds();
    assert_ne!(mark()[..32], before[..32]);
}

#[test]
fn without_tracing_objects_carry_nothing() {
    let lab = Lab::without_nodes();
    lab.kubectl(&["create", "deployment", "web", "--image", IMAGE]).succeeds();
    eventually_is("Pending", || lab.field("pods", ".items[0].status.phase"));
    assert!(!lab.get(&["deployments,replicasets,pods"]).to_string().contains("keelson.dev/trace"));
    lab.keelson(&["trace", "deployment/web"]).fails_with("needs --tracing");
}
