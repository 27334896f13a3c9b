//! Calls an admission webhook, and does what it says.

use std::time::Duration;

use anyhow::{Context, ensure};
use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE};
use keelson_api::admission::{AdmissionResponse, AdmissionReview};
use keelson_api::admissionregistration::{MatchResources, MutatingWebhook, WebhookClientConfig};
use keelson_api::{Message, json, wire};
use keelson_merge::Operations;
use serde_json::{Value, json};

use super::expressions::{Evaluation, Expression};
use super::question::{Question, Shown};
use super::reach::{Form, Reach};
use crate::cache::Entry;
use crate::outgoing::{Peer, Trust};
use crate::server::Server;
use crate::status::{Error, Result};

const MAX_ANSWER_BYTES: usize = 8 << 20;

pub struct Hook {
    name: String,
    pub reach: Reach,
    conditions: Vec<Expression>,
    pub asks_again: bool,
    fails_open: bool,
    seconds: u64,
    client: WebhookClientConfig,
    api_version: String,
}

impl Hook {
    /// Those of a configuration of either kind. A mutating webhook has all the fields of a validating one.
    pub fn all_of(configuration: &Entry) -> Vec<Self> {
        let read = |mut stated: Value| {
            stated["resourceRules"] = stated["rules"].take();
            Some(Self::new(MutatingWebhook::from_value(&stated).ok()?, MatchResources::from_value(&stated).ok()?))
        };
        let all = json::to_value(&*configuration.object())["webhooks"].as_array().cloned();
        all.into_iter().flatten().filter_map(read).collect()
    }

    fn new(stated: MutatingWebhook, reach: MatchResources) -> Self {
        let version =
            stated.admission_review_versions.iter().find(|version| ["v1", "v1beta1"].contains(&version.as_str()));
        Self {
            reach: Reach::new(reach),
            conditions: Expression::conditions(&keelson_kinds::admission_scope(false), &stated.match_conditions),
            asks_again: stated.reinvocation_policy.as_deref() == Some("IfNeeded"),
            fails_open: stated.failure_policy.as_deref() == Some("Ignore"),
            seconds: stated.timeout_seconds.unwrap_or(10).unsigned_abs().into(),
            api_version: format!("admission.k8s.io/{}", version.map_or("v1", String::as_str)),
            client: stated.client_config,
            name: stated.name,
        }
    }

    pub async fn validate(&self, question: &Question<'_>) -> Result<()> {
        self.consult(question, false).await.map(drop)
    }

    /// Returns whether it has had its say.
    pub async fn mutate(&self, question: &mut Question<'_>) -> Result<bool> {
        let Some((form, mut object, answer)) = self.consult(question, true).await? else { return Ok(false) };
        let unusable = |why| Error::internal(format!("the patch of the admission webhook {:?} {why}", self.name));
        if answer.patch.0.is_empty() {
            return Ok(true);
        }
        let patch: Value = serde_json::from_slice(&answer.patch.0).or(Err(unusable("is not JSON")))?;
        if patch.is_null() || patch == json!([]) {
            return Ok(true);
        }
        let patched = Operations::try_from(patch).and_then(|patch| patch.apply_to(&mut object));
        patched.ok().filter(|()| question.object.is_object()).ok_or_else(|| unusable("does not fit the object"))?;
        question.adopt(object, form.as_ref()).await.map(|()| true)
    }

    /// The object as it was shown, and the consent. `None` if the request is not its business, or it may fail and did.
    async fn consult(
        &self,
        question: &Question<'_>,
        may_patch: bool,
    ) -> Result<Option<(Form, Value, AdmissionResponse)>> {
        let Some(form) = self.reach.includes(question).await? else { return Ok(None) };
        let (attempt, shown, name) = (question.attempt, question.show(form.as_ref()).await?, &self.name);
        match Evaluation::new(attempt, &shown).meets(&self.conditions).await {
            Ok(true) => {}
            Err(why) if !self.fails_open => return Err(question.subject().forbidden(why)),
            _ => return Ok(None),
        }
        let answer = match self.ask(attempt.server, &shown, may_patch).await {
            Ok(answer) => answer,
            Err(error) if self.fails_open => {
                tracing::warn!(webhook = name, "passed over, as it failed: {error:#}");
                return Ok(None);
            }
            Err(error) => return Err(Error::internal(format!("failed calling webhook {name:?}: {error:#}"))),
        };
        answer.warnings.iter().for_each(|text| attempt.call.warn(text.clone()));
        answer
            .audit_annotations
            .iter()
            .for_each(|(key, value)| attempt.call.trail.annotate(&format!("{name}/{key}"), value));
        if answer.allowed { Ok(Some((form, shown.object, answer))) } else { Err(self.refusal(answer)) }
    }

    async fn ask(&self, server: &Server, shown: &Shown, may_patch: bool) -> anyhow::Result<AdmissionResponse> {
        let trust = Trust::of_bundle(&self.client.ca_bundle.0);
        let (peer, url) = match &self.client.service {
            Some(service) => {
                let (peer, root) =
                    Peer::service(&server.cache, &service.namespace, &service.name, service.port, trust)?;
                (peer, root + service.path.as_deref().unwrap_or("/"))
            }
            None => (Peer::at_url(trust), self.client.url.clone().unwrap_or_default()),
        };
        let mut review = json!({"apiVersion": self.api_version, "kind": "AdmissionReview", "request": shown.request});
        (review["request"]["object"], review["request"]["oldObject"]) = (shown.object.clone(), shown.old.clone());
        let url = format!("{url}?timeout={}s", self.seconds);
        let request = Request::post(&url).header(CONTENT_TYPE, wire::JSON);
        let request = request.header(ACCEPT, wire::JSON).body(review.to_string().into())?;

        let fetched = tokio::time::timeout(
            Duration::from_secs(self.seconds),
            server.outgoing.fetch(&peer, request, MAX_ANSWER_BYTES),
        );
        // Clients know a slow webhook by these words.
        let body = fetched
            .await
            .ok()
            .context("context deadline exceeded")
            .flatten()
            .with_context(|| format!("Post {url:?}"))?;
        let mut answer = AdmissionReview::default();
        let report = json::decode(&body, &mut answer).ok().context("its answer is no AdmissionReview")?;
        let response = *answer.response.context("its answer has no response")?;
        // The older version is lax about these.
        if self.api_version.ends_with("/v1") {
            ensure!(shown.request["uid"] == response.uid, "its answer is for another request");
            ensure!(report.api_version == self.api_version, "its answer is no AdmissionReview of {}", self.api_version);
            let is_fitting = may_patch && response.patch_type.as_deref() == Some("JSONPatch");
            ensure!(response.patch.0.is_empty() || is_fitting, "only a mutating webhook may patch, and as a JSONPatch");
        }
        Ok(response)
    }

    fn refusal(&self, answer: AdmissionResponse) -> Error {
        let mut status = answer.status.unwrap_or_default();
        let why = [&status.message, &status.reason].into_iter().find(|text| !text.is_empty());
        let why = why.map_or(" without explanation".to_owned(), |why| format!(": {why}"));
        status.message = format!("admission webhook {:?} denied the request{why}", self.name);
        (status.status, status.code) = ("Failure".to_owned(), status.code.clamp(400, 599));
        Error(status)
    }
}
