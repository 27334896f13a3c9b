//! The Pod Security Standards. Each check names what in a pod breaks it.

use std::collections::BTreeSet;

use keelson_api::core::*;
use keelson_api::meta::ObjectMeta;

use super::{Level, Standard};

const USUAL_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// Each with the minor version from which it is allowed.
const SAFE_SYSCTLS: [(&str, u32); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];
const SELINUX_TYPES: [(&str, u32); 5] =
    [("", 0), ("container_t", 0), ("container_init_t", 0), ("container_kvm_t", 0), ("container_engine_t", 31)];
const RESTRICTED_VOLUMES: [&str; 10] = [
    "name",
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
const CONFINED: [&str; 2] = ["RuntimeDefault", "Localhost"];

pub struct Breach {
    pub rule: &'static str,
    pub detail: String,
}

struct Subject<'a> {
    metadata: &'a ObjectMeta,
    spec: &'a PodSpec,
    own: PodSecurityContext,
    /// Of all three sorts, each with its security context.
    containers: Vec<(Container, SecurityContext)>,
    minor: u32,
}

type Check = (&'static str, fn(&Subject<'_>) -> Vec<String>);

/// Each with the minor version that brought it. Users know them in this order.
const BASELINE: [(u32, Check); 12] = [
    (0, ("forbidden AppArmor profile", app_armor)),
    (0, ("non-default capabilities", |pod| pod.added_capabilities(&USUAL_CAPABILITIES))),
    (0, ("host namespaces", host_namespaces)),
    (0, ("hostPath volumes", |pod| pod.volumes(|source| source == "hostPath"))),
    (
        0,
        ("hostPort", |pod| {
            pod.each("must not use a hostPort", |it, _| it.ports.iter().any(|port| port.host_port != 0))
        }),
    ),
    (
        34,
        ("probe or lifecycle host", |pod| {
            pod.each("must not name a host in a probe or a hook", |it, _| names_a_host(it))
        }),
    ),
    (
        0,
        ("privileged", |pod| {
            pod.each("must not set securityContext.privileged=true", |_, it| it.privileged == Some(true))
        }),
    ),
    (
        0,
        ("procMount", |pod| {
            pod.each("must not set securityContext.procMount", |_, it| {
                it.proc_mount.as_ref().is_some_and(|mode| mode != "Default")
            })
        }),
    ),
    (0, ("seLinuxOptions", se_linux)),
    (0, ("seccompProfile", unconfined_seccomp)),
    (
        0,
        ("forbidden sysctls", |pod| {
            pod.own.sysctls.iter().map(|it| it.name.clone()).filter(|name| !pod.knows(&SAFE_SYSCTLS, name)).collect()
        }),
    ),
    (0, ("hostProcess", host_process)),
];

const RESTRICTED: [(u32, Check); 6] = [
    (
        8,
        ("allowPrivilegeEscalation != false", |pod| {
            let demand = "must set securityContext.allowPrivilegeEscalation=false";
            pod.each(demand, |_, it| pod.is_linux() && it.allow_privilege_escalation != Some(false))
        }),
    ),
    (22, ("unrestricted capabilities", capabilities)),
    (0, ("restricted volume types", |pod| pod.volumes(|source| !RESTRICTED_VOLUMES.contains(&source)))),
    (
        0,
        ("runAsNonRoot != true", |pod| {
            let mut found = pod.any(
                "must not set securityContext.runAsNonRoot=false",
                pod.own.run_as_non_root == Some(false),
                |it| it.run_as_non_root == Some(false),
            );
            let is_unset = |_: &_, it: &SecurityContext| it.run_as_non_root.or(pod.own.run_as_non_root).is_none();
            found.extend(or_pod(pod.each("must set securityContext.runAsNonRoot=true", is_unset)));
            found
        }),
    ),
    (
        23,
        ("runAsUser=0", |pod| {
            pod.any("must not set runAsUser=0", pod.own.run_as_user == Some(0), |it| it.run_as_user == Some(0))
        }),
    ),
    (
        19,
        ("seccompProfile", |pod| {
            let is_unset = |_: &_, it: &SecurityContext| {
                pod.is_linux() && it.seccomp_profile.is_none() && pod.own.seccomp_profile.is_none()
            };
            let demand = r#"must set securityContext.seccompProfile.type to "RuntimeDefault" or "Localhost""#;
            unconfined_seccomp(pod).into_iter().chain(or_pod(pod.each(demand, is_unset))).collect()
        }),
    ),
];

