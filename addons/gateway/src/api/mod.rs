//! The Gateway API's kinds, as far as its standard channel goes. Their definitions are generated from these types.
//!
//! Choices are plain text, because the official definitions may admit more than is served here, and then the user must
//! be told.

mod definitions;
mod gateway;
mod route;

use keelson_api::meta::{ObjectMeta, Unstructured};
use keelson_client::ApiResource;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::definitions::definitions;
pub use self::gateway::*;
pub use self::route::*;

pub const GROUP: &str = "gateway.networking.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    GatewayClass,
    Gateway,
    HttpRoute,
    GrpcRoute,
    ReferenceGrant,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["GatewayClass", "Gateway", "HTTPRoute", "GRPCRoute", "ReferenceGrant"][self as usize]
    }

    pub fn resource(self) -> ApiResource {
        let plural = self.name().to_lowercase() + if self == Self::GatewayClass { "es" } else { "s" };
        let version = if self == Self::ReferenceGrant { "v1beta1" } else { "v1" };
        let (group, kind) = (GROUP.to_owned(), self.name().to_owned());
        ApiResource { group, version: version.to_owned(), kind, plural, namespaced: self != Self::GatewayClass }
    }
}

pub struct Object<S> {
    pub metadata: ObjectMeta,
    pub spec: S,
    pub status: Value,
}

impl<S: DeserializeOwned> Object<S> {
    pub fn read(object: &Unstructured) -> serde_json::Result<Self> {
        let spec = serde_json::from_slice(&object.spec.0)?;
        Ok(Self { metadata: object.metadata.clone(), spec, status: object.status.to_value() })
    }
}
