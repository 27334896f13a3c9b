//! What the generated types have in common.

use serde_json::Value;

use crate::meta::{ObjectMeta, OwnerReference};
use crate::reflect::Struct;
use crate::schema::Schema;
use crate::{core, json, protobuf};

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("{}{source}", if path.is_empty() { String::new() } else { format!("{path}: ") })]
    Json { path: String, source: serde_json::Error },
    #[error("invalid protobuf: {0}")]
    Protobuf(String),
    #[error("invalid YAML: {0}")]
    Yaml(String),
}

/// Any struct of the API. Decoding ignores unknown fields; [`json::decode`] reports them.
pub trait Message: Struct + Clone + Default + PartialEq + std::fmt::Debug {
    fn schema() -> &'static Schema;

    fn to_json(&self) -> Vec<u8> {
        json::encode(self)
    }

    fn to_value(&self) -> Value {
        json::to_value(self)
    }

    /// The bare message. [`crate::wire`] has the envelope that a whole body needs.
    fn to_protobuf(&self) -> Vec<u8> {
        protobuf::encode(self)
    }

    fn from_json(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut message = Self::default();
        json::decode(bytes, &mut message).map(|_| message)
    }

    fn from_value(value: &Value) -> Result<Self, DecodeError> {
        let mut message = Self::default();
        json::decode_value(value, &mut message).map(|_| message)
    }

    fn from_protobuf(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut message = Self::default();
        protobuf::decode(bytes, &mut message).map(|()| message)
    }
}

/// A kind that has metadata.
pub trait Object: Struct {
    fn metadata(&self) -> &ObjectMeta;
    fn metadata_mut(&mut self) -> &mut ObjectMeta;
}

/// A kind that has a path.
pub trait Resource: Object + Message {
    const TYPE: &'static ResourceType;

    /// The reference that makes this object the controller of another.
    fn controller_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::TYPE.api_version(),
            kind: Self::TYPE.kind.to_owned(),
            name: self.metadata().name.clone(),
            uid: self.metadata().uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    /// The reference by which an Event names this object.
    fn object_reference(&self) -> core::ObjectReference {
        let metadata = self.metadata();
        core::ObjectReference {
            api_version: Self::TYPE.api_version(),
            kind: Self::TYPE.kind.to_owned(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            resource_version: metadata.resource_version.clone(),
            field_path: String::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResourceType {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl ResourceType {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_owned() } else { format!("{}/{}", self.group, self.version) }
    }
}
