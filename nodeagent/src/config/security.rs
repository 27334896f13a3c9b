//! Security contexts. A container's own setting wins over its pod's.

use std::path::Path;

use anyhow::{Result, bail};
use keelson_api::core::{AppArmorProfile, Container, Pod, PodSecurityContext, SELinuxOptions, SeccompProfile};
use keelson_proto_cri as cri;
use keelson_proto_cri::NamespaceMode;
use keelson_proto_cri::security_profile::ProfileType;

/// What a container must not read of the node, and what it must not write.
const MASKED: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

pub fn of_sandbox(pod: &Pod) -> cri::LinuxSandboxSecurityContext {
    let shared = pod.spec.security_context.as_deref().cloned().unwrap_or_default();
    let ephemeral = pod.spec.ephemeral_containers.iter().map(|container| &container.security_context);
    let mut contexts = pod.spec.all_containers().map(|container| &container.security_context).chain(ephemeral);
    cri::LinuxSandboxSecurityContext {
        namespace_options: Some(namespaces(pod)),
        selinux_options: shared.se_linux_options.as_deref().map(selinux),
        run_as_user: number(shared.run_as_user),
        // The runtime refuses a group without a user.
        run_as_group: number(shared.run_as_user.and(shared.run_as_group)),
        supplemental_groups: groups(&shared),
        supplemental_groups_policy: groups_policy(&shared).into(),
        privileged: contexts.any(|context| context.as_ref().is_some_and(|context| context.privileged == Some(true))),
        seccomp: Some(cri::SecurityProfile { profile_type: ProfileType::RuntimeDefault.into(), ..Default::default() }),
        ..Default::default()
    }
}

