//! The fields that belong to one operating system only.

use keelson_api::core::{PodSpec, WindowsSecurityContextOptions};
use keelson_api::reflect::{Struct, View};

use crate::At;

const LINUX_ONLY: &str = "appArmorProfile seLinuxOptions seccompProfile fsGroup fsGroupChangePolicy sysctls runAsUser \
                          runAsGroup supplementalGroups supplementalGroupsPolicy seLinuxChangePolicy capabilities \
                          readOnlyRootFilesystem privileged allowPrivilegeEscalation procMount";

pub(super) fn validate(spec: &PodSpec, at: At<'_>) {
    let system = spec.os.as_ref().map(|os| os.name.as_str());
    if let Some(name) = system.filter(|name| at.field("os.name").present(name)) {
        at.field("os").one_of(name, &["linux", "windows"]);
    }
    let foreign = match system {
        Some("linux") => "windowsOptions",
        Some("windows") => LINUX_ONLY,
        _ => "",
    };
    if system == Some("windows") {
        let set = [
            ("hostUsers", spec.host_users.is_some()),
            ("hostPID", spec.host_pid),
            ("hostIPC", spec.host_ipc),
            ("shareProcessNamespace", spec.share_process_namespace.is_some()),
            ("resources", spec.resources.is_some()),
        ];
        at.forbid_set(&set, "cannot be set for a windows pod");
    }

    let of_pod = spec.security_context.as_ref().and_then(|context| context.windows_options.as_deref());
    spec.security_context.iter().for_each(|context| validate_context(&**context, of_pod, foreign, at));
    let (by_default, mut on_host) = (of_pod.and_then(|options| options.host_process), Vec::new());
    for (field, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
        at.field(field).each(containers, |container, at| {
            let options = container.security_context.as_ref().and_then(|context| context.windows_options.as_deref());
            container.security_context.iter().for_each(|context| validate_context(&**context, options, foreign, at));
            let own = options.and_then(|options| options.host_process);
            if let Some((own, _)) = own.zip(by_default).filter(|(own, pods)| own != pods) {
                at.field("securityContext.windowsOptions.hostProcess").invalid(own, "must be the same as the pod's");
            }
            on_host.push(own.or(by_default) == Some(true));
        });
    }
    if on_host.contains(&true) && on_host.contains(&false) {
        at.invalid("", "if one container is a host process, all must be");
    }
    if on_host.contains(&true) && !spec.host_network {
        at.field("hostNetwork").invalid(false, "must be true in a pod of host processes");
    }
}

fn validate_context(context: &dyn Struct, options: Option<&WindowsSecurityContextOptions>, foreign: &str, at: At<'_>) {
    let at = at.field("securityContext");
    for (name, index) in foreign.split_whitespace().filter_map(|name| Some((name, context.describe().index_of(name)?)))
    {
        match context.field(index).view() {
            View::Absent => {}
            View::List(items) if items.count() == 0 => {}
            _ => at.field(name).forbidden("cannot be set for a pod of this operating system"),
        }
    }
    let (Some(options), at) = (options, at.field("windowsOptions")) else { return };
    if let Some(name) = &options.gmsa_credential_spec_name {
        at.field("gmsaCredentialSpecName").follows(name, keelson_api::names::dns_subdomain);
    }
    if let Some(length) =
        options.gmsa_credential_spec.as_ref().map(String::len).filter(|size| !(1..=64 << 10).contains(size))
    {
        at.field("gmsaCredentialSpec").invalid(length, "must have 1 byte to 64 KiB");
    }
    options.run_as_user_name.iter().for_each(|name| at.field("runAsUserName").follows(name, user_name));
}

fn user_name(text: &str) -> Result<(), String> {
    let (domain, user) = text.split_once('\\').unwrap_or(("", text));
    let is_valid = domain.len() < 256
        && !domain.contains(['/', ':', '*', '?', '"', '<', '>', '|'])
        && user.len() <= 104
        && !user.trim_matches(['.', ' ']).is_empty()
        && !user.contains(|c: char| r#""/\:;|=,+*?<>@[]"#.contains(c))
        && !text.contains(char::is_control);
    if is_valid { Ok(()) } else { Err(r"must be USER or DOMAIN\USER, as Windows spells them".to_owned()) }
}
