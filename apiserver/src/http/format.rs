//! In which form a client wants its answer.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use keelson_api::reflect::Struct;
use keelson_api::{json, wire};

use crate::status::{Error, Result};

pub const YAML: &str = "application/yaml";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Protobuf,
    Yaml,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Whole,
    Metadata,
    MetadataList,
    Table,
    /// All groups' resources in one document.
    Discovery,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub encoding: Encoding,
    pub form: Form,
}

impl Format {
    /// The client's first choice among the whole object and `forms`.
    pub fn negotiate(headers: &HeaderMap, forms: &[Form]) -> Result<Self> {
        Self::choose(headers, |format| format.form == Form::Whole || forms.contains(&format.form))
    }

    pub fn choose(headers: &HeaderMap, is_served: impl Fn(Self) -> bool) -> Result<Self> {
        let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
        let offers = accept.unwrap_or("*/*").split(',').filter_map(Self::parse);
        let offers = offers.filter(|(format, _)| is_served(*format));
        offers.min_by(|(_, one), (_, other)| other.total_cmp(one)).map(|(format, _)| format).ok_or_else(|| {
            let all = [wire::JSON, YAML, wire::PROTOBUF].join(", ");
            Error::new(406, "NotAcceptable", format!("only the following media types are accepted: {all}"))
        })
    }

    /// One clause of `Accept`, and its weight.
    fn parse(clause: &str) -> Option<(Self, f32)> {
        let parameter = |name| clause.split(';').find_map(|part| part.trim().strip_prefix(name)?.strip_prefix('='));
        let encoding = match clause.split(';').next()?.trim() {
            wire::JSON | "*/*" | "application/*" => Encoding::Json,
            wire::PROTOBUF => Encoding::Protobuf,
            YAML => Encoding::Yaml,
            _ => return None,
        };
        let form = match (parameter("as"), parameter("g"), parameter("v")) {
            (None, ..) => Form::Whole,
            (Some("Table"), Some("meta.k8s.io"), Some("v1")) if encoding != Encoding::Protobuf => Form::Table,
            (Some("PartialObjectMetadata"), Some("meta.k8s.io"), Some("v1")) => Form::Metadata,
            (Some("PartialObjectMetadataList"), Some("meta.k8s.io"), Some("v1")) => Form::MetadataList,
            (Some("APIGroupDiscoveryList"), Some("apidiscovery.k8s.io"), Some("v2")) => Form::Discovery,
            _ => return None,
        };
        Some((Self { encoding, form }, parameter("q").map_or(Some(1.0), |weight| weight.parse().ok())?))
    }
}

impl Encoding {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => wire::JSON,
            Self::Protobuf => wire::PROTOBUF,
            Self::Yaml => YAML,
        }
    }

    /// YAML is JSON until it is sent.
    pub fn encode(self, value: &dyn Struct) -> Vec<u8> {
        if self == Self::Protobuf { wire::encode(value) } else { json::encode(value) }
    }

    pub fn reply(self, code: StatusCode, value: &dyn Struct) -> Response {
        self.send(code, self.encode(value))
    }

    /// Sends what [`Self::encode`] made.
    pub fn send(self, code: StatusCode, body: Vec<u8>) -> Response {
        let body = match self {
            Self::Protobuf => Ok(body),
            Self::Json => Ok(body).map(|mut body| {
                body.push(b'\n');
                body
            }),
            Self::Yaml => to_yaml(&body).map_err(Error::internal),
        };
        body.map(|body| (code, [(CONTENT_TYPE, self.media_type())], Body::from(body))).into_response()
    }
}

fn to_yaml(json: &[u8]) -> anyhow::Result<Vec<u8>> {
    Ok(serde_saphyr::to_string(&serde_json::from_slice::<serde_json::Value>(json)?)?.into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_choice_that_can_be_served_wins() {
        let table = "as=Table;v=v1;g=meta.k8s.io";
        for (accept, expected) in [
            (String::new(), Some((Encoding::Json, Form::Whole))),
            (format!("{}, {}", wire::PROTOBUF, wire::JSON), Some((Encoding::Protobuf, Form::Whole))),
            (format!("{};{table},{};{table}", wire::PROTOBUF, wire::JSON), Some((Encoding::Json, Form::Table))),
            ("application/json;as=Other,application/yaml".to_owned(), Some((Encoding::Yaml, Form::Whole))),
            ("*/*;q=0.5,application/yaml".to_owned(), Some((Encoding::Yaml, Form::Whole))),
            ("text/html".to_owned(), None),
        ] {
            let format = Format::negotiate(&HeaderMap::from_iter([(ACCEPT, accept.parse().unwrap())]), &[Form::Table]);
            assert_eq!(format.ok().map(|format| (format.encoding, format.form)), expected, "{accept}");
        }
    }
}
