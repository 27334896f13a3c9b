//! The proxy between real sockets on loopback.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::table::{Action, Backend, Port, Route, Share};

static LARGE: [u8; 4 << 20] = [0; _];

/// Answers with the request's head and a trailer, echoes after an upgrade, and never answers `/slow`.
/// `/large` gets [`LARGE`] instead of the head.
async fn backend() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let answer = async |request: Request<Incoming>| {
        if request.uri().path() == "/slow" {
            std::future::pending::<()>().await;
        }
        let is_upgrade = request.headers().contains_key("upgrade");
        let content = match request.uri().path() {
            "/large" => Bytes::from_static(&LARGE),
            _ => format!("{request:?}").into(),
        };
        tokio::spawn(async {
            let Ok(stream) = hyper::upgrade::on(request).await else { return };
            let (mut from, mut to) = tokio::io::split(TokioIo::new(stream));
            _ = tokio::io::copy(&mut from, &mut to).await;
        });
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        let body = Full::new(content).with_trailers(async { Some(Ok(trailers)) });
        Response::builder().status(if is_upgrade { 101 } else { 200 }).body(body)
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
            tokio::spawn(async move {
                builder.serve_connection_with_upgrades(TokioIo::new(stream), service_fn(answer)).await
            });
        }
    });
    address
}

fn table(endpoints: &[SocketAddr], speaks_http2: bool, timeout: Option<Duration>) -> Table {
    let share = Share {
        weight: 1,
        changes: Default::default(),
        backend: Ok(Backend { endpoints: endpoints.into(), speaks_http2 }),
    };
    let (mut port, then) = (Port::default(), Action { shares: vec![share], timeout, ..Action::default() });
    port.routes.entry("a.test").or_default().push(Route {
        when: Arc::default(),
        then: Arc::new(then),
        is_shallow: false,
    });
    Table::from([(80, port)])
}

async fn connect(proxy: &mut Proxy, table: Table) -> TcpStream {
    TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.serve(table).await.unwrap()[&80])).await.unwrap()
}

fn proxy() -> Proxy {
    Proxy::new(Ipv4Addr::LOCALHOST, Answers::default())
}

#[tokio::test]
async fn each_request_gets_its_answer() {
    let (mut proxy, live, dead) = (proxy(), backend().await, SocketAddr::from((Ipv4Addr::LOCALHOST, 1)));
    let usual = "/ HTTP/1.1\r\nhost: A.test:80";
    for (endpoints, timeout, request, expected) in [
        (&[dead, live][..], None, usual, "200 OK"),
        (
            &[live],
            None,
            "/ HTTP/1.1\r\nhost: a.test\r\nx-forwarded-for: 192.0.2.1",
            r#""x-forwarded-for": "127.0.0.1""#,
        ),
        (&[live], None, "/ HTTP/1.1\r\nhost: a.test\r\nupgrade: h2c", "200 OK"),
        (&[live], None, "/ HTTP/1.1\r\nhost: b.test", "404"),
        (&[live], None, "/ HTTP/1.1\r\nhost: a.test\r\nhost: b.test", "400"),
        (&[live], None, "/a/%2E./b HTTP/1.1\r\nhost: a.test", "400"),
        (&[dead], None, usual, "502"),
        (&[], None, usual, "503"),
        (&[live], Some(Duration::from_millis(1)), "/slow HTTP/1.1\r\nhost: a.test", "504"),
    ] {
        let (mut stream, mut answer) = (connect(&mut proxy, table(endpoints, false, timeout)).await, String::new());
        stream.write_all(format!("GET {request}\r\nconnection: close\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        assert!(answer.contains(expected), "{request}: {answer}");
    }
}

#[tokio::test]
async fn a_websocket_outlasts_its_route() {
    let (mut proxy, mut answer) = (proxy(), Vec::new());
    let mut stream = connect(&mut proxy, table(&[backend().await], false, None)).await;
    stream
        .write_all(b"GET / HTTP/1.1\r\nhost: a.test\r\nconnection: Upgrade\r\nupgrade: websocket\r\n\r\n")
        .await
        .unwrap();
    while !answer.ends_with(b"\r\n\r\n") {
        answer.push(stream.read_u8().await.unwrap());
    }
    assert!(answer.starts_with(b"HTTP/1.1 101"));
    proxy.serve(Table::new()).await.unwrap();
    stream.write_u32(7).await.unwrap();
    assert_eq!(stream.read_u32().await.unwrap(), 7);
}

#[tokio::test]
async fn http2_passes_with_its_trailers_and_one_connection_follows_a_new_table() {
    let (mut proxy, live) = (proxy(), backend().await);
    let stream = TokioIo::new(connect(&mut proxy, table(&[live], true, None)).await);
    let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let mut ask = async || {
        let request =
            Request::post("http://a.test/").header("te", "trailers").header("cookie", "a=1").header("cookie", "b=2");
        let body =
            sender.send_request(request.body(Full::new(Bytes::new())).unwrap()).await.unwrap().collect().await.unwrap();
        (body.trailers().is_some(), String::from_utf8(body.to_bytes().into()).unwrap())
    };
    let (has_trailers, head) = ask().await;
    assert!(has_trailers && head.contains("HTTP/2.0") && head.contains("trailers"), "{head}");
    proxy.serve(table(&[live], false, None)).await.unwrap();
    let (_, head) = ask().await;
    assert!(head.contains("HTTP/1.1") && head.contains("a=1; b=2"), "{head}");
}

#[tokio::test]
async fn clients_that_do_not_read_hold_up_no_other_on_the_backends_connection() {
    let (mut proxy, live) = (proxy(), backend().await);
    let mut answers = Vec::new();
    for _ in 0..16 {
        let stream = TokioIo::new(connect(&mut proxy, table(&[live], true, None)).await);
        let mut builder = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
        let (mut sender, connection) = builder.initial_stream_window_size(1 << 16).handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let request = Request::get("http://a.test/large").body(Full::new(Bytes::new())).unwrap();
        answers.push(sender.send_request(request).await.unwrap());
    }
    let last = tokio::time::timeout(Duration::from_mins(1), answers.pop().unwrap().collect());
    assert_eq!(last.await.unwrap().unwrap().to_bytes().len(), LARGE.len());
}
