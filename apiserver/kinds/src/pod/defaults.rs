//! The defaults of a pod's spec.

use std::any::Any;

use keelson_api::core::*;
use keelson_api::reflect::{self, Slot, Struct, View};

use crate::resources::{is_huge_pages, round_up};
use crate::strategy::or;

/// Files are `rw-r--r--`.
const FILE_MODE: i32 = 0o644;

/// Some defaults reach a pod but not a template, whose hash they would change.
pub(super) fn fill_pod_defaults(Pod { spec, status, .. }: &mut Pod) {
    fill_template_defaults(spec);
    spec.enable_service_links.get_or_insert(true);
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        let ResourceRequirements { limits, requests, .. } = &mut container.resources;
        for (name, limit) in limits.iter() {
            requests.entry(name.clone()).or_insert(*limit);
        }
        for port in container.ports.iter_mut().filter(|port| spec.host_network && port.host_port == 0) {
            port.host_port = port.container_port;
        }
    }
    fill_pod_resources(spec);
    reconcile_first(&mut status.pod_ip, &mut status.pod_ips, |address| &mut address.ip);
}

/// A pod that has limits of its own asks for what its containers ask for, or else for its limits.
fn fill_pod_resources(spec: &mut PodSpec) {
    let Some(mut own) = spec.resources.take() else { return };
    let (requests, limits) = (spec.containers_peak(|all| &all.requests), spec.containers_peak(|all| &all.limits));
    if !own.limits.is_empty() || !own.requests.is_empty() {
        for (name, limit) in
            limits.into_iter().filter(|(name, _)| is_huge_pages(name) && !own.requests.contains_key(name))
        {
            own.limits.entry(name).or_insert(limit);
        }
    }
    if !own.limits.is_empty() {
        let elastic = requests.into_iter().filter(|(name, _)| !is_huge_pages(name));
        for (name, amount) in elastic.chain(own.limits.clone()).filter(|(name, _)| super::amounts::is_shared(name)) {
            own.requests.entry(name).or_insert(amount);
        }
    }
    spec.resources = Some(own);
}

/// Drops the fields of features that are off by default in 1.34, unless a server with them on has stored some.
pub(crate) fn drop_disabled(spec: &mut PodSpec, old: Option<&PodSpec>) {
    fn strip(spec: &mut PodSpec) -> bool {
        let mut had_any = spec.hostname_override.take().is_some();
        for volume in &mut spec.volumes {
            had_any |= volume.image.take().is_some();
            for source in volume.projected.iter_mut().flat_map(|projected| &mut projected.sources) {
                had_any |= source.cluster_trust_bundle.take().is_some() | source.pod_certificate.take().is_some();
            }
        }
        for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
            had_any |= !std::mem::take(&mut container.restart_policy_rules).is_empty();
            had_any |= container.lifecycle.as_mut().is_some_and(|hooks| hooks.stop_signal.take().is_some());
            for source in container.env.iter_mut().filter_map(|variable| variable.value_from.as_mut()) {
                had_any |= source.file_key_ref.take().is_some();
            }
        }
        had_any
    }
    if !old.is_some_and(|old| strip(&mut old.clone())) {
        strip(spec);
    }
}

/// Keeps an older single field and its newer list in step. Where they disagree, an older client has written.
pub(crate) fn reconcile_first<T: Default>(single: &mut String, list: &mut Vec<T>, text: fn(&mut T) -> &mut String) {
    match list.first_mut().map(text) {
        Some(first) if single.is_empty() || first == single => single.clone_from(first),
        _ if single.is_empty() => {}
        _ => {
            list.clear();
            text(list.push_mut(T::default())).clone_from(single);
        }
    }
}

pub(crate) fn fill_template_defaults(spec: &mut PodSpec) {
    or(&mut spec.dns_policy, "ClusterFirst");
    or(&mut spec.restart_policy, "Always");
    or(&mut spec.scheduler_name, "default-scheduler");
    or(&mut spec.service_account_name, &spec.service_account);
    spec.service_account.clone_from(&spec.service_account_name);
    spec.security_context.get_or_insert_default();
    // A negative period counts as the shortest one.
    spec.termination_grace_period_seconds = Some(match spec.termination_grace_period_seconds {
        None => 30,
        Some(..0) => 1,
        Some(seconds) => seconds,
    });
    round_up(&mut spec.overhead);
    fill_part_defaults(spec);
}

