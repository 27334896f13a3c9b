//! Lets in a client whose certificate names someone who may use `nodes/proxy` of this node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::StatusCode;
use keelson_api::authorization::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use keelson_pki::Identity;
use keelson_process::Peer;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Refusal;
use crate::agent::Agent;

/// How long a permission outlives its withdrawal. Refusals are not kept.
const REMEMBERED: Duration = Duration::from_secs(30);
/// Beyond this many, each further client costs a review for each request.
const MAX_REMEMBERED: usize = 256;

/// A user, the user's groups and a verb.
type Question = (String, Vec<String>, &'static str);

pub struct Gate {
    agent: Arc<Agent>,
    allowed: Mutex<HashMap<Question, Instant>>,
}

pub async fn check(
    State(gate): State<Arc<Gate>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let identity = peer.identity().filter(|identity| !identity.name.is_empty());
    let identity = identity.ok_or((StatusCode::UNAUTHORIZED, "a client certificate is needed".to_owned()))?;
    // A WebSocket opens with GET, but one who may only read must not run commands.
    let verb = if request.uri().path().starts_with("/containerLogs/") { "get" } else { "create" };
    gate.authorize(identity, verb).await?;
    Ok(next.run(request).await)
}

impl Gate {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self { agent, allowed: Mutex::default() }
    }

    async fn authorize(&self, identity: &Identity, verb: &'static str) -> Result<(), Refusal> {
        let question = (identity.name.clone(), identity.groups.clone(), verb);
        if self.allowed.lock().get(&question).is_some_and(|since| since.elapsed() < REMEMBERED) {
            return Ok(());
        }
        let attributes = ResourceAttributes {
            verb: verb.to_owned(),
            version: "v1".to_owned(),
            resource: "nodes".to_owned(),
            subresource: "proxy".to_owned(),
            name: self.agent.options.node_name.clone(),
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: identity.name.clone(),
            groups: identity.groups.iter().cloned().chain(["system:authenticated".to_owned()]).collect(),
            resource_attributes: Some(Box::new(attributes)),
            ..SubjectAccessReviewSpec::default()
        };
        let review = self.agent.client.api().create(&SubjectAccessReview { spec, ..Default::default() }).await;
        let review =
            review.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("cannot review access: {error}")))?;
        if !review.status.allowed {
            let message = format!("Forbidden (user={}, verb={verb}, resource=nodes, subresource=proxy)", identity.name);
            return Err((StatusCode::FORBIDDEN, message));
        }
        let mut allowed = self.allowed.lock();
        allowed.retain(|_, since| since.elapsed() < REMEMBERED);
        if allowed.len() < MAX_REMEMBERED {
            allowed.insert(question, Instant::now());
        }
        Ok(())
    }
}
