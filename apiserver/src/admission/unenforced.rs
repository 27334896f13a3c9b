//! Some objects are stored, but nothing acts on them yet. Nobody must believe that they are guarded by one.

use keelson_api::Object;
use keelson_api::core::Namespace;
use keelson_kinds::downcast;

const KINDS: [&str; 7] = [
    "FlowSchema",
    "LimitRange",
    "MutatingWebhookConfiguration",
    "PriorityLevelConfiguration",
    "ResourceQuota",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

pub fn warning(object: &dyn Object, old: Option<&dyn Object>, dry_run: bool) -> Option<String> {
    if dry_run {
        return None;
    }
    let kind = object.describe().name;
    if KINDS.contains(&kind) && old.is_none() {
        return Some(format!("this {kind} is stored, but has no effect: keelson does not enforce any yet"));
    }
    let labels = &downcast::<Namespace>(object)?.metadata.labels;
    let key = labels.keys().find(|key| key.starts_with("pod-security.kubernetes.io/"))?;
    Some(format!("the label {key} has no effect: keelson does not enforce Pod Security Standards yet"))
}
