//! Sends a request, and repeats it only where that cannot apply it twice.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, RETRY_AFTER, USER_AGENT};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::meta::PartialObjectMetadata;
use keelson_api::{Resource, fence};
use tokio::io::DuplexStream;
use tokio::time::{sleep, timeout};

use crate::credential::{Credential, Issuer};
use crate::election::Mandate;
use crate::error::with_causes;
use crate::transport::{Servers, Stream, Transport};
use crate::{Api, ApiResource, Config, ConfigError, Error, Key, Request, Result, ResultExt};

/// A larger answer is an error. A page of a list is the largest that we ask for.
const MAX_BODY_BYTES: usize = 1 << 30;
/// How often one request obeys a server that says "too many requests", and the longest pause that it accepts.
const MAX_PAUSES: usize = 5;
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// The question whether a server enforces the fence needs no store.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(2);
const FENCE: HeaderName = HeaderName::from_static(fence::HEADER);

/// Cheap to clone. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
    for_tokens: Arc<Transport>,
    credential: Option<Arc<Credential>>,
    user_agent: HeaderValue,
    /// If there is one, writes need it.
    mandate: Option<Mandate>,
}

/// An answer whose body is still to come.
pub(crate) struct Answer {
    pub http: http::Response<Incoming>,
    pub stream: Stream,
}

impl Client {
    /// Connects at the first request. The API server records `program` as the manager of the fields that we write.
    pub fn new(config: Config, program: &str) -> Result<Self, ConfigError> {
        Self::of(Servers::fixed(config.servers.clone())?, config, program)
    }

    /// Uses the servers that a file lists, one on each line, instead of those of `config`.
    pub fn following(servers: &Path, config: Config, program: &str) -> Result<Self, ConfigError> {
        Self::of(Servers::following(servers)?, config, program)
    }

    fn of(servers: Servers, config: Config, program: &str) -> Result<Self, ConfigError> {
        let user_agent = HeaderValue::try_from(format!("{program}/{}", env!("CARGO_PKG_VERSION")))
            .map_err(|_| ConfigError::Invalid(format!("{program:?} cannot be a program's name")))?;
        if let Some(token) = &config.token {
            token.read()?;
        }
        let credential = config.token.clone().map(|token| Arc::new(Credential::new(Issuer::Given(token))));
        let [transport, for_tokens] = Transport::pair(servers, &config)?.map(Arc::new);
        Ok(Self { transport, for_tokens, credential, user_agent, mandate: None })
    }

    /// A client of a server in this process, such as a simulated one. It speaks HTTP/2 over each pipe that `dial` gives.
    pub fn in_process(dial: impl Fn() -> DuplexStream + Send + Sync + 'static) -> Self {
        let [transport, for_tokens] = Transport::in_process(Arc::new(dial)).map(Arc::new);
        Self { transport, for_tokens, credential: None, user_agent: HeaderValue::from_static("keelson"), mandate: None }
    }

    /// A client that acts as a service account, which this one creates if need be and gets the tokens for.
    pub fn as_service_account(&self, account: Key) -> Self {
        let credential = Credential::new(Issuer::ServiceAccount { minter: self.clone(), account });
        Self { transport: self.for_tokens.clone(), credential: Some(Arc::new(credential)), ..self.clone() }
    }

    pub(crate) fn under(&self, mandate: Mandate) -> Self {
        Self { mandate: Some(mandate), ..self.clone() }
    }

