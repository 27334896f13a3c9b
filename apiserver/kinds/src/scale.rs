//! The `scale` subresource: one form for the size of any workload.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::apps::{Deployment, ReplicaSet, StatefulSet};
use keelson_api::autoscaling::{Scale, ScaleSpec, ScaleStatus};
use keelson_api::meta::{LabelSelector, ObjectMeta};
use keelson_api::{Object, Resource, ResourceType, Selector};
use keelson_merge::{FieldSet, Owners};
use serde_json::Value;

use crate::strategy::{erase, owned, typed};
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{Kind, Strategy, View};

pub(crate) trait Scalable: Resource {
    /// The replicas that are wanted, those that exist, and what selects them.
    fn size(&self) -> (Option<i32>, i32, Option<Cow<'_, LabelSelector>>);
    fn resize(&mut self, replicas: i32);
}

macro_rules! scalable {
    ($($object:ty),*) => {$(
        impl Scalable for $object {
            fn size(&self) -> (Option<i32>, i32, Option<Cow<'_, LabelSelector>>) {
                (self.spec.replicas, self.status.replicas, self.spec.selector.as_deref().map(Cow::Borrowed))
            }

            fn resize(&mut self, replicas: i32) {
                self.spec.replicas = Some(replicas);
            }
        }
    )*};
}

scalable!(Deployment, ReplicaSet, StatefulSet);

pub(crate) fn view<T: Scalable>() -> Arc<dyn View> {
    Arc::new(ScaleOf::<T>(PhantomData))
}

struct Scales;

impl Strategy for Scales {
    type Object = Scale;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::number("Desired", "The pods that are wanted."),
        Column::number("Available", "The pods that exist."),
        AGE,
    ];

    fn row(Scale { metadata, spec, status }: &Scale, now: Timestamp) -> Vec<Value> {
        cells![metadata.name, spec.replicas, status.replicas, age(metadata.creation_timestamp, now)]
    }
}

struct ScaleOf<T>(PhantomData<T>);

const REPLICAS: &[&str] = &["spec", "replicas"];

fn owners(metadata: &ObjectMeta) -> Owners {
    Owners::read(&metadata.managed_fields).unwrap_or_default()
}

pub fn kind() -> Arc<dyn Kind> {
    erase::<Scales>()
}

/// The Scale of an object that states the number it wants at `path`.
pub fn of(parent: &ObjectMeta, path: &[&str], wanted: i32, status: ScaleStatus) -> Scale {
    let owners = owners(parent).of_part(&FieldSet::path(path), &FieldSet::path(REPLICAS), &Scale::TYPE.api_version());
    let metadata = ObjectMeta {
        uid: parent.uid.clone(),
        resource_version: parent.resource_version.clone(),
        creation_timestamp: parent.creation_timestamp,
        managed_fields: owners.into_entries(),
        ..ObjectMeta::named(&parent.namespace, &parent.name)
    };
    Scale { metadata, spec: ScaleSpec { replicas: wanted }, status }
}

/// Gives the field at `path` to those who own the Scale's number.
pub fn hand_over(parent: &mut ObjectMeta, path: &[&str], scale: &Scale, resource: &ResourceType) {
    let (mut all, field) = (owners(parent), FieldSet::path(path));
    all.hand_part_to(
        &field,
        owners(&scale.metadata).of_part(&FieldSet::path(REPLICAS), &field, &resource.api_version()),
    );
    parent.managed_fields = all.into_entries();
}

impl<T: Scalable> View for ScaleOf<T> {
    fn kind(&self) -> Arc<dyn Kind> {
        kind()
    }

    fn subresource(&self) -> Option<&'static str> {
        Some("scale")
    }

    fn show(&self, stored: &dyn Object) -> Box<dyn Object> {
        let (wanted, replicas, selector) = typed::<T>(stored).size();
        let selector =
            selector.and_then(|selector| Selector::try_from(&*selector).ok()).unwrap_or_default().to_string();
        Box::new(of(stored.metadata(), REPLICAS, wanted.unwrap_or(1), ScaleStatus { replicas, selector }))
    }

    fn absorb(&self, shown: Box<dyn Object>, stored: Box<dyn Object>) -> Box<dyn Object> {
        let (scale, mut workload) = (owned::<Scale>(shown), owned::<T>(stored));
        workload.resize(scale.spec.replicas);
        hand_over(workload.metadata_mut(), REPLICAS, &scale, T::TYPE);
        Box::new(workload)
    }
}
