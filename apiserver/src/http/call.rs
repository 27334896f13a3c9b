//! One request that has been let in, and the reading of its body.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, WARNING};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use keelson_api::authentication::UserInfo;
use keelson_api::fence::Term;
use keelson_api::json::{Document, Report};
use keelson_api::reflect::Struct;
use keelson_api::wire::{self, Envelope};
use keelson_api::{DecodeError, Message, ResourceType, json, protobuf, yaml};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Query, YAML};
use crate::audit::Trail;
use crate::auth::Access;
use crate::server::Server;
use crate::status::{Error, Result};

const MAX_BODY_BYTES: usize = 3 << 20;
/// Clients bound the size of headers. Warnings beyond these are left out.
const MAX_WARNINGS: usize = 16;
const MAX_WARNING_CHARACTERS: usize = 256;
/// While all of them together have no more than this, none is cut short.
const ROOM_FOR_WARNINGS: usize = MAX_WARNINGS * MAX_WARNING_CHARACTERS;

pub struct Call {
    pub server: Arc<Server>,
    pub user: UserInfo,
    /// Ends whatever streams to this caller.
    pub ended: CancellationToken,
    pub trail: Trail,
    pub access: Arc<Access>,
    pub query: Query,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub fence: Option<Term>,
    pub(super) warnings: Mutex<Vec<String>>,
}

pub fn unsupported_media(accepted: &[&str]) -> Error {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: {}",
        accepted.join(", ")
    );
    Error::new(415, "UnsupportedMediaType", message)
}

impl Call {
    pub(super) async fn read_body(&mut self, body: Body) -> Result<()> {
        let too_large = || Error::too_large(format!("limit is {MAX_BODY_BYTES}"));
        if self.header(CONTENT_LENGTH).parse::<usize>().is_ok_and(|length| length > MAX_BODY_BYTES) {
            return Err(too_large());
        }
        self.body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(whole) => whole.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
            Err(error) => return Err(Error::bad_request(format!("cannot read the request's body: {error}"))),
        };
        Ok(())
    }

    pub fn header(&self, name: http::HeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn media_type(&self) -> &str {
        self.header(CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
    }

    /// Reads the body in whichever encoding it has.
    pub fn decode_into(&self, into: &mut dyn Struct) -> Result<Report> {
        let report = match self.media_type() {
            "" | wire::JSON => json::decode(&self.body, into),
            YAML => yaml::body(&self.body).and_then(|Document { value, faults }| {
                json::decode_value(&value, into)
                    .map(|report| Report { faults: [faults, report.faults].concat(), ..report })
            }),
            wire::PROTOBUF if into.rest().is_some() => return Err(unsupported_media(&[wire::JSON, YAML])),
            wire::PROTOBUF => Envelope::open(&self.body).and_then(|Envelope { api_version, kind, message }| {
                protobuf::decode(message, into).map(|()| Report { api_version, kind, faults: Vec::new() })
            }),
            _ => return Err(unsupported_media(&[wire::JSON, YAML, wire::PROTOBUF])),
        };
        report.inspect(|_| self.trail.note_request(|| json::encode(into))).map_err(|error| {
            Error::bad_request(format!("the body cannot be handled as a {}: {error}", into.describe().name))
        })
    }

    pub fn decode<M: Message>(&self) -> Result<M> {
        let mut message = M::default();
        let (group, version) = M::schema().api_version.rsplit_once('/').unwrap_or(("", M::schema().api_version));
        let expected = ResourceType { group, version, kind: M::schema().name, plural: "", namespaced: false };
        self.judge(self.decode_into(&mut message)?, &expected).map(|()| message)
    }

    /// Refuses a body of another kind, and treats its unknown and repeated fields as `fieldValidation` asks.
    pub fn judge(&self, report: Report, expected: &ResourceType) -> Result<()> {
        for (what, found, expected) in
            [("API version", &report.api_version, &*expected.api_version()), ("kind", &report.kind, expected.kind)]
        {
            if !found.is_empty() && found != expected {
                let message =
                    format!("the {what} in the data ({found}) does not match the expected {what} ({expected})");
                return Err(Error::bad_request(message));
            }
        }
        match self.query.text("fieldValidation") {
            "Ignore" => {}
            "Strict" if !report.faults.is_empty() => {
                let (ResourceType { kind, version, .. }, faults) = (expected, report.faults.join(", "));
                let message = format!(
                    "{kind} in version {version:?} cannot be handled as a {kind}: strict decoding error: {faults}"
                );
                return Err(Error::bad_request(message));
            }
            _ => report.faults.into_iter().for_each(|fault| self.warn(fault)),
        }
        Ok(())
    }

    pub fn warn(&self, text: String) {
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    pub(super) fn add_warnings_to(&self, headers: &mut HeaderMap) {
        let warnings = self.warnings.lock();
        let all_fit = warnings.iter().map(String::len).sum::<usize>() <= ROOM_FOR_WARNINGS;
        let longest = if all_fit { ROOM_FOR_WARNINGS } else { MAX_WARNING_CHARACTERS };
        for text in warnings.iter() {
            let text: String = text.chars().filter(|one| !one.is_control()).take(longest).collect();
            let quoted = format!("299 - \"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
            headers.extend(HeaderValue::from_bytes(quoted.as_bytes()).map(|value| (WARNING, value)));
        }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::bad_request(error)
    }
}
