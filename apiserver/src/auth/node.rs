//! A node may do what the role `system:node` says, but read only what its own pods need.

use std::any::Any;
use std::sync::LazyLock;

use keelson_api::authentication::UserInfo;
use keelson_api::core::*;
use keelson_api::rbac::PolicyRule;
use keelson_api::reflect::visit_structs;
use keelson_api::storage::VolumeAttachment;

use super::{Access, in_group, rbac};
use crate::bootstrap::roles;
use crate::cache::Cache;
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
        "pods"
        | "secrets"
        | "configmaps"
        | "serviceaccounts"
        | "persistentvolumeclaims"
        | "persistentvolumes"
        | "resourceclaims"
        | "volumeattachments" => {
            is_needed(&server.cache, node, access)
                || (server.cache.catch_up(&server.store).await.is_ok() && is_needed(&server.cache, node, access))
        }
        "resourceslices" => access.demands("spec.nodeName").is_some_and(|wanted| wanted == node),
        "csinodes" => access.verb == "create" || access.name == node,
        "csidrivers" | "runtimeclasses" | "certificatesigningrequests" | "endpoints" => true,
        "events" | "services" | "tokenreviews" | "subjectaccessreviews" | "localsubjectaccessreviews" => true,
        _ => false,
    }
}

fn is_needed(cache: &Cache, node: &str, Access { resource, namespace, name, .. }: &Access) -> bool {
    let by_a_pod = |resource: &str, namespace: &str, name: &str| {
        let pods = cache.of::<Pod>();
        let own = Vec::from_iter(pods.objects.read().on(Some(node), &pods.span(namespace)).map(|(_, pod)| pod.clone()));
        !namespace.is_empty() && !name.is_empty() && own.iter().any(|pod| refers_to(&mut pod.owned(), resource, name))
    };
    let is_mounted = |volume: &PersistentVolume| {
        volume.spec.claim_ref.iter().any(|claim| by_a_pod("persistentvolumeclaims", &claim.namespace, &claim.name))
    };
    let volumes = cache.of::<PersistentVolume>();
    match resource.as_str() {
        "persistentvolumes" => volumes.get("", name).is_some_and(|volume| is_mounted(&volume.owned())),
        "volumeattachments" => {
            let found = cache.of::<VolumeAttachment>().get("", name);
            found.is_some_and(|attachment| attachment.owned::<VolumeAttachment>().spec.node_name == node)
        }
        _ if by_a_pod(resource, namespace, name) => true,
        "secrets" => volumes.all("").iter().map(|volume| volume.owned()).any(|volume: PersistentVolume| {
            let Some(driver) = &volume.spec.csi else { return false };
            let all = [&driver.node_stage_secret_ref, &driver.node_publish_secret_ref, &driver.node_expand_secret_ref];
            all.into_iter().flatten().any(|it| (&it.namespace, &it.name) == (namespace, name)) && is_mounted(&volume)
        }),
        _ => false,
    }
}

fn refers_to(pod: &mut Pod, resource: &str, name: &str) -> bool {
    let Pod { metadata, spec, status } = pod;
    match resource {
        "pods" => metadata.name == name,
        "serviceaccounts" => spec.service_account_name == name,
        "persistentvolumeclaims" => pod.claim_names().any(|claim| claim == name),
        "resourceclaims" => {
            let made = status.resource_claim_statuses.iter().map(|claim| &claim.resource_claim_name);
            let named = spec.resource_claims.iter().map(|claim| &claim.resource_claim_name);
            named.chain(made).flatten().any(|claim| claim == name)
        }
        _ => references(spec).iter().any(|(of, named)| *of == resource && named == name),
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
