//! The paths that are not resources: probes, metrics, the version, discovery and OpenAPI.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use keelson_process::Process;
use serde_json::json;

use super::{Call, Encoding};
use crate::auth::Access;
use crate::server::Server;
use crate::status::{Error, Result};
use crate::{discovery, openapi};

pub fn is_probe(access: &Access) -> bool {
    ["/livez", "/healthz", "/readyz"].contains(&access.path.as_str())
}

pub async fn serve(call: &Call) -> Result<Response> {
    if !["get", "head"].contains(&call.access.verb.as_str()) {
        return Err(Error::method_not_allowed());
    }
    let server = &call.server;
    match call.access.path.trim_matches('/').split('/').collect::<Vec<_>>().as_slice() {
        ["readyz"] if !server.process.is_ready() => {
            Ok((StatusCode::SERVICE_UNAVAILABLE, "starting or stopping").into_response())
        }
        ["readyz"] if server.store.members.is_lost() || !server.cache.is_following() => {
            Ok((StatusCode::SERVICE_UNAVAILABLE, "the store is out of reach").into_response())
        }
        ["livez" | "healthz" | "readyz"] => Ok("ok".into_response()),
        ["metrics"] => {
            Ok(([(CONTENT_TYPE, Process::METRICS_TYPE)], server.process.metrics().map_err(Error::internal)?)
                .into_response())
        }
        ["debug", "traces", trace] => {
            let spans = server.process.spans(trace).ok_or_else(Error::no_such_path)?;
            Ok(Encoding::Json.send(StatusCode::OK, spans.into()))
        }
        [".well-known", "openid-configuration"] => {
            Ok(Encoding::Json.send(StatusCode::OK, issuer(server).to_string().into()))
        }
        ["openid", "v1", "jwks"] => {
            let keys = json!({"keys": server.authenticator.tokens.public_keys()});
            Ok(([(CONTENT_TYPE, "application/jwk-set+json")], keys.to_string()).into_response())
        }
        ["version"] => Ok(Encoding::Json.send(StatusCode::OK, version().to_string().into_bytes())),
        ["openapi", rest @ ..] => openapi::serve(call, &*server.fresh_edition().await, rest),
        ["api"] => discovery::groups(call, &server.edition(), true),
        ["apis"] => discovery::groups(call, &*server.fresh_edition().await, false),
        ["apis", group] => discovery::group(call, &*server.fresh_edition().await, group),
        ["api", version] => discovery::resources(call, &server.edition(), "", version),
        ["apis", group, version] => discovery::resources(call, &server.edition(), group, version),
        [""] => {
            let edition = server.edition();
            let fixed = [
                "/.well-known/openid-configuration",
                "/api",
                "/apis",
                "/healthz",
                "/livez",
                "/metrics",
                "/openapi/v2",
                "/openapi/v3",
                "/openid/v1/jwks",
                "/readyz",
                "/version",
            ];
            let mut paths = BTreeSet::from(fixed.map(str::to_owned));
            paths.extend(edition.apis.iter().map(|api| format!("/{}", api.root())));
            Ok(Encoding::Json.send(StatusCode::OK, json!({"paths": paths}).to_string().into_bytes()))
        }
        _ => Err(Error::no_such_path()),
    }
}

/// What somebody needs who verifies tokens without asking.
fn issuer(server: &Server) -> serde_json::Value {
    let tokens = &server.authenticator.tokens;
    let here = server.advertised.map_or(tokens.issuer.clone(), |address| format!("https://{address}"));
    json!({
        "issuer": tokens.issuer,
        "jwks_uri": server.jwks_uri.clone().unwrap_or(format!("{here}/openid/v1/jwks")),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": BTreeSet::from_iter(tokens.public_keys().into_iter().map(|key| key.alg)),
    })
}

fn version() -> serde_json::Value {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    json!({
        "major": "1",
        "minor": "34",
        "emulationMajor": "1",
        "emulationMinor": "34",
        "minCompatibilityMajor": "1",
        "minCompatibilityMinor": "33",
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "1970-01-01T00:00:00Z",
        "goVersion": "",
        "gitVersion": crate::VERSION,
        "compiler": "rustc",
        "platform": format!("{}/{architecture}", std::env::consts::OS),
    })
}
