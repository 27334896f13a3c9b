//! The few parts of a pod's spec that may change.

use keelson_api::Message;
use keelson_api::core::{PodSpec, Toleration};

use crate::At;

pub(super) fn validate(new: &PodSpec, old: &PodSpec, at: At<'_>) {
    if (new.containers.len(), new.init_containers.len()) != (old.containers.len(), old.init_containers.len()) {
        return at.field("containers").forbidden("pod updates may not add or remove containers");
    }
    if old.active_deadline_seconds.is_some_and(|before| new.active_deadline_seconds.is_none_or(|after| after > before))
    {
        at.field("activeDeadlineSeconds").invalid(new.active_deadline_seconds.unwrap_or(0), "may only be shortened");
    }
    let timeless = |toleration: &Toleration| Toleration { toleration_seconds: None, ..toleration.clone() };
    if !old.tolerations.iter().all(|before| new.tolerations.iter().any(|after| timeless(after) == timeless(before))) {
        at.field("tolerations").forbidden("existing toleration can not be modified except its tolerationSeconds");
    }
    at.field("schedulingGates").each(&new.scheduling_gates, |gate, at| {
        if !old.scheduling_gates.contains(gate) {
            at.field("name")
                .forbidden(&format!("only deletion is allowed, but found new scheduling gate '{}'", gate.name));
        }
    });

    let mut allowed = PodSpec {
        active_deadline_seconds: new.active_deadline_seconds,
        tolerations: new.tolerations.clone(),
        scheduling_gates: new.scheduling_gates.clone(),
        ..old.clone()
    };
    for (before, after) in allowed
        .init_containers
        .iter_mut()
        .chain(&mut allowed.containers)
        .zip(new.init_containers.iter().chain(&new.containers))
    {
        before.image.clone_from(&after.image);
    }
    // Whoever holds a gate may narrow the choice of nodes.
    if !old.scheduling_gates.is_empty()
        && old.node_selector.iter().all(|(key, value)| new.node_selector.get(key) == Some(value))
    {
        allowed.node_selector = new.node_selector.clone();
    }
    if allowed != *new {
        let (allowed, new) = (allowed.to_value(), new.to_value());
        let names = PodSpec::schema().fields.iter().map(|field| field.name);
        let changed: Vec<_> = names.filter(|name| allowed[name] != new[name]).collect();
        at.forbidden(&format!(
            "pod updates may not change fields other than images, activeDeadlineSeconds, added tolerations and removed \
             schedulingGates; this one changes {}",
            changed.join(", ")
        ));
    }
}
