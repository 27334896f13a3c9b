//! Picks a member of the store that answers, and leaves one that does not.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::anyhow;
use http::{Request, Uri};
use keelson_pki::{Reloading, follow_list};
use keelson_process::{Connector, SHARED_WINDOW, with_trace};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tonic::body::Body;
use tonic::transport::Endpoint;
use tonic::{Code, Response, Status};
use tower::util::MapRequest;

use crate::status::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Replaces a connection that a partition has killed. etcd hangs up on pings less than 5 s apart.
const PING_AFTER: Duration = Duration::from_secs(6);
/// A call that takes longer makes the monitor look for a better member.
const SLOW: Duration = Duration::from_millis(400);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(7);
/// How long a call goes on trying members. An election takes far less.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);

/// A connection to one member, whose calls carry the request's trace.
pub type Channel = MapRequest<tonic::transport::Channel, fn(Request<Body>) -> Request<Body>>;

pub struct Members {
    channels: Reloading<Vec<Channel>>,
    /// It only rises. The member in use is this, modulo their number.
    current: AtomicUsize,
    moved: Notify,
    /// When the member in use last showed that it is in touch with a quorum.
    proof: Mutex<Instant>,
    pub(super) slow_call: Notify,
    pub(super) is_lost: watch::Sender<bool>,
}

pub struct Answer<T> {
    pub value: T,
    /// Whether an earlier attempt may have taken effect too.
    pub repeated: bool,
}

impl Members {
    /// A `file` of URLs takes the place of `addresses`, and is followed as it changes.
    pub fn new(addresses: Vec<String>, file: Option<&Path>, tls: Arc<rustls::ClientConfig>) -> anyhow::Result<Self> {
        let channel = move |address: &str| {
            connect(address, &tls).ok_or(format!("{address} is not of the form https://HOST:PORT"))
        };
        let channels = match file {
            Some(file) => follow_list(file, channel)?,
            None => {
                let all: Result<Vec<_>, _> = addresses.iter().map(|address| channel(address)).collect();
                let all = all.map_err(|why| anyhow!("--etcd-servers: {why}"))?;
                Reloading::new(Vec::new(), move || Ok(all.clone()))?
            }
        };
        Ok(Self {
            channels,
            current: AtomicUsize::new(0),
            moved: Notify::new(),
            proof: Mutex::new(Instant::now()),
            slow_call: Notify::new(),
            is_lost: watch::Sender::new(false),
        })
    }

    /// Those that follow the member in use, beginning with that one. The file is looked at first.
    pub(super) fn all(&self) -> impl Iterator<Item = (usize, Channel)> + use<> {
        let (before, channels) = (self.channels.last(), self.channels.current());
        if !Arc::ptr_eq(&before, &channels) {
            let index = self.current.load(Relaxed);
            self.switch(index, (index + 1).next_multiple_of(channels.len()));
        }
        let first = self.current.load(Relaxed);
        (first..first + channels.len()).map(move |index| (index, channels[index % channels.len()].clone()))
    }

    pub fn current(&self) -> (usize, Channel) {
        let (index, channels) = (self.current.load(Relaxed), self.channels.last());
        (index, channels[index % channels.len()].clone())
    }

    /// Moves on from a member, unless somebody already has.
    pub fn leave(&self, index: usize) {
        self.switch(index, index + usize::from(self.channels.last().len() > 1));
    }

    pub(super) fn switch(&self, from: usize, to: usize) {
        if from != to && self.current.compare_exchange(from, to, Relaxed, Relaxed).is_ok() {
            self.moved.notify_waiters();
        }
    }

    /// Returns once another member is in use.
    pub async fn left(&self, index: usize) {
        let moved = self.moved.notified();
        if self.current.load(Relaxed) == index {
            moved.await;
        }
    }

    pub fn note_proof(&self) {
        *self.proof.lock() = Instant::now();
    }

    pub(super) fn last_proof(&self) -> Instant {
        *self.proof.lock()
    }

    /// Whether no member serves.
    pub fn is_lost(&self) -> bool {
        *self.is_lost.borrow()
    }

    pub async fn lost(&self) {
        // The sender is ours, so the wait cannot fail.
        _ = self.is_lost.subscribe().wait_for(|lost| *lost).await;
    }

