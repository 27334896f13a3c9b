//! DeviceClasses: which devices a claim means, and how they are set up.

use jiff::Timestamp;
use keelson_api::resource::DeviceClass;
use serde_json::Value;

use super::parts::{self, MAX_ITEMS};
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

pub(crate) struct Classes;

impl Strategy for Classes {
    type Object = DeviceClass;
    const INFO: Info = Info { has_generation: true, ..super::INFO };
    const COLUMNS: &'static [Column] = &[NAME, AGE];

    fn prepare_create(class: &mut DeviceClass) {
        class.spec.extended_resource_name = None;
    }

    fn prepare_update(class: &mut DeviceClass, _old: &DeviceClass, _part: Part) {
        Self::prepare_create(class);
    }

    fn is_new_generation(class: &DeviceClass, old: &DeviceClass) -> bool {
        class.spec != old.spec
    }

    fn validate(DeviceClass { spec, .. }: &DeviceClass, at: At<'_>) {
        parts::selectors(&spec.selectors, at.field("spec.selectors"));
        parts::each(&spec.config, MAX_ITEMS, at.field("spec.config"), |it, at| {
            parts::configuration(it.opaque.as_deref(), at)
        });
    }

    fn row(class: &DeviceClass, now: Timestamp) -> Vec<Value> {
        cells![class.metadata.name, age(class.metadata.creation_timestamp, now)]
    }
}
