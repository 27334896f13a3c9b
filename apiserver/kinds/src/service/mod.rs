//! Services.

mod addresses;
mod pool;
mod ports;
mod row;
mod validate;

use jiff::Timestamp;
use keelson_api::core::{ClientIPConfig, Service, ServiceSpec};
use keelson_api::{IntOrString, names};
use serde_json::Value;

pub use pool::Pool;

use crate::strategy::or;
use crate::table::Column;
use crate::{At, Fault, Info, Part, Strategy};

const THREE_HOURS: i32 = 3 * 3600;

/// Gives a Service with its defaults the addresses and the node ports that it lacks, and checks those that it asks for.
/// It comes before the other rules, which count on them.
pub fn assign(service: &mut Service, old: Option<&Service>, pool: &Pool<'_>) -> Vec<Fault> {
    let (spec, old) = (&mut service.spec, old.map(|old| &old.spec));
    At::collect(|at| {
        let at = at.field("spec");
        addresses::assign(spec, old, pool, at);
        if at.fault_count() == 0 {
            ports::assign(spec, old, pool, at);
        }
    })
}

/// The ports that it has open on every node.
pub fn node_ports(spec: &ServiceSpec) -> impl Iterator<Item = i32> {
    spec.ports.iter().map(|port| port.node_port).chain([spec.health_check_node_port]).filter(|port| *port != 0)
}

fn is_alias(spec: &ServiceSpec) -> bool {
    spec.r#type == "ExternalName"
}

fn is_balancer(spec: &ServiceSpec) -> bool {
    spec.r#type == "LoadBalancer"
}

fn is_headless(spec: &ServiceSpec) -> bool {
    spec.cluster_ips == ["None"]
}

pub fn is_on_nodes(spec: &ServiceSpec) -> bool {
    spec.r#type == "NodePort" || is_balancer(spec)
}

fn is_exposed(spec: &ServiceSpec) -> bool {
    is_on_nodes(spec) || (spec.r#type == "ClusterIP" && !spec.external_ips.is_empty())
}

fn gets_node_ports(spec: &ServiceSpec) -> bool {
    spec.r#type == "NodePort" || (is_balancer(spec) && spec.allocate_load_balancer_node_ports != Some(false))
}

fn has_health_port(spec: &ServiceSpec) -> bool {
    is_balancer(spec) && spec.external_traffic_policy == "Local"
}

pub(crate) struct Services;

impl Strategy for Services {
    type Object = Service;
    const INFO: Info = Info {
        short_names: &["svc"],
        categories: &["all"],
        folder: Some("services/specs"),
        parts: &[Part::Status],
        fields: &["spec.clusterIP", "spec.type"],
        creates_on_update: true,
        returns_deleted: true,
        ..Info::PLAIN
    };
    const NAME_RULE: fn(&str) -> Result<(), String> = names::letter_label;
    const COLUMNS: &'static [Column] = row::COLUMNS;

    fn fill_defaults(Service { spec, status, .. }: &mut Service) {
        or(&mut spec.r#type, "ClusterIP");
        or(&mut spec.session_affinity, "None");
        match spec.session_affinity.as_str() {
            "None" => spec.session_affinity_config = None,
            "ClientIP" => {
                let by_client: &mut ClientIPConfig =
                    spec.session_affinity_config.get_or_insert_default().client_ip.get_or_insert_default();
                by_client.timeout_seconds.get_or_insert(THREE_HOURS);
            }
            _ => {}
        }
        for port in &mut spec.ports {
            or(&mut port.protocol, "TCP");
            if [IntOrString::Int(0), IntOrString::String(String::new())].contains(&port.target_port) {
                port.target_port = IntOrString::Int(port.port);
            }
        }
        if is_exposed(spec) {
            or(&mut spec.external_traffic_policy, "Cluster");
        }
        if !is_alias(spec) {
            spec.internal_traffic_policy.get_or_insert_with(|| "Cluster".to_owned());
        }
        if is_balancer(spec) {
            spec.allocate_load_balancer_node_ports.get_or_insert(true);
            for ingress in status.load_balancer.ingress.iter_mut().filter(|ingress| !ingress.ip.is_empty()) {
                ingress.ip_mode.get_or_insert_with(|| "VIP".to_owned());
            }
        }
    }

    fn prepare_create(service: &mut Service) {
        service.status = Default::default();
    }

    fn prepare_update(service: &mut Service, old: &Service, part: Part) {
        if part == Part::Status {
            return service.spec = old.spec.clone();
        }
        service.status = old.status.clone();
        if !is_balancer(&service.spec) {
            service.status.load_balancer = Default::default();
        }
        drop_leftovers(&mut service.spec, &old.spec);
    }

    fn validate(service: &Service, at: At<'_>) {
        validate::whole(service, at);
    }

    fn validate_update(service: &Service, old: &Service, at: At<'_>) {
        validate::change(&service.spec, &old.spec, at.field("spec"));
    }

    fn validate_status(service: &Service, _old: &Service, at: At<'_>) {
        validate::status(service, at.field("status.loadBalancer.ingress"));
    }

    fn warnings(Service { spec, .. }: &Service, _old: Option<&Service>) -> Vec<String> {
        let ignored = [
            ("externalIPs", "headless", is_headless(spec) && !spec.external_ips.is_empty()),
            ("loadBalancerIP", "headless", is_headless(spec) && !spec.load_balancer_ip.is_empty()),
            ("sessionAffinity", "headless", is_headless(spec) && spec.session_affinity != "None"),
            ("externalIPs", "ExternalName", is_alias(spec) && !spec.external_ips.is_empty()),
            ("externalName", &spec.r#type, !is_alias(spec) && !spec.external_name.is_empty()),
        ];
        let ignored = ignored.iter().filter(|(.., is_set)| *is_set);
        let odd = spec.external_ips.iter().filter_map(|text| crate::address::ip_warning("spec.externalIPs", text));
        ignored.map(|(field, sort, _)| format!("spec.{field} is ignored for {sort} services")).chain(odd).collect()
    }

    fn fields(Service { spec, .. }: &Service) -> Vec<String> {
        vec![spec.cluster_ip.clone(), spec.r#type.clone()]
    }

    fn row(service: &Service, now: Timestamp) -> Vec<Value> {
        row::row(service, now)
    }
}

/// A change of type clears what only the old type had, unless the client has changed that too.
fn drop_leftovers(new: &mut ServiceSpec, old: &ServiceSpec) {
    let sent = new.clone();
    let has_ceased = |holds: fn(&ServiceSpec) -> bool| holds(old) && !holds(&sent);
    macro_rules! clear {
        ($($holds:expr => $($field:ident),+;)*) => {$($(
            if has_ceased($holds) && new.$field == old.$field {
                new.$field = Default::default();
            }
        )+)*};
    }
    clear! {
        |spec| !is_alias(spec) => cluster_ip, cluster_ips, ip_families, ip_family_policy, internal_traffic_policy;
        is_balancer => allocate_load_balancer_node_ports, load_balancer_class;
        is_exposed => external_traffic_policy;
        has_health_port => health_check_node_port;
    }
    let was_open = |port| port == 0 || old.ports.iter().any(|old| old.node_port == port);
    if has_ceased(is_on_nodes) && new.ports.iter().all(|port| was_open(port.node_port)) {
        new.ports.iter_mut().for_each(|port| port.node_port = 0);
    }
}

#[cfg(test)]
mod tests;