    async fn attempt<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let mut call = pin!(call);
        if let Ok(answer) = timeout(SLOW, &mut call).await {
            return answer;
        }
        self.slow_call.notify_one();
        timeout(ATTEMPT_TIMEOUT, call).await.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer")))
    }

    /// Makes a call that is safe to repeat.
    pub async fn call<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<Answer<T>>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (deadline, mut repeated) = (Instant::now() + PATIENCE, false);
        loop {
            let (index, channel) = self.current();
            let failure = tokio::select! {
                biased;
                answer = self.attempt(call(channel)) => match answer {
                    Ok(response) => return Ok(Answer { value: response.into_inner(), repeated }),
                    Err(failure) => failure,
                },
                // At once, before others build on what this attempt may have written.
                () = self.left(index), if Instant::now() < deadline => {
                    repeated = true;
                    continue;
                }
            };
            if let Some(refusal) = refusal(&failure) {
                return Err(refusal);
            }
            tracing::debug!(member = index, %failure, "a call to the store failed");
            repeated |= !was_not_proposed(&failure);
            self.leave(index);
            if Instant::now() >= deadline {
                let message = format!("the store is not available: {}", failure.message());
                return Err(if repeated { Error::timeout(message) } else { Error::unavailable(message) });
            }
            sleep(PAUSE).await;
        }
    }
}

fn connect(address: &str, tls: &Arc<rustls::ClientConfig>) -> Option<Channel> {
    let address = address.parse().ok().filter(|address: &Uri| address.scheme_str() == Some("https"))?;
    // The connector adds TLS.
    let endpoint = tuned(Endpoint::from_shared(format!("http://{}", address.authority()?)).ok()?);
    Some(Channel::new(endpoint.connect_with_connector_lazy(Connector::new(tls.clone())), with_trace))
}

fn tuned(endpoint: Endpoint) -> Endpoint {
    endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PING_AFTER)
        .initial_connection_window_size(SHARED_WINDOW)
}

/// The failures that any other member would give too. etcd tells them apart by their messages.
fn refusal(failure: &Status) -> Option<Error> {
    Some(match (failure.code(), failure.message()) {
        (Code::OutOfRange, "etcdserver: mvcc: required revision has been compacted") => {
            Error::expired("The resourceVersion for the provided list is too old.")
        }
        (Code::InvalidArgument, message @ "etcdserver: request is too large") => Error::too_large(message),
        (Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded | Code::Internal, _) => {
            return None;
        }
        // With a cause it is the connection that failed, whatever code that was given.
        _ if std::error::Error::source(failure).is_some() => return None,
        (_, message) => Error::internal(format!("the store refused: {message}")),
    })
}

fn was_not_proposed(failure: &Status) -> bool {
    let mut causes = std::iter::successors(Some(failure as &dyn std::error::Error), |error| error.source());
    failure.message() == "etcdserver: no leader" || causes.any(|cause| cause.is::<tonic::ConnectError>())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use bytes::Bytes;
    use futures::{StreamExt, stream};
    use http_body_util::{BodyExt, StreamBody};
    use hyper::body::Frame;
    use hyper::server::conn::http2;
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use tokio::net::TcpListener;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_connection_outlasts_a_thousand_short_answers_that_wait_to_be_read() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Endpoint::from_shared(format!("http://{}", listener.local_addr().unwrap())).unwrap();
        tokio::spawn(async move {
            let answer = hyper::service::service_fn(|_| async {
                let message = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from("short")))]);
                Ok::<_, Infallible>(http::Response::new(StreamBody::new(message.chain(stream::pending()))))
            });
            let (socket, _) = listener.accept().await.unwrap();
            drop(listener);
            socket.set_nodelay(true).unwrap();
            let mut server = http2::Builder::new(TokioExecutor::new());
            server.max_concurrent_streams(None);
            server.serve_connection(TokioIo::new(socket), answer).await
        });

        let (channel, mut answers) = (tuned(endpoint).connect().await.unwrap(), Vec::new());
        for _ in 0..1000 {
            answers.push(channel.clone().oneshot(Request::new(Body::empty())).await.unwrap());
        }
        for mut answer in answers {
            assert_eq!(answer.frame().await.unwrap().unwrap().into_data().unwrap(), "short");
        }
    }
}
