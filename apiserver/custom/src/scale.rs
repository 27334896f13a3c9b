//! The `scale` subresource of a custom kind, whose definition says where the numbers are.

use std::sync::Arc;

use keelson_api::apiextensions::CustomResourceSubresourceScale;
use keelson_api::autoscaling::{Scale, ScaleStatus};
use keelson_api::{Object, ResourceType};
use keelson_kinds::{At, Kind, Part, View, owned, scale, typed};
use serde_json::Value;

use crate::Custom;

pub struct Scaling {
    resource: &'static ResourceType,
    wanted: Vec<String>,
    existing: Vec<String>,
    selector: Vec<String>,
}

impl Scaling {
    pub fn new(paths: &CustomResourceSubresourceScale, resource: &'static ResourceType) -> Self {
        let names = |path: &str| path.split('.').skip(1).map(str::to_owned).collect();
        Self {
            resource,
            wanted: names(&paths.spec_replicas_path),
            existing: names(&paths.status_replicas_path),
            selector: names(paths.label_selector_path.as_deref().unwrap_or_default()),
        }
    }

    /// Whatever is written must fit into a Scale.
    pub fn check(&self, object: &Custom, part: Part, at: At<'_>) {
        let check = |path: &[String], fits: fn(&Value) -> bool, detail| {
            let is_in_way =
                |length| object.get(&path[..length]).is_some_and(|step| !step.is_object() && !step.is_null());
            if (1..path.len()).any(is_in_way) || object.get(path).is_some_and(|found| !fits(found)) {
                at.field(&format!(".{}", path.join("."))).report(keelson_kinds::Problem::Invalid, None, detail);
            }
        };
        let is_count = |value: &Value| value.as_i64().is_some_and(|count| (0..=i32::MAX.into()).contains(&count));
        let counts = [&self.existing].into_iter().chain((part == Part::Main).then_some(&self.wanted));
        counts.for_each(|path| check(path, is_count, "should be an integer from 0 to 2147483647"));
        check(&self.selector, Value::is_string, "should be a string");
    }

    fn wanted_path(&self) -> Vec<&str> {
        self.wanted.iter().map(String::as_str).collect()
    }
}

impl View for Scaling {
    fn kind(&self) -> Arc<dyn Kind> {
        scale::kind()
    }

    fn subresource(&self) -> Option<&'static str> {
        Some("scale")
    }

    fn show(&self, stored: &dyn Object) -> Box<dyn Object> {
        let object = typed::<Custom>(stored);
        let count = |path| object.get(path).and_then(|found| i32::try_from(found.as_i64()?).ok()).unwrap_or(0);
        let selector = object.get(&self.selector).and_then(Value::as_str).unwrap_or_default().to_owned();
        let status = ScaleStatus { replicas: count(&self.existing), selector };
        Box::new(scale::of(&object.metadata, &self.wanted_path(), count(&self.wanted), status))
    }

    fn absorb(&self, shown: Box<dyn Object>, stored: Box<dyn Object>) -> Box<dyn Object> {
        let (scale, mut object) = (owned::<Scale>(shown), owned::<Custom>(stored));
        object.set(&self.wanted, scale.spec.replicas.into());
        scale::hand_over(&mut object.metadata, &self.wanted_path(), &scale, self.resource);
        Box::new(object)
    }
}
