//! One request that has been let in, and the reading of its body.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, WARNING};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use keelson_api::authentication::UserInfo;
use keelson_api::fence::Term;
use keelson_api::json::Report;
use keelson_api::reflect::Struct;
use keelson_api::wire::{self, Envelope};
use keelson_api::{DecodeError, Message, Object, json, protobuf, yaml};
use parking_lot::Mutex;

use super::{Query, YAML};
use crate::admission::Attempt;
use crate::auth::Access;
use crate::server::Server;
use crate::status::{Error, Result};

const MAX_BODY_BYTES: usize = 3 << 20;
/// Clients bound the size of headers. Warnings beyond these are left out.
const MAX_WARNINGS: usize = 16;
const MAX_WARNING_CHARACTERS: usize = 256;

pub struct Call {
    pub server: Arc<Server>,
    pub user: UserInfo,
    pub access: Arc<Access>,
    pub query: Query,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub fence: Option<Term>,
    pub(super) warnings: Mutex<Vec<String>>,
}

pub(super) async fn read_body(headers: &HeaderMap, body: Body) -> Result<Bytes> {
    let too_large = || Error::too_large(format!("limit is {MAX_BODY_BYTES}"));
    let announced = headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    if announced.is_some_and(|length| length > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(Error::bad_request(format!("cannot read the request's body: {error}"))),
    }
}

pub fn unsupported_media(accepted: &[&str]) -> Error {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: {}",
        accepted.join(", ")
    );
    Error::new(415, "UnsupportedMediaType", message)
}

impl Call {
    pub fn attempt<'a>(&'a self, old: Option<&'a dyn Object>) -> Attempt<'a> {
        Attempt { server: &self.server, user: &self.user, access: &self.access, old }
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
            YAML => yaml::document(&self.body).and_then(|document| json::decode_value(&document, into)),
            wire::PROTOBUF => Envelope::open(&self.body).and_then(|Envelope { api_version, kind, message }| {
                protobuf::decode(message, into).map(|()| Report { api_version, kind, faults: Vec::new() })
            }),
            _ => return Err(unsupported_media(&[wire::JSON, YAML, wire::PROTOBUF])),
        };
        report.map_err(|error| undecodable(into, &error))
    }

    pub fn decode<M: Message>(&self) -> Result<M> {
        let mut message = M::default();
        self.judge(self.decode_into(&mut message)?, &message).map(|()| message)
    }

    /// Refuses a body of another kind, and treats its unknown and repeated fields as `fieldValidation` asks.
    pub fn judge(&self, report: Report, decoded: &dyn Struct) -> Result<()> {
        let schema = decoded.describe();
        for (what, found, expected) in
            [("API version", &report.api_version, schema.api_version), ("kind", &report.kind, schema.name)]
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
                return Err(undecodable(decoded, &format!("strict decoding error: {}", report.faults.join(", "))));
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
        for text in self.warnings.lock().iter() {
            let text: String = text.chars().filter(|one| !one.is_control()).take(MAX_WARNING_CHARACTERS).collect();
            let quoted = format!("299 - \"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
            headers.extend(HeaderValue::from_bytes(quoted.as_bytes()).map(|value| (WARNING, value)));
        }
    }
}

fn undecodable(expected: &dyn Struct, why: &dyn std::fmt::Display) -> Error {
    let schema = expected.describe();
    let (kind, version) = (schema.name, schema.api_version.rsplit('/').next().unwrap_or_default());
    Error::bad_request(format!("{kind} in version {version:?} cannot be handled as a {kind}: {why}"))
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::bad_request(error)
    }
}
