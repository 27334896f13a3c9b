//! One version of one object, encoded once for however many read it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keelson_api::wire::{self, Envelope};
use keelson_api::{DecodeError, Object, json, protobuf};
use keelson_kinds::{Kind, downcast, owned};
use parking_lot::Mutex;

pub struct Entry {
    pub kind: Arc<dyn Kind>,
    pub revision: i64,
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// The values of the kind's selectable fields.
    pub fields: Box<[String]>,
    /// In the order of their keys.
    labels: Box<[(String, String)]>,
    /// The bare message, with its `resourceVersion`. A custom object has only its JSON.
    pub protobuf: Bytes,
    json: OnceLock<Bytes>,
    decoded: OnceLock<Box<dyn Object>>,
    /// A custom object in the versions that were last asked for.
    pub shown: Mutex<Vec<Arc<Entry>>>,
}

pub const NODE_FIELD: &str = "spec.nodeName";

impl Entry {
    /// The node that it is on, for a kind that is selected by that.
    pub fn node(&self) -> Option<&str> {
        let index = self.kind.info().fields.iter().position(|field| *field == NODE_FIELD)?;
        Some(self.fields[index].as_str()).filter(|node| !node.is_empty())
    }

    /// An object that was never stored has revision 0.
    pub fn new(kind: &Arc<dyn Kind>, object: &mut dyn Object, revision: i64) -> Self {
        object.metadata_mut().resource_version = if revision > 0 { revision.to_string() } else { String::new() };
        let metadata = object.metadata();
        let (protobuf, json) = match kind.info().is_custom {
            true => (Bytes::new(), compact(json::encode(object)).into()),
            false => (compact(protobuf::encode(object)), OnceLock::new()),
        };
        Self {
            kind: kind.clone(),
            revision,
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
            fields: kind.fields(object).into(),
            labels: metadata.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            protobuf,
            json,
            decoded: OnceLock::new(),
            shown: Mutex::default(),
        }
    }

    /// Reads a value of the store. Defaults are filled in, since an older server may have written it.
    pub(super) fn from_stored(kind: &Arc<dyn Kind>, value: &[u8], revision: i64) -> Result<Self, DecodeError> {
        let mut object = kind.blank();
        if wire::is_protobuf(value) {
            protobuf::decode(Envelope::open(value)?.message, &mut *object)?;
        } else if json::decode(value, &mut *object)?.api_version != kind.schema().api_version && !kind.info().is_custom
        {
            let mut older = serde_json::from_slice(value).unwrap_or_default();
            kind.upgrade(&mut older);
            object = kind.blank();
            json::decode_value(&older, &mut *object)?;
        }
        kind.fill_defaults(&mut *object);
        Ok(Self::new(kind, &mut *object, revision))
    }

    /// The inverse of [`Self::from_stored`]. The store knows the version, so the value leaves it out.
    pub(super) fn to_stored(kind: &dyn Kind, object: &mut dyn Object) -> Bytes {
        object.metadata_mut().resource_version.clear();
        if kind.info().stored_as_json { json::encode(object) } else { wire::encode(object) }.into()
    }

    /// Lets go of its own JSON if the other's is the same.
    pub fn sharing_with(self, other: &Self) -> Self {
        if self.json() == other.json() { Self { json: other.json.clone(), ..self } } else { self }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels
            .binary_search_by(|(other, _)| other.as_str().cmp(key))
            .ok()
            .map(|index| self.labels[index].1.as_str())
    }

    pub fn json(&self) -> &Bytes {
        self.json.get_or_init(|| compact(json::encode(&*self.object())))
    }

    pub fn object(&self) -> Box<dyn Object> {
        let mut object = self.kind.blank();
        let decoded = match self.kind.info().is_custom {
            true => json::decode(self.json(), &mut *object).map(drop),
            false => protobuf::decode(&self.protobuf, &mut *object),
        };
        decoded.expect("an entry holds what it encoded itself");
        object
    }

    /// A copy that the caller may change. The caller chose the collection by this type.
    pub fn owned<T: Object>(&self) -> T {
        owned(self.object())
    }

    /// Decodes once and keeps the result: for the small objects that every request consults, such as roles.
    pub fn shared<T: Object>(&self) -> &T {
        downcast(&**self.decoded.get_or_init(|| self.object())).expect("the caller chose the collection by this type")
    }
}

/// Without the buffer's spare room, since it is kept for long. Shrinking in place would keep up to as much again.
fn compact(encoded: Vec<u8>) -> Bytes {
    Bytes::copy_from_slice(&encoded)
}
