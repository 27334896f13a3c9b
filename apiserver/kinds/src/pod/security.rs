//! Validation of security contexts.

use std::collections::HashSet;

use keelson_api::core::{PodSpec, SeccompProfile, SecurityContext};

use super::enumerations;
use super::volume::stays_inside;
use crate::At;

pub(super) fn validate_pod(spec: &PodSpec, at: At<'_>) {
    if spec.host_pid && spec.share_process_namespace == Some(true) {
        at.field("shareProcessNamespace").invalid(true, "shareProcessNamespace and hostPID cannot both be enabled");
    }
    let (Some(context), at) = (&spec.security_context, at.field("securityContext")) else { return };
    enumerations(&**context, at);
    validate_id(context.run_as_user, at.field("runAsUser"));
    validate_id(context.run_as_group, at.field("runAsGroup"));
    validate_id(context.fs_group, at.field("fsGroup"));
    at.field("supplementalGroups").each(&context.supplemental_groups, |id, at| validate_id(Some(*id), at));
    context.seccomp_profile.iter().for_each(|profile| validate_seccomp(profile, at.field("seccompProfile")));
    let mut seen = HashSet::new();
    at.field("sysctls").each(&context.sysctls, |sysctl, at| {
        at.field("name").present_and_follows(&sysctl.name, sysctl_name);
        at.field("name").unique(&sysctl.name, &mut seen);
    });
}

pub(super) fn validate_container(context: &SecurityContext, at: At<'_>) {
    enumerations(context, at);
    validate_id(context.run_as_user, at.field("runAsUser"));
    validate_id(context.run_as_group, at.field("runAsGroup"));
    context.seccomp_profile.iter().for_each(|profile| validate_seccomp(profile, at.field("seccompProfile")));
    let is_admin =
        context.capabilities.iter().flat_map(|capabilities| &capabilities.add).any(|name| name == "CAP_SYS_ADMIN");
    if context.allow_privilege_escalation == Some(false) && (context.privileged == Some(true) || is_admin) {
        at.invalid(context, "cannot set `allowPrivilegeEscalation` to false with `privileged` or CAP_SYS_ADMIN");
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
        !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    };
    let is_valid = text.len() <= 253 && text.split(['.', '/']).all(is_word);
    is_valid.then_some(()).ok_or_else(|| "must be lower-case words joined by '.' or '/'".to_owned())
}