/// The defaults of every struct within `whole`.
pub(crate) fn fill_part_defaults(whole: &mut dyn Struct) {
    reflect::visit_structs(whole, &mut |part| {
        fill_from_schema(part);
        fill_part(part);
    });
}

/// The few defaults that the tables state.
fn fill_from_schema(part: &mut dyn Struct) {
    for (index, field) in part.describe().fields.iter().enumerate() {
        let Some(default) = field.default else { continue };
        let view = part.field(index).view();
        if (matches!(view, View::Absent) || (!field.optional && view.is_empty()))
            && let Slot::String(text) = part.field_mut(index).slot()
        {
            default.clone_into(text);
        }
    }
}

/// A type has the same defaults wherever in the spec it stands.
fn fill_part(part: &mut dyn Any) {
    macro_rules! defaults {
        ($($($ty:ty),+ => |$name:ident| $fill:expr;)*) => {$($(
            if let Some($name) = part.downcast_mut::<$ty>() {
                $fill;
                return;
            }
        )+)*};
    }
    defaults! {
        Container, EphemeralContainer => |container| {
            or(&mut container.image_pull_policy, pull_policy(&container.image));
            or(&mut container.termination_message_path, "/dev/termination-log");
            or(&mut container.termination_message_policy, "File");
        };
        ResourceRequirements, VolumeResourceRequirements => |resources| {
            round_up(&mut resources.limits);
            round_up(&mut resources.requests);
        };
        Probe => |probe| {
            let Probe { timeout_seconds, period_seconds, success_threshold, failure_threshold, .. } = probe;
            for (number, default) in [(timeout_seconds, 1), (period_seconds, 10), (success_threshold, 1), (failure_threshold, 3)] {
                *number = if *number == 0 { default } else { *number };
            }
        };
        HTTPGetAction => |get| {
            or(&mut get.path, "/");
            or(&mut get.scheme, "HTTP");
        };
        GRPCAction => |call| call.service.get_or_insert_default();
        ObjectFieldSelector => |selector| or(&mut selector.api_version, "v1");
        Volume => |volume| if super::chosen(volume).next().is_none() {
            volume.empty_dir = Some(Box::default());
        };
        AzureDiskVolumeSource => |disk| disk.read_only.get_or_insert(false);
        PersistentVolumeSpec => |volume| round_up(&mut volume.capacity);
        HostPathVolumeSource => |source| source.r#type.get_or_insert_default();
        SecretVolumeSource, ConfigMapVolumeSource, DownwardAPIVolumeSource, ProjectedVolumeSource => |source| {
            source.default_mode.get_or_insert(FILE_MODE)
        };
        ServiceAccountTokenProjection => |token| token.expiration_seconds.get_or_insert(3600);
        PersistentVolumeClaimSpec => |claim| claim.volume_mode.get_or_insert_with(|| "Filesystem".to_owned());
    }
}

/// An image that names no fixed version is pulled each time.
fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    let repository = name.strip_suffix(tag.unwrap_or_default()).unwrap_or(name).trim_end_matches(':');
    let is_step = |step: &str| {
        step.trim_matches(['.', '_', '-']) == step
            && !step.is_empty()
            && step.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-' | b':'))
    };
    match (tag, digest) {
        (Some("latest"), _) | (None, None) if repository.len() < 240 && repository.split('/').all(is_step) => "Always",
        _ => "IfNotPresent",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_moving_image_is_always_pulled() {
        for image in ["web", "web:latest", "localhost:5000/web", "web:latest@sha256:00"] {
            assert_eq!(super::pull_policy(image), "Always", "{image}");
        }
        for image in ["", "web:1", "localhost:5000/web:1", "web@sha256:00"] {
            assert_eq!(super::pull_policy(image), "IfNotPresent", "{image}");
        }
    }
}
