//! Which server gets a request, and when one is sent again.

use std::time::Duration;

use axum::body::Body;
use http::StatusCode;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use keelson_api::core::ConfigMap;
use keelson_client::{Client, Config, Error, Query, Token};
use tokio::net::{TcpListener, TcpSocket};
use tokio::{join, time};

use crate::server::{Call, Scripted, client, config, url};
use crate::{key, object, prices};

/// It holds a port, and refuses connections.
fn closed_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// Takes the next request, and moves the clock past its time limit.
async fn ignore(server: &mut Scripted) -> Call {
    let call = server.expect("").await;
    time::pause();
    time::advance(Duration::from_secs(31)).await;
    time::resume();
    call
}

#[tokio::test]
async fn a_write_gets_past_a_dead_server_and_a_frozen_one() {
    let (dead, frozen) = (closed_port(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let mut live = Scripted::start().await;
    let api = client(&[&url(dead.local_addr().unwrap()), &url(frozen.local_addr().unwrap()), &live.url]).api();
    let prices = prices();
    let (created, ()) = join!(api.create(&prices), async { live.expect("POST").await.echo() });
    assert_eq!(created.unwrap(), prices);
}

#[tokio::test]
async fn when_no_server_is_reached_the_error_names_each() {
    let ports = [closed_port(), closed_port()];
    let [first, second] = ports.each_ref().map(|port| url(port.local_addr().unwrap()));
    let error = client(&[&first, &second]).api().create(&prices()).await.unwrap_err();
    assert!(!error.may_have_applied());
    assert!([first, second].iter().all(|server| error.to_string().contains(&server.to_string())), "{error}");
}

#[tokio::test]
async fn an_unanswered_write_is_not_sent_again() {
    let (mut first, second) = (Scripted::start().await, Scripted::start().await);
    let api = client(&[&first.url, &second.url]).api();
    let prices = prices();
    let (created, _held) = join!(api.create(&prices), ignore(&mut first));
    assert!(matches!(created, Err(Error::Unanswered(_))), "{created:?}");
    assert!(first.is_idle() && second.is_idle());
}

#[tokio::test]
async fn an_unanswered_read_goes_to_the_next_server() {
    let (mut first, mut second) = (Scripted::start().await, Scripted::start().await);
    let api = client(&[&first.url, &second.url]).api::<ConfigMap>();
    let key = key();
    let (read, _held, ()) =
        join!(api.get(&key), ignore(&mut first), async { second.expect("GET").await.answer(object("prices", 7)) });
    assert_eq!(read.unwrap().metadata.resource_version, "7");
}

#[tokio::test]
async fn a_watch_leaves_a_server_that_lets_a_request_time_out() {
    let (mut first, second) = (Scripted::start().await, Scripted::start().await);
    let (api, all, prices) = (client(&[&first.url, &second.url]).api(), Query::all(), prices());
    let endless = Body::from_stream(futures::stream::pending::<std::io::Result<String>>());
    let (watch, ()) = join!(api.watch(&all, "1"), async { first.expect("watch").await.respond(endless) });
    let hasty = api.with_timeout(Duration::from_millis(1));
    hasty.create(&prices).await.unwrap_err();
    assert_eq!(time::timeout(Duration::from_secs(60), watch.unwrap().next()).await.unwrap().unwrap(), None);
}

#[tokio::test]
async fn a_server_that_fails_is_left_and_one_that_refuses_is_not() {
    let (mut first, mut second) = (Scripted::start().await, Scripted::start().await);
    let (api, prices) = (client(&[&first.url, &second.url]).api(), prices());
    for (code, may_have_applied) in [(StatusCode::FORBIDDEN, false), (StatusCode::SERVICE_UNAVAILABLE, true)] {
        let (created, ()) = join!(api.create(&prices), async { first.expect("POST").await.refuse(code) });
        assert_eq!(created.unwrap_err().may_have_applied(), may_have_applied);
    }
    let (created, ()) = join!(api.create(&prices), async { second.expect("POST").await.echo() });
    assert_eq!(created.unwrap(), prices);
}

#[tokio::test]
async fn a_busy_server_is_asked_again_but_not_for_ever() {
    let mut server = Scripted::start().await;
    let (api, prices) = (client(&[&server.url]).api(), prices());
    let stay_busy = async {
        for _ in 0..6 {
            server.expect("POST").await.respond((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "0")]));
        }
    };
    let (created, ()) = join!(api.create(&prices), stay_busy);
    assert_eq!(created.unwrap_err().code(), Some(429));
}

#[tokio::test]
async fn a_refused_token_is_read_again_once() {
    let (mut server, folder) = (Scripted::start().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("token");
    let config = Config { token: Some(Token::File(file.clone())), ..config(&[&server.url]) };
    assert!(Client::new(config.clone(), "test").is_err_and(|error| error.to_string().starts_with("cannot read")));

    std::fs::write(&file, "\u{feff}old\r\n").unwrap();
    let (api, prices) = (Client::new(config, "test").unwrap().api(), prices());
    let refuse_both = async {
        for expected in ["Bearer old", "Bearer new"] {
            let call = server.expect("POST").await;
            assert_eq!(call.headers[AUTHORIZATION], expected);
            std::fs::write(&file, "new").unwrap();
            call.refuse(StatusCode::UNAUTHORIZED);
        }
    };
    let (created, ()) = join!(api.create(&prices), refuse_both);
    assert_eq!(created.unwrap_err().code(), Some(401));
}
