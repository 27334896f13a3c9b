//! Whether the node takes a pod. The scheduler may have been bypassed, or have decided from an older view.

use keelson_api::Quantity;
use keelson_api::core::{Node, Pod, Taint};
use keelson_api::pod::{Qos, Resources, add};
use keelson_proto_cri::PortMapping;

use super::situation::Problem;
use super::unsupported::{self, Treatment};
use crate::config::sandbox::host_ports;
use crate::config::sysctls;
use crate::pressure::{Pressure, is_critical};
use crate::static_pods::is_static;

/// The node as a pod finds it.
pub struct Room<'a> {
    pub node: &'a Node,
    pub allocatable: &'a Resources,
    pub pressure: Pressure,
    pub unsafe_sysctls: &'a [String],
    /// The other pods that were admitted and have not finished.
    pub others: Vec<&'a Pod>,
}

/// Whoever wrote a static pod chose its node, and nothing would replace it.
pub fn admit(pod: &Pod, room: &Room<'_>) -> Result<(), Problem> {
    supported(pod, room.unsafe_sysctls)?;
    if is_static(pod) {
        return Ok(());
    }
    placed(pod, room.node)?;
    bearable(pod, room.pressure)?;
    fits(pod, room)
}

/// Whether a pod that runs may have its new requests: now, later or never. What does not grow is not questioned.
pub fn resize(held: &Pod, asked: &Pod, room: &Room<'_>) -> Result<(), Problem> {
    let (before, mut grown) = (held.spec.requests(), asked.spec.requests());
    grown.retain(|name, amount| before.get(name) < Some(amount));
    let wait = |reason, others| {
        lack(&grown, room.allocatable, others).map(|(_, why)| Problem::new(reason, format!("The pod {why}")))
    };
    wait("Infeasible", &[]).or_else(|| wait("Deferred", &room.others)).map_or(Ok(()), Err)
}

fn supported(pod: &Pod, unsafe_sysctls: &[String]) -> Result<(), Problem> {
    if let Some(os) = pod.spec.os.as_ref().filter(|os| os.name != "linux") {
        return refuse("PodOSNotSupported", format!("it needs {}, and the node runs Linux", os.name));
    }
    if let Some(finding) = unsupported::findings(pod).iter().find(|finding| finding.treatment == Treatment::Refuse) {
        return refuse("UnsupportedField", finding.message());
    }
    sysctls::objection(&pod.spec, unsafe_sysctls).map_or(Ok(()), |why| refuse("SysctlForbidden", why))
}

fn placed(pod: &Pod, node: &Node) -> Result<(), Problem> {
    if !pod.spec.node_demands().admit(&node.metadata.name, &node.metadata.labels) {
        return refuse("NodeAffinity", "the node does not match its node selector or affinity".to_owned());
    }
    match node.spec.taints.iter().find(|taint| taint.effect == "NoExecute" && !pod.spec.tolerates(taint)) {
        Some(taint) => refuse("TaintToleration", format!("it does not tolerate the node's taint {}", taint.key)),
        None => Ok(()),
    }
}

fn bearable(pod: &Pod, Pressure { memory, disk, pids }: Pressure) -> Result<(), Problem> {
    let taint =
        Taint { key: "node.kubernetes.io/memory-pressure".into(), effect: "NoSchedule".into(), ..Taint::default() };
    let memory = memory && pod.spec.qos() == Qos::BestEffort && !pod.spec.tolerates(&taint);
    let conditions = [(memory, "MemoryPressure"), (disk, "DiskPressure"), (pids, "PIDPressure")];
    match conditions.into_iter().find(|(holds, _)| *holds && !is_critical(pod)) {
        Some((_, name)) => refuse("Evicted", format!("the node has the condition {name}")),
        None => Ok(()),
    }
}

/// The first resource of which there is too little, and by how much.
fn lack(asked: &Resources, allocatable: &Resources, others: &[&Pod]) -> Option<(String, String)> {
    let mut used = Resources::new();
    others.iter().for_each(|other| add(&mut used, &needs(other)));
    asked.iter().filter(|(_, asked)| !asked.is_zero()).find_map(|(name, asked)| {
        let [used, all] = [&used, allocatable].map(|amounts| amounts.get(name).copied().unwrap_or_default());
        let within = if used.is_zero() { format!("the node has {all}") } else { format!("{used} of {all} is in use") };
        (used + *asked > all).then(|| (name.clone(), format!("asks for {asked} {name}, and {within}")))
    })
}

fn needs(pod: &Pod) -> Resources {
    pod.spec.requests().into_iter().chain([("pods".to_owned(), Quantity::from_value(1))]).collect()
}

fn fits(pod: &Pod, Room { allocatable, others, .. }: &Room<'_>) -> Result<(), Problem> {
    if let Some((name, why)) = lack(&needs(pod), allocatable, others) {
        return refuse(&format!("OutOf{name}"), format!("it {why}"));
    }
    match host_ports(pod).find(|port| others.iter().flat_map(|other| host_ports(other)).any(|held| clash(port, &held)))
    {
        Some(port) => refuse("NodePorts", format!("another pod has the host port {}", port.host_port)),
        None => Ok(()),
    }
}

