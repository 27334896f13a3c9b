//! Another form of a stored object: a Deployment's Scale, or an Event of the newer group.

use std::sync::Arc;

use keelson_api::Object;

use crate::{At, Fault, Kind};

pub trait View: Send + Sync {
    /// The form that clients see. The stored kind's rules judge the result.
    fn kind(&self) -> Arc<dyn Kind>;

    /// `None` if the view is a resource of its own.
    fn subresource(&self) -> Option<&'static str>;

    fn show(&self, stored: &dyn Object) -> Box<dyn Object>;

    /// Writes what a client sent into `stored`.
    fn absorb(&self, shown: Box<dyn Object>, stored: Box<dyn Object>) -> Box<dyn Object>;

    /// What a write through this view must satisfy as well. Both objects are in the stored form.
    fn validate(&self, _object: &dyn Object, _old: Option<&dyn Object>, _at: At<'_>) {}

    /// Gives a fault's field the name that it has in this view.
    fn rename(&self, _fault: &mut Fault) {}

    /// The stored kind's name for one of the view's selectable fields.
    fn stored_field<'a>(&self, field: &'a str) -> &'a str {
        field
    }
}
