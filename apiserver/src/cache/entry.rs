//! One version of one object, encoded once for however many read it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keelson_api::wire::{self, Envelope};
use keelson_api::{DecodeError, Object, json, protobuf};
use keelson_kinds::{Kind, downcast};

pub struct Entry {
    pub kind: Arc<dyn Kind>,
    pub revision: i64,
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// The values of the kind's selectable fields.
    pub fields: Box<[String]>,
    /// In the order of their keys.
    labels: Box<[(String, String)]>,
    /// The bare message, with its `resourceVersion`.
    pub protobuf: Bytes,
    json: OnceLock<Bytes>,
    decoded: OnceLock<Box<dyn Object>>,
}

impl Entry {
    /// An object that was never stored has revision 0.
    pub fn new(kind: &Arc<dyn Kind>, object: &mut dyn Object, revision: i64) -> Self {
        object.metadata_mut().resource_version = if revision > 0 { revision.to_string() } else { String::new() };
        let metadata = object.metadata();
        Self {
            kind: kind.clone(),
            revision,
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
            fields: kind.fields(object).into(),
            labels: metadata.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            protobuf: protobuf::encode(object).into_boxed_slice().into(),
            json: OnceLock::new(),
            decoded: OnceLock::new(),
        }
    }

    /// Reads a value of the store. Defaults are filled in, since an older server may have written it.
    pub fn from_stored(kind: &Arc<dyn Kind>, value: &[u8], revision: i64) -> Result<Self, DecodeError> {
        let mut object = kind.blank();
        if wire::is_protobuf(value) {
            protobuf::decode(Envelope::open(value)?.message, &mut *object)?;
        } else {
            json::decode(value, &mut *object)?;
        }
        kind.fill_defaults(&mut *object);
        Ok(Self::new(kind, &mut *object, revision))
    }

    /// The inverse of [`Self::from_stored`]. The store knows the version, so the value leaves it out.
    pub fn to_stored(object: &mut dyn Object) -> Bytes {
        object.metadata_mut().resource_version.clear();
        wire::encode(object).into()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels
            .binary_search_by(|(other, _)| other.as_str().cmp(key))
            .ok()
            .map(|index| self.labels[index].1.as_str())
    }

    pub fn json(&self) -> &Bytes {
        self.json.get_or_init(|| json::encode(&*self.object()).into_boxed_slice().into())
    }

    pub fn object(&self) -> Box<dyn Object> {
        let mut object = self.kind.blank();
        protobuf::decode(&self.protobuf, &mut *object).expect("an entry holds what it encoded itself");
        object
    }

    /// Decodes once and keeps the result: for the small objects that every request consults, such as roles.
    pub fn shared<T: Object>(&self) -> &T {
        downcast(&**self.decoded.get_or_init(|| self.object())).expect("the caller chose the collection by this type")
    }
}
