//! What a kind supplies, and the rules that all kinds share.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::meta::TableColumnDefinition;
use keelson_api::schema::Schema;
use keelson_api::{Message, Object, Resource, ResourceType, names};
use serde_json::Value;

use crate::table::{self, Column};
use crate::{At, Fault, Info, Kind, Part, View, downcast, downcast_mut, metadata};

pub trait Strategy: Send + Sync + 'static {
    type Object: Resource;
    const INFO: Info = Info::PLAIN;
    const NAME_RULE: fn(&str) -> Result<(), String> = names::dns_subdomain;
    /// Whether a finalizer without a domain must be one that Kubernetes knows.
    const KNOWS_FINALIZERS: bool = true;
    const COLUMNS: &'static [Column] = &[table::NAME, table::CREATED_AT];

    fn views() -> Vec<Arc<dyn View>> {
        Vec::new()
    }

    /// Rewrites JSON that the store holds in an earlier version of the kind.
    fn upgrade(_stored: &mut Value) {}

    fn fill_defaults(_object: &mut Self::Object) {}

    /// Sets the fields that the server owns, such as a fresh status.
    fn prepare_create(_object: &mut Self::Object) {}

    /// Takes from `old` whatever `part` does not cover.
    fn prepare_update(_object: &mut Self::Object, _old: &Self::Object, _part: Part) {}

    /// Whether the change makes a new generation.
    fn is_new_generation(_object: &Self::Object, _old: &Self::Object) -> bool {
        false
    }

    fn validate(_object: &Self::Object, _at: At<'_>) {}

    /// What an update must satisfy as well.
    fn validate_update(_object: &Self::Object, _old: &Self::Object, _at: At<'_>) {}

    /// All that a write to the status must satisfy.
    fn validate_status(_object: &Self::Object, _old: &Self::Object, _at: At<'_>) {}

    /// All that an update of `part` must satisfy.
    fn validate_change(object: &Self::Object, old: &Self::Object, part: Part, at: At<'_>) {
        if part == Part::Status {
            return Self::validate_status(object, old, at);
        }
        Self::validate(object, at);
        Self::validate_update(object, old, at);
    }

    /// Is asked of a valid object, when it is created and when its main part changes.
    fn warnings(_object: &Self::Object, _old: Option<&Self::Object>) -> Vec<String> {
        Vec::new()
    }

    fn grace_period(_object: &Self::Object, _requested: Option<i64>) -> Option<i64> {
        None
    }

    fn begin_deletion(_object: &mut Self::Object) {}

    /// Whether something other than `metadata.finalizers` keeps the object from going.
    fn is_held(_object: &Self::Object) -> bool {
        false
    }

    fn fields(_object: &Self::Object) -> Vec<String> {
        Vec::new()
    }

    fn row(object: &Self::Object, _now: Timestamp) -> Vec<Value> {
        let metadata = object.metadata();
        table::cells![metadata.name, metadata.creation_timestamp.unwrap_or_default().timestamp().to_string()]
    }
}

pub fn erase<S: Strategy>() -> Arc<dyn Kind> {
    Arc::new(Erased::<S> { info: S::INFO, strategy: PhantomData })
}

pub fn typed<T: Object>(object: &dyn Object) -> &T {
    downcast(object).expect("a kind is given only its own objects")
}

pub fn owned<T: Object>(object: Box<dyn Object>) -> T {
    *(object as Box<dyn Any>).downcast().expect("a kind is given only its own objects")
}

pub fn typed_mut<T: Object>(object: &mut dyn Object) -> &mut T {
    downcast_mut(object).expect("a kind is given only its own objects")
}

/// Gives a text field its default.
pub fn or(text: &mut String, default: &str) {
    if text.is_empty() {
        default.clone_into(text);
    }
}

struct Erased<S> {
    info: Info,
    strategy: PhantomData<S>,
}

impl<S: Strategy> Kind for Erased<S> {
    fn resource(&self) -> &'static ResourceType {
        S::Object::TYPE
    }

    fn info(&self) -> &Info {
        &self.info
    }

    fn schema(&self) -> &'static Schema {
        S::Object::schema()
    }

    fn views(&self) -> Vec<Arc<dyn View>> {
        S::views()
    }

    fn blank(&self) -> Box<dyn Object> {
        Box::<S::Object>::default()
    }

    fn copy(&self, object: &dyn Object) -> Box<dyn Object> {
        Box::new(typed::<S::Object>(object).clone())
    }

    fn same(&self, one: &dyn Object, other: &dyn Object) -> bool {
        typed::<S::Object>(one) == typed(other)
    }

    fn upgrade(&self, stored: &mut Value) {
        S::upgrade(stored);
    }

    fn fill_defaults(&self, object: &mut dyn Object) {
        S::fill_defaults(typed_mut(object));
    }

    fn prepare(&self, object: &mut dyn Object, old: Option<&dyn Object>, part: Part) {
        let object = typed_mut::<S::Object>(object);
        let Some(old) = old.map(typed::<S::Object>) else {
            if self.info.has_generation {
                object.metadata_mut().generation = 1;
            }
            return S::prepare_create(object);
        };
        metadata::inherit(object.metadata_mut(), old.metadata());
        S::prepare_update(object, old, part);
        if part != Part::Status && S::is_new_generation(object, old) {
            object.metadata_mut().generation = old.metadata().generation.saturating_add(1);
        }
    }

    fn validate(&self, object: &dyn Object, old: Option<&dyn Object>, part: Part) -> Vec<Fault> {
        let (object, old) = (typed::<S::Object>(object), old.map(typed::<S::Object>));
        At::collect(|at| {
            metadata::validate(object.metadata(), S::NAME_RULE, at.field("metadata"));
            if S::KNOWS_FINALIZERS {
                let finalizers = &object.metadata().finalizers;
                at.field("metadata.finalizers").each(finalizers, |name, at| at.follows(name, metadata::finalizer_name));
            }
            let Some(old) = old else { return S::validate(object, at) };
            metadata::validate_update(object.metadata(), old.metadata(), at.field("metadata"));
            S::validate_change(object, old, part, at);
        })
    }

    fn warnings(&self, object: &dyn Object, old: Option<&dyn Object>) -> Vec<String> {
        S::warnings(typed(object), old.map(typed))
    }

    fn grace_period(&self, object: &dyn Object, requested: Option<i64>) -> Option<i64> {
        S::grace_period(typed(object), requested)
    }

    fn begin_deletion(&self, object: &mut dyn Object) {
        S::begin_deletion(typed_mut(object));
    }

    fn is_held(&self, object: &dyn Object) -> bool {
        !object.metadata().finalizers.is_empty() || S::is_held(typed(object))
    }

    fn fields(&self, object: &dyn Object) -> Vec<String> {
        S::fields(typed(object))
    }

    fn columns(&self) -> Vec<TableColumnDefinition> {
        S::COLUMNS.iter().map(Column::definition).collect()
    }

    fn row(&self, object: &dyn Object, now: Timestamp) -> Vec<Value> {
        S::row(typed(object), now)
    }
}
