//! The API server as the controllers meet it: slow, failing and forgetful until it calms down.

mod verbs;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::response::Response;
use fastrand::Rng;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use keelson_api::meta::Status;
use keelson_api::{Message, wire};
use keelson_client::Client;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep};

use self::verbs::Request;
use crate::clock;
use crate::store::{Store, refusal};
use crate::workloads::{HANGING, REFUSED};

const PIPE_BYTES: usize = 1 << 20;
/// Shorter than any watch that a client asks for, so that its own draw decides nothing.
const WATCH_LIFETIME: Duration = Duration::from_secs(280);

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    Fails,
    AppliesAndFails,
    AppliesInSilence,
    CrashBefore,
    CrashAfter,
}

/// Each with its chance in a thousand requests.
const MISHAPS: [(Mishap, u32); 5] = [
    (Mishap::Fails, 40),
    (Mishap::AppliesAndFails, 40),
    (Mishap::AppliesInSilence, 3),
    (Mishap::CrashBefore, 4),
    (Mishap::CrashAfter, 8),
];

#[derive(Default)]
struct State {
    is_calm: bool,
    inbox: Vec<(Instant, Request, oneshot::Sender<Response>)>,
    last_write: (Duration, String),
    invalid: Option<String>,
}

#[derive(Clone)]
pub struct Server {
    store: Arc<Mutex<Store>>,
    state: Arc<Mutex<State>>,
    arrived: Arc<Notify>,
    /// The number of the manager whose writes pass the fence.
    leader: watch::Sender<u32>,
}

impl Server {
    pub fn start(store: Arc<Mutex<Store>>, random: Rng) -> Self {
        let server = Self { store, state: Arc::default(), arrived: Arc::default(), leader: watch::Sender::new(0) };
        tokio::spawn(server.clone().dispatch(random));
        server
    }

