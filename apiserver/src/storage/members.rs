//! Picks a member of the store that answers, and leaves one that does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use http::{Request, Uri};
use keelson_process::{Connector, with_trace};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tonic::body::Body;
use tonic::transport::Endpoint;
use tonic::{Code, Response, Status};
use tower::util::MapRequest;

use crate::status::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(7);
/// How long a call goes on trying members. An election takes far less.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);

/// A connection to one member, whose calls carry the request's trace.
pub type Channel = MapRequest<tonic::transport::Channel, fn(Request<Body>) -> Request<Body>>;

pub struct Members {
    channels: Vec<Channel>,
    current: AtomicUsize,
    moved: Notify,
}

pub struct Answer<T> {
    pub value: T,
    /// Whether an earlier attempt may have taken effect too.
    pub repeated: bool,
}

impl Members {
    pub fn new(addresses: &[Uri], tls: Arc<rustls::ClientConfig>) -> anyhow::Result<Self> {
        let channel = |address: &Uri| {
            let host = address.authority().filter(|_| address.scheme_str() == Some("https"));
            let host =
                host.with_context(|| format!("--etcd-servers: {address} is not of the form https://HOST:PORT"))?;
            // The connector adds TLS.
            let endpoint = Endpoint::from_shared(format!("http://{host}"))?.connect_timeout(CONNECT_TIMEOUT);
            let channel = endpoint.http2_adaptive_window(true).connect_with_connector_lazy(Connector::new(tls.clone()));
            Ok(Channel::new(channel, with_trace))
        };
        let channels = addresses.iter().map(channel).collect::<anyhow::Result<_>>()?;
        Ok(Self { channels, current: AtomicUsize::new(0), moved: Notify::new() })
    }

    pub fn current(&self) -> (usize, Channel) {
        let index = self.current.load(Relaxed);
        (index, self.channels[index].clone())
    }

    /// Moves on from a member, unless somebody already has.
    pub fn leave(&self, index: usize) {
        let next = (index + 1) % self.channels.len();
        if next != index && self.current.compare_exchange(index, next, Relaxed, Relaxed).is_ok() {
            self.moved.notify_waiters();
        }
    }

    /// Makes a call that is safe to repeat.
    pub async fn call<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<Answer<T>>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (deadline, mut repeated) = (Instant::now() + PATIENCE, false);
        loop {
            let moved = self.moved.notified();
            let (index, channel) = self.current();
            let failure = tokio::select! {
                biased;
                answer = timeout(ATTEMPT_TIMEOUT, call(channel)) => match answer {
                    Ok(Ok(response)) => return Ok(Answer { value: response.into_inner(), repeated }),
                    Ok(Err(failure)) => failure,
                    Err(_) => Status::deadline_exceeded("no answer"),
                },
                () = moved => Status::unavailable("the member fell silent"),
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
        (_, message) => Error::internal(format!("the store refused: {message}")),
    })
}

fn was_not_proposed(failure: &Status) -> bool {
    let mut causes = std::iter::successors(Some(failure as &dyn std::error::Error), |error| error.source());
    failure.message() == "etcdserver: no leader" || causes.any(|cause| cause.is::<tonic::ConnectError>())
}