    /// Creates a definition, unless there is one of its name, and says whether that is established.
    pub async fn define(&self, definition: &CustomResourceDefinition) -> Result<bool> {
        let api = self.api::<CustomResourceDefinition>();
        match api.get(&Key::of(definition)).await.optional()? {
            Some(found) => {
                Ok(found.status.conditions.iter().any(|it| it.r#type == "Established" && it.status == "True"))
            }
            None => api.ensure(definition).await.map(|()| false),
        }
    }

    pub fn api<K: Resource>(&self) -> Api<K> {
        Api::new(self.clone(), K::TYPE.into())
    }

    /// The verbs of any resource, custom ones too, answered with metadata only.
    pub fn metadata(&self, resource: ApiResource) -> Api<PartialObjectMetadata> {
        Api::new(self.clone(), resource)
    }

    /// The verbs of a custom resource, whose `spec` and `status` stay JSON. Write to it with patches.
    pub fn custom(&self, resource: ApiResource) -> Api<keelson_api::meta::Unstructured> {
        Api::new(self.clone(), resource)
    }

    /// The body of a successful answer.
    pub async fn send(&self, request: &Request) -> Result<Bytes> {
        self.open(request).await?.body(request.timeout).await
    }

    /// A successful answer, from whichever server gives one. Boxed, because getting a token is a request too.
    pub(crate) fn open<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Answer>> {
        async move {
            let mut pauses = 0..MAX_PAUSES;
            let mut renewable = self.credential.as_ref();
            loop {
                let answer = self.reach(request).await?;
                let (code, pause) = (answer.http.status(), answer.pause());
                if code.is_success() {
                    return Ok(answer);
                }
                let error = Error::from_answer(code, &answer.body(request.timeout).await?);
                match code {
                    StatusCode::TOO_MANY_REQUESTS => sleep(pauses.next().and(pause).ok_or(error)?).await,
                    StatusCode::UNAUTHORIZED => renewable.take().ok_or(error)?.forget().await,
                    _ => return Err(error),
                }
            }
        }
        .boxed()
    }

    /// The first answer of any server.
    async fn reach(&self, request: &Request) -> Result<Answer> {
        let mut moves = 0..self.transport.servers();
        loop {
            match self.attempt(request, self.transport.stream().await?).await? {
                Err(error) if (request.is_read() || !error.may_have_applied()) && moves.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    /// The outer error would be the same on any server. The inner one is this server's.
    async fn attempt(&self, request: &Request, stream: Stream) -> Result<Result<Answer>> {
        let mut http = keelson_process::with_trace(request.to_http(&stream.server)?);
        self.authenticate(&mut http).await?;
        let Some(mandate) = self.mandate.as_ref().filter(|_| !request.is_read()) else {
            return Ok(self.exchange(http, stream, request.timeout).await);
        };
        let is_fenced = mandate.is_fenced()
            && match self.enforces_fence(&stream).await {
                Ok(answer) => answer,
                Err(error) => return Ok(Err(error)),
            };
        let term = mandate.permit(is_fenced)?;
        http.headers_mut().extend(term.clone().map(|term| (FENCE, term)));
        let outcome = self.exchange(http, stream, request.timeout).await;
        // A server that was frozen could carry the write out after our caller has looked for it, and made it again.
        let is_stray = match &outcome {
            Ok(answer) => answer.http.status() == StatusCode::GATEWAY_TIMEOUT,
            Err(error) => error.may_have_applied(),
        };
        if let Some(term) = term.filter(|_| is_fenced && is_stray) {
            mandate.outlive(&term).await;
        }
        Ok(outcome)
    }

    async fn authenticate(&self, http: &mut http::Request<Full<Bytes>>) -> Result<()> {
        if let Some(credential) = &self.credential {
            http.headers_mut().insert(AUTHORIZATION, credential.header().await?);
        }
        Ok(())
    }

    /// Whether the server in use enforces the fence.
    pub(crate) async fn is_fenced(&self) -> Result<bool> {
        self.enforces_fence(&self.transport.stream().await?).await
    }

    /// Asks once for each connection.
    async fn enforces_fence(&self, stream: &Stream) -> Result<bool> {
        if let Some(known) = stream.is_fenced.get() {
            return Ok(*known);
        }
        let mut question = Request::get("/livez").to_http(&stream.server)?;
        question.headers_mut().insert(FENCE, HeaderValue::from_static(fence::QUESTION));
        // Upstream's server hangs up after a request from nobody that it knows.
        self.authenticate(&mut question).await?;
        let answer = self.exchange(question, stream.clone(), QUESTION_TIMEOUT).await;
        let answer = answer.map_err(|error| Error::NotSent(error.to_string()))?;
        if let (StatusCode::UNAUTHORIZED, Some(credential)) = (answer.http.status(), &self.credential) {
            credential.forget().await;
        }
        Ok(*stream.is_fenced.get_or_init(|| answer.http.headers().get(FENCE).is_some_and(|it| it == fence::ENFORCED)))
    }

    async fn exchange(
        &self,
        mut http: http::Request<Full<Bytes>>,
        mut stream: Stream,
        limit: Duration,
    ) -> Result<Answer> {
        http.headers_mut().insert(USER_AGENT, self.user_agent.clone());
        let outcome = timeout(limit, stream.sender.try_send_request(http)).await;
        // A server that is cut off from its store still answers pings, so its failures must move us too.
        match &outcome {
            Ok(Ok(http)) if !http.status().is_server_error() => {}
            Ok(_) => self.transport.leave(&stream),
            Err(_) => self.transport.abandon(&stream),
        }
        let server = &stream.server;
        match outcome {
            Ok(Ok(http)) => Ok(Answer { http, stream }),
            Ok(Err(mut failure)) => {
                let kind = if failure.take_message().is_some() { Error::NotSent } else { Error::Unanswered };
                Err(kind(format!("{server}: {}", with_causes(&failure.into_error()))))
            }
            Err(_) => Err(Error::Unanswered(format!("{server} did not answer within {limit:?}"))),
        }
    }
}

impl Answer {
    fn pause(&self) -> Option<Duration> {
        let seconds = self.http.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
        Some(Duration::from_secs(seconds).min(MAX_PAUSE))
    }

    async fn body(self, limit: Duration) -> Result<Bytes> {
        let broken = |why: String| Error::Unanswered(format!("the answer of {} broke off: {why}", self.stream.server));
        match timeout(limit, Limited::new(self.http.into_body(), MAX_BODY_BYTES).collect()).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) => Err(broken(with_causes(&*error))),
            Err(_) => Err(broken(format!("not done within {limit:?}"))),
        }
    }
}
