//! A kind as the server sees it: without its Rust type.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keelson_api::meta::TableColumnDefinition;
use keelson_api::schema::Schema;
use keelson_api::{Object, ResourceType};
use keelson_merge::Shape;
use serde_json::Value;

use crate::{Fault, View};

/// The part of an object that a request may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Main,
    Status,
    /// A namespace's `spec.finalizers`.
    Finalize,
    /// A signing request's conditions.
    Approval,
    /// A pod's resources.
    Resize,
    EphemeralContainers,
}

impl Part {
    pub fn subresource(self) -> &'static str {
        match self {
            Self::Main => "",
            Self::Status => "status",
            Self::Finalize => "finalize",
            Self::Approval => "approval",
            Self::Resize => "resize",
            Self::EphemeralContainers => "ephemeralcontainers",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Info {
    /// Where that is not the kind in lower case.
    pub singular: Option<&'static str>,
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    /// The folder in the store, where that is not the plural.
    pub folder: Option<&'static str>,
    /// The subresources that are parts of the object.
    pub parts: &'static [Part],
    /// What a field selector may name, beyond the name and the namespace.
    pub fields: &'static [&'static str],
    /// Whether `metadata.generation` counts changes to `spec`.
    pub has_generation: bool,
    pub creates_on_update: bool,
    pub update_needs_version: bool,
    /// Whether a delete answers with the object, and not a Status.
    pub returns_deleted: bool,
    pub deletes_collections: bool,
    /// Whether a delete that names no policy leaves the dependents alone.
    pub orphans_by_default: bool,
    /// A warning for every request.
    pub deprecation: Option<&'static str>,
    /// Whether it was defined at run time, and so has no protobuf and no strategic merge.
    pub is_custom: bool,
    pub stored_as_json: bool,
    /// How long the store keeps an object after its last write.
    pub lifetime: Option<Duration>,
}

impl Info {
    pub const PLAIN: Self = Self {
        singular: None,
        short_names: &[],
        categories: &[],
        folder: None,
        parts: &[],
        fields: &[],
        has_generation: false,
        creates_on_update: false,
        update_needs_version: false,
        returns_deleted: false,
        deletes_collections: true,
        orphans_by_default: false,
        deprecation: None,
        is_custom: false,
        stored_as_json: false,
        lifetime: None,
    };
}

/// Each method expects objects that came from this kind's [`Kind::blank`].
pub trait Kind: Any + Send + Sync {
    fn resource(&self) -> &'static ResourceType;
    fn info(&self) -> &Info;
    fn list_kind(&self) -> String {
        format!("{}List", self.resource().kind)
    }
    /// The struct that holds an object. A custom kind's has only `metadata`.
    fn schema(&self) -> &'static Schema;
    /// A custom kind's schema, for an OpenAPI document.
    fn open_schema(&self, _is_v2: bool) -> Option<Value> {
        None
    }
    fn shape(&self) -> Shape<'_> {
        Shape::of(self.schema())
    }
    /// Other forms in which the same objects are served.
    fn views(&self) -> Vec<Arc<dyn View>>;

    fn blank(&self) -> Box<dyn Object>;
    fn copy(&self, object: &dyn Object) -> Box<dyn Object>;
    fn same(&self, one: &dyn Object, other: &dyn Object) -> bool;

    /// Rewrites JSON that the store holds in an earlier version of the kind.
    fn upgrade(&self, _stored: &mut Value) {}
    /// Drops what a custom kind's schema does not know, and returns the paths. Decoding does that for other kinds.
    fn prune(&self, _object: &mut dyn Object) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }
    fn fill_defaults(&self, object: &mut dyn Object);
    /// Sets what the server owns, and puts back what `part` does not cover. A create has no `old`.
    fn prepare(&self, object: &mut dyn Object, old: Option<&dyn Object>, part: Part);
    fn validate(&self, object: &dyn Object, old: Option<&dyn Object>, part: Part) -> Vec<Fault>;
    /// What is allowed in a valid object, but probably not meant.
    fn warnings(&self, object: &dyn Object, old: Option<&dyn Object>) -> Vec<String>;

    /// The seconds between a delete and the object's removal. `None` if the kind has no such period.
    fn grace_period(&self, object: &dyn Object, requested: Option<i64>) -> Option<i64>;
    /// Notes in the object that its deletion has begun.
    fn begin_deletion(&self, object: &mut dyn Object);
    /// Whether finalizers keep the object from going.
    fn is_held(&self, object: &dyn Object) -> bool;

    /// The values of [`Info::fields`].
    fn fields(&self, object: &dyn Object) -> Vec<String>;
    fn columns(&self) -> Vec<TableColumnDefinition>;
    fn row(&self, object: &dyn Object, now: Timestamp) -> Vec<Value>;
}

pub fn downcast<T: Object>(object: &dyn Object) -> Option<&T> {
    (object as &dyn Any).downcast_ref()
}

pub fn downcast_mut<T: Object>(object: &mut dyn Object) -> Option<&mut T> {
    (object as &mut dyn Any).downcast_mut()
}
