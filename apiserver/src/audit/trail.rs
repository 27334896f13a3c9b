//! One request's event, which each layer adds to, and which is written at each stage.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::HeaderValue;
use http::header::USER_AGENT;
use http_body_util::BodyExt;
use keelson_api::audit::{Event, ObjectReference};
use keelson_api::authentication::UserInfo;
use keelson_api::meta::{ObjectMeta, Status};
use keelson_api::{MicroTime, RawJson};
use keelson_process::Peer;
use parking_lot::Mutex;
use serde_json::Value;

use super::Auditor;
use super::policy::{Extent, Level, STAGES, holds_credentials};
use crate::auth::Access;
use crate::http::known;
use crate::status::Error;

const AUDIT_ID: &str = "audit-id";
const MAX_HEADER_CHARACTERS: usize = 1024;

/// Without an audit log it does nothing. The last stage is written when the last clone is dropped, so a request that
/// is given up leaves a trace too.
#[derive(Clone, Default)]
pub struct Trail(Option<Arc<Mutex<Draft>>>);

struct Draft {
    auditor: Arc<Auditor>,
    access: Arc<Access>,
    event: Event,
    /// `None` until it is known who asks.
    extent: Option<Extent>,
}

pub async fn follow(State(auditor): State<Option<Arc<Auditor>>>, mut request: Request, next: Next) -> Response {
    let draft = auditor.map(|auditor| {
        let access = known::<Arc<Access>>(&request).clone();
        Arc::new(Mutex::new(Draft { auditor, event: describe(&request, &access), access, extent: None }))
    });
    request.extensions_mut().insert(Trail(draft.clone()));
    let mut response = next.run(request).await;
    let Some(draft) = draft else { return response };
    draft.lock().answered(&mut response);
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _held = &draft;
            error
        }))
    })
}

fn describe(request: &Request, access: &Access) -> Event {
    let header = |name: &str| {
        let text = request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        format!("{text:.MAX_HEADER_CHARACTERS$}")
    };
    let claimed = format!("{},{}", header("x-forwarded-for"), header("x-real-ip"));
    let claimed = claimed.split(',').filter_map(|address| address.trim().parse::<IpAddr>().ok());
    // Only the last is more than the client's word.
    let mut addresses: Vec<_> = claimed.chain([known::<Peer>(request).address.ip().to_canonical()]).collect();
    addresses.dedup();
    let Access { verb, group, version, resource, subresource, namespace, name, .. } = access.clone();
    let about = ObjectReference {
        api_group: group,
        api_version: version,
        resource,
        subresource,
        namespace,
        name,
        ..Default::default()
    };
    Event {
        audit_id: Some(header(AUDIT_ID))
            .filter(|id| !id.is_empty())
            .unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
        request_uri: request.uri().path_and_query().map(ToString::to_string).unwrap_or_default(),
        verb,
        source_ips: addresses.iter().map(IpAddr::to_string).collect(),
        user_agent: header(USER_AGENT.as_str()),
        object_ref: (!about.resource.is_empty()).then(|| about.into()),
        request_received_timestamp: Some(MicroTime::now()),
        ..Event::default()
    }
}

impl Trail {
    fn edit(&self, least: Level, change: impl FnOnce(&mut Draft)) {
        if let Some(mut draft) = self.0.as_deref().map(Mutex::lock).filter(|draft| draft.level() >= least) {
            change(&mut draft);
        }
    }

    pub fn begin(&self, user: &UserInfo) {
        self.edit(Level::None, |draft| {
            draft.identify(user);
            draft.write(STAGES[0]);
        });
    }

    pub fn note_impersonated(&self, user: &UserInfo) {
        self.edit(Level::Metadata, |draft| draft.event.impersonated_user = Some(user.clone().into()));
    }

    pub fn annotate(&self, key: &str, value: &str) {
        self.edit(Level::Metadata, |draft| _ = draft.event.annotations.insert(key.to_owned(), value.to_owned()));
    }

    /// The URL of a create names no object.
    pub fn note_name(&self, metadata: &ObjectMeta) {
        self.edit(Level::Metadata, |draft| {
            draft.event.object_ref.iter_mut().for_each(|it| it.name = metadata.name.clone())
        });
    }

    pub fn note_request(&self, json: impl FnOnce() -> Vec<u8>) {
        self.edit(Level::Request, |draft| draft.event.request_object = draft.trimmed(json()));
    }

    pub fn note_response(&self, json: impl FnOnce() -> Vec<u8>) {
        self.edit(Level::RequestResponse, |draft| draft.event.response_object = draft.trimmed(json()));
    }
}

impl Draft {
    fn level(&self) -> Level {
        self.extent.as_ref().map_or(Level::None, |extent| extent.level)
    }

    fn identify(&mut self, user: &UserInfo) {
        self.extent = Some(self.auditor.policy.extent(user, &self.access));
        (self.event.user, self.event.level) = (user.clone(), format!("{:?}", self.level()));
    }

    fn trimmed(&self, json: Vec<u8>) -> Option<RawJson> {
        if !self.extent.as_ref()?.omits_managed_fields {
            return Some(RawJson(json));
        }
        let mut whole: Value = serde_json::from_slice(&json).ok()?;
        let trim = |object: &mut Value| {
            _ = object.get_mut("metadata").and_then(|it| it.as_object_mut()?.remove("managedFields"))
        };
        whole.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(trim);
        trim(&mut whole);
        Some((&whole).into())
    }

    fn answered(&mut self, response: &mut Response) {
        response.headers_mut().extend(
            HeaderValue::try_from(&self.event.audit_id).map(|id| (http::HeaderName::from_static(AUDIT_ID), id)),
        );
        if self.extent.is_none() {
            self.identify(&UserInfo::default());
        }
        let plain = || Status { code: response.status().as_u16().into(), ..Status::default() }.into();
        let mut status = response.extensions().get::<Error>().map_or_else(plain, |error| error.0.clone());
        // The words of a refusal can quote what was sent.
        if holds_credentials(&self.access) {
            (status.message, status.details) = Default::default();
        }
        let streams = self.access.is_streaming() && status.code < 400;
        self.event.response_status = Some(status);
        if streams {
            self.write(STAGES[1]);
        }
    }

    fn write(&mut self, stage: &str) {
        let is_wanted =
            |extent: &Extent| extent.level > Level::None && extent.omitted_stages.iter().all(|it| it != stage);
        if self.extent.as_ref().is_some_and(is_wanted) {
            (self.event.stage, self.event.stage_timestamp) = (stage.to_owned(), Some(MicroTime::now()));
            self.auditor.write(&self.event);
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.event.response_status.get_or_insert_with(|| Error::timeout("the client went away before the answer").0);
        self.write(STAGES[2]);
    }
}
