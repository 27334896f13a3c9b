//! A custom object: metadata like any other's, and plain JSON for the rest.

use std::sync::Arc;

use keelson_api::meta::{ObjectMeta, PartialObjectMetadata};
use keelson_api::reflect::{Reflect, Struct};
use keelson_api::schema::Schema;
use keelson_api::{Message, Object, Resource, ResourceType};
use keelson_kinds::{Info, Kind, Strategy, erase};
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Custom {
    pub metadata: ObjectMeta,
    /// With `apiVersion` and `kind`.
    pub rest: Map<String, Value>,
}

impl Custom {
    pub fn text(&self, field: &str) -> &str {
        self.rest.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    /// As much of the object as a schema and its rules can speak of.
    pub(crate) fn visible(&self) -> Value {
        let mut whole = Value::Object(self.rest.clone());
        whole["metadata"] = json!({"name": self.metadata.name});
        if !self.metadata.generate_name.is_empty() {
            whole["metadata"]["generateName"] = self.metadata.generate_name.as_str().into();
        }
        whole
    }

    pub(crate) fn get(&self, path: &[String]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        rest.iter().try_fold(self.rest.get(first)?, |value, name| value.get(name))
    }

    /// Makes an object of whatever is in the way.
    pub(crate) fn set(&mut self, path: &[String], value: Value) {
        let Some((first, rest)) = path.split_first() else { return };
        let mut place = self.rest.entry(first).or_insert(Value::Null);
        for name in rest {
            if !place.is_object() {
                *place = Value::Null;
            }
            place = &mut place[name];
        }
        *place = value;
    }
}

impl Struct for Custom {
    fn describe(&self) -> &'static Schema {
        Self::schema()
    }

    fn field(&self, _index: usize) -> &dyn Reflect {
        &self.metadata
    }

    fn field_mut(&mut self, _index: usize) -> &mut dyn Reflect {
        &mut self.metadata
    }

    fn rest(&self) -> Option<&Map<String, Value>> {
        Some(&self.rest)
    }

    fn rest_mut(&mut self) -> Option<&mut Map<String, Value>> {
        Some(&mut self.rest)
    }
}

impl Message for Custom {
    fn schema() -> &'static Schema {
        static SCHEMA: std::sync::LazyLock<Schema> =
            std::sync::LazyLock::new(|| Schema { name: "Custom", is_kind: false, ..*PartialObjectMetadata::schema() });
        &SCHEMA
    }
}

impl Object for Custom {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Resource for Custom {
    const TYPE: &'static ResourceType =
        &ResourceType { group: "", version: "", kind: "Custom", plural: "", namespaced: false };
}

struct Raw;

impl Strategy for Raw {
    type Object = Custom;
    const INFO: Info = Info { is_custom: true, stored_as_json: true, ..Info::PLAIN };
}

/// Custom objects as the store holds them. It needs no definition, so they can be cached before theirs is read.
pub fn raw() -> Arc<dyn Kind> {
    erase::<Raw>()
}
