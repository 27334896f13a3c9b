//! The defaults of a pod's spec.

use std::any::Any;

use keelson_api::core::*;
use keelson_api::reflect::{self, Slot, Struct, View};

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
    reconcile_first(&mut status.pod_ip, &mut status.pod_ips, |address| &mut address.ip);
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
    reflect::visit_structs(spec, &mut |part| {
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
        ResourceRequirements => |resources| {
            let amounts = resources.limits.values_mut().chain(resources.requests.values_mut());
            amounts.for_each(|amount| *amount = amount.round_up_to_milli());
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
        Volume => |volume| if super::chosen(volume).is_empty() {
            volume.empty_dir = Some(Box::default());
        };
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
    match (tag, digest) {
        (Some("latest"), _) | (None, None) if !image.is_empty() => "Always",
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
