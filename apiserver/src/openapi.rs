//! Serves the OpenAPI documents. They are large and seldom asked for, so they are made on demand and then kept gzipped.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::{GzDecoder, GzEncoder};
use http::StatusCode;
use http::header::{ACCEPT, ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY};
use keelson_api::wire::JSON;
use keelson_openapi::{Body, Route};
use serde_json::json;

use crate::catalog::{Api, Edition, Endpoint, Handler};
use crate::http::{Call, Verbatim};
use crate::rest::patch_types;
use crate::status::{Error, Result};

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

pub struct Document {
    gzipped: Bytes,
    hash: String,
}

pub fn serve(call: &Call, edition: &Edition, path: &[&str]) -> Result<Response> {
    let v2 = || {
        keelson_openapi::v2(crate::VERSION, &edition.apis.iter().flat_map(|api| routes(api, true)).collect::<Vec<_>>())
    };
    let [v2_json, v2_protobuf] = &edition.openapi_v2;
    // Making a document takes a while, during which this thread's other requests move on.
    tokio::task::block_in_place(|| match path {
        ["v2"] if call.header(ACCEPT).contains("proto-openapi") => {
            v2_protobuf.get_or_init(|| Document::new(&keelson_openapi::v2_protobuf(&v2()))).reply(call, V2_PROTOBUF)
        }
        ["v2"] => v2_json.get_or_init(|| Document::new(v2().to_string().as_bytes())).reply(call, JSON),
        ["v3"] => {
            let link = |api: &Arc<Api>| {
                // Only a document that has been made has a hash, by which a client may then keep it.
                let hash = api.openapi.get().map(|document| format!("?hash={}", document.hash)).unwrap_or_default();
                (api.root(), json!({"serverRelativeURL": format!("/openapi/v3/{}{hash}", api.root())}))
            };
            let paths: BTreeMap<_, _> = edition.apis.iter().map(link).collect();
            Ok(([(CONTENT_TYPE, JSON)], json!({"paths": paths}).to_string()).into_response())
        }
        ["v3", rest @ ..] => {
            let api = edition.apis.iter().find(|api| api.root() == rest.join("/")).ok_or_else(Error::no_such_path)?;
            let make =
                || Document::new(keelson_openapi::v3(crate::VERSION, &routes(api, false)).to_string().as_bytes());
            api.openapi.get_or_init(make).reply(call, JSON)
        }
        _ => Err(Error::no_such_path()),
    })
}

fn routes(api: &Api, is_v2: bool) -> Vec<Route> {
    let route = |&Endpoint { resource, subresource, body: (kind, schema), verbs, ref handler, .. }| {
        let objects = if let Handler::Objects(objects) = handler { Some(objects) } else { None };
        Route {
            resource,
            subresource,
            kind,
            list_kind: objects.map_or_else(|| format!("{}List", kind.kind), |objects| objects.kind.list_kind()),
            body: objects
                .and_then(|objects| objects.kind.open_schema(is_v2))
                .map_or(Body::BuiltIn(schema), Body::Custom),
            verbs,
            patch_types: objects.map_or(&["*/*"], |objects| patch_types(&*objects.source.kind)),
        }
    };
    api.endpoints.iter().map(route).collect()
}

impl Document {
    fn new(content: &[u8]) -> Self {
        let mut gzipped = Vec::new();
        GzEncoder::new(content, Compression::fast()).read_to_end(&mut gzipped).expect("memory can be read");
        let digest = ring::digest::digest(&ring::digest::SHA256, content);
        Self {
            gzipped: gzipped.into_boxed_slice().into(),
            hash: digest.as_ref().iter().map(|byte| format!("{byte:02X}")).collect(),
        }
    }

    fn reply(&self, call: &Call, media_type: &str) -> Result<Response> {
        let tag = format!("\"{}\"", self.hash);
        let caching = if call.query.text("hash") == self.hash {
            "public, max-age=31536000, immutable"
        } else {
            "no-cache, private"
        };
        let headers =
            [(CONTENT_TYPE, media_type), (ETAG, &tag), (CACHE_CONTROL, caching), (VARY, "Accept, Accept-Encoding")];
        let headers = (axum::Extension(Verbatim), headers);
        if call.header(IF_NONE_MATCH) == tag {
            return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
        }
        if call.header(ACCEPT_ENCODING).contains("gzip") {
            return Ok((headers, [(CONTENT_ENCODING, "gzip")], self.gzipped.clone()).into_response());
        }
        let mut content = Vec::new();
        GzDecoder::new(&self.gzipped[..]).read_to_end(&mut content).map_err(Error::internal)?;
        Ok((headers, content).into_response())
    }
}