pub fn breaches(standard: Standard, metadata: &ObjectMeta, spec: &PodSpec) -> Vec<Breach> {
    let ephemeral = spec.ephemeral_containers.iter().map(|it| Container {
        name: it.name.clone(),
        security_context: it.security_context.clone(),
        ..Container::default()
    });
    let with_context = |it: Container| (it.clone(), *it.security_context.unwrap_or_default());
    let containers = spec.all_containers().cloned().chain(ephemeral).map(with_context).collect();
    let (own, minor) =
        (spec.security_context.as_deref().cloned().unwrap_or_default(), standard.minor.unwrap_or(u32::MAX));
    let pod = Subject { metadata, spec, own, containers, minor };
    let run = |level, checks: &[(u32, Check)]| -> Vec<_> {
        let due = checks.iter().filter(|(since, _)| standard.level >= level && minor >= *since);
        let found = due.map(|(_, (rule, check))| Breach { rule, detail: check(&pod).join("; ") });
        found.filter(|breach| !breach.detail.is_empty()).collect()
    };
    let (mut all, stricter) = (run(Level::Baseline, &BASELINE), run(Level::Restricted, &RESTRICTED));
    let is_said_again = |rule| match rule {
        "non-default capabilities" => "unrestricted capabilities",
        "hostPath volumes" => "restricted volume types",
        same => same,
    };
    all.retain(|breach| stricter.iter().all(|other| other.rule != is_said_again(breach.rule)));
    all.into_iter().chain(stricter).collect()
}

impl Subject<'_> {
    fn is_linux(&self) -> bool {
        self.minor < 25 || self.spec.os.as_ref().is_none_or(|os| os.name != "windows")
    }

    fn knows(&self, allowed: &[(&str, u32)], word: &str) -> bool {
        allowed.iter().any(|(one, since)| *one == word && self.minor >= *since)
    }

    /// The demand, put to the containers that fail it.
    fn each(&self, demand: &str, fails: impl Fn(&Container, &SecurityContext) -> bool) -> Vec<String> {
        let failing = self.containers.iter().filter(|(container, context)| fails(container, context));
        match &Vec::from_iter(failing.map(|(container, _)| format!("{:?}", container.name)))[..] {
            [] => Vec::new(),
            [one] => vec![format!("container {one} {demand}")],
            all => vec![format!("containers {} {demand}", all.join(", "))],
        }
    }

    /// The same, for a field that the pod has too.
    fn any(&self, demand: &str, pod_fails: bool, fails: impl Fn(&SecurityContext) -> bool) -> Vec<String> {
        pod_fails.then(|| format!("pod {demand}")).into_iter().chain(self.each(demand, |_, it| fails(it))).collect()
    }

    fn added_capabilities(&self, allowed: &[&str]) -> Vec<String> {
        let excess = |it: &SecurityContext| -> Vec<_> {
            let added = it.capabilities.iter().flat_map(|capabilities| &capabilities.add);
            added.filter(|name| !allowed.contains(&name.as_str())).map(|name| format!("{name:?}")).collect()
        };
        let all = Vec::from_iter(BTreeSet::from_iter(self.containers.iter().flat_map(|(_, it)| excess(it)))).join(", ");
        self.each(&format!("must not include {all} in securityContext.capabilities.add"), |_, it| {
            !excess(it).is_empty()
        })
    }

    fn volumes(&self, is_barred: fn(&str) -> bool) -> Vec<String> {
        let barred = |volume: &Volume| {
            let fields = keelson_api::json::to_value(volume);
            let source = fields.as_object()?.keys().find(|field| is_barred(field))?;
            Some(format!("volume {:?} uses {source}", volume.name))
        };
        self.spec.volumes.iter().filter_map(barred).collect()
    }

    /// The older way to name a profile.
    fn annotations(&self, prefix: &str, is_allowed: impl Fn(&str) -> bool) -> impl Iterator<Item = String> {
        let named = self.metadata.annotations.iter().filter(move |(key, _)| key.starts_with(prefix));
        let barred = named.filter(move |(_, value)| !is_allowed(value) && !value.starts_with("localhost/"));
        barred.map(|(key, value)| format!("{key} must not be {value:?}"))
    }
}

