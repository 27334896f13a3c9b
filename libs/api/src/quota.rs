//! What an object counts for in a ResourceQuota. Admission and the controller must agree on it.

use std::any::Any;

use crate::core::{PersistentVolumeClaim, Pod, PodAffinityTerm, ResourceQuotaSpec, Service};
use crate::pod::{Qos, Resources};
use crate::resource::ResourceClaim;
use crate::{Object, Quantity, Time};

const NATIVE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// These also have a count under their bare names.
const COUNTED_BY_NAME: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];
/// What a request for all devices of a class can be given at most.
const MOST_DEVICES: i64 = 32;

/// The name under which a quota counts the objects of a resource.
pub fn count_name(group: &str, plural: &str) -> String {
    format!("count/{plural}{}{group}", if group.is_empty() { "" } else { "." })
}

/// Whether objects of this resource can count towards the amount of this name.
pub fn is_measured_by(name: &str, group: &str, plural: &str) -> bool {
    let is_storage = name == "requests.storage" || name.contains(".storageclass.storage.k8s.io/");
    match (group, plural) {
        ("" | "events.k8s.io", "events") => false,
        _ if name == count_name(group, plural) => true,
        ("", "pods") => {
            let is_compute = ["requests.", "limits.", "hugepages-"].iter().any(|start| name.starts_with(start));
            name == "pods" || NATIVE.contains(&name) || (is_compute && !is_storage)
        }
        ("", "services") if name.starts_with("services.") => !name.contains('/'),
        ("", "persistentvolumeclaims") if is_storage => true,
        ("resource.k8s.io", "resourceclaims") => name.ends_with(".deviceclass.resource.k8s.io/devices"),
        _ => group.is_empty() && name == plural && COUNTED_BY_NAME.contains(&plural),
    }
}

/// Every amount that an object of this resource counts for. Of most kinds, the metadata is enough.
pub fn usage(group: &str, plural: &str, object: &dyn Object, now: Time) -> Resources {
    let (any, one) = (object as &dyn Any, Quantity::from_value(1));
    let mut amounts = Resources::from([(count_name(group, plural), one)]);
    amounts.extend((group.is_empty() && COUNTED_BY_NAME.contains(&plural)).then(|| (plural.to_owned(), one)));
    amounts.extend(any.downcast_ref().map(|pod| of_pod(pod, now)).unwrap_or_default());
    amounts.extend(any.downcast_ref().map(of_service).unwrap_or_default());
    amounts.extend(any.downcast_ref().map(of_claim).unwrap_or_default());
    amounts.extend(any.downcast_ref().map(of_devices).unwrap_or_default());
    amounts
}

fn of_pod(pod: &Pod, now: Time) -> Resources {
    let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
    let seconds = |time: Time| time.timestamp().as_second();
    // Its node may be lost, and the pod never seen to end.
    let is_overdue = pod.metadata.deletion_timestamp.is_some_and(|due| seconds(now) - seconds(due) > grace);
    if pod.is_finished() || is_overdue {
        return Resources::new();
    }
    let mut amounts = Resources::from([("pods".to_owned(), Quantity::from_value(1))]);
    for (name, amount) in pod.claimed() {
        amounts.insert(format!("requests.{name}"), amount);
        amounts.extend((NATIVE.contains(&name.as_str()) || name.starts_with("hugepages-")).then_some((name, amount)));
    }
    let limits = pod.spec.limits().into_iter().filter(|(name, _)| NATIVE.contains(&name.as_str()));
    amounts.extend(limits.map(|(name, amount)| (format!("limits.{name}"), amount)));
    amounts
}

fn of_service(Service { spec, .. }: &Service) -> Resources {
    let is_balanced = spec.r#type == "LoadBalancer";
    let opens_all = spec.r#type == "NodePort" || (is_balanced && spec.allocate_load_balancer_node_ports != Some(false));
    let ports = spec.ports.iter().filter(|port| opens_all || (is_balanced && port.node_port != 0)).count();
    let counts = [("services.nodeports", ports as i64), ("services.loadbalancers", is_balanced.into())];
    counts.map(|(name, count)| (name.to_owned(), Quantity::from_value(count))).into()
}

fn of_claim(PersistentVolumeClaim { metadata, spec, status }: &PersistentVolumeClaim) -> Resources {
    let size = spec.resources.requests.get("storage").max(status.allocated_resources.get("storage"));
    let size = Quantity::from_bytes(size.map_or(0, |size| size.value()));
    let mut amounts = Resources::from([("requests.storage".to_owned(), size)]);
    let class = metadata.annotation("volume.beta.kubernetes.io/storage-class").or(spec.storage_class_name.as_deref());
    if let Some(class) = class.filter(|class| !class.is_empty()) {
        for (name, amount) in [("requests.storage", size), ("persistentvolumeclaims", Quantity::from_value(1))] {
            amounts.insert(format!("{class}.storageclass.storage.k8s.io/{name}"), amount);
        }
    }
    amounts
}

/// Of alternatives, each class counts with the most that could be chosen of it.
fn of_devices(claim: &ResourceClaim) -> Resources {
    let mut amounts = Resources::new();
    for request in &claim.spec.devices.requests {
        let exact = request.exactly.iter().map(|it| (&it.device_class_name, &it.allocation_mode, it.count));
        let choices = request.first_available.iter().map(|it| (&it.device_class_name, &it.allocation_mode, it.count));
        let mut most = Resources::new();
        for (class, mode, count) in exact.chain(choices) {
            let held = most.entry(format!("{class}.deviceclass.resource.k8s.io/devices")).or_default();
            *held = Quantity::from_value(if mode == "All" { MOST_DEVICES } else { count }).max(*held);
        }
        crate::pod::add(&mut amounts, &most);
    }
    amounts
}