fn clash(a: &PortMapping, b: &PortMapping) -> bool {
    let everywhere = |port: &PortMapping| matches!(port.host_ip.as_str(), "" | "0.0.0.0");
    (a.host_port, a.protocol) == (b.host_port, b.protocol) && (a.host_ip == b.host_ip || everywhere(a) || everywhere(b))
}

fn refuse(reason: &str, why: String) -> Result<(), Problem> {
    Err(Problem::new(reason, format!("Pod was rejected: {why}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    fn room<'a>(node: &'a Node, others: &[&'a Pod]) -> Room<'a> {
        let (allocatable, others) = (&node.status.allocatable, others.to_vec());
        Room { node, allocatable, pressure: Pressure::default(), unsafe_sysctls: &[], others }
    }

    fn reason_of(verdict: Result<(), Problem>) -> String {
        verdict.err().map(|problem| problem.reason).unwrap_or_default()
    }

    #[test]
    fn growth_waits_for_room_and_shrinking_never_does() {
        let node = object(json!({"status": {"allocatable": {"cpu": "4"}}}));
        let sized = |cpu: u32| object(json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}));
        let verdict = |(from, to)| reason_of(resize(&sized(from), &sized(to), &room(&node, &[&sized(2)])));
        assert_eq!([(1, 2), (1, 3), (1, 5), (6, 5)].map(verdict), ["", "Deferred", "Infeasible", ""]);
    }

    #[test]
    fn pressure_keeps_out_the_pods_that_would_add_to_it() {
        let node = object(json!({"status": {"allocatable": {"cpu": "1", "pods": "1"}}}));
        let burstable = json!({"containers": [{"resources": {"requests": {"cpu": "1"}}}]});
        let specs = [
            json!({}),
            json!({"tolerations": [{"operator": "Exists"}]}),
            burstable,
            json!({"priority": 2_000_000_000}),
        ];
        let admitted = |memory, disk| {
            let room = Room { pressure: Pressure { memory, disk, pids: false }, ..room(&node, &[]) };
            specs.each_ref().map(|spec| admit(&object(json!({"spec": spec})), &room).is_ok())
        };
        assert_eq!(
            [admitted(true, false), admitted(false, true)],
            [[false, true, true, true], [false, false, false, true]]
        );
    }

    #[test]
    fn each_refusal_has_its_reason() {
        let taints = json!([{"key": "a", "effect": "NoSchedule"}]);
        let mut node: Node = object(json!({"metadata": {"labels": {"disk": "ssd"}}, "spec": {"taints": taints}}));
        node.status = object(json!({"allocatable": {"cpu": "1", "pods": "2"}}));
        let asking = |requests| json!({"containers": [{"resources": {"requests": requests}}]});
        let port = |port| json!({"containers": [{"ports": [port], "resources": {"requests": {"cpu": "400m"}}}]});
        let affinity = |operator| {
            let terms = json!([{}, {"matchExpressions": [{"key": "disk", "operator": operator}]}]);
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
        };
        let sysctl = |name| json!({"sysctls": [{"name": name}]});
        let other: Pod = object(json!({"spec": port(json!({"hostPort": 80, "protocol": "TCP"}))}));
        let reason = |spec, node: &Node, others: &[&Pod]| {
            let unsafe_sysctls = &["kernel.shm*".to_owned()];
            reason_of(admit(&object(json!({"spec": spec})), &Room { unsafe_sysctls, ..room(node, others) }))
        };
        for (spec, expected) in [
            (asking(json!({"cpu": "600m", "memory": "0"})), ""),
            (asking(json!({"cpu": "601m"})), "OutOfcpu"),
            (asking(json!({"example.com/dongle": "1"})), "OutOfexample.com/dongle"),
            (port(json!({"hostPort": 80, "protocol": "UDP"})), ""),
            (port(json!({"hostPort": 80, "protocol": "TCP", "hostIP": "192.0.2.1"})), "NodePorts"),
            (json!({"nodeSelector": {"disk": "ssd"}}), ""),
            (json!({"nodeSelector": {"disk": "tape"}}), "NodeAffinity"),
            (json!({"securityContext": sysctl("net/ipv4/tcp_syncookies")}), ""),
            (json!({"securityContext": sysctl("net.ipv4.tcp_syncookies"), "hostNetwork": true}), "SysctlForbidden"),
            (json!({"securityContext": sysctl("kernel.msgmax")}), "SysctlForbidden"),
            (json!({"securityContext": sysctl("kernel.shmmax")}), ""),
            (json!({"securityContext": sysctl("kernel.shmmax"), "hostIPC": true}), "SysctlForbidden"),
            (affinity("Exists"), ""),
            (affinity("DoesNotExist"), "NodeAffinity"),
            (json!({"hostUsers": false}), "UnsupportedField"),
            (json!({"os": {"name": "windows"}}), "PodOSNotSupported"),
        ] {
            assert_eq!(reason(spec.clone(), &node, &[&other]), expected, "{spec}");
        }
        assert_eq!(reason(json!({}), &node, &[&other, &other]), "OutOfpods");
        node.spec.taints[0].effect = "NoExecute".into();
        assert_eq!(reason(json!({}), &node, &[]), "TaintToleration");
    }
}
