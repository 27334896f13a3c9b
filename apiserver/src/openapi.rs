//! Serves the OpenAPI documents. They are large and seldom asked for, so they are made on demand and then kept gzipped.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::OnceLock;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::{GzDecoder, GzEncoder};
use http::StatusCode;
use http::header::{ACCEPT, ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY};
use keelson_api::wire::JSON;
use keelson_openapi::Route;
use serde_json::json;

use crate::catalog::{Catalog, Endpoint};
use crate::http::Call;
use crate::status::{Error, Result};

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

#[derive(Default)]
pub struct Documents {
    v2_json: OnceLock<Document>,
    v2_protobuf: OnceLock<Document>,
    /// By path, such as `apis/apps/v1`.
    v3: OnceLock<BTreeMap<String, Document>>,
}

struct Document {
    gzipped: Bytes,
    hash: String,
}

pub fn serve(call: &Call, path: &[&str]) -> Result<Response> {
    let catalog = &call.server.catalog;
    let v2 = || keelson_openapi::v2(crate::VERSION, &routes(&catalog.endpoints));
    // Making a document takes a while, during which this thread's other requests move on.
    tokio::task::block_in_place(|| match path {
        ["v2"] if call.header(ACCEPT).contains("proto-openapi") => {
            let make = || Document::new(&keelson_openapi::v2_protobuf(&v2()));
            catalog.openapi.v2_protobuf.get_or_init(make).reply(call, V2_PROTOBUF)
        }
        ["v2"] => catalog.openapi.v2_json.get_or_init(|| Document::new(v2().to_string().as_bytes())).reply(call, JSON),
        ["v3"] => {
            let link = |(path, document): (_, &Document)| {
                (path, json!({"serverRelativeURL": format!("/openapi/v3/{path}?hash={}", document.hash)}))
            };
            let paths: BTreeMap<_, _> = v3(catalog).iter().map(link).collect();
            Ok(([(CONTENT_TYPE, JSON)], json!({"paths": paths}).to_string()).into_response())
        }
        ["v3", rest @ ..] => v3(catalog).get(&rest.join("/")).ok_or_else(Error::no_such_path)?.reply(call, JSON),
        _ => Err(Error::no_such_path()),
    })
}

fn v3(catalog: &Catalog) -> &BTreeMap<String, Document> {
    let of_version = |endpoints: &[Endpoint]| {
        let routes = routes(endpoints);
        (routes[0].root(), Document::new(keelson_openapi::v3(crate::VERSION, &routes).to_string().as_bytes()))
    };
    catalog.openapi.v3.get_or_init(|| catalog.versions().map(of_version).collect())
}

fn routes(endpoints: &[Endpoint]) -> Vec<Route> {
    let route = |&Endpoint { resource, subresource, body: (_, body), verbs, .. }| Route {
        resource,
        subresource,
        body,
        verbs,
        patch_types: &crate::rest::PATCH_TYPES,
    };
    endpoints.iter().map(route).collect()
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
