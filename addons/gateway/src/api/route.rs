use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::definitions::{HOSTNAME, any_object};
use super::gateway::{Reference, own_group};

/// `M` is how its rules match requests.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "Which requests go where.")]
pub struct RouteSpec<M> {
    pub parent_refs: Option<Vec<Parent>>,
    /// Names, or *.DOMAIN. Without any, all that the listener serves.
    #[schemars(inner(pattern(HOSTNAME)))]
    pub hostnames: Option<Vec<String>>,
    pub rules: Option<Vec<Rule<M>>>,
}

/// A Gateway, or those of its listeners that have this name and port.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Parent {
    #[serde(default = "own_group")]
    pub group: String,
    #[serde(default = "gateway")]
    pub kind: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

fn gateway() -> String {
    "Gateway".to_owned()
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rule<M> {
    #[serde(rename = "name")]
    _name: Option<String>,
    /// Alternatives. Without any, every request matches.
    pub matches: Option<Vec<M>>,
    pub filters: Option<Vec<Filter>>,
    pub backend_refs: Option<Vec<BackendRef>>,
    pub timeouts: Option<Timeouts>,
    // These two are in the experimental channel alone, and are read to be refused.
    #[schemars(skip)]
    pub retry: Option<Value>,
    #[schemars(skip)]
    pub session_persistence: Option<Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpMatch {
    pub path: Option<PathMatch>,
    pub method: Option<String>,
    pub headers: Option<Vec<ValueMatch>>,
    pub query_params: Option<Vec<ValueMatch>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct PathMatch {
    #[schemars(extend("enum" = ["Exact", "PathPrefix", "RegularExpression"], "default" = "PathPrefix"))]
    pub r#type: Option<String>,
    #[schemars(extend("default" = "/"))]
    pub value: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ValueMatch {
    #[schemars(extend("enum" = ["Exact", "RegularExpression"], "default" = "Exact"))]
    pub r#type: Option<String>,
    pub name: String,
    pub value: String,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct GrpcMatch {
    pub method: Option<MethodMatch>,
    pub headers: Option<Vec<ValueMatch>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct MethodMatch {
    #[schemars(extend("enum" = ["Exact", "RegularExpression"], "default" = "Exact"))]
    pub r#type: Option<String>,
    pub service: Option<String>,
    pub method: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    /// keelson's gateway has RequestHeaderModifier, ResponseHeaderModifier, RequestRedirect and URLRewrite.
    pub r#type: String,
    pub request_header_modifier: Option<HeaderModifier>,
    pub response_header_modifier: Option<HeaderModifier>,
    pub request_redirect: Option<Redirect>,
    pub url_rewrite: Option<Rewrite>,
    #[serde(default, rename = "requestMirror")]
    #[schemars(schema_with = "any_object")]
    _request_mirror: Option<Value>,
    #[serde(default, rename = "extensionRef")]
    #[schemars(schema_with = "any_object")]
    _extension_ref: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
pub struct HeaderModifier {
    pub set: Option<Vec<Header>>,
    pub add: Option<Vec<Header>>,
    pub remove: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Header {
    pub name: String,
    pub value: String,
}

/// What it leaves out is the request's own.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Redirect {
    #[schemars(extend("enum" = ["http", "https"]))]
    pub scheme: Option<String>,
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
    pub port: Option<u16>,
    #[schemars(extend("enum" = [301, 302, 303, 307, 308], "default" = 302))]
    pub status_code: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Rewrite {
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PathModifier {
    #[schemars(extend("enum" = ["ReplaceFullPath", "ReplacePrefixMatch"]))]
    pub r#type: String,
    pub replace_full_path: Option<String>,
    pub replace_prefix_match: Option<String>,
}

/// A Service.
#[derive(Deserialize, JsonSchema)]
pub struct BackendRef {
    #[serde(flatten)]
    pub target: Reference,
    pub port: Option<u16>,
    /// Its share of the rule's requests.
    #[schemars(range(max = 1_000_000), extend("default" = 1))]
    pub weight: Option<u32>,
    pub filters: Option<Vec<Filter>>,
}

/// Such as 30s or 1m30s. 0s is no limit.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    pub request: Option<String>,
    pub backend_request: Option<String>,
}
