//! Lets in a client whose certificate or token names someone who may use this node's subresource for the path.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::StatusCode;
use http::header::AUTHORIZATION;
use keelson_api::Resource;
use keelson_api::authentication::{TokenReview, TokenReviewSpec, UserInfo};
use keelson_api::authorization::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use keelson_api::credential::KEY_DIGEST;
use keelson_process::Peer;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Refusal;
use crate::agent::Agent;

/// How long a permission outlives its withdrawal. Refusals are not kept.
const REMEMBERED: Duration = Duration::from_secs(30);
/// Beyond this many, each further client costs a review for each request.
const MAX_REMEMBERED: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Credential {
    Certificate { user: String, groups: Vec<String>, key_digest: String },
    Token(String),
}

/// A verb, and a subresource of `nodes`.
type Right = (&'static str, &'static str);

pub struct Gate {
    agent: Arc<Agent>,
    allowed: Mutex<HashMap<(Credential, Right), Instant>>,
}

fn right_for(path: &str) -> Right {
    match path.split('/').nth(1).unwrap_or_default() {
        "stats" => ("get", "stats"),
        "metrics" => ("get", "metrics"),
        "containerLogs" | "pods" => ("get", "proxy"),
        // A WebSocket opens with GET, but one who may only read must not run commands.
        _ => ("create", "proxy"),
    }
}

pub async fn check(
    State(gate): State<Arc<Gate>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let identity = peer.identity().filter(|identity| !identity.name.is_empty());
    let certified = identity.map(|it| Credential::Certificate {
        user: it.name.clone(),
        groups: it.groups.clone(),
        key_digest: it.key_digest.clone(),
    });
    let bearer = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = bearer.filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty());
    let credential = certified.or(token.map(|(_, token)| Credential::Token(token.to_owned())));
    let credential =
        credential.ok_or((StatusCode::UNAUTHORIZED, "a client certificate or a token is needed".to_owned()))?;
    gate.admit((credential, right_for(request.uri().path()))).await?;
    Ok(next.run(request).await)
}

impl Gate {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self { agent, allowed: Mutex::default() }
    }

    async fn admit(&self, question: (Credential, Right)) -> Result<(), Refusal> {
        if self.allowed.lock().get(&question).is_some_and(|since| since.elapsed() < REMEMBERED) {
            return Ok(());
        }
        self.authorize(self.authenticate(question.0.clone()).await?, question.1).await?;
        let mut allowed = self.allowed.lock();
        allowed.retain(|_, since| since.elapsed() < REMEMBERED);
        if allowed.len() < MAX_REMEMBERED {
            allowed.insert(question, Instant::now());
        }
        Ok(())
    }

    async fn authenticate(&self, credential: Credential) -> Result<UserInfo, Refusal> {
        match credential {
            Credential::Certificate { user, mut groups, key_digest } => {
                groups.push("system:authenticated".to_owned());
                // The API server knows which keys have been revoked.
                let extra = [(KEY_DIGEST.to_owned(), vec![key_digest])].into();
                Ok(UserInfo { username: user, groups, extra, ..UserInfo::default() })
            }
            Credential::Token(token) => {
                let spec = TokenReviewSpec { token, ..TokenReviewSpec::default() };
                let status = self.review(TokenReview { spec, ..Default::default() }).await?.status;
                status
                    .authenticated
                    .then_some(status.user)
                    .ok_or((StatusCode::UNAUTHORIZED, "the token is not valid".to_owned()))
            }
        }
    }

    async fn authorize(&self, user: UserInfo, (verb, subresource): Right) -> Result<(), Refusal> {
        let refusal =
            format!("Forbidden (user={}, verb={verb}, resource=nodes, subresource={subresource})", user.username);
        let attributes = ResourceAttributes {
            verb: verb.to_owned(),
            version: "v1".to_owned(),
            resource: "nodes".to_owned(),
            subresource: subresource.to_owned(),
            name: self.agent.options.node_name.clone(),
            ..ResourceAttributes::default()
        };
        let UserInfo { username: user, uid, groups, extra } = user;
        let spec = SubjectAccessReviewSpec {
            user,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes.into()),
            ..Default::default()
        };
        let status = self.review(SubjectAccessReview { spec, ..Default::default() }).await?.status;
        status.allowed.then_some(()).ok_or((StatusCode::FORBIDDEN, refusal))
    }

    async fn review<K: Resource>(&self, review: K) -> Result<K, Refusal> {
        let answer = self.agent.client.api().create(&review).await;
        answer.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("cannot review access: {error}")))
    }
}
