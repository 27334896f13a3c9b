use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::definitions::any_object;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClassSpec {
    /// Who serves this class's Gateways. keelson's gateway is keelson.dev/gateway.
    pub controller_name: String,
    /// Settings for that controller. keelson's takes none.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub parameters_ref: Option<Value>,
    #[serde(rename = "description")]
    _description: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatewaySpec {
    pub gateway_class_name: String,
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub listeners: Vec<Listener>,
    /// All of keelson's Gateways share one address, so none can ask for another.
    pub addresses: Option<Vec<Address>>,
    pub infrastructure: Option<Infrastructure>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Address {
    #[serde(rename = "type")]
    _type: Option<String>,
    pub value: Option<String>,
}

/// For the objects that a controller makes for one Gateway. keelson's makes none.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Infrastructure {
    #[serde(rename = "labels")]
    _labels: Option<BTreeMap<String, String>>,
    #[serde(rename = "annotations")]
    _annotations: Option<BTreeMap<String, String>>,
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub parameters_ref: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    /// A name, or *.DOMAIN. Without it, every host is served.
    #[schemars(pattern(super::definitions::HOSTNAME))]
    pub hostname: Option<String>,
    #[schemars(range(min = 1))]
    pub port: u16,
    /// keelson's gateway serves HTTP and HTTPS.
    pub protocol: String,
    pub tls: Option<Tls>,
    pub allowed_routes: Option<AllowedRoutes>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    #[schemars(extend("enum" = ["Terminate", "Passthrough"], "default" = "Terminate"))]
    pub mode: Option<String>,
    /// Secrets of the type kubernetes.io/tls.
    pub certificate_refs: Option<Vec<Reference>>,
    pub options: Option<BTreeMap<String, String>>,
}

/// An object of the core group unless it says otherwise. One in another namespace needs a ReferenceGrant there.
#[derive(Deserialize, JsonSchema)]
pub struct Reference {
    #[serde(default)]
    pub group: String,
    pub kind: Option<String>,
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct AllowedRoutes {
    pub namespaces: Option<AllowedNamespaces>,
    pub kinds: Option<Vec<RouteKind>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct AllowedNamespaces {
    #[schemars(extend("enum" = ["All", "Selector", "Same"], "default" = "Same"))]
    pub from: Option<String>,
    /// A label selector.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub selector: Option<Value>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct RouteKind {
    #[serde(default = "own_group")]
    pub group: String,
    pub kind: String,
}

pub(super) fn own_group() -> String {
    super::GROUP.to_owned()
}

/// Lets objects of other namespaces refer to some in this one.
#[derive(Deserialize, JsonSchema)]
pub struct GrantSpec {
    pub from: Vec<Grantee>,
    pub to: Vec<Granted>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Grantee {
    pub group: String,
    pub kind: String,
    pub namespace: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Granted {
    pub group: String,
    pub kind: String,
    /// Without it, all of that kind.
    pub name: Option<String>,
}
