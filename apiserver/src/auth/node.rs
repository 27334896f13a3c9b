//! A node may do what the role `system:node` says, but read only what its own pods need.

use std::any::Any;
use std::sync::LazyLock;

use keelson_api::authentication::UserInfo;
use keelson_api::core::*;
use keelson_api::rbac::PolicyRule;
use keelson_api::reflect::visit_structs;
use keelson_kinds::downcast_mut;

use super::{Access, in_group, rbac};
use crate::bootstrap::roles;
use crate::cache::{Cache, Filter};
use crate::server::Server;

/// As built in: an edit to the stored role gives nodes nothing.
static RULES: LazyLock<Vec<PolicyRule>> = LazyLock::new(|| roles::rules_of("system:node"));

pub fn node_name(user: &UserInfo) -> Option<&str> {
    user.username.strip_prefix("system:node:").filter(|name| !name.is_empty() && in_group(user, "system:nodes"))
}

pub async fn allows(server: &Server, user: &UserInfo, access: &Access) -> bool {
    let Some(node) = node_name(user).filter(|_| RULES.iter().any(|rule| rbac::permits(rule, access))) else {
        return false;
    };
    let reads = ["get", "list", "watch"].contains(&access.verb.as_str());
    match access.resource.as_str() {
        "nodes" => !reads || access.name == node,
        "leases" => access.namespace == "kube-node-lease" && (access.verb == "create" || access.name == node),
        // Admission sees the object, and confines the writes.
        "pods" if !reads => true,
        "pods" if access.verb != "get" && access.demands("spec.nodeName").is_some_and(|wanted| wanted == node) => true,
        // The node may have heard of its pod from an API server that is ahead of this one.
        "pods" | "secrets" | "configmaps" | "serviceaccounts" => {
            is_needed(&server.cache, node, access)
                || (server.cache.catch_up(&server.store).await.is_ok() && is_needed(&server.cache, node, access))
        }
        "csinodes" => access.verb == "create" || access.name == node,
        "csidrivers" | "runtimeclasses" | "certificatesigningrequests" | "endpoints" => true,
        "events" | "services" | "tokenreviews" | "subjectaccessreviews" | "localsubjectaccessreviews" => true,
        _ => false,
    }
}

fn is_needed(cache: &Cache, node: &str, access: &Access) -> bool {
    if access.name.is_empty() || access.namespace.is_empty() {
        return false;
    }
    let pods = cache.of::<Pod>();
    let on_node = Filter::default().with(&*pods.kind, "spec.nodeName", node);
    let mut own = pods.all(&access.namespace).into_iter().filter(|pod| on_node.matches(pod));
    own.any(|pod| downcast_mut(&mut *pod.object()).is_some_and(|pod| refers_to(pod, &access.resource, &access.name)))
}

fn refers_to(pod: &mut Pod, resource: &str, name: &str) -> bool {
    match resource {
        "pods" => pod.metadata.name == name,
        "serviceaccounts" => pod.spec.service_account_name == name,
        _ => references(&mut pod.spec).iter().any(|(of, named)| *of == resource && named == name),
    }
}

/// The Secrets and ConfigMaps that a spec names, each with its resource.
pub fn references(spec: &mut PodSpec) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    visit_structs(spec, &mut |part| found.extend(reference(part).map(|(resource, name)| (resource, name.to_owned()))));
    found
}

/// The object that one part of a pod's spec names.
fn reference(part: &dyn Any) -> Option<(&'static str, &str)> {
    macro_rules! references {
        ($($resource:literal: $($ty:ident.$field:ident),*;)*) => {
            None$($(.or_else(|| Some(($resource, part.downcast_ref::<$ty>()?.$field.as_str()))))*)*
        };
    }
    // Each LocalObjectReference in a pod names a Secret: for pulling images, or for a volume's driver.
    references! {
        "secrets": SecretVolumeSource.secret_name, SecretProjection.name, SecretEnvSource.name, SecretKeySelector.name,
            AzureFileVolumeSource.secret_name, LocalObjectReference.name;
        "configmaps": ConfigMapVolumeSource.name, ConfigMapProjection.name, ConfigMapEnvSource.name, ConfigMapKeySelector.name;
    }
}
