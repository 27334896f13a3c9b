//! StorageClasses and VolumeAttributesClasses: what a driver is told when it makes or changes a volume.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use keelson_api::core::TopologySelectorTerm;
use keelson_api::meta::ObjectMeta;
use keelson_api::names;
use keelson_api::storage::{StorageClass, VolumeAttributesClass};
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Strategy, pod};

const MAX_PARAMETERS: usize = 512;
const MAX_PARAMETER_BYTES: usize = 256 << 10;

pub(super) struct StorageClasses;

impl Strategy for StorageClasses {
    type Object = StorageClass;
    const INFO: Info = Info { short_names: &["sc"], returns_deleted: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Provisioner", "What makes the volumes."),
        Column::text("ReclaimPolicy", "What becomes of a volume after its claim."),
        Column::text("VolumeBindingMode", "Whether a claim waits for its first pod."),
        Column::text("AllowVolumeExpansion", "Whether a claim may grow."),
        AGE,
    ];

    fn fill_defaults(class: &mut StorageClass) {
        class.reclaim_policy.get_or_insert_with(|| "Delete".to_owned());
        class.volume_binding_mode.get_or_insert_with(|| "Immediate".to_owned());
    }

    fn validate(class: &StorageClass, at: At<'_>) {
        at.field("provisioner").present_and_follows(&class.provisioner, provisioner_name);
        validate_parameters(&class.parameters, at.field("parameters"));
        if let Some(policy) = class.reclaim_policy.as_ref().filter(|policy| !policy.is_empty()) {
            at.field("reclaimPolicy").one_of(policy, &["Delete", "Retain"]);
        }
        let mode = class.volume_binding_mode.as_deref().unwrap_or_default();
        at.field("volumeBindingMode").one_of(mode, &["Immediate", "WaitForFirstConsumer"]);
        validate_topologies(&class.allowed_topologies, at.field("allowedTopologies"));
    }

    fn validate_update(class: &StorageClass, old: &StorageClass, at: At<'_>) {
        forbid_change(&class.parameters, &old.parameters, at.field("parameters"));
        forbid_change(&class.provisioner, &old.provisioner, at.field("provisioner"));
        forbid_change(&class.reclaim_policy, &old.reclaim_policy, at.field("reclaimPolicy"));
        at.field("volumeBindingMode").immutable(&class.volume_binding_mode, &old.volume_binding_mode);
    }

    fn warnings(class: &StorageClass, _: Option<&StorageClass>) -> Vec<String> {
        let rules = class.allowed_topologies.iter().flat_map(|term| &term.match_label_expressions);
        rules.filter_map(|rule| pod::label_warning("allowedTopologies", &rule.key)).collect()
    }

    fn row(class: &StorageClass, now: Timestamp) -> Vec<Value> {
        let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
        cells![
            name_cell(&class.metadata, &marks),
            class.provisioner,
            class.reclaim_policy,
            class.volume_binding_mode,
            class.allow_volume_expansion.unwrap_or(false),
            age(class.metadata.creation_timestamp, now),
        ]
    }
}

pub(super) struct VolumeAttributesClasses;

impl Strategy for VolumeAttributesClasses {
    type Object = VolumeAttributesClass;
    const INFO: Info = Info { short_names: &["vac"], returns_deleted: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("DriverName", "The driver that applies it."), AGE];

    fn validate(class: &VolumeAttributesClass, at: At<'_>) {
        at.field("driverName").present_and_follows(&class.driver_name, provisioner_name);
        if class.parameters.is_empty() {
            at.field("parameters").required("at least one parameter is needed");
        }
        validate_parameters(&class.parameters, at.field("parameters"));
    }

    fn validate_update(class: &VolumeAttributesClass, old: &VolumeAttributesClass, at: At<'_>) {
        forbid_change(&class.driver_name, &old.driver_name, at.field("driverName"));
        forbid_change(&class.parameters, &old.parameters, at.field("parameters"));
    }

    fn row(class: &VolumeAttributesClass, now: Timestamp) -> Vec<Value> {
        let name = name_cell(&class.metadata, &["volumeattributesclass.kubernetes.io/is-default-class"]);
        cells![name, class.driver_name, age(class.metadata.creation_timestamp, now)]
    }
}

fn name_cell(metadata: &ObjectMeta, default_marks: &[&str]) -> String {
    let is_default = default_marks.iter().any(|key| metadata.annotations.get(*key).is_some_and(|mark| mark == "true"));
    format!("{}{}", metadata.name, if is_default { " (default)" } else { "" })
}

fn provisioner_name(text: &str) -> names::Verdict {
    names::qualified_name(&text.to_lowercase())
}

fn forbid_change<T: PartialEq>(new: T, old: T, at: At<'_>) {
    if new != old {
        at.forbidden("field is immutable");
    }
}

fn validate_parameters(parameters: &BTreeMap<String, String>, at: At<'_>) {
    if parameters.len() > MAX_PARAMETERS {
        return at.report(crate::Problem::TooLong, None, &format!("may not have more than {MAX_PARAMETERS} entries"));
    }
    if parameters.contains_key("") {
        at.invalid("", "a parameter needs a name");
    }
    at.at_most_bytes(parameters.iter().map(|(key, value)| key.len() + value.len()).sum(), MAX_PARAMETER_BYTES);
}

fn validate_topologies(terms: &[TopologySelectorTerm], at: At<'_>) {
    let mut seen = HashSet::new();
    at.each(terms, |term, at| {
        let (at, mut rules) = (at.field("matchLabelExpressions"), BTreeMap::new());
        at.each(&term.match_label_expressions, |rule, at| {
            at.field("key").follows(&rule.key, names::qualified_name);
            if rule.values.is_empty() {
                at.field("values").required("");
            }
            let mut values = HashSet::new();
            at.field("values").each(&rule.values, |value, at| at.unique(value, &mut values));
            if rules.insert(&rule.key, BTreeSet::from_iter(values)).is_some() {
                at.field("key").duplicate(&rule.key);
            }
        });
        at.unique(rules, &mut seen);
    });
}