fn or_pod(demands: Vec<String>) -> impl Iterator<Item = String> {
    demands.into_iter().map(|demand| format!("pod or {demand}"))
}

fn app_armor(pod: &Subject<'_>) -> Vec<String> {
    let fails =
        |profile: &Option<Box<AppArmorProfile>>| profile.as_ref().is_some_and(|it| !CONFINED.contains(&&*it.r#type));
    let demand = r#"must not set the AppArmor profile type to "Unconfined""#;
    let older = pod.annotations("container.apparmor.security.beta.kubernetes.io/", |value| {
        ["", "runtime/default"].contains(&value)
    });
    pod.any(demand, fails(&pod.own.app_armor_profile), |it| fails(&it.app_armor_profile))
        .into_iter()
        .chain(older)
        .collect()
}

fn unconfined_seccomp(pod: &Subject<'_>) -> Vec<String> {
    if pod.minor < 19 {
        let prefixes = ["seccomp.security.alpha.kubernetes.io/pod", "container.seccomp.security.alpha.kubernetes.io/"];
        let is_default = |value: &str| ["runtime/default", "docker/default"].contains(&value);
        return prefixes.into_iter().flat_map(|prefix| pod.annotations(prefix, is_default)).collect();
    }
    let fails =
        |profile: &Option<Box<SeccompProfile>>| profile.as_ref().is_some_and(|it| !CONFINED.contains(&&*it.r#type));
    let demand = r#"must not set securityContext.seccompProfile.type to "Unconfined""#;
    pod.any(demand, fails(&pod.own.seccomp_profile), |it| fails(&it.seccomp_profile))
}

fn host_namespaces(Subject { spec, .. }: &Subject<'_>) -> Vec<String> {
    let all = [("hostNetwork", spec.host_network), ("hostPID", spec.host_pid), ("hostIPC", spec.host_ipc)];
    all.into_iter().filter(|(_, is_set)| *is_set).map(|(field, _)| format!("{field}=true")).collect()
}

fn names_a_host(container: &Container) -> bool {
    let probes = [&container.liveness_probe, &container.readiness_probe, &container.startup_probe];
    let probes = probes.into_iter().flatten().map(|probe| (&probe.http_get, &probe.tcp_socket));
    let hooks = container.lifecycle.iter().flat_map(|hooks| [&hooks.post_start, &hooks.pre_stop]).flatten();
    probes.chain(hooks.map(|hook| (&hook.http_get, &hook.tcp_socket))).any(|(http, tcp)| {
        http.iter().map(|it| &it.host).chain(tcp.iter().map(|it| &it.host)).any(|host| !host.is_empty())
    })
}

fn se_linux(pod: &Subject<'_>) -> Vec<String> {
    let fails = |options: &Option<Box<SELinuxOptions>>| {
        options
            .as_ref()
            .is_some_and(|it| !pod.knows(&SELINUX_TYPES, &it.r#type) || !it.user.is_empty() || !it.role.is_empty())
    };
    let demand = "must not set a user, a role or an unusual type in securityContext.seLinuxOptions";
    pod.any(demand, fails(&pod.own.se_linux_options), |it| fails(&it.se_linux_options))
}

fn host_process(pod: &Subject<'_>) -> Vec<String> {
    let fails = |options: &Option<Box<WindowsSecurityContextOptions>>| {
        options.as_ref().is_some_and(|it| it.host_process == Some(true))
    };
    let demand = "must not set securityContext.windowsOptions.hostProcess=true";
    pod.any(demand, fails(&pod.own.windows_options), |it| fails(&it.windows_options))
}

fn capabilities(pod: &Subject<'_>) -> Vec<String> {
    let drops_all = |it: &SecurityContext| it.capabilities.iter().flat_map(|it| &it.drop).any(|name| name == "ALL");
    let kept = pod.each(r#"must set securityContext.capabilities.drop=["ALL"]"#, |_, it| !drops_all(it));
    kept.into_iter().chain(pod.added_capabilities(&["NET_BIND_SERVICE"])).filter(|_| pod.is_linux()).collect()
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_breaks_its_own_rule_from_its_own_version() {
        let safe = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        let whole = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        let context = |fields| json!({"container": {"securityContext": fields}});
        let keepalive = json!({"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_keepalive_time"}]}});
        let (baseline, restricted) = (Level::Baseline, Level::Restricted);
        for (level, minor, change, expected) in [
            (restricted, 34, json!({"volumes": [{"name": "a", "emptyDir": {}}]}), ""),
            (Level::Privileged, 34, json!({"hostPID": true}), ""),
            (baseline, 34, json!({"hostPID": true}), "host namespaces"),
            (baseline, 34, json!({"volumes": [{"hostPath": {}}, {"nfs": {}}]}), "hostPath volumes"),
            (restricted, 34, json!({"volumes": [{"hostPath": {}}]}), "restricted volume types"),
            (baseline, 34, json!({"container": {"ports": [{"hostPort": 80}]}}), "hostPort"),
            (
                baseline,
                34,
                json!({"container": {"startupProbe": {"tcpSocket": {"host": "a"}}}}),
                "probe or lifecycle host",
            ),
            (baseline, 33, json!({"container": {"startupProbe": {"tcpSocket": {"host": "a"}}}}), ""),
            (baseline, 34, json!({"ephemeralContainers": [{"securityContext": {"privileged": true}}]}), "privileged"),
            (baseline, 34, context(json!({"procMount": "Unmasked"})), "procMount"),
            (baseline, 34, context(json!({"seLinuxOptions": {"role": "a"}})), "seLinuxOptions"),
            (baseline, 34, context(json!({"appArmorProfile": {"type": "Unconfined"}})), "forbidden AppArmor profile"),
            (baseline, 34, context(json!({"windowsOptions": {"hostProcess": true}})), "hostProcess"),
            (baseline, 34, context(json!({"capabilities": {"add": ["KILL"]}})), ""),
            (baseline, 34, context(json!({"capabilities": {"add": ["NET_RAW"]}})), "non-default capabilities"),
            (restricted, 34, context(json!({"capabilities": {"add": ["KILL"]}})), "unrestricted capabilities"),
            (restricted, 34, context(json!({"seccompProfile": {"type": "Unconfined"}})), "seccompProfile"),
            (
                restricted,
                34,
                context(json!({"runAsUser": 0, "runAsNonRoot": false})),
                "runAsNonRoot != true, runAsUser=0",
            ),
            (restricted, 34, json!({"securityContext": null}), "runAsNonRoot != true, seccompProfile"),
            (restricted, 34, context(json!(null)), "allowPrivilegeEscalation != false, unrestricted capabilities"),
            (restricted, 7, context(json!(null)), ""),
            (baseline, 28, keepalive.clone(), "forbidden sysctls"),
            (baseline, 29, keepalive, ""),
        ] {
            let mut spec = json!({"securityContext": whole, "container": {"securityContext": safe}});
            json_patch::merge(&mut spec, &change);
            spec["containers"] = json!([spec["container"]]);
            let standard = Standard { level, minor: Some(minor) };
            let found = breaches(standard, &ObjectMeta::default(), &PodSpec::from_value(&spec).unwrap());
            assert_eq!(Vec::from_iter(found.iter().map(|breach| breach.rule)).join(", "), expected, "{change}");
        }
    }
}