/// `profiles` is the folder of the node's seccomp profiles.
pub fn of_container(
    pod: &Pod,
    container: &Container,
    image: &cri::Image,
    profiles: &Path,
) -> Result<cri::LinuxContainerSecurityContext> {
    let shared = pod.spec.security_context.as_deref().cloned().unwrap_or_default();
    let own = container.security_context.as_deref().cloned().unwrap_or_default();
    let image_user = image.uid.map(|uid| uid.value).or(image.username.is_empty().then_some(0));
    let user = own.run_as_user.or(shared.run_as_user).or(image_user);
    match (own.run_as_non_root.or(shared.run_as_non_root), user) {
        (Some(true), Some(0)) => bail!("container {} has runAsNonRoot, and would run as root", container.name),
        (Some(true), None) => bail!(
            "container {} has runAsNonRoot, and its image's user {:?} is not a number: set runAsUser",
            container.name,
            image.username
        ),
        _ => {}
    }
    let stated = |it: &AppArmorProfile| profile(&it.r#type, it.localhost_profile.clone());
    let apparmor = own.app_armor_profile.as_deref().map(stated).or_else(|| annotated_apparmor(pod, container));
    let paths = |paths: &[&str]| paths.iter().map(|path| (*path).to_owned()).collect();
    Ok(cri::LinuxContainerSecurityContext {
        capabilities: own.capabilities.map(|capabilities| cri::Capability {
            add_capabilities: capabilities.add,
            drop_capabilities: capabilities.drop,
            ..Default::default()
        }),
        privileged: own.privileged == Some(true),
        namespace_options: Some(namespaces(pod)),
        selinux_options: own.se_linux_options.as_deref().or(shared.se_linux_options.as_deref()).map(selinux),
        run_as_user: number(user),
        run_as_username: if user.is_none() { image.username.clone() } else { String::new() },
        run_as_group: number(own.run_as_group.or(shared.run_as_group)),
        readonly_rootfs: own.read_only_root_filesystem == Some(true),
        supplemental_groups: groups(&shared),
        supplemental_groups_policy: groups_policy(&shared).into(),
        no_new_privs: own.allow_privilege_escalation == Some(false),
        masked_paths: paths(&MASKED),
        readonly_paths: paths(&READ_ONLY),
        seccomp: Some(seccomp(own.seccomp_profile.as_deref().or(shared.seccomp_profile.as_deref()), profiles)),
        apparmor: apparmor.or_else(|| shared.app_armor_profile.as_deref().map(stated)),
        ..Default::default()
    })
}

fn namespaces(pod: &Pod) -> cri::NamespaceOption {
    let spec = &pod.spec;
    let mode = |of_node, otherwise| i32::from(if of_node { NamespaceMode::Node } else { otherwise });
    let pid = if spec.share_process_namespace == Some(true) { NamespaceMode::Pod } else { NamespaceMode::Container };
    cri::NamespaceOption {
        network: mode(spec.host_network, NamespaceMode::Pod),
        pid: mode(spec.host_pid, pid),
        ipc: mode(spec.host_ipc, NamespaceMode::Pod),
        ..Default::default()
    }
}

fn number(value: Option<i64>) -> Option<cri::Int64Value> {
    value.map(|value| cri::Int64Value { value })
}

fn groups(shared: &PodSecurityContext) -> Vec<i64> {
    shared.fs_group.iter().chain(&shared.supplemental_groups).copied().collect()
}

fn groups_policy(shared: &PodSecurityContext) -> cri::SupplementalGroupsPolicy {
    shared
        .supplemental_groups_policy
        .as_deref()
        .and_then(cri::SupplementalGroupsPolicy::from_str_name)
        .unwrap_or_default()
}

fn selinux(options: &SELinuxOptions) -> cri::SeLinuxOption {
    let SELinuxOptions { user, role, r#type, level } = options.clone();
    cri::SeLinuxOption { user, role, r#type, level }
}

fn seccomp(asked: Option<&SeccompProfile>, profiles: &Path) -> cri::SecurityProfile {
    let file = asked.and_then(|it| it.localhost_profile.as_ref()).map(|name| format!("{}/{name}", profiles.display()));
    profile(asked.map_or("Unconfined", |it| &it.r#type), file)
}

/// How manifests named a profile before there was a field for it.
fn annotated_apparmor(pod: &Pod, container: &Container) -> Option<cri::SecurityProfile> {
    let key = format!("container.apparmor.security.beta.kubernetes.io/{}", container.name);
    let value = pod.metadata.annotations.get(&key)?;
    Some(match value.strip_prefix("localhost/") {
        Some(name) => profile("Localhost", Some(name.to_owned())),
        None if value == "unconfined" => profile("Unconfined", None),
        None => profile("RuntimeDefault", None),
    })
}

fn profile(kind: &str, local: Option<String>) -> cri::SecurityProfile {
    let kind = ProfileType::from_str_name(kind).unwrap_or(ProfileType::RuntimeDefault);
    cri::SecurityProfile { profile_type: kind.into(), localhost_ref: local.unwrap_or_default() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    fn context(shared: Value, own: Value, uid: Option<i64>, name: &str) -> Result<cri::LinuxContainerSecurityContext> {
        let pod: Pod = object(json!({"spec": {"securityContext": shared, "containers": [{"securityContext": own}]}}));
        let image = cri::Image { uid: number(uid), username: name.into(), ..Default::default() };
        of_container(&pod, &pod.spec.containers[0], &image, Path::new("/profiles"))
    }

    #[test]
    fn the_container_overrides_its_pod() {
        let local = json!({"type": "Localhost", "localhostProfile": "a.json"});
        let shared =
            json!({"runAsUser": 1, "runAsGroup": 2, "fsGroup": 3, "supplementalGroups": [4], "seccompProfile": local});
        let got = context(shared, json!({"runAsUser": 5, "allowPrivilegeEscalation": false}), Some(9), "").unwrap();
        assert_eq!(
            (got.run_as_user, got.run_as_group, got.supplemental_groups),
            (number(Some(5)), number(Some(2)), vec![3, 4])
        );
        assert_eq!((got.no_new_privs, got.seccomp.unwrap().localhost_ref.as_str()), (true, "/profiles/a.json"));
    }

    #[test]
    fn an_apparmor_annotation_ranks_between_the_two_fields() {
        let local = |name| json!({"appArmorProfile": {"type": "Localhost", "localhostProfile": name}});
        let annotate = |name| format!("container.apparmor.security.beta.kubernetes.io/{name}");
        let containers = json!([{"name": "a", "securityContext": local("own")}, {"name": "b"}, {"name": "c"}]);
        let pod: Pod = object(json!({
            "metadata": {"annotations": {annotate("a"): "unconfined", annotate("b"): "localhost/annotated"}},
            "spec": {"securityContext": local("shared"), "containers": containers},
        }));
        let chosen = |container| of_container(&pod, container, &Default::default(), Path::new("")).unwrap().apparmor;
        let names: Vec<_> = pod.spec.containers.iter().map(|it| chosen(it).unwrap().localhost_ref).collect();
        assert_eq!(names, ["own", "annotated", "shared"]);
    }

    #[test]
    fn non_root_must_be_provable() {
        for (user, uid, name, runs) in [
            (None, None, "", false),
            (None, Some(0), "", false),
            (None, None, "nobody", false),
            (Some(0), Some(7), "", false),
            (None, Some(7), "", true),
            (Some(7), None, "root", true),
        ] {
            let got = context(json!({"runAsNonRoot": true}), json!({"runAsUser": user}), uid, name);
            assert_eq!(got.is_ok(), runs, "{user:?} {uid:?} {name}");
        }
    }
}