impl ResourceQuotaSpec {
    /// Whether the object is within all the scopes.
    pub fn covers(&self, object: &dyn Object) -> bool {
        let selected = self.scope_selector.iter().flat_map(|selector| &selector.match_expressions);
        let selected = selected.map(|term| (&term.scope_name, term.operator.as_str(), &term.values[..]));
        let mut terms = self.scopes.iter().map(|scope| (scope, "Exists", &[][..])).chain(selected);
        terms.all(|(scope, operator, wanted)| is_in_scope(object, scope, operator, wanted))
    }
}

fn is_in_scope(object: &dyn Any, scope: &str, operator: &str, wanted: &[String]) -> bool {
    let selects = |class: &str| match operator {
        "In" | "NotIn" => wanted.iter().any(|one| one == class) == (operator == "In"),
        _ => class.is_empty() == (operator == "DoesNotExist"),
    };
    if let Some(PersistentVolumeClaim { spec, status, .. }) = object.downcast_ref() {
        let target = status.modify_volume_status.as_ref().map(|it| &it.target_volume_attributes_class_name);
        let classes =
            [spec.volume_attributes_class_name.as_ref(), status.current_volume_attributes_class_name.as_ref(), target];
        let mut classes = classes.into_iter().flatten().filter(|class| !class.is_empty()).peekable();
        let is_selected = if classes.peek().is_none() { selects("") } else { classes.any(|class| selects(class)) };
        return scope == "VolumeAttributesClass" && is_selected;
    }
    let Some(pod @ Pod { spec, .. }) = object.downcast_ref() else { return false };
    match scope {
        "Terminating" | "NotTerminating" => spec.active_deadline_seconds.is_some() == (scope == "Terminating"),
        "BestEffort" | "NotBestEffort" => (spec.qos() == Qos::BestEffort) == (scope == "BestEffort"),
        "PriorityClass" => selects(&spec.priority_class_name),
        "CrossNamespacePodAffinity" => {
            affinity_terms(pod).any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
        }
        _ => false,
    }
}

fn affinity_terms(pod: &Pod) -> impl Iterator<Item = &PodAffinityTerm> {
    macro_rules! terms {
        ($field:ident) => {
            pod.spec.affinity.iter().flat_map(|affinity| &affinity.$field).flat_map(|rules| {
                let preferred = &rules.preferred_during_scheduling_ignored_during_execution;
                let required = &rules.required_during_scheduling_ignored_during_execution;
                required.iter().chain(preferred.iter().map(|weighted| &weighted.pod_affinity_term))
            })
        };
    }
    terms!(pod_affinity).chain(terms!(pod_anti_affinity))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Resource;

    fn counted<T: Resource>(object: Value) -> String {
        let (group, plural) = (T::TYPE.group, T::TYPE.plural);
        let amounts = usage(group, plural, &T::from_value(&object).unwrap(), Time::now());
        assert!(amounts.keys().all(|name| is_measured_by(name, group, plural)), "{amounts:?}");
        let listed = amounts.iter().filter(|(name, _)| !name.starts_with("count/"));
        Vec::from_iter(listed.map(|(name, amount)| format!("{name}={amount}"))).join(" ")
    }

    #[test]
    fn each_kind_counts_for_what_it_holds() {
        let resources = json!({"requests": {"cpu": "1", "a.b/gpu": "2"}, "limits": {"cpu": "3", "a.b/gpu": "2"}});
        let pod = |phase| json!({"spec": {"containers": [{"resources": resources}]}, "status": {"phase": phase}});
        assert_eq!(counted::<Pod>(pod("Running")), "cpu=1 limits.cpu=3 pods=1 requests.a.b/gpu=2 requests.cpu=1");
        assert_eq!(counted::<Pod>(pod("Failed")), "");
        let ports = json!([{"nodePort": 30000}, {}]);
        let service = json!({"spec": {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": ports}});
        assert_eq!(counted::<Service>(service), "services=1 services.loadbalancers=1 services.nodeports=1");
        let claim = json!({"spec": {"storageClassName": "a", "resources": {"requests": {"storage": "1Gi"}}}});
        assert!(counted::<PersistentVolumeClaim>(claim).contains("a.storageclass.storage.k8s.io/requests.storage=1Gi"));
        let choices = json!([{"deviceClassName": "a", "count": 2}, {"deviceClassName": "a", "count": 1}]);
        let requests =
            json!([{"firstAvailable": choices}, {"exactly": {"deviceClassName": "a", "allocationMode": "All"}}]);
        let devices = counted::<ResourceClaim>(json!({"spec": {"devices": {"requests": requests}}}));
        assert_eq!(devices, "a.deviceclass.resource.k8s.io/devices=34");
        assert!(!is_measured_by("requests.storage", "", "pods") && !is_measured_by("secrets", "a.b", "secrets"));
    }

    #[test]
    fn a_scope_narrows_what_a_quota_covers() {
        use crate::Message;
        let pod = Pod::from_value(&json!({"spec": {"priorityClassName": "high", "containers": [{}]}})).unwrap();
        let class = |operator, values| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}});
        for (spec, expected) in [
            (json!({}), true),
            (json!({"scopes": ["BestEffort", "NotTerminating"]}), true),
            (json!({"scopes": ["BestEffort", "Terminating"]}), false),
            (json!({"scopes": ["CrossNamespacePodAffinity"]}), false),
            (class("In", json!(["high"])), true),
            (class("NotIn", json!(["high"])), false),
            (class("DoesNotExist", json!([])), false),
        ] {
            let quota = ResourceQuotaSpec::from_value(&spec).unwrap();
            assert_eq!(
                (quota.covers(&pod), quota.covers(&Service::default())),
                (expected, spec == json!({})),
                "{spec}"
            );
        }
    }
}
