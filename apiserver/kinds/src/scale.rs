//! The `scale` subresource: one form for the size of any workload.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use keelson_api::autoscaling::{Scale, ScaleSpec, ScaleStatus};
use keelson_api::meta::{LabelSelector, ObjectMeta};
use keelson_api::{Object, Resource, Selector};
use keelson_merge::{FieldSet, Owners};

use crate::strategy::{erase, owned, typed};
use crate::{Kind, Strategy, View};

pub(crate) trait Scalable: Resource {
    /// The replicas that are wanted, those that exist, and what selects them.
    fn size(&self) -> (Option<i32>, i32, Option<Cow<'_, LabelSelector>>);
    fn resize(&mut self, replicas: i32);
}

pub(crate) fn view<T: Scalable>() -> Arc<dyn View> {
    Arc::new(ScaleOf::<T>(PhantomData))
}

struct Scales;

impl Strategy for Scales {
    type Object = Scale;
}

struct ScaleOf<T>(PhantomData<T>);

fn replicas() -> FieldSet {
    FieldSet::path(&["spec", "replicas"])
}

fn owners(metadata: &ObjectMeta) -> Owners {
    Owners::read(&metadata.managed_fields).unwrap_or_default()
}

impl<T: Scalable> View for ScaleOf<T> {
    fn kind(&self) -> Arc<dyn Kind> {
        erase::<Scales>()
    }

    fn subresource(&self) -> Option<&'static str> {
        Some("scale")
    }

    fn show(&self, stored: &dyn Object) -> Box<dyn Object> {
        let (wanted, existing, selector) = typed::<T>(stored).size();
        let selector = selector.and_then(|selector| Selector::try_from(&*selector).ok()).unwrap_or_default();
        let parent = stored.metadata();
        Box::new(Scale {
            metadata: ObjectMeta {
                uid: parent.uid.clone(),
                resource_version: parent.resource_version.clone(),
                creation_timestamp: parent.creation_timestamp,
                managed_fields: owners(parent).of_part(&replicas(), &Scale::TYPE.api_version()).into_entries(),
                ..ObjectMeta::named(&parent.namespace, &parent.name)
            },
            spec: ScaleSpec { replicas: wanted.unwrap_or(1) },
            status: ScaleStatus { replicas: existing, selector: selector.to_string() },
        })
    }

    fn absorb(&self, shown: Box<dyn Object>, stored: Box<dyn Object>) -> Box<dyn Object> {
        let (scale, mut workload) = (owned::<Scale>(shown), owned::<T>(stored));
        workload.resize(scale.spec.replicas);
        let mut all = owners(workload.metadata());
        all.hand_part_to(&replicas(), &owners(&scale.metadata), &T::TYPE.api_version());
        workload.metadata_mut().managed_fields = all.into_entries();
        Box::new(workload)
    }
}
