//! The labels and the selector that tie a Job to its own pods, and no others.

use std::collections::BTreeMap;

use keelson_api::Selector;
use keelson_api::batch::Job;
use keelson_api::meta::ObjectMeta;

use crate::workload::template;
use crate::{At, metadata};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

fn own_labels(ObjectMeta { name, uid, .. }: &ObjectMeta) -> BTreeMap<String, String> {
    let labels =
        [("controller-uid", uid), ("job-name", name), (UID_LABEL, uid), ("batch.kubernetes.io/job-name", name)];
    labels.map(|(key, value)| (key.to_owned(), value.clone())).into()
}

pub(super) fn generate(Job { metadata, spec, .. }: &mut Job) {
    if spec.manual_selector == Some(true) {
        return;
    }
    let labels = &mut spec.template.metadata.labels;
    let has_its_pods_labels = metadata.labels == *labels;
    for (key, value) in own_labels(metadata) {
        labels.entry(key).or_insert(value);
    }
    if has_its_pods_labels {
        metadata.labels.clone_from(labels);
    }
    let selected = &mut spec.selector.get_or_insert_default().match_labels;
    selected.entry(UID_LABEL.to_owned()).or_insert_with(|| metadata.uid.clone());
}

pub(super) fn validate(Job { metadata, spec, .. }: &Job, old: Option<&Job>, at: At<'_>) {
    template::validate_match(spec.selector.as_deref(), &spec.template, at.field("template"));
    let Some(selector) = spec.selector.as_deref() else { return at.field("selector").required("") };
    metadata::selector(selector, at.field("selector"));
    if spec.manual_selector == Some(true) {
        return;
    }
    let mut expected = own_labels(metadata);
    // A Job may be older than the labels that have a prefix.
    if old.is_some_and(|old| !old.spec.template.metadata.labels.contains_key(UID_LABEL)) {
        expected.retain(|key, _| !key.contains('/'));
    }
    let labels = at.field("template.metadata.labels");
    for (key, value) in &expected {
        match spec.template.metadata.labels.get(key) {
            None => labels.key(key).required(&format!("must be '{value}'")),
            Some(other) if other != value => labels.key(key).invalid(other, &format!("must be '{value}'")),
            Some(_) => {}
        }
    }
    if Selector::try_from(selector).is_ok_and(|selector| !selector.matches(&expected)) {
        at.field("selector").invalid(selector, "`selector` not auto-generated; leave it out, or set manualSelector");
    }
}
