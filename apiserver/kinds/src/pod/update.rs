//! The few parts of a pod's spec that may change.

use keelson_api::Message;
use keelson_api::core::{Container, NodeSelectorTerm, Pod, PodSpec, Toleration};

use crate::{At, Part};

pub(super) fn validate(new: &PodSpec, old: &PodSpec, at: At<'_>) {
    for (field, new, old) in [
        ("containers", &new.containers, &old.containers),
        ("initContainers", &new.init_containers, &old.init_containers),
    ] {
        if new.len() != old.len() {
            return at.field(field).forbidden("pod updates may not add or remove containers");
        }
    }
    let (deadline, before) = (new.active_deadline_seconds, old.active_deadline_seconds);
    if deadline.is_some_and(|after| after < 0)
        || before.is_some_and(|before| deadline.is_none_or(|after| after > before))
    {
        at.field("activeDeadlineSeconds").invalid(deadline.unwrap_or(0), "may only be shortened");
        if deadline.is_some() {
            return;
        }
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
    if !old.scheduling_gates.is_empty() {
        validate_narrowing(new, old, at);
        copy_node_choice(new, &mut allowed);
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

/// Copies the node selector and the node affinity.
pub(crate) fn copy_node_choice(from: &PodSpec, to: &mut PodSpec) {
    to.node_selector.clone_from(&from.node_selector);
    let mut affinity = to.affinity.take().unwrap_or_default();
    affinity.node_affinity = from.affinity.as_ref().and_then(|affinity| affinity.node_affinity.clone());
    to.affinity = Some(affinity).filter(|affinity| from.affinity.is_some() || **affinity != Default::default());
}

/// Whoever holds a gate may narrow the choice of nodes, but not widen it.
fn validate_narrowing(new: &PodSpec, old: &PodSpec, at: At<'_>) {
    fn terms(spec: &PodSpec) -> Option<&[NodeSelectorTerm]> {
        let nodes = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        Some(&nodes.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms)
    }
    if old.node_selector.iter().any(|(key, value)| new.node_selector.get(key) != Some(value)) {
        at.field("nodeSelector").invalid(&new.node_selector, "only additions to spec.nodeSelector are allowed");
    }
    let at = at.field("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    let (new, old) = (terms(new).unwrap_or_default(), terms(old).unwrap_or_default());
    if !old.is_empty() && new.len() != old.len() {
        return at.invalid(new, "terms may not be added or removed");
    }
    for (index, (new, old)) in new.iter().zip(old).enumerate() {
        if !new.match_expressions.starts_with(&old.match_expressions)
            || !new.match_fields.starts_with(&old.match_fields)
        {
            at.index(index).invalid(new, "only additions are allowed");
        }
    }
}

/// Makes `pod` the old one, but for what this subresource covers.
pub(super) fn keep_all_but(part: Part, pod: &mut Pod, old: &Pod) {
    let mut sent = std::mem::replace(pod, old.clone());
    pod.metadata.managed_fields = std::mem::take(&mut sent.metadata.managed_fields);
    if part == Part::EphemeralContainers {
        return pod.spec.ephemeral_containers = sent.spec.ephemeral_containers;
    }
    for (kept, sent) in
        [(&mut pod.spec.containers, sent.spec.containers), (&mut pod.spec.init_containers, sent.spec.init_containers)]
    {
        if !kept.iter().map(|one| &one.name).eq(sent.iter().map(|one| &one.name)) {
            // Validation refuses it.
            *kept = sent;
            continue;
        }
        kept.iter_mut()
            .zip(sent)
            .for_each(|(kept, sent)| (kept.resources, kept.resize_policy) = (sent.resources, sent.resize_policy));
    }
}

pub(super) fn validate_ephemeral(new: &PodSpec, old: &PodSpec, at: At<'_>) {
    for gone in old.ephemeral_containers.iter().filter(|before| !new.ephemeral_containers.contains(before)) {
        at.field("ephemeralContainers")
            .forbidden(&format!("existing ephemeral container {:?} may not be changed or removed", gone.name));
    }
}

pub(super) fn validate_resize(new: &PodSpec, old: &Pod, at: At<'_>) {
    if old.is_mirror() || old.spec.resources.is_some() {
        return at.field("spec").forbidden("static pods and pods with resources of their own cannot be resized");
    }
    let at = at.field("spec");
    if new.qos().as_str() != old.status.qos_class {
        at.invalid(new.qos().as_str(), "Pod QOS Class may not change as a result of resizing");
    }
    let fixed = |container: &Container, can_change: bool| {
        let mut amounts = container.resources.clone();
        for list in [&mut amounts.requests, &mut amounts.limits] {
            list.retain(|name, _| !can_change || !["cpu", "memory"].contains(&name.as_str()));
        }
        (container.name.clone(), amounts)
    };
    for (field, new, old) in [
        ("containers", &new.containers, &old.spec.containers),
        ("initContainers", &new.init_containers, &old.spec.init_containers),
    ] {
        let lasts = |container: &Container| field == "containers" || container.is_sidecar();
        if !new.iter().map(|one| fixed(one, lasts(one))).eq(old.iter().map(|one| fixed(one, lasts(one)))) {
            at.forbidden("only cpu and memory resources are mutable, and only in containers that last");
        }
        let list = at.field(field);
        for (index, (Container { resources: new, .. }, Container { resources: old, .. })) in
            new.iter().zip(old).enumerate()
        {
            let lost =
                [("resources.requests", &new.requests, &old.requests), ("resources.limits", &new.limits, &old.limits)];
            let lost = lost.map(|(field, new, old)| (field, old.keys().any(|name| !new.contains_key(name))));
            list.index(index).forbid_set(&lost, "cannot be removed");
        }
    }
}
