//! The Warning Events that follow from a change in a pod's spec or status.

use keelson_api::Resource;
use keelson_api::core::{ContainerStateTerminated, ContainerStatus, ObjectReference, Pod, PodStatus};

use super::status::RESIZE_CONDITIONS;
use super::{backoff, unsupported};
use crate::config::dns::{ClusterDns, wants_cluster_dns};
use crate::statuses;

pub struct Notice {
    pub about: ObjectReference,
    pub reason: &'static str,
    pub message: String,
}

pub fn container_reference(pod: &Pod, name: &str) -> ObjectReference {
    let list = if pod.spec.containers.iter().any(|container| container.name == name) {
        "containers"
    } else if pod.spec.init_containers.iter().any(|container| container.name == name) {
        "initContainers"
    } else {
        "ephemeralContainers"
    };
    ObjectReference { field_path: format!("spec.{list}{{{name}}}"), ..pod.object_reference() }
}

/// What the pod asks for and does not get, unless that held `before` too.
pub fn about_spec(before: Option<&Pod>, pod: &Pod, dns: &ClusterDns) -> Vec<Notice> {
    if before.is_some_and(|old| old.spec == pod.spec && old.metadata.annotations == pod.metadata.annotations) {
        return Vec::new();
    }
    let lacks = |pod: &Pod| {
        let mut lacks: Vec<_> =
            unsupported::findings(pod).iter().map(|it| ("UnsupportedField", it.message())).collect();
        lacks.extend(backoff::cap(pod).err().map(|message| ("InvalidAnnotation", message)));
        if wants_cluster_dns(pod) && dns.servers.is_empty() {
            let message = "The node has no --cluster-dns, so the pod uses the node's name servers";
            lacks.push(("MissingClusterDNS", message.into()));
        }
        lacks
    };
    let (known, mut lacks) = (before.map(lacks).unwrap_or_default(), lacks(pod));
    lacks.retain(|lack| !known.contains(lack));
    lacks.into_iter().map(|(reason, message)| Notice { about: pod.object_reference(), reason, message }).collect()
}

pub fn about_status(pod: &Pod, before: &PodStatus, status: &PodStatus) -> Vec<Notice> {
    let mut notices = Vec::new();
    let pending = |status: &PodStatus| status.condition(RESIZE_CONDITIONS[0]).map(|it| it.reason.clone());
    if let Some(now) = status.condition(RESIZE_CONDITIONS[0]).filter(|_| pending(status) != pending(before)) {
        let reason = if now.reason == "Infeasible" { "ResizeInfeasible" } else { "ResizeDeferred" };
        notices.push(Notice { about: pod.object_reference(), reason, message: now.message.clone() });
    }
    for now in statuses::all(status) {
        let (name, old) = (&now.name, statuses::named(before, &now.name));
        let mut notice =
            |reason, message| notices.push(Notice { about: container_reference(pod, name), reason, message });
        if let Some(end) = last_end(now)
            && end.reason == "OOMKilled"
            && old.and_then(last_end).is_none_or(|known| known.container_id != end.container_id)
        {
            let container = pod.spec.all_containers().find(|container| container.name == *name);
            let limit = container.and_then(|container| container.resources.limits.get("memory"));
            let limit = limit.map_or("it has no limit of its own".to_owned(), |limit| format!("its limit is {limit}"));
            notice("OOMKilled", format!("Container {name} was killed for lack of memory: {limit}"));
        }
        match waiting_for(now).filter(|reason| old.and_then(waiting_for) != Some(reason)) {
            Some("CrashLoopBackOff") => notice("BackOff", format!("Back-off restarting failed container {name}")),
            Some("ImagePullBackOff") => notice("BackOff", format!("Back-off pulling the image of container {name}")),
            _ => {}
        }
    }
    notices
}

fn last_end(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.terminated.as_deref().or(status.last_state.terminated.as_deref())
}

fn waiting_for(status: &ContainerStatus) -> Option<&str> {
    status.state.waiting.as_ref().map(|waiting| waiting.reason.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    fn messages(notices: Vec<Notice>) -> Vec<String> {
        notices.into_iter().map(|notice| notice.message).collect()
    }

    #[test]
    fn each_kill_is_told_once_with_its_limit() {
        let pod =
            object(json!({"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": "32Mi"}}}]}}));
        let status = |state: &str, id| -> PodStatus {
            object(
                json!({"containerStatuses": [{"name": "app", state: {"terminated": {"reason": "OOMKilled", "containerID": id}}}]}),
            )
        };
        let told = messages(about_status(&pod, &status("lastState", "a"), &status("state", "b")));
        assert_eq!(told, ["Container app was killed for lack of memory: its limit is 32Mi"]);
        assert!(about_status(&pod, &status("state", "b"), &status("lastState", "b")).is_empty());
    }

    #[test]
    fn only_what_is_new_in_a_spec_is_told() {
        let dns = ClusterDns { servers: Vec::new(), domain: String::new() };
        let pod = |cpu| -> Pod { object(json!({"spec": {"containers": [{"resources": {"limits": {"cpu": cpu}}}]}})) };
        assert_eq!(about_spec(None, &pod("1"), &dns)[0].reason, "MissingClusterDNS");
        assert!(about_spec(Some(&pod("1")), &pod("2"), &dns).is_empty());
    }
}
