//! Validation of security contexts.

use std::collections::HashSet;

use keelson_api::core::{AppArmorProfile, Pod, PodSpec, SeccompProfile, SecurityContext};

use super::enumerations;
use super::volume::stays_inside;
use crate::At;

pub(super) fn validate_pod(spec: &PodSpec, at: At<'_>) {
    if spec.host_users == Some(false) {
        let shared = [("hostNetwork", spec.host_network), ("HostPID", spec.host_pid), ("HostIPC", spec.host_ipc)];
        at.forbid_set(&shared, "not allowed when hostUsers is false");
    }
    let (Some(context), at) = (&spec.security_context, at.field("securityContext")) else { return };
    if spec.host_pid && spec.share_process_namespace == Some(true) {
        at.field("shareProcessNamespace").invalid(true, "shareProcessNamespace and hostPID cannot both be enabled");
    }
    enumerations(&**context, at);
    validate_id(context.run_as_user, at.field("runAsUser"));
    validate_id(context.run_as_group, at.field("runAsGroup"));
    validate_id(context.fs_group, at.field("fsGroup"));
    at.field("supplementalGroups").each(&context.supplemental_groups, |id, at| validate_id(Some(*id), at));
    context.seccomp_profile.iter().for_each(|profile| validate_seccomp(profile, at.field("seccompProfile")));
    context.app_armor_profile.iter().for_each(|profile| validate_app_armor(profile, at.field("appArmorProfile")));
    context
        .se_linux_change_policy
        .iter()
        .for_each(|policy| at.field("seLinuxChangePolicy").one_of(policy, &["Recursive"]));
    let mut seen = HashSet::new();
    at.field("sysctls").each(&context.sysctls, |sysctl, at| {
        let (name, at) = (&sysctl.name, at.field("name"));
        at.present_and_follows(name, sysctl_name);
        if sysctl_name(name).is_ok() {
            at.unique(name, &mut seen);
        }
        let is_under = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.replace('/', ".").starts_with(prefix));
        if (spec.host_network && is_under(&["net."]))
            || (spec.host_ipc && is_under(&["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."]))
        {
            at.invalid(name, "may not be set in a namespace that is the host's");
        }
    });
}

pub(super) fn validate_container(context: &SecurityContext, pod: &PodSpec, at: At<'_>) {
    enumerations(context, at);
    validate_id(context.run_as_user, at.field("runAsUser"));
    validate_id(context.run_as_group, at.field("runAsGroup"));
    context.seccomp_profile.iter().for_each(|profile| validate_seccomp(profile, at.field("seccompProfile")));
    context.app_armor_profile.iter().for_each(|profile| validate_app_armor(profile, at.field("appArmorProfile")));
    if context.proc_mount.as_deref() == Some("Unmasked") && pod.host_users != Some(false) {
        at.field("procMount").invalid("Unmasked", "`hostUsers` must be false to use `Unmasked`");
    }
    let is_admin =
        context.capabilities.iter().flat_map(|capabilities| &capabilities.add).any(|name| name == "CAP_SYS_ADMIN");
    if context.allow_privilege_escalation == Some(false) && (context.privileged == Some(true) || is_admin) {
        at.invalid(context, "cannot set `allowPrivilegeEscalation` to false with `privileged` or CAP_SYS_ADMIN");
    }
}

/// A profile that an older client names in an annotation becomes the container's field.
pub(super) fn adopt_app_armor_annotations(Pod { metadata, spec, .. }: &mut Pod) {
    for (key, value) in &metadata.annotations {
        let Some(name) = key.strip_prefix("container.apparmor.security.beta.kubernetes.io/") else { continue };
        let (r#type, localhost_profile) = match value.strip_prefix("localhost/") {
            Some(profile) => ("Localhost", Some(profile.to_owned())),
            None if value == "runtime/default" => ("RuntimeDefault", None),
            None if value == "unconfined" => ("Unconfined", None),
            None => continue,
        };
        if let Some(container) =
            spec.containers.iter_mut().chain(&mut spec.init_containers).find(|one| one.name == name)
        {
            let profile = AppArmorProfile { r#type: r#type.to_owned(), localhost_profile };
            container.security_context.get_or_insert_default().app_armor_profile.get_or_insert(profile.into());
        }
    }
}

fn validate_app_armor(profile: &AppArmorProfile, at: At<'_>) {
    at.field("type").present(&profile.r#type);
    enumerations(profile, at);
    let at = at.field("localhostProfile");
    match (profile.r#type.as_str(), profile.localhost_profile.as_deref()) {
        ("Localhost", None | Some("")) => at.required("must be set when AppArmor type is Localhost"),
        ("Localhost", Some(name)) if name != name.trim() => at.invalid(name, "must not be padded with whitespace"),
        ("Localhost", Some(name)) => at.at_most_bytes(name.len(), 4095),
        ("RuntimeDefault" | "Unconfined", Some(name)) => {
            at.invalid(name, "can only be set when AppArmor type is Localhost")
        }
        _ => {}
    }
}

fn validate_id(id: Option<i64>, at: At<'_>) {
    at.within(id.unwrap_or_default(), 0, i32::MAX.into());
}

fn validate_seccomp(profile: &SeccompProfile, at: At<'_>) {
    at.field("type").present(&profile.r#type);
    enumerations(profile, at);
    let at = at.field("localhostProfile");
    match (profile.r#type == "Localhost", &profile.localhost_profile) {
        (true, None) => at.required("must be set when seccomp type is Localhost"),
        (true, Some(path)) => at.follows(path, stays_inside),
        (false, Some(path)) => at.invalid(path, "can only be set when seccomp type is Localhost"),
        (false, None) => {}
    }
}

fn sysctl_name(text: &str) -> Result<(), String> {
    let is_word = |word: &str| {
        !word.is_empty()
            && word.trim_matches(['-', '_']) == word
            && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    };
    let is_valid = text.len() <= 253 && text.split(['.', '/']).all(is_word);
    is_valid.then_some(()).ok_or_else(|| "must be lower-case words joined by '.' or '/'".to_owned())
}