    pub fn client(&self, manager: u32) -> Client {
        let server = self.clone();
        Client::in_process(move || {
            let ((near, far), server) = (tokio::io::duplex(PIPE_BYTES), server.clone());
            let service = service_fn(move |request| server.clone().receive(manager, request));
            tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(far), service));
            near
        })
    }

    pub async fn deposed(&self, manager: u32) {
        _ = self.leader.subscribe().wait_for(|leader| *leader > manager).await;
    }

    pub fn calm_down(&self) {
        let mut state = self.state.lock();
        (state.is_calm, state.last_write.0) = (true, clock::elapsed());
    }

    /// When a controller last tried to write, and what. Events, tokens and the bad workloads aside.
    pub fn last_write(&self) -> (Duration, String) {
        self.state.lock().last_write.clone()
    }

    pub fn invalid(&self) -> Option<String> {
        self.state.lock().invalid.clone()
    }

    async fn receive(self, manager: u32, request: hyper::Request<Incoming>) -> anyhow::Result<Response> {
        let (head, body) = request.into_parts();
        let request = Request::new(manager, &head, to_bytes(Body::new(body), usize::MAX).await?);
        if let Some(answer) = request.routine(&self.store.lock()) {
            return Ok(Response::new(answer.to_string().into()));
        }
        let (reply, answer) = oneshot::channel();
        self.state.lock().inbox.push((Instant::now(), request, reply));
        self.arrived.notify_one();
        Ok(answer.await?)
    }

    /// The runtime wakes the tasks of one instant in an order of its own, so their requests are sorted before any draw.
    async fn dispatch(self, mut random: Rng) {
        loop {
            self.arrived.notified().await;
            sleep(Duration::from_millis(1)).await;
            let mut due: Vec<_> = self.state.lock().inbox.extract_if(.., |(at, ..)| *at < Instant::now()).collect();
            due.sort_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));
            for (_, request, reply) in due {
                let serving = self.clone().serve(request, random.fork());
                tokio::spawn(async move { _ = reply.send(serving.await) });
            }
        }
    }

    /// Mostly a moment, and now and then up to `longest`.
    fn delay(&self, random: &mut Rng, longest: u64) -> Duration {
        let is_slow = random.u32(..8) == 0 && !self.state.lock().is_calm;
        Duration::from_millis(random.u64(1..if is_slow { longest } else { 20 }))
    }

    fn mishap(&self, random: &mut Rng) -> Option<Mishap> {
        let mut thousand = MISHAPS.into_iter().flat_map(|(mishap, chance)| (0..chance).map(move |_| mishap));
        thousand.nth(random.usize(..1000)).filter(|_| !self.state.lock().is_calm)
    }

    async fn serve(self, request: Request, mut random: Rng) -> Response {
        let (mishap, unavailable) = (self.mishap(&mut random), || refusal(500, "InternalError", "", "no store".into()));
        sleep(self.delay(&mut random, 1000)).await;
        let crash_at = |point| {
            if mishap == Some(point) && request.is_write() {
                self.leader.send_modify(|leader| *leader = (request.manager + 1).max(*leader));
            }
        };
        crash_at(Mishap::CrashBefore);
        let outcome = match request.watched_from() {
            _ if mishap == Some(Mishap::Fails) => Err(unavailable()),
            Some(version) => return Response::new(self.watch(request.plural, version, random)),
            None if request.is_write() => self.write(&request).await,
            None => request.read(&self.store.lock()),
        };
        crash_at(Mishap::CrashAfter);
        sleep(self.delay(&mut random, 1000)).await;
        match (mishap, outcome) {
            (Some(Mishap::AppliesInSilence), _) => std::future::pending().await,
            (Some(Mishap::AppliesAndFails), _) => failure(&unavailable()),
            (_, Err(status)) => failure(&status),
            (_, Ok(body)) => Response::new(body.into()),
        }
    }

    async fn write(&self, request: &Request) -> Result<Vec<u8>, Box<Status>> {
        if *self.leader.borrow() != request.manager {
            return Err(refusal(403, "Forbidden", "", "the term is over".into()));
        }
        if request.makes_pod_of(REFUSED) {
            return Err(refusal(403, "Forbidden", "", "the quota is used up".into()));
        }
        if request.makes_pod_of(HANGING) {
            std::future::pending::<()>().await;
        }
        let (outcome, mut state) = (request.write(&mut self.store.lock()), self.state.lock());
        state.last_write = (clock::elapsed(), request.to_string());
        if let Some(status) = outcome.as_ref().err().filter(|status| status.code == 422) {
            state.invalid.get_or_insert(format!("{request}: {}", status.message));
        }
        outcome.map(|object| wire::encode(&*object))
    }

    /// It lags, at times by more than a writer waits for it, and it may break off or lose its history.
    fn watch(self, plural: String, seen: usize, random: Rng) -> Body {
        let (end, changed) = (Instant::now() + WATCH_LIFETIME, self.store.lock().changed.clone());
        let next = move |(mut seen, mut random): (usize, Rng)| {
            let (server, plural, changed) = (self.clone(), plural.clone(), changed.clone());
            async move {
                while server.store.lock().history[seen..].iter().all(|change| change.plural != plural) {
                    seen = server.store.lock().history.len();
                    tokio::time::timeout_at(end, changed.notified()).await.ok()?;
                }
                let (reached, longest) = (server.store.lock().history.len(), [1500, 3000, 14000][random.usize(..3)]);
                sleep(server.delay(&mut random, longest)).await;
                let frames = match server.mishap(&mut random) {
                    Some(Mishap::CrashAfter) => return None,
                    Some(Mishap::CrashBefore) => {
                        wire::watch_frame("ERROR", &refusal(410, "Expired", "", String::new()).to_json())
                    }
                    _ => {
                        let store = server.store.lock();
                        let news = store.history[seen..reached].iter().filter(|change| change.plural == plural);
                        Vec::from_iter(news.map(|change| wire::watch_frame(change.verb(), &change.json))).concat()
                    }
                };
                Some((Ok::<_, Infallible>(Bytes::from(frames)), (reached, random)))
            }
        };
        Body::from_stream(futures::stream::unfold((seen, random), next))
    }
}

fn failure(status: &Status) -> Response {
    Response::builder().status(status.code as u16).body(status.to_json().into()).unwrap()
}
